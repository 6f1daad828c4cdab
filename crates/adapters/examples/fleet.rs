//! Many agents that start together, for `benches/agents.py`. Each makes a real agent's calls, on connections
//! of its own: its report, and then its wait.
//!
//! Arguments: the URL, the CA's file, and a file with a line `NODE TOKEN-FILE` for each agent.

use std::time::{Duration, Instant};

use tokio::task::{JoinSet, LocalSet, spawn_local};
use wattchdog_adapters::agent::{Link, ReportMessage, ReportReply};
use wattchdog_adapters::host;
use wattchdog_adapters::http::Address;

fn identity(agent: usize) -> String {
    let card = |card| {
        format!(
            "{card}, GPU-{agent:08x}-5f60-4d1e-8a7b-b5c6d7e8f90{card}, 165{agent:08}0{card}, 00000000:1{card}:00.0, NVIDIA H100\n"
        )
    };
    "index, uuid, serial, pci.bus_id, name\n".to_owned() + &String::from_iter((0..8).map(card))
}

async fn start(links: Vec<Link>) {
    let (started, mut agents) = (Instant::now(), JoinSet::new());
    for (agent, link) in links.into_iter().enumerate() {
        agents.spawn_local(async move {
            let (told, mut retries) = (
                ReportMessage {
                    boot: "first".into(),
                    identity: identity(agent),
                    ..ReportMessage::default()
                },
                0,
            );
            loop {
                if let Ok(ruled) = link.tell(&told).await {
                    spawn_local(async move { link.wait().await.map(drop) });
                    return (
                        started.elapsed(),
                        retries,
                        matches!(ruled, ReportReply::Refused { .. }),
                    );
                }
                retries += 1;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }
    let answers = agents.join_all().await;
    let result = serde_json::json!({
        "median_s": answers[answers.len() / 2].0.as_secs_f64(),
        "last_s": answers[answers.len() - 1].0.as_secs_f64(),
        "retries": answers.iter().map(|answer| answer.1).sum::<u32>(),
        "refused": answers.iter().filter(|answer| answer.2).count(),
    });
    // So that every wait is open when the service's memory is read.
    tokio::time::sleep(Duration::from_secs(5)).await;
    println!("{result}");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, url, ca, agents] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: fleet URL CA-FILE AGENTS")
    };
    let _ = host::allow_open_files(65_536);
    let link = |line: &str| {
        let (node, token) = line.split_once(' ').unwrap();
        Link::new(
            Address::of_server(url).unwrap(),
            Some(ca.into()),
            token.into(),
            node.into(),
        )
        .unwrap()
    };
    LocalSet::new()
        .run_until(start(
            std::fs::read_to_string(agents)
                .unwrap()
                .lines()
                .map(link)
                .collect(),
        ))
        .await;
}
