//! One reading of the power source: our probes' prices, the audit, and what tokens cost.

use crate::findings::{self, AUDIT, DIGEST, Digest, SERVER};
use jiff::Timestamp;
use wattchdog_adapters::host;
use wattchdog_adapters::secrets::quote;
use wattchdog_energy::meter::{Audited, Cost, Metered, Probed};
use wattchdog_energy::trace::Trace;
use wattchdog_report::dashboard::Energy;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::Standing;
use wattchdog_store::SqlStore;

use super::power::{Metering, Power};
use crate::error::{Error, Result};
use crate::telemetry::server::Session;
use crate::telemetry::tokens::TokenFlags;
use crate::telemetry::{self, times};

fn filled(text: &str, server: &Standing) -> String {
    let pod = server
        .workload
        .as_ref()
        .and_then(|_| server.name.rsplit('/').next());
    text.replace("{node}", server.node.as_deref().unwrap_or("{node}"))
        .replace("{pod}", pod.unwrap_or("{pod}"))
}

impl Power {
    /// A failure to read is a finding too. The prices before it stay in force.
    pub(super) async fn meter(&self, store: &SqlStore) -> Result<()> {
        let now = host::now().wall;
        let digest = match self.measure(store, now).await {
            Ok(digest) => digest,
            Err(error) => Digest {
                failure: Some(quote(error.message())),
                ..findings::digest(store).await?
            },
        };
        // Long enough to outlast a slow reading or a restart.
        let until = now + 3 * self.every.max(std::time::Duration::from_secs(1200));
        Ok(store
            .save_findings(DIGEST, now, &[("", Digest { until, ..digest })])
            .await?)
    }

    async fn trace(&self, session: Option<&Session>, since: Timestamp) -> Result<Trace> {
        if let Some(session) = session {
            return session
                .power(&self.selector, &self.options)
                .await?
                .into_trace();
        }
        let input = telemetry::from_files(self.file.as_slice(), &self.options)?;
        let (origin, mut trace) = (input.origin.clone(), input.into_trace()?);
        let whole = trace.span();
        trace.cut(&(since.as_microsecond()..host::now().wall.as_microsecond()));
        match trace.devices.is_empty() || !trace.has_wall_clock() {
            true => Err(Error::new(format!(
                "{origin} has no recent readings; they run {}",
                times(&whole)
            ))),
            false => Ok(trace),
        }
    }

    async fn cost(
        &self,
        session: Option<&Session>,
        server: &Standing,
        metering: &Metering,
        cards: &Trace,
    ) -> Result<Option<Cost>> {
        let tokens_selector = Vec::from_iter(
            metering
                .tokens_selector
                .iter()
                .map(|text| filled(text, server)),
        );
        let session = session.filter(|_| !tokens_selector.is_empty());
        let flags = TokenFlags {
            tokens: metering.tokens_file.iter().cloned().collect(),
            tokens_selector,
            ..TokenFlags::default()
        };
        let tokens = flags.read(session, None, &self.options).await?;
        tokens
            .map(|tokens| {
                Cost::of(
                    cards,
                    &tokens,
                    metering.tokens_per_second,
                    &self.tariff(metering),
                )
                .map_err(Error::new)
            })
            .transpose()
    }

    async fn measure(&self, store: &SqlStore, now: Timestamp) -> Result<Digest> {
        let (session, since) = (
            Session::open(&self.server, &self.options).await?,
            now - self.history,
        );
        let trace = self.trace(session.as_ref(), since).await?;
        let (mut ours, mut servers) = (Vec::new(), Vec::<Metered>::new());
        let (mut unmetered, mut prices) = (std::collections::HashSet::new(), Vec::new());
        for server in store.subjects(None).await? {
            let Some(metering) = self.servers.get(server.key()) else {
                // One pod stands for its workload, as they have one pace.
                if unmetered.insert(server.key().to_owned()) {
                    let probes = store.probe_times(&server.name, since).await?;
                    ours.push(Probed {
                        name: server.name,
                        cards: Vec::new(),
                        probes,
                    });
                }
                continue;
            };
            let cards = metering
                .cards
                .iter()
                .map(|text| filled(text, &server))
                .collect();
            let probed = Probed {
                name: server.name.clone(),
                cards,
                probes: store.probe_times(&server.name, since).await?,
            };
            let cards = probed.share_of(&trace);
            let mut metered = probed.meter(&cards, self.window.as_micros() as i64);
            if let Some(price) = &metered.price {
                store
                    .set_probe_price(&server.name, price.high_joules)
                    .await?;
            }
            prices.extend(
                metered
                    .price
                    .zip(metered.probes_w)
                    .map(|(price, watts)| (server.key().to_owned(), price.joules, watts)),
            );
            if metered.cards > 0 {
                match self.cost(session.as_ref(), &server, metering, &cards).await {
                    Ok(cost) => metered.cost = cost,
                    Err(error) => metered.notes.push(format!(
                        "Its tokens are not priced: {}",
                        quote(error.message())
                    )),
                }
            }
            servers.push(metered);
            ours.push(probed);
        }
        let audit = Audited {
            price_per_kwh: self.gpu_tariff.per_kwh.as_ref().map(|price| price.amount),
            currency: self.gpu_tariff.currency(),
            ..Audited::of(&trace, &ours)
        };
        store.save_findings(AUDIT, now, &[("", &audit)]).await?;
        store
            .save_findings(
                SERVER,
                now,
                &Vec::from_iter(servers.iter().map(|server| (&*server.name, server))),
            )
            .await?;
        Ok(Digest {
            waste: audit.sources.first().map(Energy::waste_in_words),
            waste_w: Some(
                audit
                    .sources
                    .iter()
                    .fold(0.0, |sum, source| sum + source.excess_w),
            ),
            prices,
            readings_end_s: Some(audit.power.end_s),
            ..Digest::default()
        })
    }
}
