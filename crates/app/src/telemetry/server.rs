//! Reads raw samples from a Prometheus, page by page.

use std::ops::Range;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use wattchdog_adapters::engines::ApiKey;
use wattchdog_adapters::http::{Address, Client, Headers, Trust};
use wattchdog_adapters::prometheus::{Prometheus, Refusal};
use wattchdog_adapters::providers::aws;
use wattchdog_adapters::{files, secrets};
use wattchdog_energy::read::paging::Pager;
use wattchdog_energy::read::prometheus::Pages;
use wattchdog_energy::read::{Log, Options, metrics};
use wattchdog_energy::units::percent;
use wattchdog_text::stamp::DAY;

use super::args::Server;
use super::progress::Progress;
use super::{Input, Power, assemble, times};
use crate::error::{Error, Result};

const TOKEN_VARIABLE: &str = "WATTCHDOG_PROMETHEUS_TOKEN";
const HEADER_FILE_LIMIT: u64 = 64 << 10;
/// About what a sample takes in a reply.
const BYTES_A_SAMPLE: usize = 24;
/// A server spends one core on each query. More would take too much of it from its dashboards and rules.
const QUERIES_AT_ONCE: usize = 2;
const MOST_OF_THE_SPAN: f64 = 0.9;

pub struct Session {
    prometheus: Prometheus,
    pub name: String,
    pub span: Range<i64>,
    pub metrics: Vec<String>,
}

impl Session {
    /// `None` if no server was named.
    pub async fn open(args: &Server, options: &Options) -> Result<Option<Self>> {
        let Some(client) = client(args)? else {
            return Ok(None);
        };
        let now = Timestamp::now().as_microsecond();
        let (span, name, prometheus) = (
            args.window(now - DAY..now, options)?,
            client.address.to_string(),
            Prometheus(client),
        );
        let metrics = prometheus
            .metric_names(&span)
            .await
            .map_err(|why| refusal(&name, why))?;
        Ok(Some(Self {
            prometheus,
            name,
            span,
            metrics,
        }))
    }

    /// The query's values at each step of the session's span, as JSON.
    pub async fn range(&self, query: &str, step: std::time::Duration) -> Result<Vec<u8>> {
        self.prometheus
            .range(query, &self.span, step)
            .await
            .map_err(|why| refusal(&self.name, why))
    }

    pub fn has_power(&self, given: &[String]) -> bool {
        !metrics::selectors(given, &self.metrics).is_empty()
    }

    /// `selectors` are those that were found for the power.
    pub fn require_power(&self, selectors: &[String]) -> Result<()> {
        if !selectors.is_empty() {
            return Ok(());
        }
        let likely = metrics::likely(&self.metrics);
        let hint = if likely.is_empty() {
            String::new()
        } else {
            format!("; it has {}", likely.join(", "))
        };
        Err(Error::new(format!(
            "{} has no known power metric {}",
            self.name,
            times(&self.span)
        ))
        .help(format!(
            "check the times, or name the metric with --selector{hint}"
        )))
    }

    pub fn no_samples(&self, selector: &str) -> Error {
        Error::new(format!(
            "{} has no power samples of {selector} {}",
            self.name,
            times(&self.span)
        ))
        .help("check the labels, and the times: --since, or --start and --end")
    }

    pub async fn power(&self, given: &[String], options: &Options) -> Result<Input> {
        let selectors = metrics::selectors(given, &self.metrics);
        self.require_power(&selectors)?;
        let log = self.read(&selectors, options).await?;
        if !log.has_power() {
            return Err(self.no_samples(&selectors[0]));
        }
        let mut input = assemble(self.name.clone(), vec![(self.name.clone(), log)], options)?;
        if let Power::Trace(trace) = &mut input.power {
            trace.notes.extend(shortfall(&self.span, &trace.span()));
        }
        Ok(input)
    }

    pub async fn read(&self, selectors: &[String], options: &Options) -> Result<Log> {
        let mut pages = Pages::new(options);
        for selector in selectors {
            self.read_pages(selector, &mut pages).await?;
        }
        let mut log = pages.finish();
        log.notes
            .iter_mut()
            .for_each(|note| *note = secrets::scrub(note));
        Ok(log)
    }

    /// Gives `take` each page in order of time, with the reply for each selector, until it returns false.
    pub async fn fetch_together(
        &self,
        selectors: &[&str],
        mut take: impl FnMut(&Range<i64>, Vec<Vec<u8>>) -> bool,
    ) -> Result<()> {
        let mut progress = Progress::of_steps(&self.name, (self.span.end - self.span.start) as u64);
        let mut pager = Pager::new(&self.span);
        while let Some(page) = pager.page() {
            let queries = selectors
                .iter()
                .map(|selector| self.prometheus.samples(selector, &page));
            let replies: Vec<_> = match stream::iter(queries)
                .buffered(QUERIES_AT_ONCE)
                .try_collect()
                .await
            {
                Ok(replies) => replies,
                Err(Refusal::TooMuch(_)) if pager.shorten() => continue,
                Err(why) => return Err(refusal(&self.name, why)),
            };
            pager.advance(replies.iter().map(Vec::len).sum::<usize>() / BYTES_A_SAMPLE / 2);
            progress.advance((page.end - page.start) as u64);
            if !take(&page, replies) {
                break;
            }
        }
        Ok(())
    }

