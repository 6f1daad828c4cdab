//! Names, amounts, and each saving's evidence and fix.

use wattchdog_energy::units::Seconds;
use wattchdog_energy::usage::{Amount, BareFrom, Group, Kind, Party, Saving, State, Usage, Value};
use wattchdog_text::display::{count, figure};
use wattchdog_text::stamp;

use super::Statement;
use crate::audit::words::period;

pub fn state(state: State) -> &'static str {
    match state {
        State::Working => "Working",
        State::HeldIdle => "Held and idle",
        State::Unallocated => "Held by nobody",
        State::Unknown => "Unknown",
    }
}

pub fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::Abandoned => "Abandoned",
        Kind::Standby => "Standby",
        Kind::Unallocated => "Unallocated",
        Kind::Hung => "Hung",
        Kind::IdleContext => "Idle context",
        Kind::Periodic => "Periodic waste",
    }
}

/// `None` for nobody, and for a host that has no name.
pub fn party(party: &Party) -> Option<String> {
    match party {
        Party::Workload {
            cluster,
            namespace,
            name,
        } => {
            let parts = [cluster, namespace, name]
                .into_iter()
                .filter(|part| !part.is_empty());
            Some(Vec::from_iter(parts.map(String::as_str)).join("/"))
        }
        Party::SlurmJob(job) => Some(format!("job {job}")),
        Party::Unnamed(name) if !name.is_empty() => Some(name.clone()),
        Party::Unnamed(_) | Party::Nobody => None,
    }
}

/// A workload that had one pod goes by the pod's name, which is what `kubectl` takes.
pub fn owner(saving: &Saving) -> Option<String> {
    match (&saving.party, saving.pods.first()) {
        (
            Party::Workload {
                cluster, namespace, ..
            },
            Some(pod),
        ) if saving.pods.len() == 1 => party(&Party::Workload {
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            name: pod.clone(),
        }),
        (other, _) => party(other),
    }
}

pub fn gpus(number: usize) -> String {
    if number == 1 {
        "1 GPU".into()
    } else {
        format!("{} GPUs", figure(number as f64, 1))
    }
}

pub fn hours(gpu_hours: f64) -> String {
    if gpu_hours < 1e-6 {
        "0".into()
    } else {
        figure(gpu_hours, 2)
    }
}

pub fn gpu_hours(amount: Amount) -> String {
    format!("{} GPU-hours", hours(amount.gpu_hours()))
}

impl Statement {
    pub(super) fn money(&self, amount: Amount) -> Option<String> {
        amount
            .cost(&self.tariff)
            .map(|cost| self.tariff.show(if cost.abs() < 1e-6 { 0.0 } else { cost }))
    }

    /// Money where this amount costs any, and otherwise energy.
    pub(super) fn worth(&self, amount: Amount) -> String {
        let money = self
            .money(amount)
            .filter(|_| amount.cost(&self.tariff) != Some(0.0) || amount.joules == 0.0);
        money.unwrap_or_else(|| amount.energy().to_string())
    }

    pub(super) fn moment(&self, micros: i64) -> String {
        match &self.zone {
            Some(zone) => stamp::show(micros, zone, "%-d %b %R"),
            None => format!("{} in", Seconds::of_micros(micros - self.usage.span.start)),
        }
    }

    /// `None` for cards that nobody holds.
    pub(super) fn value(&self, place: usize, value: &Value) -> Option<String> {
        match value {
            Value::Named(name) => Some(name.clone()),
            Value::Unlabelled => Some(format!("(no {})", self.usage.by[place])),
            Value::Unknown => Some("(unknown)".into()),
            Value::Nobody => None,
        }
    }

    pub(super) fn group_name(&self, group: &Group) -> String {
        if group.values.iter().all(|value| *value == Value::Nobody) {
            return "(nobody)".into();
        }
        let name = |(place, value)| self.value(place, value).unwrap_or("(nobody)".into());
        Vec::from_iter(group.values.iter().enumerate().map(name)).join("/")
    }

