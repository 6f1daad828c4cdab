//! Finds the cards that look slow or hot in a fleet's own telemetry, under its own work.
//!
//! Work differs, so this is only a reason for a load test. It is no finding against a card.

use std::collections::BTreeMap;

use crate::speed::{self, Better, DEFAULT_THRESHOLD, FEWEST_PEERS, Method, Results, median};
use crate::{GpuUuid, RuleId};

/// A card must stand out in so many windows, and in most of those in which it could be compared.
const FEWEST_WINDOWS: usize = 3;
/// Like slots of like nodes differ by a few degrees.
const HOTTER_BY_C: f64 = 10.0;
/// A card that draws more than this much of its peers' power has a reason to be hotter.
const MOST_POWER_SHARE: f64 = 1.1;

/// One card's medians over one window of time, from the moments at which it was under load.
#[derive(Clone, Debug)]
pub struct Window {
    /// The same number for the same time.
    pub time: i64,
    pub uuid: GpuUuid,
    pub model: String,
    pub host: String,
    /// Its index in its host.
    pub slot: String,
    /// The pod that had it, if that is known.
    pub job: String,
    pub sm_clock_mhz: Option<f64>,
    pub temperature_c: Option<f64>,
    pub power_w: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Suspect {
    pub uuid: GpuUuid,
    pub host: String,
    pub rule: RuleId,
    pub detail: String,
}

/// A window that had peers, and how it stands out from them if it does.
type Compared<'a> = (&'a Window, Option<String>);

fn group_by<'a, K: Ord>(
    windows: impl Iterator<Item = &'a Window>,
    key: impl Fn(&'a Window) -> K,
) -> Vec<Vec<&'a Window>> {
    let mut groups = BTreeMap::<K, BTreeMap<&GpuUuid, &Window>>::new();
    for window in windows {
        // A card has two series while its labels change, and must not be its own peer.
        groups
            .entry(key(window))
            .or_default()
            .insert(&window.uuid, window);
    }
    groups
        .into_values()
        .filter(|cards| cards.len() >= FEWEST_PEERS)
        .map(|cards| cards.into_values().collect())
        .collect()
}

fn compare_clocks<'a>(peers: &[&'a Window], whose: &str) -> Vec<Compared<'a>> {
    let method = Method {
        better: Better::Higher,
        threshold: DEFAULT_THRESHOLD,
        is_in_order: false,
    };
    let results = |window: &&Window| Results {
        id: window.uuid.as_str().into(),
        runs: Vec::from_iter(window.sm_clock_mhz),
        ..Results::default()
    };
    let all = Vec::from_iter(peers.iter().map(results));
    let mut behind = BTreeMap::new();
    for judged in method.judge(&all) {
        for card in judged.cards.iter().filter(|card| card.is_behind_peers) {
            behind.insert(
                &*card.results.id,
                format!(
                    "{:.0} MHz, beside {:.0} MHz on {whose}",
                    card.value, judged.median
                ),
            );
        }
    }
    peers
        .iter()
        .map(|window| (*window, behind.remove(window.uuid.as_str())))
        .collect()
}

/// Heavier work lowers a clock too. So a card is compared with those of its own job where there are enough of them.
fn clocks(windows: &[Window]) -> Vec<Compared<'_>> {
    let with_clock = || {
        windows
            .iter()
            .filter(|window| window.sm_clock_mhz.is_some())
    };
    let mut compared = BTreeMap::new();
    let of_fleet = group_by(with_clock(), |window| (window.time, &window.model));
    let of_job = group_by(with_clock(), |window| {
        (window.time, &window.model, &window.host, &window.job)
    });
    for (groups, whose) in [
        (of_fleet, "the fleet's cards of its model"),
        (of_job, "the other cards of its job"),
    ] {
        for (window, detail) in groups.iter().flat_map(|peers| compare_clocks(peers, whose)) {
            compared.insert((window.time, &window.uuid), (window, detail));
        }
    }
    compared.into_values().collect()
}

/// Some slots of a machine are hotter than others by design, so a card is compared with the same slot of other hosts.
fn temperatures(windows: &[Window]) -> Vec<Compared<'_>> {
    let is_read = |window: &&Window| window.temperature_c.is_some() && window.power_w.is_some();
    let mut compared = Vec::new();
    for peers in group_by(windows.iter().filter(is_read), |window| {
        (window.time, &window.model, &window.slot)
    }) {
        let degrees = Vec::from_iter(peers.iter().filter_map(|window| window.temperature_c));
        let usual = median(degrees.iter().copied());
        let highest =
            usual + HOTTER_BY_C.max(speed::noise(degrees.iter().map(|degrees| degrees - usual)));
        let most_watts =
            MOST_POWER_SHARE * median(peers.iter().filter_map(|window| window.power_w));
        for (window, degrees) in peers
            .iter()
            .zip(degrees)
            .filter(|(window, _)| window.power_w <= Some(most_watts))
        {
            compared.push((
                *window,
                (degrees > highest).then(|| {
                    format!(
                        "{degrees:.0} C, beside {usual:.0} C in slot {} of other hosts",
                        window.slot
                    )
                }),
            ));
        }
    }
    compared
}

/// One for each card at most. A low clock goes before the heat that may explain it.
pub fn find(windows: &[Window]) -> Vec<Suspect> {
    let mut suspects = BTreeMap::new();
    for (rule, compared) in [
        (RuleId::TelemetryHeat, temperatures(windows)),
        (RuleId::TelemetryClock, clocks(windows)),
    ] {
        let mut cards = BTreeMap::<&GpuUuid, Vec<Compared>>::new();
        for (window, detail) in compared {
            cards
                .entry(&window.uuid)
                .or_default()
                .push((window, detail));
        }
        for (uuid, all) in cards {
            let odd = Vec::from_iter(
                all.iter()
                    .filter_map(|(window, detail)| Some((window, detail.as_ref()?))),
            );
            if let Some((window, detail)) = odd
                .last()
                .filter(|_| odd.len() >= FEWEST_WINDOWS && 2 * odd.len() > all.len())
            {
                let detail = format!(
                    "{detail}, in {} of {} windows under load",
                    odd.len(),
                    all.len()
                );
                suspects.insert(
                    uuid,
                    Suspect {
                        uuid: uuid.clone(),
                        host: window.host.clone(),
                        rule: rule.clone(),
                        detail,
                    },
                );
            }
        }
    }
    suspects.into_values().collect()
}

impl Suspect {
    pub fn in_words(&self) -> String {
        let meaning = self.rule.rule().map_or("", |rule| rule.meaning);
        format!("{}: {meaning} ({})", self.uuid.as_str(), self.detail)
    }
}
