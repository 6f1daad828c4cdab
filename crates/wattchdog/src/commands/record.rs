//! `record`.

use std::collections::HashSet;
use std::future::pending;
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use clap::Args;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};
use wattchdog_adapters::engines::ApiKey;
use wattchdog_adapters::http::{Address, Client, Trust};
use wattchdog_adapters::scrape::{Driver, Page, PageSettings};

use wattchdog_adapters::{host, systemd};
use wattchdog_report::Exit;
use wattchdog_report::record::Recorded;

use crate::{console, signals};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::recording::selection::{Scrape, Selection};
use wattchdog_app::recording::target::{Source, Target};
use wattchdog_app::recording::writer::{Rotation, Writer};
use wattchdog_app::telemetry::args::positive;
use wattchdog_app::telemetry::server::given_headers;
use wattchdog_app::values::Time;

/// A recording's times are whole milliseconds, and no exporter refreshes this often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// The time between two targets' first polls, so that a fleet's connections do not all open at once.
const STAGGER: Duration = Duration::from_millis(2);
/// How many of each target's scrapes may wait for a slow disk.
const QUEUED_SCRAPES: usize = 64;
/// Beside a socket for each target.
const OTHER_OPEN_FILES: u64 = 64;

#[derive(Args)]
pub struct Arguments {
    /// An exporter's or an engine's metrics page; without a path, its /metrics; user:password@ is basic auth;
    /// #pod=llm-0,namespace=prod at its end adds labels
    #[arg(value_name = "URL", required_unless_present = "nvidia_smi")]
    urls: Vec<String>,
    /// Where to save; it is created if missing, and added to if not
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// Also ask this machine's driver, through nvidia-smi, at each poll
    #[arg(long)]
    nvidia_smi: bool,
    /// The time between polls
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = interval)]
    every: Time,
    /// Stop after this long [default: run until SIGINT or SIGTERM]
    #[arg(long = "for", value_name = "TIME", value_parser = positive)]
    length: Option<Time>,
    /// How long to wait for a target's answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive)]
    timeout: Time,
    /// Begin a new file this often
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = positive)]
    rotate: Time,
    /// Delete the recording's files when they are this old [default: delete nothing]
    #[arg(long, value_name = "TIME", value_parser = positive)]
    keep: Option<Time>,
    /// Save this metric too, beside the usual exporters' and engines'; may be repeated
    #[arg(long, value_name = "NAME", value_parser = metric_name)]
    metric: Vec<String>,
    /// Poll idle llama.cpp servers at the full rate; use this only if none has --sleep-idle-seconds
    #[arg(long)]
    no_idle_timer: bool,
    /// The environment variable that holds a bearer token, for each URL that has no password
    #[arg(long, value_name = "VARIABLE", conflicts_with = "bearer_token_file")]
    bearer_token_env: Option<String>,
    /// A file that holds such a token; it is read again for each poll
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
    /// 'Name: value' to send with every request, or @FILE with one a line; may be repeated
    #[arg(long)]
    header: Vec<String>,
    /// A private CA, or a server's self-signed certificate, as PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn interval(text: &str) -> std::result::Result<Time, String> {
    let time = positive(text)?;
    if time.0 < SHORTEST_INTERVAL {
        Err("this must be at least 10ms".into())
    } else {
        Ok(time)
    }
}

fn metric_name(text: &str) -> std::result::Result<String, &'static str> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_:".contains(letter);
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err("this is not a metric name; give the name alone, without labels");
    }
    Ok(text.to_owned())
}

pub async fn record(args: Arguments, json: bool) -> Result<Exit> {
    let mut targets = args.targets()?;
    if let Err(limit) = host::allow_open_files(targets.len() as u64 + OTHER_OPEN_FILES) {
        tracing::warn!("only {limit} files may be open, so polls may fail; raise `ulimit -n`");
    }
    let stop = signals::stop()?;
    let rotation = Rotation {
        every: args.rotate.0,
        keep: args.keep.map(|keep| keep.0),
    };
    let writer = Writer::open(&args.out, rotation)?;
    // The writer has a thread of its own, so that a slow disk delays no poll.
    let (queue, scrapes) = mpsc::sync_channel(QUEUED_SCRAPES * targets.len());
    let writing = std::thread::spawn(move || writer.save_all(&scrapes));

    let time_is_up = async {
        match args.length {
            Some(length) => sleep(length.0).await,
            None => pending().await,
        }
    };
    systemd::supervised(async {
        tokio::select! {
            () = stop => {}
            () = time_is_up => {}
            () = poll_all(&mut targets, args.every.0, &queue) => {}
        }
    })
    .await;

    join_all(targets.iter_mut().map(|target| target.finish(&queue))).await;
    drop(queue);
    let written = writing
        .join()
        .map_err(|_| Error::new("the thread that writes the files has died"))?;
    let view = Recorded {
        folder: args.out.display().to_string(),
        samples: written.samples,
        lost_scrapes: written.lost_scrapes
            + targets
                .iter()
                .map(|target| target.lost_scrapes)
                .sum::<u64>(),
        targets: targets.into_iter().map(|target| target.tally).collect(),
    };
    Ok(console::show(&view, json))
}

