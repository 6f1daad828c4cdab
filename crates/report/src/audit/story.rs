//! The audit in words, with the answer first.

use wattchdog_energy::audit::{Audit, Change, FEWEST_CYCLES, Nature, Source, Suspect};
use wattchdog_energy::read::Quantity;
use wattchdog_energy::requests::{Naming, Timer, Verdict};
use wattchdog_energy::units::{Seconds, Watts, percent};
use wattchdog_text::display::{count, figure};

use super::words::{self, period};
use super::{Findings, charts, idle, summary};
use crate::document::{Block, Document, Table};

/// The rest get a row of a table each.
const TOLD_IN_FULL: usize = 4;
const MOST_TIMERS: usize = 8;
/// Cards may stay hot this long, so a faster timer need leave no pulse.
const COOLING: Seconds = Seconds(30.0);

pub fn tell(findings: &Findings<'_>) -> Document {
    let (mut document, audit) = (findings.setting.document(), findings.audit);
    if let Some(change) = &findings.change {
        compare(&mut document, change, findings);
    }
    let mut hot_and_idle = Some(idle::hot(findings)).filter(|lines| !lines.is_empty());
    if audit.sources.is_empty() && findings.change.is_none() {
        let lead = hot_and_idle.take().unwrap_or_else(|| idle::all(findings));
        document.push(Block::Answer([lead, nothing(findings)].concat()));
    }
    for (index, source) in audit.sources.iter().enumerate().take(TOLD_IN_FULL) {
        if let Some(lines) = hot_and_idle.take_if(|_| audit.idle.excess > source.excess) {
            document.push(Block::Answer(lines));
        }
        waste(&mut document, source, findings.cause_of(index), findings);
    }
    if let Some(lines) = hot_and_idle {
        document.push(Block::Answer(lines));
    }
    if let Some(rest) = audit
        .sources
        .get(TOLD_IN_FULL..)
        .filter(|rest| !rest.is_empty())
    {
        smaller(&mut document, rest, findings);
    }
    if !audit.work.is_empty() {
        document.heading("Periodic, and not counted as waste");
        for source in audit.work.iter().take(2 * TOLD_IN_FULL) {
            document.line(work(source, findings));
            findings
                .caveats(source, None)
                .into_iter()
                .for_each(|caveat| document.caveat(caveat));
        }
    }
    if !findings.suspects.is_empty() {
        document.heading("Suspect timers");
        findings
            .suspects
            .iter()
            .for_each(|found| document.line(suspect(found, findings)));
    }
    if let Some(naming) = &findings.naming {
        other_timers(&mut document, naming);
    }
    summary::tell(&mut document, findings);
    document
}

fn nothing(findings: &Findings<'_>) -> Vec<String> {
    let audit = findings.audit;
    let draw = format!(
        "Over {}, {} drew {} on average, against a floor of {}.",
        audit.duration(),
        findings.some(audit.levels.len()),
        audit.mean(),
        audit.floor()
    );
    match &audit.periods_searched {
        Some(range) => vec![
            "No periodic waste was found.".into(),
            draw,
            format!(
                "These readings can show periods from {} to {}.",
                range.start, range.end
            ),
            format!(
                "They cannot show a timer that is in step with their {}, or that comes before the cards cool.",
                audit.interval
            ),
        ],
        None => vec![
            "There are too few readings to look for periodic waste.".into(),
            draw,
            format!(
                "A timer shows in a log of at least {FEWEST_CYCLES} of its cycles, with a few readings in each."
            ),
        ],
    }
}

