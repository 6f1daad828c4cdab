//! The story that `demo` tells, in words and as JSON.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Serialize;
use wattchdog_energy::audit::Audit;
use wattchdog_energy::cost::Tariff;
use wattchdog_energy::money::Price;
use wattchdog_energy::requests::{Naming, RequestLog};
use wattchdog_energy::usage::{Question, Scaler};
use wattchdog_runtime::journal::{Level, Record};
use wattchdog_sim::demo::{self, CARDS, FLOOR_WATTS, IDLE_FOR, Story};
use wattchdog_sim::gate::{DIAGNOSTICS_FAIL, DIAGNOSTICS_PASS, demo as gate};
use wattchdog_sim::power::Scenario;
use wattchdog_sim::power::week::Week;
use wattchdog_text::duration::show;

use wattchdog_report::audit::{Findings, Report, Setting};
use wattchdog_report::document::Block;
use wattchdog_report::usage::{self, Statement};
use wattchdog_report::{View, seconds};

const PRICE_PER_GPU_HOUR: f64 = 2.5;

#[derive(Serialize)]
pub struct Demo {
    simulated: bool,
    cards: u32,
    floor_w: f64,
    health_checks: u32,
    health_checks_passed: u32,
    idle_s: f64,
    costs: Vec<Cost>,
    disarmed_w: f64,
    idle_zombie: Scene,
    zombie_with_users: Scene,
    busy: Scene,
    stand_down: Scene,
    audit: Report,
    gate: GateStory,
    usage: wattchdog_report::Report<usage::Json>,
}

#[derive(Serialize)]
struct GateStory {
    nodes: usize,
    price_per_hour: f64,
    without_ledger: Loop,
    with_ledger: Loop,
    with_hold: Loop,
    saved: f64,
}

#[derive(Serialize)]
struct Loop {
    instances: usize,
    tests: usize,
    billed_s: f64,
    cost: f64,
    complete_after_s: f64,
}

#[derive(Serialize)]
struct Cost {
    probe_every_s: f64,
    excess_w: f64,
}

#[derive(Serialize)]
struct Scene {
    began_s: f64,
    restored_after_s: Option<f64>,
    records: Vec<Record>,
}

impl From<Story> for Demo {
    fn from(story: Story) -> Self {
        let scene = |mut scene: demo::Scene| {
            scene
                .records
                .retain(|record| record.level != Level::Routine);
            Scene {
                began_s: seconds(scene.began),
                restored_after_s: scene.restored_after.map(seconds),
                records: scene.records,
            }
        };
        Self {
            simulated: true,
            cards: CARDS,
            floor_w: FLOOR_WATTS,
            health_checks: story.green_checks.1,
            health_checks_passed: story.green_checks.0,
            idle_s: seconds(IDLE_FOR),
            costs: story
                .costs
                .iter()
                .map(|&(every, excess_w)| Cost {
                    probe_every_s: seconds(every),
                    excess_w,
                })
                .collect(),
            disarmed_w: story.disarmed_watts,
            idle_zombie: scene(story.idle_zombie),
            zombie_with_users: scene(story.zombie_with_users),
            busy: scene(story.busy),
            stand_down: scene(story.stand_down),
            audit: audit(),
            gate: gate::story().into(),
            usage: week_of_usage(),
        }
    }
}

impl From<gate::Story> for GateStory {
    fn from(story: gate::Story) -> Self {
        let [without_ledger, with_ledger, with_hold] =
            [story.without_ledger, story.with_ledger, story.with_hold].map(|outcome| Loop {
                instances: outcome.instances,
                tests: outcome.tests,
                billed_s: seconds(outcome.billed),
                cost: outcome.billed.as_secs_f64() / 3600.0 * gate::PRICE_PER_HOUR,
                complete_after_s: seconds(outcome.complete_after),
            });
        let saved = without_ledger.cost - with_ledger.cost;
        Self {
            nodes: gate::NODES,
            price_per_hour: gate::PRICE_PER_HOUR,
            without_ledger,
            with_ledger,
            with_hold,
            saved,
        }
    }
}

impl Display for GateStory {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            nodes,
            price_per_hour,
            saved,
            ..
        } = self;
        writeln!(
            out,
            "7. Of {nodes} new nodes at ${price_per_hour} an hour, one has a broken card. The cloud hands it back"
        )?;
        let [boot, fails, passes] = [gate::BOOT, DIAGNOSTICS_FAIL, DIAGNOSTICS_PASS].map(show);
        writeln!(
            out,
            "   {} times. A node boots in {boot}, and its test takes {fails} to fail or {passes} to pass.\n   A node that fails alone is tested again once another has passed.\n",
            gate::RETURNS
        )?;
        writeln!(
            out,
            "     {:34}{:>9}{:>7}{:>9}{:>7}{:>16}",
            "The broken card", "instances", "tests", "billed", "cost", "fleet is whole"
        )?;
        for (name, outcome) in [
            ("without the ledger", &self.without_ledger),
            ("with it", &self.with_ledger),
            ("and held until it is replaced", &self.with_hold),
        ] {
            let Loop {
                instances,
                tests,
                cost,
                ..
            } = outcome;
            let [billed, whole] = [outcome.billed_s, outcome.complete_after_s]
                .map(|seconds| time(60.0 * (seconds / 60.0).round()));
            writeln!(
                out,
                "       {name:32}{instances:9}{tests:7}{billed:>9}{:>7}{whole:>16}",
                format!("${cost:.0}")
            )?;
        }
        writeln!(out, "\n   The ledger saves ${saved:.0} on this one card.")
    }
}

