//! An agent's life: it tells what it knows, follows the kernel's log and counters, and runs what the gate asks for.

mod signs;
mod tools;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};
use wattchdog_adapters::agent::{
    Answered, Call, IDENTITY_LIMIT, Link, OUTPUT_LIMIT, ReportMessage, ReportReply,
};
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::kmsg::Following;
use wattchdog_control::agent_report::{AgentReport, KernelLog};
use wattchdog_control::gate::Report;
use wattchdog_health::Phase;
use wattchdog_health::checks::CommandEnd;
use wattchdog_runtime::World;
use wattchdog_runtime::journal::{self, Entry};
use wattchdog_text::display::excerpt;

pub use tools::Tools;

/// It is how a ledger's new decision reaches a node in service, and a store that was lost is filled again.
const TELL_EVERY: Duration = Duration::from_secs(300);
/// One fault logs several lines, and a job that keeps crashing has no end of them.
const TELL_GAP: Duration = Duration::from_secs(2);
/// For a service that is away, and a driver that is not up. With its jitter, a pause is under 10 s.
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// A tool that hangs in the driver cannot be killed, so each try leaves a process behind.
const AFTER_A_HANG: Duration = Duration::from_secs(300);

/// The kernel counts what happens in between, except on EFA.
const READ_COUNTERS_EVERY: Duration = Duration::from_secs(5);

pub struct Agent<W> {
    link: Link,
    tools: Tools,
    host: W,
    agent_report: RefCell<AgentReport>,
    followers: RefCell<signs::Followers>,
    /// The service lacks some of the report.
    is_untold: Cell<bool>,
    changed: Notify,
    driver_loaded: Notify,
    introduced: Notify,
    /// The service's last reply. It is locked for the length of a telling.
    reply: Mutex<Option<ReportReply>>,
    is_cut_off: Cell<bool>,
}

/// The service did not answer, which has been said.
struct CutOff;

fn cut(mut text: String, limit: usize) -> String {
    use wattchdog_health::read::CUT;
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - CUT.len()));
        text += CUT;
    }
    text
}

/// Between half of it and all, so that a fleet does not keep in step.
fn about(time: Duration) -> Duration {
    time.mul_f64(0.5 + fastrand::f64() / 2.0)
}

impl<W: World> Agent<W> {
    pub fn new(link: Link, tools: Tools, host: W, node: String, boot: String) -> Self {
        let (is_untold, changed, driver_loaded, introduced, reply, is_cut_off) = Default::default();
        let agent_report = RefCell::new(AgentReport {
            node,
            boot,
            ..AgentReport::default()
        });
        Self {
            followers: RefCell::new(signs::Followers::new(&tools.machine)),
            link,
            tools,
            host,
            agent_report,
            is_untold,
            changed,
            driver_loaded,
            introduced,
            reply,
            is_cut_off,
        }
    }

    fn say(&self, entry: Entry) {
        self.host
            .announce(&entry.about(&*self.agent_report.borrow().node, self.host.now()));
    }

    fn note_change(&self) {
        self.is_untold.set(true);
        self.changed.notify_one();
    }

    async fn run_phase(&self, phase: Phase) -> Report {
        let report = self.tools.run(phase).await;
        if phase == Phase::Hardware {
            self.followers.borrow_mut().read_cards(&report.text);
            self.update_signs();
        }
        if phase == Phase::Identity {
            let identity = Some(report.text.clone()).filter(|text| !text.trim().is_empty());
            let identity = cut(
                identity
                    .or(report.remark.clone())
                    .unwrap_or("its GPU tool prints nothing".into()),
                IDENTITY_LIMIT,
            );
            if std::mem::replace(
                &mut self.agent_report.borrow_mut().identity,
                identity.clone(),
            ) != identity
            {
                self.note_change();
            }
        }
        report
    }

    /// The GPUs are read until they answer, and after that only when their driver has been loaded anew.
    async fn identify(&self) -> Infallible {
        let mut pauses = RETRY.build();
        loop {
            let report = self.run_phase(Phase::Identity).await;
            let is_hung = report
                .parts
                .iter()
                .any(|part| part.end == CommandEnd::TimedOut);
            if self.agent_report.borrow().gpus().is_empty() {
                let pause = pauses.next().filter(|_| !is_hung).unwrap_or(AFTER_A_HANG);
                let _ = timeout(pause, self.driver_loaded.notified()).await;
            } else {
                self.driver_loaded.notified().await;
            }
        }
    }

    async fn follow(&self, mut log: Option<Following>) -> Infallible {
        while let Some(Following { later, .. }) = &mut log
            && let Some((number, line)) = later.recv().await
        {
            if line.contains("NVRM: loading") {
                self.driver_loaded.notify_one();
            }
            self.followers.borrow_mut().read_log(&line);
            let end = self.agent_report.borrow().log.end();
            if self.agent_report.borrow_mut().log.add(number, &line) {
                self.say(journal::agent_logged(&excerpt(&line, 300)));
            }
            if self.agent_report.borrow().log.end() != end {
                self.note_change();
            }
        }
        std::future::pending().await
    }