/// Never ends.
async fn poll_all(targets: &mut [Target], every: Duration, queue: &SyncSender<Scrape>) {
    let stagger = STAGGER.min(every / targets.len() as u32);
    let mut first_poll = Instant::now();
    let mut loops = FuturesUnordered::new();
    for target in targets {
        loops.push(target.run(first_poll, every, queue));
        first_poll += stagger;
    }
    loops.next().await;
}

impl Arguments {
    /// It reads the files that are named, and makes no call.
    fn targets(&self) -> Result<Vec<Target>> {
        let mut targets = self.pages(self.places()?)?;
        if self.nvidia_smi {
            let labels = ["hostname", "instance"]
                .map(|name| (name.into(), host::name()))
                .into();
            let source = Source::Driver(Driver::new(self.timeout.0));
            targets.push(Target::new(
                "nvidia-smi".into(),
                source,
                Selection::new(labels, Vec::new()),
            ));
        }
        Ok(targets)
    }

    /// A URL may hold a secret, so an error gives its place in the list.
    fn places(&self) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        let mut seen = HashSet::new();
        for (index, url) in self.urls.iter().enumerate() {
            let refuse = |why: &str| Error::new(format!("URL {}: {why}", index + 1));
            let place = Place::parse(url).map_err(|why| refuse(&why))?;
            if !seen.insert(place.labels.clone()) {
                return Err(refuse("an earlier URL has the same host, port and path")
                    .help("list each URL once; their samples could not be told apart"));
            }
            places.push(place);
        }
        Ok(places)
    }

    fn pages(&self, places: Vec<Place>) -> Result<Vec<Target>> {
        let headers = given_headers(&self.header)?;
        let key = match (&self.bearer_token_file, &self.bearer_token_env) {
            (Some(path), _) => Some(ApiKey::from_file(path.clone()).map_err(Error::new)?),
            (None, Some(variable)) => Some(ApiKey::from_env(variable).map_err(Error::new)?),
            (None, None) => None,
        };
        let has_other_credentials =
            key.is_some() || places.iter().any(|place| place.address.has_credentials());
        if headers.authorizations() + usize::from(has_other_credentials) > 1 {
            return Err(Error::new(
                "give only one kind of credentials: an Authorization header, a bearer token, or a password in the URL",
            ));
        }
        let settings = PageSettings {
            every: self.every.0,
            timeout: self.timeout.0,
            has_no_idle_timer: self.no_idle_timer,
        };
        let mut trust = Trust::default();
        let mut targets = Vec::new();
        for Place { address, labels } in places {
            let client = Client::new(address.clone(), &mut trust, self.ca_file.as_deref())
                .map_err(Error::new)?;
            let key = key.clone().filter(|_| !address.has_credentials());
            let page = Page::new(client.with_headers(headers.clone()), key, settings);
            let selection = Selection::new(labels, self.metric.clone());
            targets.push(Target::new(
                address.metrics_page_name(),
                Source::Page(page.into()),
                selection,
            ));
        }
        Ok(targets)
    }
}

/// A metrics page, and the labels that its samples get.
struct Place {
    address: Address,
    labels: Vec<(String, String)>,
}

impl Place {
    /// From `URL#name=value,name=value`, where the labels are optional.
    fn parse(text: &str) -> std::result::Result<Self, String> {
        let (url, given) = text.split_once('#').unwrap_or((text, ""));
        let address = Address::of_metrics(url)?;
        // Every host has a localhost, and their recordings may be read together.
        let instance = match address.is_loopback() {
            true => format!("{}:{}", host::name(), address.port()),
            false => address.host_and_port(),
        };
        let mut labels = vec![("instance".to_owned(), instance)];
        // One proxy may serve the pages of several engines.
        if let Some(id) = address.metrics_path_id() {
            labels.push(("metrics_path".into(), id));
        }
        for label in given.split(',').filter(|label| !label.is_empty()) {
            let is_name = |name: &str| {
                name.starts_with(|letter: char| letter.is_ascii_alphabetic())
                    && name
                        .chars()
                        .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
            };
            let (name, value) = label
                .split_once('=')
                .filter(|(name, value)| is_name(name) && !value.is_empty())
                .ok_or(
                    "the part of a URL after # must be labels, like #pod=llm-0,namespace=prod",
                )?;
            labels.retain(|label| label.0 != name);
            labels.push((name.into(), value.into()));
        }
        Ok(Self { address, labels })
    }
}
