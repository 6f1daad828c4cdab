//! Records of watching: checks, probes and who is on duty.

use jiff::Timestamp;
use wattchdog_control::evidence::{Blindness, Identity};
use wattchdog_control::sentinel::{Event, Excuse, Mode, Policy, Trigger, Verdict};
use wattchdog_text::display::count;
use wattchdog_text::duration::show;

use super::Level::{Notice, Routine, Warning};
use super::{Entry, clock};

pub fn started(url: &str, policy: &Policy) -> Entry {
    let restores = policy.mode == Mode::Restore;
    let then = match policy.mode {
        Mode::Restore => format!(
            "restores after {} in a row",
            count(policy.failures, "failure")
        ),
        Mode::Rehearse => "restores only on request".to_owned(),
        Mode::Observe | Mode::Once => "reports only, with no restore command".to_owned(),
    };
    let (tick, slow) = (show(policy.tick), show(policy.probe_every));
    Entry::new(
        "watch.started",
        Notice,
        format!("watching {url}: free checks every {tick}, a completion every {slow}; {then}"),
    )
    .with("url", url)
    .with("restores", restores)
    .with_seconds("tick_s", policy.tick)
    .with_seconds("probe_every_s", policy.probe_every)
}

pub fn standing_by(watcher: &str) -> Entry {
    Entry::new(
        "watch.standby",
        Warning,
        format!("already watched by {watcher}; standing by to take over"),
    )
    .with("watcher", watcher)
}

pub fn stopped() -> Entry {
    Entry::new("watch.stopped", Notice, "the watcher was stopped")
}

pub fn forgotten(by: &str) -> Entry {
    Entry::new(
        "watch.forgotten",
        Notice,
        format!("taken off the list by {by}"),
    )
    .with("by", by)
}

pub fn store_failed(error: &str) -> Entry {
    let message =
        format!("the store cannot be used, so nothing will be restored until it can: {error}");
    Entry::new("store.failed", Warning, message).with("detail", error)
}

pub fn store_back(dropped: u64) -> Entry {
    let loss = if dropped == 0 {
        String::new()
    } else {
        format!("; {} did not reach it", count(dropped, "record"))
    };
    Entry::new("store.back", Notice, format!("the store works again{loss}"))
        .with("dropped", dropped)
}

pub fn event(event: Event) -> Entry {
    match event {
        Event::Identified(Identity { engine, model }) => {
            let serving = model
                .as_ref()
                .map_or("with no model listed".to_owned(), |model| {
                    format!("serving {model}")
                });
            Entry::new(
                "engine.identified",
                Notice,
                format!("engine {engine}, {serving}"),
            )
            .with("engine", engine)
            .with("model", model)
        }
        Event::Sighted(sight) => super::sighted(&sight),
        Event::Dirty(trouble, detail) => {
            Entry::new("check.dirty", Warning, format!("free check: {detail}"))
                .with("check", trouble.into_str())
                .with("detail", detail)
        }
        Event::Clean => Entry::new("check.clean", Notice, "the free checks are clean again"),
        Event::QueuePairsUnknown(why) => Entry::new(
            "check.unknown",
            Warning,
            format!("the RDMA queue pairs cannot be counted: {why}"),
        )
        .with("check", "queue_pairs")
        .with("detail", why),
        Event::Probed {
            trigger,
            started,
            took,
            verdict,
        } => probed(trigger, started, took, verdict),
        Event::Deferred => Entry::new(
            "probe.deferred",
            Routine,
            "no probe is needed: other requests are making progress",
        ),
        Event::Vetoed { failures } => {
            let message = format!(
                "other requests are making progress, which cancels {}",
                count(failures, "failure")
            );
            Entry::new("restore.vetoed", Notice, message).with("failures", failures)
        }
        Event::BackedOff { gap } => {
            let message = format!(
                "extra probes are changing nothing; backing off to one every {}",
                show(gap)
            );
            Entry::new("probe.backoff", Warning, message).with_seconds("gap_s", gap)
        }
        Event::Restarted {
            sign,
            grace,
            is_repeat,
        } => {
            let consequence = match is_repeat {
                true => {
                    "it has shown no life since the last restart, so it gets no new grace period"
                        .into()
                }
                false => format!("failures will not count for {}", show(grace)),
            };
            let message =
                format!("someone else seems to have restarted the server ({sign}); {consequence}");
            Entry::new(
                "server.restarted",
                if is_repeat { Warning } else { Notice },
                message,
            )
            .with("sign", sign)
            .with_seconds("grace_s", grace)
        }
        Event::Overdue { length } => {
            let whole = std::time::Duration::from_secs(length.as_secs());
            Entry::new(
                "server.unproved",
                Warning,
                format!("it has shown no life for {}", show(whole)),
            )
            .with_seconds("for_s", length)
        }
        Event::Recovered { after } => {
            let message = format!(
                "recovered: a real completion passed {} after the restore",
                show(after)
            );
            Entry::new("restore.recovered", Notice, message).with_seconds("after_s", after)
        }
        Event::Asleep => Entry::new(
            "model.asleep",
            Notice,
            "the model is asleep or unloaded, and is left alone",
        ),
        Event::Awake => Entry::new("model.awake", Notice, "the model is no longer asleep"),
        Event::Disarmed { stand_down, until } => {
            let why = stand_down
                .reason
                .as_ref()
                .map_or(String::new(), |reason| format!(" ({reason})"));
            let message = format!(
                "disarmed by {}{why}: no completions or restores until {}",
                stand_down.by,
                clock(until)
            );
            Entry::new("watch.disarmed", Warning, message)
                .with("by", stand_down.by)
                .with("reason", stand_down.reason)
                .with_time("until", until)
        }
        Event::Paced(pace) => paced(&pace),
        Event::Rearmed => Entry::new(
            "watch.rearmed",
            Notice,
            "the stand-down is over; earlier failures do not count",
        ),
    }
}