    /// A network adapter answers for its own counters, and may hang. So they are read on another thread.
    async fn follow_counters(&self) -> Infallible {
        loop {
            let machine = Machine(self.tools.machine.0.clone());
            let cards = self.agent_report.borrow().evidence().cards;
            let gpus = Vec::from_iter(cards.iter().filter_map(|card| card.pci));
            let read = move || (machine.port_readings(), machine.pcie_readings(&gpus));
            if let Ok((ports, pcie)) = tokio::task::spawn_blocking(read).await {
                self.followers.borrow_mut().read_counters(&ports, &pcie);
                self.update_signs();
            }
            sleep(READ_COUNTERS_EVERY).await;
        }
    }

    fn update_signs(&self) {
        let signs = self.followers.borrow().signs();
        let before = std::mem::replace(&mut self.agent_report.borrow_mut().signs, signs.clone());
        for sign in signs.iter().filter(|sign| !before.contains(sign)) {
            self.say(journal::agent_noticed(&sign.rule, &sign.detail));
        }
        if signs != before {
            self.note_change();
        }
    }

    /// Says when the service goes away, and when it is back.
    fn heed<T>(&self, result: Result<T, String>) -> Result<T, CutOff> {
        match (&result, self.is_cut_off.replace(result.is_err())) {
            (Err(why), false) => {
                self.say(journal::agent_cut_off(why));
                // It may come back with another store.
                self.note_change();
            }
            (Ok(_), true) => self.say(journal::agent_back()),
            _ => {}
        }
        result.map_err(|_| CutOff)
    }

    /// `Ok` once the service has the whole report.
    async fn tell(&self) -> Result<(), CutOff> {
        let mut last = self.reply.lock().await;
        if self.agent_report.borrow().identity.is_empty() || !self.is_untold.take() {
            return Ok(());
        }
        let AgentReport {
            boot,
            identity,
            log,
            signs,
            ..
        } = self.agent_report.borrow().clone();
        let lines = log
            .lines()
            .map(|(number, line)| (number, line.to_owned()))
            .collect();
        let told = ReportMessage {
            boot,
            identity,
            followed_from: log.followed_from,
            log: lines,
            signs,
        };
        let Ok(reply) = self.heed(self.link.tell(&told).await) else {
            self.is_untold.set(true);
            return Err(CutOff);
        };
        match &reply {
            _ if last.as_ref() == Some(&reply) => {}
            ReportReply::Go => self.say(journal::agent_cleared()),
            ReportReply::Wait => self.say(journal::agent_waiting(&excerpt(&told.identity, 300))),
            ReportReply::Refused { reason } => self.say(journal::agent_refused(reason)),
        }
        *last = Some(reply);
        self.introduced.notify_one();
        Ok(())
    }

    async fn keep_telling(&self) -> Infallible {
        loop {
            let _ = (|| self.tell()).retry(RETRY).await;
            if self.reply.lock().await.is_some() {
                sleep(TELL_GAP).await;
            }
            if timeout(about(TELL_EVERY), self.changed.notified())
                .await
                .is_err()
            {
                self.is_untold.set(true);
            }
        }
    }

    async fn answer(&self, Call { id, phase }: Call) -> Result<(), CutOff> {
        let Report {
            text,
            remark,
            parts,
            ..
        } = self.run_phase(phase).await;
        // So that no node passes while the service lacks an error of it.
        self.tell().await?;
        self.heed(
            self.link
                .answer(&Answered {
                    id,
                    output: cut(text, OUTPUT_LIMIT),
                    remark,
                    tools: parts.into_iter().map(Into::into).collect(),
                })
                .await,
        )?;
        self.say(journal::agent_answered(&phase.to_string()));
        Ok(())
    }

    async fn serve(&self) -> Infallible {
        let answered = Cell::new(None::<(Call, Instant)>);
        let round = || async {
            for call in self.heed(self.link.wait().await)?.calls {
                // The service may hand a call out again just as its answer comes in.
                if answered
                    .get()
                    .is_none_or(|(last, at)| last != call || at.elapsed() > TELL_GAP)
                {
                    self.answer(call).await?;
                    answered.set(Some((call, Instant::now())));
                }
            }
            Ok::<_, CutOff>(())
        };
        // When a fleet starts at once, the ledger's answers come first.
        self.introduced.notified().await;
        loop {
            let _ = round.retry(RETRY).await;
        }
    }

    pub async fn run(&self) -> Infallible {
        let mut log = self.tools.machine.follow_kernel_log();
        match &mut log {
            Ok(log) => {
                self.agent_report.borrow_mut().log =
                    KernelLog::new(log.next, std::mem::take(&mut log.earlier))
            }
            Err(error) => self.host.warn(&format!(
                "no Xid will be seen, as /dev/kmsg cannot be read: {error}"
            )),
        }
        tokio::join!(
            self.identify(),
            self.follow(log.ok()),
            self.follow_counters(),
            self.keep_telling(),
            self.serve()
        )
        .0
    }
}