    /// `usage` is the one that has this saving.
    pub(super) fn evidence(&self, usage: &Usage, saving: &Saving) -> String {
        let cards = gpus(saving.device_ids.len());
        let seen = gpu_hours(Amount {
            gpu_seconds: saving.seen_gpu_seconds,
            joules: 0.0,
        });
        let longest = Seconds::of_micros(saving.longest.end - saving.longest.start);
        let since = self.moment(saving.since.min(self.usage.span.end));
        let ending = match saving.ongoing_gpus > 0.0 {
            true => format!(
                "It is still so, at {} a day.",
                self.worth(saving.ongoing_a_day())
            ),
            false => "It has ended.".into(),
        };
        let is_unnamed = matches!(saving.party, Party::Unnamed(_));
        match saving.kind {
            Kind::Abandoned if saving.has_busy_siblings => {
                format!(
                    "It left {cards} unused for {seen}, from {since}, while its other GPUs worked. {ending}"
                )
            }
            Kind::Abandoned if saving.is_probed => {
                format!(
                    "Only health probes called it for {seen} on {cards}, from {since}. {ending}"
                )
            }
            Kind::Abandoned if is_unnamed && usage.has_memory => format!(
                "No pod or job is named, but something kept memory on {cards} and did no work for {seen}, from {since}. {ending}"
            ),
            Kind::Abandoned => {
                format!("It held {cards} and did no work for {seen}, from {since}. {ending}")
            }
            Kind::Standby if !saving.has_worked => {
                format!(
                    "It held {cards} and did no work for {seen}, which is too short to call it abandoned."
                )
            }
            Kind::Standby => {
                format!(
                    "It was idle between real work for {seen} on {cards}, for up to {longest} at once."
                )
            }
            Kind::Unallocated => {
                let free = usage.gpus_over_time(&[State::Unallocated]);
                // Some cards are first read a little after the others.
                let whole = if free.len() > 2 {
                    &free[1..free.len() - 1]
                } else {
                    &free
                };
                let fewest = whole.iter().copied().fold(f64::INFINITY, f64::min);
                let always = match (fewest + 0.01).floor() {
                    0.0 => "At times all were taken.".into(),
                    fewest => format!("At least {fewest} stayed free even at the busiest time."),
                };
                format!("{cards} stood free for {seen} in all. {always}")
            }
            Kind::Hung => format!(
                "{cards} showed full utilisation at idle power, {} in all, for up to {longest}, first at {since}. {ending}",
                saving.excess
            ),
            Kind::IdleContext => {
                let bare = match saving.bare_from {
                    Some(BareFrom::Published) => "the published bare idle of this model",
                    Some(BareFrom::LikeCards) => "the bare idle of like GPUs",
                    Some(BareFrom::SameCard) | None => "its own bare idle",
                };
                format!(
                    "At 0% utilisation, {cards} drew {} over {bare}, for {seen}.",
                    saving.excess
                )
            }
            Kind::Periodic => {
                let every = saving
                    .period
                    .map_or(String::new(), |time| format!(" every {}", period(time)));
                let or = saving.alias.map_or(String::new(), |time| {
                    format!(
                        " (or {}, which the readings cannot tell apart)",
                        period(time)
                    )
                });
                format!(
                    "Something wakes {cards}{every}{or}, which adds {} while they rest.",
                    saving.excess
                )
            }
        }
    }

    pub fn action(&self, saving: &Saving) -> String {
        let is_job = matches!(saving.party, Party::SlurmJob(_));
        match saving.kind {
            Kind::Abandoned | Kind::Hung if saving.ongoing_gpus == 0.0 => {
                "Set a time limit, or an alert on idle GPUs, so that it does not happen again.".into()
            }
            Kind::Abandoned if saving.has_busy_siblings => "Ask for fewer GPUs.".into(),
            Kind::Abandoned if is_job => "Ask its owner, then cancel the job.".into(),
            Kind::Abandoned if saving.is_probed => "Ask its owner, then scale the server to zero.".into(),
            Kind::Abandoned if matches!(saving.party, Party::Unnamed(_)) => "Find the process with nvidia-smi, ask its owner, then stop it.".into(),
Kind::Abandoned => "Ask its owner, then stop it.".into(),
Kind::Standby if is_job => "Move the steps that need no GPU into a job of their own.".into(),
            Kind::Standby => {
                let waiting = match saving.wake_ups {
                    0 => "No request would have waited.".into(),
                    times => format!(
                        "Work would have waited {} for a start, {}.",
                        self.scaler.start_up,
                        count(times as u64, "time")
                    ),
                };
                format!("Scale it down after {} of idling. {waiting}", self.scaler.scale_down_after)
            }
            Kind::Unallocated => "Pack the work onto fewer nodes, and give back or turn off the rest.".into(),
            Kind::Hung => "Look for a rank that died or a collective that waits, then restart the job.".into(),
            Kind::IdleContext => "Start the process with CUDA_DISABLE_PERF_BOOST=1 (driver 580.105.08 or later), and check it with \
                 --change-at. The first request after a rest takes 0.15 to 0.22 s longer. Unloading weights saves nothing."
                .into(),
            Kind::Periodic => "Find the caller with `wattchdog audit --requests`, and have it call less often.".into(),
        }
    }
}
