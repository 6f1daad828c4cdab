//! The tables between a gate and its agents.

use wattchdog_control::agent_report::{AgentReport, KernelLog};
use wattchdog_control::gate::{Changes, Report};
use wattchdog_health::Phase;
use wattchdog_runtime::gate::{GateStore, Mailbox};
use wattchdog_store::Answer;

use super::gate::{gate_claim, target};
use super::*;

on_both_databases! {
    a_report_is_written_when_it_changes_and_read_on_from_a_serial,
    a_call_is_answered_once_and_only_by_its_own_node,
    a_heartbeat_rises_with_each_call_and_each_report,
}

pub fn agent_report(node: &str, lines: &[u64]) -> AgentReport {
    let line = |number: &u64| {
        (
            *number,
            format!("4,{number},1,-;NVRM: Xid (PCI:0000:11:00): {number}, it's \0"),
        )
    };
    let log = KernelLog::new(2, lines.iter().map(line));
    AgentReport {
        node: node.into(),
        uid: Some(node.into()),
        boot: "b".into(),
        identity: "'\0".into(),
        is_refused: true,
        log,
        serial: 0,
        signs: Vec::new(),
    }
}

async fn a_report_is_written_when_it_changes_and_read_on_from_a_serial(site: Site) {
    let store = site.open().await;
    let post = store.post("gate", true);
    let many = Vec::from_iter((0..70).map(|at| agent_report(&format!("n{at}"), &[])));
    post.hear(&many).await.unwrap();
    store
        .post("another", true)
        .hear(&[agent_report("n1", &[3])])
        .await
        .unwrap();
    let all = post.agent_report(0).await.unwrap();
    post.hear(&many).await.unwrap();
    assert_eq!(
        (all.len(), post.agent_report(all[69].serial).await.unwrap()),
        (70, vec![])
    );

    post.hear(&[
        agent_report("n1", &[48]),
        agent_report("n2", &[]),
        agent_report("n1", &[79]),
    ])
    .await
    .unwrap();
    let changed = post.agent_report(all[69].serial).await.unwrap();
    assert_eq!(
        changed,
        [AgentReport {
            serial: changed[0].serial,
            ..agent_report("n1", &[48, 79])
        }]
    );

    let (session, leased) = gate_claim(&site, true).await;
    let namesake = wattchdog_control::gate::Target {
        uid: "older".into(),
        ..target("n2")
    };
    let changes = Changes {
        void_reports: vec![target("n1"), namesake],
        ..Changes::default()
    };
    session
        .commit_gate(&leased.lease, at(1), &changes, Default::default())
        .await
        .unwrap();
    assert_eq!(
        (
            post.agent_report(0).await.unwrap().len(),
            store
                .post("another", true)
                .agent_report(0)
                .await
                .unwrap()
                .len()
        ),
        (69, 1)
    );
}

async fn a_call_is_answered_once_and_only_by_its_own_node(site: Site) {
    let store = site.open().await;
    let (post, onlooker) = (store.post("gate", true), store.post("gate", false));
    let nodes = Vec::from_iter((0..70).map(|at| target(&format!("n{at}"))));
    let ids = post
        .call(
            &[],
            &Vec::from_iter(nodes.iter().map(|node| (node, Phase::Hardware))),
        )
        .await
        .unwrap();
    onlooker.clear().await.unwrap();
    let open = post.open_calls().await.unwrap();
    assert!(
        open.iter()
            .map(|call| (call.id, &call.node))
            .eq(ids.iter().copied().zip(nodes.iter().map(|node| &node.name)))
    );

    let answer = |node: &str, uid: Option<&str>, text: &str| Answer {
        call: ids[1],
        node: node.into(),
        uid: uid.map(Into::into),
        report: Report {
            text: text.into(),
            ..Report::default()
        },
    };
    let answers = [
        answer("n2", None, "a neighbour's"),
        answer("n1", Some("old"), "a namesake's"),
        answer("n1", Some("n1"), "its own"),
        answer("n1", None, "late"),
    ];
    post.answer(&answers).await.unwrap();
    let read = post.answers(9).await.unwrap();
    assert_eq!(
        (read.len(), read[0].0, &*read[0].1.text),
        (1, ids[1], "its own")
    );
    assert!(onlooker.answers(9).await.unwrap().is_empty());

    post.call(&ids[..2], &[]).await.unwrap();
    assert_eq!(
        (
            post.answers(9).await.unwrap().len(),
            post.open_calls().await.unwrap().len()
        ),
        (0, 68)
    );
    post.clear().await.unwrap();
    assert!(post.open_calls().await.unwrap().is_empty());
}

async fn a_heartbeat_rises_with_each_call_and_each_report(site: Site) {
    let store = site.open().await;
    let post = store.post("gate", true);
    post.hear(&[
        agent_report("a", &[]),
        agent_report("b", &[]),
        agent_report("c", &[]),
    ])
    .await
    .unwrap();
    let counts = async || {
        let mut counts = post.heartbeats().await.unwrap();
        counts.sort();
        Vec::from_iter(counts.into_iter().map(|(_, beats)| beats))
    };
    for round in 0..2 {
        let before = counts().await;
        post.heartbeat(&["a".into()]).await.unwrap();
        post.hear(&[agent_report("b", &[3 + round])]).await.unwrap();
        store
            .post("another", true)
            .heartbeat(&["c".into()])
            .await
            .unwrap();
        let has_risen = counts()
            .await
            .into_iter()
            .zip(before)
            .map(|(after, before)| after > before);
        assert_eq!(Vec::from_iter(has_risen), [true, true, false]);
    }
}