fn waste(document: &mut Document, source: &Source, cause: Option<&Timer>, findings: &Findings<'_>) {
    let (who, is_one) = (
        findings.some(source.members.len()),
        source.members.len() == 1,
    );
    let (run, their) = if is_one {
        ("runs", "its")
    } else {
        ("run", "their")
    };
    let over = (source.floor.0 > 0.0).then(|| {
        format!(
            " ({} over {their} {} floor)",
            percent(source.excess.0 / source.floor.0),
            source.floor
        )
    });
    let mut answer = vec![
        format!(
            "Every {}, {who} {run} hot for {}.",
            period(source.period),
            source.hot
        ),
        format!(
            "That costs {}{}: {} each time, {} a day.",
            source.excess,
            over.unwrap_or_default(),
            source.event,
            source.excess.a_day()
        ),
    ];
    answer.extend(findings.money(source.excess));
    document.push(Block::Answer(answer));
    findings
        .caveats(source, cause)
        .into_iter()
        .for_each(|caveat| document.caveat(caveat));
    document.push(Block::Chart(charts::fold(source, findings)));
    document.push(Block::Facts(evidence(source, cause, findings)));
    if findings.setting.for_page {
        document.push(Block::HeatMap(charts::heat_map(source, findings)));
    }
    what_if(document, source, findings);
}

fn evidence(
    source: &Source,
    cause: Option<&Timer>,
    findings: &Findings<'_>,
) -> Vec<(&'static str, String)> {
    let cause = match (&findings.naming, cause) {
        (Some(naming), Some(timer)) => named(timer, naming),
        (Some(_), None) => {
            "no requests in the log keep this beat; look at cron, timers and agents on the hosts"
                .into()
        }
        (None, _) => "not named; --requests FILE looks for it in a request log".into(),
    };
    let compute = match source.compute {
        Some(compute) => {
            let basis = match compute.basis {
                Quantity::Processes => "process counts",
                Quantity::CpuPower => "CPU power",
                _ => "utilisation",
            };
            format!(", and computing {} by {basis}", percent(compute.duty))
        }
        None => "; no utilisation was logged, so check that this is not scheduled work".into(),
    };
    let mut facts = vec![
        ("Cause", cause),
        (
            "Duty",
            format!("hot {} of the time{compute}", percent(source.duty())),
        ),
        (
            "Where",
            words::names(&findings.ids(source.members.iter().map(|member| member.device))),
        ),
    ];
    facts.extend(source.drift.map(|drift| {
        (
            "Clock",
            format!(
                "its cycles vary by about {drift} and the phase drifts, as in a loop that sleeps"
            ),
        )
    }));
    if source.groups > 1 {
        facts.push((
            "Phase",
            format!(
                "{} groups pulse at different moments; the plot lines them up",
                source.groups
            ),
        ));
    }
    if source.pulses > 1 {
        facts.push((
            "Shape",
            format!(
                "{} pulses in each cycle, which may be timers locked together",
                source.pulses
            ),
        ));
    }
    if let (Some(first), Some(last)) = (source.spells.first(), source.spells.last()) {
        let spells = count(source.spells.len() as u64, "spell");
        let (from, to) = (findings.moment(first.start), findings.moment(last.end));
        let share = percent(source.active_share);
        facts.push((
            "When",
            format!(
                "seen in {share} of the trace, in {spells} from {from} to {to}; the cost is while it is seen"
            ),
        ));
    }
    facts
}

fn named(
    Timer {
        metronome, verdict, ..
    }: &Timer,
    naming: &Naming,
) -> String {
    let phase = match *verdict {
        Verdict::Causes { lag, .. } if lag.0.abs() < 1.5 => ", each as a pulse begins".into(),
        Verdict::Causes { lag, .. } if lag.0 < 0.0 => {
            format!(", each {} before a pulse", Seconds(-lag.0))
        }
        Verdict::Causes { lag, .. } => format!(", each {lag} into a pulse"),
        Verdict::OutOfPhase { lag, .. } => format!(
            ". They keep the beat, but come {} {} the pulses begin: a clock or a time zone is off, or this is another timer",
            Seconds(lag.0.abs()),
            if lag.0 < 0.0 { "before" } else { "after" }
        ),
        Verdict::Locked { .. } => {
            ". One period is a multiple of the other, as when pings go to replicas in turn".into()
        }
        Verdict::Aliased { .. } | Verdict::Unrelated => String::new(),
    };
    format!(
        "{}{}: {} of {} requests, one every {}{phase}",
        if matches!(verdict, Verdict::Causes { .. }) {
            ""
        } else {
            "perhaps "
        },
        words::requests(metronome),
        figure(metronome.count() as f64, 1),
        figure(naming.requests as f64, 1),
        period(metronome.period),
    )
}