    async fn read_pages(&self, selector: &str, pages: &mut Pages<'_>) -> Result<()> {
        let mut progress = Progress::of_steps(selector, (self.span.end - self.span.start) as u64);
        let mut pager = Pager::new(&self.span);
        while let Some(page) = pager.page() {
            match self.prometheus.samples(selector, &page).await {
                Ok(json) => {
                    let fail =
                        |fault| Error::new(secrets::scrub(&format!("{}: {fault}", self.name)));
                    pager.advance(pages.add(&json, page.start + 1..=page.end).map_err(fail)?);
                    progress.advance((page.end - page.start) as u64);
                }
                Err(Refusal::TooMuch(_)) if pager.shorten() => {}
                Err(why) => return Err(refusal(&self.name, why)),
            }
        }
        Ok(())
    }
}

/// A note, if the readings begin long after the time that was asked for, or end long before it.
pub fn shortfall(asked: &Range<i64>, read: &Range<i64>) -> Option<String> {
    let share = (read.end - read.start) as f64 / (asked.end - asked.start) as f64;
    (share < MOST_OF_THE_SPAN).then(|| {
        format!(
            "The readings span only {} of the time that was asked for: {}. Every figure is of that time alone.",
            percent(share),
            times(read)
        )
    })
}

/// It reads the files that are named, and makes no call.
pub fn client(args: &Server) -> Result<Option<Client>> {
    let Some(url) = &args.prometheus else {
        return Ok(None);
    };
    let address =
        Address::of_prometheus(url).map_err(|why| Error::new(format!("--prometheus: {why}")))?;
    if args
        .sigv4_region
        .as_deref()
        .is_some_and(|region| !aws::is_region(region))
    {
        return Err(Error::new(
            "--sigv4-region: this is not an AWS region; write it like us-east-1",
        ));
    }
    let (headers, signer) = (
        headers(args, &address)?,
        args.sigv4_region.clone().map(aws::Signer::new),
    );
    let client =
        Client::new(address, &mut Trust::default(), args.ca_file.as_deref()).map_err(Error::new)?;
    Ok(Some(client.with_headers(headers).with_signer(signer)))
}

/// Reads the values of `--header`: each is `Name: value`, or `@FILE` with one a line.
pub fn given_headers(flags: &[String]) -> Result<Headers> {
    let mut headers = Headers::default();
    for given in flags {
        let Some(path) = given.strip_prefix('@') else {
            headers
                .add(given)
                .map_err(|why| Error::new(format!("--header: {why}")))?;
            continue;
        };
        let text = files::read_text(Path::new(path), HEADER_FILE_LIMIT).map_err(Error::new)?;
        for (at, line) in text
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty())
        {
            headers
                .add(line)
                .map_err(|why| Error::new(format!("{path}, line {}: {why}", at + 1)))?;
        }
    }
    Ok(headers)
}

fn headers(args: &Server, address: &Address) -> Result<Headers> {
    let mut headers = given_headers(&args.header)?;
    let others = headers.authorizations()
        + usize::from(address.has_credentials())
        + args.sigv4_region.iter().len();
    let usual = std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty() && others == 0);
    let key = match (&args.bearer_token_file, &args.bearer_token_env) {
        (Some(path), _) => Some(ApiKey::from_file(path.clone())),
        (None, Some(variable)) => Some(ApiKey::from_env(variable)),
        (None, None) => usual.map(|_| ApiKey::from_env(TOKEN_VARIABLE)),
    };
    let key = key.transpose().map_err(Error::new)?;
    if others + usize::from(key.is_some()) > 1 {
        return Err(Error::new(
            "give only one kind of credentials: a bearer token, a password in the URL, an Authorization header or --sigv4-region",
        ));
    }
    key.inspect(|key| headers.add_key(key));
    Ok(headers)
}

fn refusal(name: &str, refusal: Refusal) -> Error {
    let (why, help) = match refusal {
        Refusal::TooMuch(why) => (
            why,
            "the reply is too large even for the shortest time range; narrow it with --selector",
        ),
        Refusal::Denied(why) => (
            why,
            "give --bearer-token-file, user:password@ in the URL, or --header; on AWS, --sigv4-region needs aps:QueryMetrics and aps:GetLabels",
        ),
        Refusal::BadQuery(why) => (
            why,
            "a selector must be a metric name and {labels}, with no function or range",
        ),
        Refusal::NotPrometheus(why) => (why, "give the URL under which /api/v1/query is served"),
        Refusal::Unavailable(why) => (why, "it was asked four times; try again later"),
        Refusal::Unreachable(why) => (why, "check the URL; --ca-file gives a private CA"),
    };
    Error::new(format!("{name}: {why}")).help(help)
}
