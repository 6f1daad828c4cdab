//! What limits how far a statement can be trusted.

use wattchdog_energy::units::{Seconds, percent};
use wattchdog_energy::usage::{Amount, State, Value};
use wattchdog_text::display::excerpt;

use super::Statement;
use super::words::gpu_hours;
use crate::audit::words::names;

/// Less than this share of the GPU time or of the tokens is not worth a line.
const NOTICEABLE: f64 = 0.002;
const DAY: f64 = 86_400.0;

pub fn of(statement: &Statement) -> Vec<String> {
    let usage = &statement.usage;
    let all = usage.tally.total().gpu_seconds;
    let hours = |gpu_seconds| {
        gpu_hours(Amount {
            gpu_seconds,
            joules: 0.0,
        })
    };
    let mut caveats = Vec::new();

    if usage.unread_seconds > NOTICEABLE * all {
        caveats.push(format!(
            "{} have no readings. They are unknown: any rent is counted, and no energy. If those GPUs were not rented then, pass --absent-after.",
            hours(usage.unread_seconds)
        ));
    }
    let silent = Vec::from_iter(
        usage
            .rows
            .iter()
            .filter(|row| row.silent_since.is_some())
            .map(|row| row.id.clone()),
    );
    if !silent.is_empty() {
        caveats.push(format!(
            "The readings of {} stop early. They count as unknown from then on, though they may have been given back.",
            excerpt(&names(&silent), 200)
        ));
    }
    let without_utilisation = usage.tally[State::Unknown].gpu_seconds - usage.unread_seconds;
    if without_utilisation > NOTICEABLE * all {
        caveats.push(format!(
            "{} are unknown because they have no utilisation, or one of 0% at the power of a load. Check utilization.gpu or DCGM_FI_DEV_GPU_UTIL.",
            hours(without_utilisation)
        ));
    }
    if usage.seconds_without_tokens > NOTICEABLE * all {
        caveats.push(format!("{} of idle time are in no saving: their engines' counters were not read, so requests may have come.", hours(usage.seconds_without_tokens)));
    }
    if usage.absent_seconds > NOTICEABLE * all {
        caveats.push(
            "Some GPUs came late or left early, and count only for the time in which they were there.".into(),
        );
    }
    if !usage.has_owners && !usage.has_memory && usage.tally[State::HeldIdle].gpu_seconds > 0.0 {
        caveats.push(
            "No reading names a pod or a job, or gives the memory in use, so every idle GPU counts as held."
                .into(),
        );
    }
    for (place, label) in usage.by.iter().enumerate() {
        let is_named = usage
            .groups
            .iter()
            .any(|group| matches!(group.values[place], Value::Named(_)));
        if !is_named && usage.rows.len() > 1 {
            caveats.push(format!("No reading has a value for {label:?}. --by takes namespace, pod, workload, model, slurm_job, node, gpu or a label."));
        }
    }

    let joined: f64 = usage
        .groups
        .iter()
        .filter_map(|group| group.output_tokens)
        .sum();
    if let Some(tokens) = usage
        .output_tokens
        .filter(|tokens| tokens - joined > NOTICEABLE * tokens)
    {
        caveats.push(format!(
            "{} of the tokens are in no group: no pod, job or model ties their counters to a GPU, and their host does not settle it.",
            percent(1.0 - joined / tokens)
        ));
    }
    if usage.has_loose_joins && usage.rows.len() > 1 {
        caveats.push("Some GPUs are tied to token counters only by their workload or their host, or by nothing. The engines that may use them divide them by their tokens.".into());
    }
    if usage.duration().0 < 0.95 * DAY {
        caveats.push(format!(
            "Figures for a day are scaled up from {}, which is too short to call anything abandoned.",
            usage.duration()
        ));
    }
    caveats.extend(statement.notes.iter().cloned());
    caveats
}

pub fn method(statement: &Statement) -> Vec<String> {
    let searched = &statement.usage.searched;
    let mut lines = vec![
        "A GPU works while its utilisation is 3% or more. Health probes, and full utilisation at idle power, are not work.".to_owned(),
        format!(
            "A saving is its mean for a day over this span. Periodic waste was measured over the last {}, and a timer in step with the readings cannot be seen.",
            Seconds::of_micros(searched.end - searched.start)
        ),
        "No hour or watt is in two savings. A GPU that is freed saves money once it is given back or put to other work.".into(),
    ];
    if statement.tariff.per_kwh.is_some() {
        lines.push("Energy is that of the GPUs alone, without their hosts.".into());
    }
    lines
}