fn paced(pace: &wattchdog_control::sentinel::Pace) -> Entry {
    let (budget, within) = (pace.budget.watts, show(pace.budget.detect_within));
    let basis = match pace.price.zip(pace.watts()) {
        Some(((joules, true), watts)) => {
            format!(
                "at most {watts:.1} W, as a probe is measured at up to {:.2} Wh",
                joules / 3600.0
            )
        }
        Some(((joules, false), watts)) => {
            format!(
                "{watts:.1} W at the {:.2} Wh that a probe is said to take",
                joules / 3600.0
            )
        }
        None => "a probe has no price yet".to_owned(),
    };
    let (gave_way, conflict) = match (pace.is_too_slow(), pace.is_over_budget()) {
        (true, _) => (
            Some("detection"),
            format!(
                "; the detection time of {within} gave way, as confirming a failure takes longer"
            ),
        ),
        (_, true) => (
            Some("budget"),
            format!("; the budget of {budget} W gave way to the detection time of {within}"),
        ),
        _ => (None, String::new()),
    };
    let whole = |time: std::time::Duration| {
        show(std::time::Duration::from_secs_f64(
            time.as_secs_f64().ceil(),
        ))
    };
    let message = format!(
        "a probe every {}, which finds a zombie within {}: {basis}{conflict}",
        whole(pace.every),
        whole(pace.detects_in)
    );
    Entry::new(
        "probe.paced",
        if gave_way.is_some() { Warning } else { Notice },
        message,
    )
    .with_seconds("probe_every_s", pace.every)
    .with_seconds("detects_in_s", pace.detects_in)
    .with("watts", pace.watts())
    .with("gave_way", gave_way)
}

fn probed(
    trigger: Trigger,
    started: Timestamp,
    took: std::time::Duration,
    verdict: Verdict,
) -> Entry {
    let detail = verdict.detail().to_owned();
    let entry = match verdict {
        Verdict::Healthy { tokens } => {
            let level = if trigger == Trigger::Interval {
                Routine
            } else {
                Notice
            };
            let what = tokens.map_or("answered".to_owned(), |tokens| count(tokens, "token"));
            Entry::new(
                "probe.healthy",
                level,
                format!("healthy: {what} in {}", show(took)),
            )
            .with("tokens", tokens)
        }
        Verdict::Busy { .. } => Entry::new(
            "probe.busy",
            Notice,
            format!("busy: {detail}, while other requests made progress"),
        ),
        Verdict::Loading { .. } => {
            Entry::new("probe.loading", Notice, format!("loading: {detail}"))
        }
        Verdict::Blind { why, .. } => {
            let message = format!(
                "BLIND, and will not restore for this: {detail}; {}",
                advice(why)
            );
            Entry::new("probe.blind", Warning, message).with("cause", why.into_str())
        }
        Verdict::Excused { fault, excuse, .. } => {
            let why = match excuse {
                Excuse::Grace => "in the grace period",
                Excuse::Orders => "across a disarm or arm",
                Excuse::Asleep => "as the model went to sleep",
            };
            Entry::new(
                "probe.excused",
                Notice,
                format!("failed {why}, which does not count: {detail}"),
            )
            .with("cause", fault.into_str())
            .with("excuse", excuse.into_str())
        }
        Verdict::Failed {
            fault, count, of, ..
        } => {
            let tally = if count > of {
                format!("{count} in a row")
            } else {
                format!("{count} of {of}")
            };
            Entry::new(
                "probe.failed",
                Warning,
                format!("failed ({tally}): {detail}"),
            )
            .with("cause", fault.into_str())
            .with("failures", count)
            .with("threshold", of)
        }
    };
    entry
        .with("trigger", trigger.into_str())
        .with_time("started", started)
        .with_seconds("took_s", took)
        .with("detail", Some(detail).filter(|detail| !detail.is_empty()))
}

/// What the reader can do about a blind probe.
pub fn advice(why: Blindness) -> &'static str {
    match why {
        Blindness::KeyRejected => "give the right key with --api-key-env or --api-key-file",
        Blindness::RequestRejected => "check the URL, --model and --request",
        Blindness::Overloaded => {
            "the server is turning requests away, which says nothing about its engine"
        }
        Blindness::Certificate => {
            "check that the port speaks TLS, and name a private authority with --ca-file"
        }
        Blindness::Dns => "check the host name",
        Blindness::OurSide => "the trouble is on the watcher's side",
        Blindness::Cached => "watch the engine itself, and not the proxy before it",
        Blindness::NeverPassed => "this probe has never passed, so its settings may be at fault",
        Blindness::FailsUnderTraffic => {
            "look at the server's log; if its users fail too, `wattchdog restore` restarts it"
        }
        Blindness::RankUnreached => {
            "look at that rank; its server, or a proxy before it, ignores the header X-data-parallel-rank"
        }
    }
}
