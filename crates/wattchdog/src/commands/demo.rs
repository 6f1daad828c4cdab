//! `demo`: the story in words, or the real service and its pages over a simulated fleet.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use super::demo_story::{Demo, week};
use clap::Args;
use wattchdog_adapters::host;
use wattchdog_app::background::{BackgroundTasks, BackgroundWork, save_usage};
use wattchdog_control::gate::Policy;
use wattchdog_energy::money::Price;
use wattchdog_report::Exit;
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::serve_rosters;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_server::dashboard::{self, Token};
use wattchdog_sim::{gate, stage};
use wattchdog_store::Location;

use crate::console::{self, Host, Style};
use crate::service;
use crate::service::settings::Pages;
use crate::signals;
use crate::state::State;
use wattchdog_app::background::power::{self, Metering, Power};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::values::{Parsed, Time};

#[derive(Args)]
pub struct Arguments {
    /// Serve the pages over the simulated fleet, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// The same, at this loopback address [default: 127.0.0.1:9477]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

impl Arguments {
    pub fn address(&self) -> Option<SocketAddr> {
        self.listen
            .or(self.serve.then_some((Ipv4Addr::LOCALHOST, 9477).into()))
    }
}

pub fn tell(json: bool) -> Exit {
    let exit = console::show(&Demo::from(wattchdog_sim::demo::story()), json);
    tracing::info!("`wattchdog demo --serve` shows the pages over a simulated fleet.");
    exit
}

fn dollars(amount: f64) -> Price {
    Price {
        amount,
        currency: Some('$'),
    }
}

fn power(folder: &Path, past: &stage::Past) -> std::result::Result<Power, String> {
    for (name, text) in [("power.csv", &past.power), ("tokens.csv", &past.tokens)] {
        std::fs::write(folder.join(name), text)
            .map_err(|error| format!("{}: {error}", folder.display()))?;
    }
    // The log does not grow, so it is read once.
    let (file, every) = (
        Some("power.csv".into()),
        Some(Time(Duration::from_secs(365 * 86_400))),
    );
    let mut power = power::PowerSettings {
        file,
        every,
        price_per_kwh: Some(Parsed(dollars(0.12))),
        ..Default::default()
    }
    .validate(folder)?;
    let cards = |name| Metering {
        cards: vec![format!("{name}/*")],
        ..Metering::default()
    };
    let (tokens_file, tokens_per_second) = (Some("tokens.csv".into()), Some(stage::FULL_RATE));
    power.counts_usage = false;
    power.add(stage::IDLE, cards(stage::IDLE), folder);
    power.add(
        stage::BUSY,
        Metering {
            tokens_file,
            tokens_per_second,
            ..cards(stage::BUSY)
        },
        folder,
    );
    Ok(power)
}

pub async fn serve(address: SocketAddr) -> Result<Exit> {
    if !address.ip().is_loopback() {
        return Err(Error::new("--listen: the demo serves only on loopback"));
    }
    let (stop, now) = (signals::stop()?, host::now().wall);
    let folder = tempfile::tempdir()
        .map_err(|error| Error::new(format!("there is no temporary folder: {error}")))?;
    let state = State::at(Location::Folder(folder.path().into()));
    let past = std::thread::spawn(move || stage::past(now))
        .join()
        .map_err(|_| Error::new("the simulation failed"))?;
    let service = BackgroundWork {
        power: Some(power(folder.path(), &past).map_err(Error::new)?),
        ..BackgroundWork::default()
    };
    let store = state.open().await?;
    store.note(&past.records).await?;
    save_usage(&store, &week(), now, jiff::Timestamp::MAX).await?;

    let token = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(16));
    let price_per_hour = Some(dollars(gate::demo::PRICE_PER_HOUR));
    let shown = dashboard::DashboardOptions {
        token: Some(Token::new(&token)),
        is_open_to_read: true,
        price_per_hour,
        ..Default::default()
    };
    tracing::info!("This fleet is simulated. Store: {}", state.name());
    // The log would hide it, as it does every secret.
    let _ = writeln!(std::io::stderr(), "Token: {token}");
    let vitals = Vitals::default();
    let pages = Pages { address, tls: None }.listen(
        &state.location,
        Arc::new(RwLock::new(shown)),
        vitals.clone(),
    )?;

    let (world, (subjects, site)) = (Rc::new(Host::new(Style::Quiet)), stage::present(now));
    let policy = Policy {
        gather: Duration::from_millis(100),
        ..gate::enforcing()
    };
    let (register, never) = (
        async || store.register(&host::this_process()).await,
        std::future::pending::<()>,
    );
    let background_tasks = BackgroundTasks::new(&store, &state.location, world.clone(), &vitals);
    let (_sender, services) = tokio::sync::watch::channel(Rc::new(service));
    let no_pods = tokio::sync::mpsc::unbounded_channel().1;
    let watching = serve_rosters(
        register().await?,
        world.clone(),
        &vitals,
        subjects,
        no_pods,
        never(),
    );
    let gating = keep_gate(
        register().await?,
        world.clone(),
        &vitals,
        site,
        policy,
        never(),
    );
    let result = tokio::select! {
        () = stop => Ok(()),
        result = watching => result.map_err(Error::from),
        () = gating => Ok(()),
        never = background_tasks.serve(services) => match never {},
        error = service::failure("the pages", Some(pages)) => Err(error),
    };
    store.close().await;
    result.map(|()| Exit::Good)
}
