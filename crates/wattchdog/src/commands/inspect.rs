//! `status` and `explain`.

use wattchdog_adapters::host;
use wattchdog_app::story;
use wattchdog_report::Exit;
use wattchdog_report::explain::Explanation;
use wattchdog_report::status::Status;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::Page;

use super::{unknown_subject, with_admin_store};
use crate::args::Explain;
use crate::config::find_state_despite_mistakes;
use crate::console;
use crate::global::Global;
use wattchdog_app::error::{Error, Result};

pub async fn status(global: &Global) -> Result<Exit> {
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        let (subjects, stand_downs) = (store.subjects(None).await?, store.stand_downs().await?);
        Ok(console::show(
            &Status::new(
                state.name(),
                host::now(),
                subjects,
                store.gates(None).await?,
                &stand_downs,
            ),
            global.json,
        ))
    })
    .await
}

pub async fn explain(global: &Global, Explain { name, all, limit }: Explain) -> Result<Exit> {
    let (state, page) = (
        find_state_despite_mistakes(global)?,
        Page {
            after: 0,
            limit,
            routine: all,
        },
    );
    with_admin_store(&state, async |store| {
        let mut told = story::tell(store, &name.0, page, host::now()).await?;
        if told.is_none() {
            match &story::candidates(store, &name.0).await?[..] {
                [] => {}
                [only] => told = story::tell(store, only, page, host::now()).await?,
                several => {
                    return Err(
                        Error::new(format!("{:?} matches more than one name", name.0)).help(
                            format!("give the whole name, such as: {}", several.join(", ")),
                        ),
                    );
                }
            }
        }
        match told {
            Some(told) => Ok(console::show(
                &Explanation {
                    store: state.name(),
                    ..told
                },
                global.json,
            )),
            None => Err(unknown_subject(&state, store, &name.0).await),
        }
    })
    .await
}
