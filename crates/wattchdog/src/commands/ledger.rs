//! `ledger`.

mod export;
mod import;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use wattchdog_adapters::host;
use wattchdog_app::losses::{ClaimQuery, Span};
use wattchdog_app::orders::{Operator, Reason};
use wattchdog_health::Id;

use wattchdog_health::ledger::{Entries, Event, Kind, Status};
use wattchdog_report::Exit;
use wattchdog_report::ledger::claim::Claims;
use wattchdog_report::ledger::{Gpu, Listing};
use wattchdog_store::{Location, SqlStore};
use wattchdog_text::display::{count, inert};

use super::reliability::PriceFlags;
use crate::config::find_state_despite_mistakes;
use crate::console;
use crate::global::Global;
use crate::pricing::Output;

use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry;
use wattchdog_app::telemetry::args::Order;
use wattchdog_app::values::Time;

const MOST_WARNINGS: usize = 20;

#[derive(Subcommand)]
pub enum Command {
    /// Refuse a GPU from now on
    Condemn {
        /// Its UUID, or its board's serial number
        id: Id,
        /// What is wrong with it
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = reason)]
        reason: String,
        /// Let it take the full tests again after this time
        #[arg(long, value_name = "TIME")]
        parole: Option<Time>,
    },
    /// Stop refusing a GPU
    Pardon {
        /// Its UUID, or a serial number for every GPU on that board
        id: Id,
        /// Why it can be trusted again
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Reason,
    },
    /// List the GPUs, with those to refuse first
    List {
        /// Leave out those that are not refused
        #[arg(long)]
        condemned: bool,
    },
    /// Show a GPU's whole history
    Show {
        /// Its UUID or serial number
        id: Id,
        /// Add the tools' raw output
        #[arg(long)]
        evidence: bool,
    },
    /// Add a list of bad cards, or another ledger's export; a file with a mistake adds nothing
    Import {
        /// CSV, one id a line, or an export; - is standard input
        file: PathBuf,
        /// For rows that give none [default: the file's name]
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: Option<String>,
        /// Whether the day or the month comes first, where 03/04 leaves it open
        #[arg(long, value_name = "ORDER")]
        date_order: Option<Order>,
    },
    /// Print the whole ledger, for `ledger import`
    Export {
        /// Print each GPU's state as CSV, without its history
        #[arg(long)]
        csv: bool,
    },
    /// Write the evidence for a provider: each card's fault, where it came back, and what that cost
    Claim {
        /// Only these cards [default: all that are condemned, and every machine that the gate has replaced]
        ids: Vec<Id>,
        /// Only this provider's machines
        #[arg(long, value_name = "NAME")]
        provider: Option<String>,
        #[command(flatten)]
        span: Span,
        #[command(flatten)]
        prices: PriceFlags,
        /// The least time that a machine is billed for
        #[arg(long, value_name = "TIME", default_value = "1m")]
        minimum: Time,
        #[command(flatten)]
        output: Output,
    },
}

fn reason(text: &str) -> std::result::Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|text| (1..=4000).contains(&text.len()))
        .ok_or("a reason has 1 to 4,000 bytes")
}

struct LedgerCommand<'a> {
    global: &'a Global,
    store: &'a SqlStore,
    location: &'a Location,
    name: String,
    json: bool,
}

pub async fn ledger(global: &Global, command: Command) -> Result<Exit> {
    let state = find_state_despite_mistakes(global)?;
    if !state.is_there() && !matches!(command, Command::Condemn { .. } | Command::Import { .. }) {
        return Err(
            Error::new(format!("there is no ledger at {}", state.name()))
                .help("name a store with --state, WATTCHDOG_STATE or --config"),
        );
    }
    let store = state.open_or_warn().await?;
    let result = LedgerCommand {
        store: &store,
        location: &state.location,
        name: state.name(),
        json: global.json,
        global,
    }
    .run(command)
    .await;
    store.close().await;
    result
}