fn audit() -> Report {
    let scenario = Scenario::example();
    let (trace, requests) = (scenario.trace(), scenario.request_log());
    let (audit, log) = (
        Audit::of(&trace.devices),
        RequestLog::read(requests.as_bytes(), &Default::default()),
    );
    let setting = Setting {
        origin: "a generated trace".into(),
        formats: vec!["CSV".into()],
        price_per_kwh: None,
        what_if: Vec::new(),
        zone: TimeZone::UTC,
        for_page: false,
    };
    let naming = log.ok().map(|log| Naming::of(&log, &trace.devices, &audit));
    let findings = Findings {
        setting: &setting,
        trace: &trace,
        audit: &audit,
        naming,
        suspects: Vec::new(),
        change: None,
    };
    let mut report = Report::of(&findings);
    let blocks = &mut report.document.blocks;
    blocks.truncate(
        blocks
            .iter()
            .take_while(|block| !matches!(block, Block::Table(_)))
            .count(),
    );
    report
}

pub(super) fn week() -> Statement {
    let per_hour = Some(Price {
        amount: PRICE_PER_GPU_HOUR,
        currency: Some('$'),
    });
    let tariff = Tariff {
        per_hour,
        per_kwh: None,
        pue: 1.0,
        grams_per_kwh: None,
    };
    let question = Question {
        by: Vec::new(),
        tariff,
        scaler: Scaler::default(),
        absent_after: None,
    };
    let fleet = Week {
        interval: 600.0,
        ..Week::new(1)
    }
    .telemetry()
    .fleet(&question, 7 * 24, None);
    Statement::of("a generated week".into(), fleet, question, None)
}

fn week_of_usage() -> wattchdog_report::Report<usage::Json> {
    let mut report = week().report();
    report
        .document
        .blocks
        .retain(|block| !matches!(block, Block::Caveat(_)));
    report
}

impl View for Demo {}

fn time(seconds: f64) -> String {
    show(Duration::from_secs_f64(seconds))
}

impl Scene {
    fn outcome(&self) -> String {
        self.restored_after_s
            .map_or("never restored".into(), |after| {
                format!("restored after {}", time(after))
            })
    }

    fn timeline(&self, out: &mut Formatter<'_>, wanted: impl Fn(&str) -> bool) -> fmt::Result {
        let mut shown = self.records.iter().filter(|record| wanted(&record.kind));
        shown.try_for_each(|record| {
            writeln!(
                out,
                "     {}  {}",
                record.time.strftime("%H:%M:%S"),
                record.message
            )
        })
    }
}

impl Display for Demo {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "This is simulated: wattchdog's real decision code, on a model of {} GPUs that idle at {} W.\n",
            self.cards, self.floor_w
        )?;
        writeln!(
            out,
            "1. A server stops completing anything, and still answers /health."
        )?;
        writeln!(
            out,
            "   In ten hours, {} of {} health checks pass.\n",
            self.health_checks_passed, self.health_checks
        )?;

        writeln!(
            out,
            "2. Only a real completion finds that, and each keeps the cards hot for 20 s."
        )?;
        writeln!(out, "   Over {} of idling, that costs:", time(self.idle_s))?;
        for Cost {
            probe_every_s,
            excess_w,
        } in &self.costs
        {
            let bar = "#".repeat((excess_w / 5.0).round() as usize);
            writeln!(
                out,
                "     one every {:<4}{excess_w:6.1} W  {bar}",
                time(*probe_every_s)
            )?;
        }
        writeln!(out, "     {:<14}{:6.1} W\n", "disarmed", self.disarmed_w)?;

        writeln!(
            out,
            "3. So wattchdog runs free checks every minute, and a completion every ten."
        )?;
        writeln!(
            out,
            "   An idle server turns zombie just after a probe, at 01:00:01, and is {}:",
            self.idle_zombie.outcome()
        )?;
        self.idle_zombie.timeline(out, |kind| {
            kind.starts_with("restore.") || kind.starts_with("probe.")
        })?;

        writeln!(out, "\n4. Real traffic testifies.")?;
        writeln!(
            out,
            "   A zombie with users waiting is {}.",
            self.zombie_with_users.outcome()
        )?;
        writeln!(
            out,
            "   A server too busy to answer a probe is {}.\n",
            self.busy.outcome()
        )?;

        writeln!(
            out,
            "5. A stand-down sends no completion, and ends even if everyone forgets it:"
        )?;
        self.stand_down.timeline(out, |kind| {
            kind.starts_with("watch.") || matches!(kind, "restore.started" | "restore.recovered")
        })?;
        writeln!(
            out,
            "\n6. Someone else's ping is found in the power log, and named from the request log:\n"
        )?;
        writeln!(out, "{}", self.audit)?;
        writeln!(out, "{}", self.gate)?;
        writeln!(
            out,
            "8. Every GPU-hour of a generated week gets a state and an owner, at ${PRICE_PER_GPU_HOUR:.2} an hour:\n"
        )?;
        writeln!(out, "{}", self.usage)?;
        writeln!(
            out,
            "On a real server:   wattchdog probe http://127.0.0.1:8080"
        )?;
        writeln!(
            out,
            "On your telemetry:  wattchdog usage --prometheus http://127.0.0.1:9090"
        )?;
        writeln!(
            out,
            "                    wattchdog audit --prometheus http://127.0.0.1:9090"
        )
    }
}