fn what_if(document: &mut Document, source: &Source, findings: &Findings<'_>) {
    let (intervals, price) = (
        &findings.setting.what_if,
        findings.setting.price_per_kwh.as_ref(),
    );
    let row = |name: &str, cell: &dyn Fn(Seconds, Watts) -> String| {
        let cells = intervals
            .iter()
            .map(|interval| cell(*interval, source.at_interval(*interval)));
        Vec::from_iter([name.to_owned()].into_iter().chain(cells))
    };
    let mut rows = vec![
        row("it would cost", &|_, power| power.to_string()),
        row("a day", &|_, power| power.a_day().to_string()),
    ];
    rows.extend(price.map(|price| {
        row("a year", &|_, power| {
            price.show(price.amount * power.a_day().kwh() * 365.0)
        })
    }));
    if intervals.iter().any(|interval| *interval < source.hot) {
        rows.push(row("hot", &|interval, _| {
            percent((source.hot.0 / interval.0).min(1.0))
        }));
    }
    let head = row("If it came every", &|interval, _| interval.to_string());
    document.push(Block::Table(Table {
        head,
        rows,
        words: 1,
    }));
}

fn smaller(document: &mut Document, sources: &[Source], findings: &Findings<'_>) {
    let mut table = Table::new(&["Where", "Every", "Hot for", "Costs", "A day"], 1);
    table.rows.extend(sources.iter().map(|source| {
        vec![
            findings.some(source.members.len()),
            period(source.period),
            source.hot.to_string(),
            source.excess.to_string(),
            source.excess.a_day().to_string(),
        ]
    }));
    document.heading("Smaller sources");
    document.push(Block::Table(table));
}

fn work(source: &Source, findings: &Findings<'_>) -> String {
    let (every, who) = (period(source.period), findings.some(source.members.len()));
    let text = match (source.nature, source.compute) {
        (Nature::Computing, Some(compute)) => {
            let (hot, computing) = (percent(source.duty()), percent(compute.duty));
            return format!(
                "Every {every}, there is real work on {who}: hot {hot} of the time, and computing {computing}."
            );
        }
        (Nature::OnALoad, Some(compute)) if compute.basis == Quantity::Utilisation => {
            let computing = percent(compute.duty);
            return format!(
                "Every {every}, the draw of {who} swings under a steady load, at {computing} utilisation."
            );
        }
        (Nature::Dips, _) => format!(
            "Every {every}, the load on {who} dips for {}. That looks like pauses in real work, such as checkpoints.",
            source.period - source.hot
        ),
        _ => format!(
            "Every {every}, the draw of {who} rises for {}, and not from an idle floor. That looks like a swing in a load, or in the cooling.",
            source.hot
        ),
    };
    let timers = findings
        .naming
        .iter()
        .flat_map(|naming| &naming.timers)
        .map(|timer| &timer.metronome);
    let alike = timers
        .into_iter()
        .find(|timer| (timer.period.0 / source.period.0 - 1.0).abs() < 0.005);
    let suspect = alike.map(|timer| {
        format!(
            " The log has {} at this very period.",
            words::requests(timer)
        )
    });
    format!(
        "{text} Without utilisation that is a guess: if it is a ping, it costs {}.{}",
        source.excess,
        suspect.unwrap_or_default()
    )
}

fn suspect(suspect: &Suspect, findings: &Findings<'_>) -> String {
    let (every, sources) = (period(suspect.period), &findings.audit.sources);
    let mut text = match (suspect.source, suspect.at_most) {
        (Some(source), _) => {
            return format!(
                "Every {every}: that is the source of {}.",
                sources[source].excess
            );
        }
        (None, Some(most)) => format!(
            "Every {every}: it costs at most {most} ({} a day).",
            most.a_day()
        ),
        (None, None) => {
            return format!(
                "Every {every}: this trace cannot tell. It takes three cycles, with more than two readings in each."
            );
        }
    };
    if let Some(unseen) = suspect.unseen {
        text += &format!(
            " No reading ever falls in a stretch of {unseen} of its cycle, where a shorter pulse could hide."
        );
    }
    if suspect.period < COOLING {
        text += " That is above the floor: a timer that comes before the cards have cooled raises the floor itself.";
    }
    if let Some(near) = suspect.near {
        let near = period(sources[near].period);
        text +=
            &format!(" A loop that sleeps this long after its work could be the {near} source.");
    }
    text
}

