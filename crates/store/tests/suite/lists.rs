//! The console's lists and its search.

use wattchdog_health::ledger::{Batch, Event, Kind};
use wattchdog_store::{ListOrder, Listing};

use super::*;

on_both_databases! {
    lists_are_filtered_ordered_and_paged,
}

async fn lists_are_filtered_ordered_and_paged(site: Site) {
    let store = site.open().await;
    let uuid = |card: u64| format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f90{card}");
    let event = |(card, kind)| Event {
        time: at(card).wall,
        uuid: Some(uuid(card).try_into().unwrap()),
        kind,
        ..Event::default()
    };
    let events = [
        (1, Kind::Condemn),
        (2, Kind::Condemn),
        (3, Kind::Pardon),
        (4, Kind::Check),
    ]
    .map(event)
    .into();
    store
        .record(&Batch {
            events,
            ..Batch::default()
        })
        .await
        .unwrap();

    let all = || Listing {
        limit: 10,
        ..Listing::default()
    };
    for (listing, cards) in [
        (all(), &[2, 1, 3][..]),
        (
            Listing {
                order: ListOrder::Name,
                offset: 1,
                ..all()
            },
            &[2, 3],
        ),
        (
            Listing {
                order: ListOrder::LatestFirst,
                limit: 2,
                ..all()
            },
            &[3, 2],
        ),
        (
            Listing {
                state: "pardoned",
                ..all()
            },
            &[3],
        ),
        (
            Listing {
                text: "E8F901",
                ..all()
            },
            &[1],
        ),
        (Listing { text: "%", ..all() }, &[]),
    ] {
        let (keys, _) = store.list_decided(&listing).await.unwrap();
        assert_eq!(keys, Vec::from_iter(cards.iter().copied().map(uuid)));
        assert!(store.list_nodes(1, &listing).await.unwrap().is_empty());
    }
    assert_eq!(store.gpus_named("E8F904", 10).await.unwrap(), [uuid(4)]);
    assert!(store.nodes_named("gpu", 10).await.unwrap().is_empty());
}