impl LedgerCommand<'_> {
    async fn run(&self, command: Command) -> Result<Exit> {
        let now = host::now().wall;
        let decision = |kind, reason| Event {
            time: now,
            kind,
            reason,
            by: host::operator(),
            ..Event::default()
        };
        match command {
            Command::Condemn { id, reason, parole } => {
                let added = self
                    .operator(None)
                    .condemn(&id, &reason, parole.map(|time| time.0))
                    .await?;
                self.show_decision(&id, added, "condemned").await
            }
            Command::Pardon { id, reason } => {
                let operator = self.operator(Some(reason));
                self.show_decision(&id, operator.pardon(&id).await?, "pardoned")
                    .await
            }
            Command::List { condemned } => {
                let mut gpus = Gpu::all(&self.store.entries(condemned).await?, now);
                gpus.retain(|gpu| !condemned || gpu.status == Status::Condemned);
                Ok(console::show(
                    &Listing {
                        gpus,
                        ..self.listing()
                    }
                    .report(None),
                    self.json,
                ))
            }
            Command::Show { id, evidence } => self.show(&id, evidence).await,
            Command::Import {
                file,
                reason,
                date_order,
            } => {
                let reason = reason.unwrap_or(format!(
                    "listed in {}",
                    telemetry::name_of(Path::new(file.file_name().unwrap_or_default()))
                ));
                self.import(&file, decision(Kind::Condemn, reason), date_order)
                    .await
            }
            Command::Export { csv: true } if !self.json => export::csv(self.store, now).await,
            Command::Export { .. } => export::json(self.store).await,
            Command::Claim {
                ids,
                provider,
                span,
                prices,
                minimum,
                output,
            } => {
                output.check(self.json, std::iter::empty())?;
                let query = ClaimQuery {
                    ids: &ids,
                    provider: provider.as_deref(),
                    span: span.range(now, Duration::MAX)?,
                    minimum: minimum.0,
                    prices: prices.with_profiles(self.global)?,
                };
                let claims = self.claims(&query).await?;
                let csv = claims.csv();
                output.show(claims.report(), || csv, self.json)
            }
        }
    }

    fn operator(&self, reason: Option<Reason>) -> Operator<'_> {
        Operator {
            store: self.store,
            store_name: self.name.clone(),
            by: host::operator(),
            reason,
        }
    }

    fn listing(&self) -> Listing {
        Listing {
            store: self.name.clone(),
            ..Listing::default()
        }
    }

    async fn look_up(&self, id: &Id) -> Result<Entries> {
        let (uuid, serial) = id.parts();
        Ok(self
            .store
            .look_up(uuid.as_slice(), serial.as_slice())
            .await?)
    }

    async fn gpus(&self, id: &Id) -> Result<Vec<Gpu>> {
        Ok(Gpu::all(&self.look_up(id).await?, host::now().wall)
            .into_iter()
            .filter(|gpu| gpu.is(id))
            .collect())
    }

    async fn show_decision(&self, id: &Id, added: u64, verb: &str) -> Result<Exit> {
        let added = Some(added);
        let gpus = self.gpus(id).await.unwrap_or_default();
        let board = if matches!(id, Id::Serial(_)) {
            "Every GPU with the serial "
        } else {
            ""
        };
        Ok(console::show(
            &Listing {
                gpus,
                added,
                ..self.listing()
            }
            .report(Some(format!("{board}{id} is {verb} in {}.", self.name))),
            self.json,
        ))
    }

    async fn evidence(&self, events: &[Event]) -> Result<BTreeMap<String, String>> {
        let mut all = BTreeMap::new();
        for digest in std::collections::BTreeSet::from_iter(
            events.iter().filter_map(|event| event.evidence.as_ref()),
        ) {
            all.extend(
                self.store
                    .evidence(digest)
                    .await?
                    .map(|text| (digest.clone(), text)),
            );
        }
        Ok(all)
    }

    async fn show(&self, id: &Id, with_evidence: bool) -> Result<Exit> {
        let (gpus, events) = (
            self.gpus(id).await?,
            self.store.history_of(&self.look_up(id).await?, id).await?,
        );
        let Some(status) = gpus.first().map(|gpu| gpu.status) else {
            return Err(Error::new(format!("{} does not know {id}", self.name)));
        };
        let evidence = if with_evidence {
            Some(self.evidence(&events).await?)
        } else {
            None
        };
        let is_aged = |event: &&Event| {
            event
                .evidence
                .as_ref()
                .zip(evidence.as_ref())
                .is_some_and(|(digest, kept)| !kept.contains_key(digest))
        };
        let mut warnings = Vec::new();
        if let aged @ 1.. = events.iter().filter(is_aged).count() {
            warnings.push(format!(
                "the output of {} is no longer kept",
                count(aged as u64, "old check")
            ));
        }
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let raw = String::from_iter(
            evidence
                .iter()
                .flatten()
                .flat_map(|(_, text)| text.lines())
                .map(|line| inert(&line.replace('\t', "    ")) + "\n"),
        );
        let exit = console::show(
            &Listing {
                gpus,
                events: Some(events),
                evidence,
                warnings,
                ..self.listing()
            }
            .report(Some(format!("{id}: {status}"))),
            self.json,
        );
        console::print(if self.json { "" } else { &raw });
        Ok(exit)
    }

    async fn import(&self, file: &Path, template: Event, order: Option<Order>) -> Result<Exit> {
        let name = telemetry::name_of(file);
        let read = import::read(
            self.store,
            self.location,
            file,
            &template,
            order.map(Into::into),
        )
        .await;
        let import::Checked {
            spool,
            summary,
            warnings,
        } = read.map_err(|error| error.help("nothing was imported"))?;
        let added = self.store.import(spool).await.map_err(|error| {
            Error::from(error).help("a part may have been imported; run it again for the rest")
        })?;
        warnings
            .iter()
            .take(MOST_WARNINGS)
            .for_each(|warning| tracing::warn!("{name}, {warning}"));
        if warnings.len() > MOST_WARNINGS {
            tracing::warn!(
                "--json has {} more warnings",
                warnings.len() - MOST_WARNINGS
            );
        }
        let answer = format!(
            "Read {} of {name}, with {}, and added {added} to {}.",
            count(summary.events, summary.noun),
            count(summary.condemnations, "condemnation"),
            self.name
        );
        Ok(console::show(
            &Listing {
                added: Some(added),
                warnings,
                ..self.listing()
            }
            .report(Some(answer)),
            self.json,
        ))
    }

    async fn claims(&self, query: &ClaimQuery<'_>) -> Result<Claims> {
        let claims = query
            .run(self.store, &self.store.entries(true).await?)
            .await?;
        if let Some(id) = query.ids.iter().find(|id| !claims.covers(id)) {
            return Err(Error::new(format!("there is nothing to claim for {id}"))
                .help("only a condemned card has a claim, and only within the span"));
        }
        if claims.is_empty() && query.provider.is_some() {
            return Err(Error::new("no condemned card was seen at that provider")
                .help("without --provider, each machine's is shown"));
        }
        Ok(claims)
    }
}
