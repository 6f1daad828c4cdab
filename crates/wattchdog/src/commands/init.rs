//! `init`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;
use wattchdog_adapters::discovery::{self, Service};
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::collector::{Collector, Detail, TimeLimit};
use wattchdog_app::error::{Error, Result};
use wattchdog_health::checks::TestRun;
use wattchdog_report::Exit;
use wattchdog_report::init::{Discovery, Server};

use crate::console;

const TOOL_TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Arguments {
    /// The config to write; it must not exist yet
    #[arg(long, value_name = "FILE", default_value = "wattchdog.toml")]
    out: PathBuf,
    /// Look only at this port of 127.0.0.1; repeat it for more [default: the usual ports, and those of running engines]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    port: Vec<u16>,
}

async fn gpu_models() -> Vec<String> {
    let collector = Collector {
        machine: &Machine("/".into()),
        chroot: false,
        time_limit: TimeLimit::EachTool(TOOL_TIME_LIMIT),
    };
    let mut reading = TestRun::default();
    for output in collector
        .list(Detail::Identity)
        .await
        .into_iter()
        .flat_map(|(_, outputs)| outputs)
    {
        reading.read(&output.tool, &output.text);
    }
    let cards = reading
        .evidence
        .cards
        .into_iter()
        .filter(|card| card.is_listed);
    cards
        .map(|card| card.model.unwrap_or("of an unknown model".into()))
        .collect()
}

pub async fn init(Arguments { out, port }: Arguments, json: bool) -> Result<Exit> {
    let ports = match port.is_empty() {
        true => discovery::likely_ports().await,
        false => BTreeSet::from_iter(port),
    };
    let (services, gpus) = tokio::join!(
        join_all(ports.iter().copied().map(discovery::identify)),
        gpu_models()
    );
    let mut found = Discovery {
        file: out.display().to_string(),
        gpus,
        ..Discovery::default()
    };
    for (port, service) in ports.into_iter().zip(services) {
        let url = discovery::url(port);
        match service {
            Some(Service::Server(engine)) => {
                let engine = engine.into_str();
                found.servers.push(Server {
                    name: format!("{engine}-{port}"),
                    url,
                    engine,
                });
            }
            Some(Service::Locked) => found.locked.push(url),
            Some(Service::Exporter) => found.exporters.push(url),
            Some(Service::Prometheus) => found.prometheus = Some(url),
            None => {}
        }
    }
    let written =
        File::create_new(&out).and_then(|mut file| file.write_all(found.config().as_bytes()));
    written.map_err(|error| {
        Error::new(format!("{}: {error}", found.file)).help(match error.kind() {
            ErrorKind::AlreadyExists => "init never overwrites a file; name a new one with --out",
            _ => "name a file that you can write with --out",
        })
    })?;
    Ok(console::show(&found, json))
}
