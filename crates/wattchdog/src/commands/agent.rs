//! `agent`.

use std::path::PathBuf;

use clap::Args;
use wattchdog_adapters::agent::Link;
use wattchdog_adapters::http::Address;
use wattchdog_adapters::kubernetes::is_name;
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::{host, systemd};
use wattchdog_agent::{Agent, Tools};
use wattchdog_report::Exit;

use crate::console::{Host, Style};
use crate::signals;
use wattchdog_app::error::{Error, Result};

#[derive(Args)]
pub struct Arguments {
    /// Where the service listens for agents
    url: String,
    /// A pod-bound service-account token, or the shared one; it is read again for each call
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// A private CA, or the service's self-signed certificate, as PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// This machine's name in the cluster [default: this host's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Where the host's /proc, /sys and /dev are, from inside a container
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Run the nvidia-smi or amd-smi that is under --root, or in the GPU Operator's driver container there
    #[arg(long)]
    chroot: bool,
    /// The host's folder whose free space is reported
    #[arg(long, value_name = "DIR", default_value = "/")]
    disk: PathBuf,
}

pub async fn agent(
    Arguments {
        url,
        token_file,
        ca_file,
        node,
        root,
        chroot,
        disk,
    }: Arguments,
    json: bool,
) -> Result<Exit> {
    let node = node.unwrap_or_else(|| host::name().to_lowercase());
    if !is_name(&node) {
        return Err(Error::new(format!("{node:?} is no node's name"))
            .help("give --node as `kubectl get nodes` shows it"));
    }
    let address = Address::of_server(&url).map_err(|why| Error::new(format!("URL: {why}")))?;
    if ca_file.is_some() && !address.is_https() {
        return Err(Error::new(
            "URL: --ca-file needs a URL that begins with https://",
        ));
    }
    let machine = Machine(root);
    let boot = machine
        .boot_id()
        .filter(|boot| !boot.is_empty())
        .ok_or_else(|| {
            Error::new(format!(
                "{} has no proc/sys/kernel/random/boot_id",
                machine.0.display()
            ))
            .help("set --root to the folder where the host's / is mounted")
        })?;
    let link = Link::new(address.clone(), ca_file, token_file, node.clone()).map_err(Error::new)?;
    let (stop, host) = (
        signals::stop()?,
        Host::new(if json { Style::Json } else { Style::Text }),
    );
    tracing::info!("Service: {address}");
    let agent = Agent::new(
        link,
        Tools {
            machine,
            chroot,
            disk,
        },
        host,
        node,
        boot,
    );
    let work = async {
        tokio::select! {
            () = stop => Ok(Exit::Good),
            never = agent.run() => match never {},
        }
    };
    systemd::supervised(work).await
}