fn other_timers(document: &mut Document, naming: &Naming) {
    let is_named = |timer: &Timer| {
        timer
            .verdict
            .source()
            .and_then(|source| naming.cause_of(source))
            .is_some_and(|cause| std::ptr::eq(cause, timer))
    };
    let others: Vec<&Timer> = naming
        .timers
        .iter()
        .filter(|timer| !is_named(timer))
        .collect();
    if naming.timers.is_empty() {
        let requests = figure(naming.requests as f64, 1);
        return document.line(format!(
            "No requests come at a steady interval, of {requests} in this time."
        ));
    } else if others.is_empty() {
        return;
    }
    let mut table = Table::new(&["Request", "Every", "Count", "Costs"], 1);
    table.rows.extend(others.iter().take(MOST_TIMERS).map(
        |Timer {
             metronome,
             verdict,
             tested,
         }| {
            let cost = match (verdict, tested.as_ref().and_then(|tested| tested.at_most)) {
                (Verdict::Unrelated, _)
                    if metronome.period < COOLING && !metronome.signature.is_read_only() =>
                {
                    "may hide in the floor".into()
                }
                (Verdict::Locked { .. }, _) => "locked to a source".into(),
                (Verdict::Unrelated, Some(most)) => format!("at most {most}"),
                (Verdict::Unrelated, None) => "cannot tell".into(),
                _ => "on a source's beat".into(),
            };
            vec![
                words::requests(metronome),
                period(metronome.period),
                figure(metronome.count() as f64, 1),
                cost,
            ]
        },
    ));
    document.heading("Other timers in the request log");
    document.push(Block::Table(table));
    if others.len() > MOST_TIMERS {
        document.line(format!("--json has {} more.", others.len() - MOST_TIMERS));
    }
}

fn compare(document: &mut Document, change: &Change, findings: &Findings<'_>) {
    let (saving, size) = (change.saving(), Watts(change.saving().0.abs()));
    let (at, before, after) = (
        findings.moment(change.at),
        change.before.mean(),
        change.after.mean(),
    );
    let margin = change
        .margin
        .map_or(String::new(), |margin| format!(", give or take {margin}"));
    let mut answer = vec![format!("At {at}, the draw went from {before} to {after}.")];
    if change.margin.is_some_and(|margin| margin >= size) {
        answer.push(format!("That is no clear change: {size}{margin}."));
    } else {
        let verb = if saving.0 >= 0.0 { "saves" } else { "adds" };
        answer.push(format!(
            "That {verb} {size}{margin}: {} a day.",
            size.a_day()
        ));
        answer.extend(findings.money(size));
    }
    document.push(Block::Answer(answer));

    let mut table = Table::new(&["", "Before", "After"], 1);
    let sides = [&change.before, &change.after];
    let mut row =
        |name: String, [before, after]: [String; 2]| table.rows.push(vec![name, before, after]);
    row(
        "Length".into(),
        sides.map(|side| side.duration().to_string()),
    );
    row("Floor".into(), sides.map(|side| side.floor().to_string()));
    for (old, new) in change.sources() {
        let Some(source) = old.or(new) else { continue };
        let cell = |(found, side): (Option<&Source>, &Audit)| match found {
            Some(source) => source.excess.to_string(),
            None if side
                .periods_searched
                .as_ref()
                .is_some_and(|range| range.contains(&source.period)) =>
            {
                "none".into()
            }
            None => "too short to tell".into(),
        };
        row(
            format!("Every {}", period(source.period)),
            [(old, sides[0]), (new, sides[1])].map(cell),
        );
    }
    row(
        "Unexplained".into(),
        sides.map(|side| side.unexplained().to_string()),
    );
    document.push(Block::Table(table));
}
