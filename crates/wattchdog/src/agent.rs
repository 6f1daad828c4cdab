//! An agent's life: it tells what it knows, follows the kernel's log, and runs what the gate asks for.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};
use wattchdog_adapters::agent::{
    Answered, Call, IDENTITY_LIMIT, Link, OUTPUT_LIMIT, ReportMessage, ReportReply,
};
use wattchdog_adapters::machine::kmsg::Following;
use wattchdog_adapters::machine::tools::{Printed, Tools};
use wattchdog_control::agent_report::{AgentReport, KernelLog};
use wattchdog_health::Phase;
use wattchdog_runtime::World;
use wattchdog_runtime::journal::{self, Entry};
use wattchdog_text::display::excerpt;

use crate::console::Host;

/// It is how a ledger's new decision reaches a node in service, and a store that was lost is filled again.
const TELL_EVERY: Duration = Duration::from_secs(300);
/// One fault logs several lines, and a job that keeps crashing has no end of them.
const TELL_GAP: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A tool that hangs in the driver cannot be killed, so each try leaves a process behind.
const AFTER_A_HANG: Duration = Duration::from_secs(300);

pub struct Agent {
    link: Link,
    tools: Tools,
    host: Host,
    agent_report: RefCell<AgentReport>,
    /// The service lacks some of the report.
    is_untold: Cell<bool>,
    changed: Notify,
    driver_loaded: Notify,
    introduced: Notify,
    /// The service's last word. It is locked for the length of a telling.
    ruled: Mutex<Option<ReportReply>>,
    is_cut_off: Cell<bool>,
}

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

impl Agent {
    pub fn new(link: Link, tools: Tools, host: Host, node: String, boot: String) -> Self {
        let (is_untold, changed, driver_loaded, introduced, ruled, is_cut_off) = Default::default();
        let agent_report = RefCell::new(AgentReport {
            node,
            boot,
            ..AgentReport::default()
        });
        Self {
            link,
            tools,
            host,
            agent_report,
            is_untold,
            changed,
            driver_loaded,
            introduced,
            ruled,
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

    async fn run_phase(&self, phase: Phase) -> Printed {
        let printed = self.tools.run(phase).await;
        if phase == Phase::Identity {
            let identity = Some(printed.text.clone()).filter(|text| !text.trim().is_empty());
            let identity = cut(
                identity
                    .or(printed.remark.clone())
                    .unwrap_or("its tool prints nothing".into()),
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
        printed
    }

    /// The GPUs are read until they answer, and after that only when their driver has been loaded anew.
    async fn identify(&self) -> Infallible {
        let mut pause = Duration::from_secs(1);
        loop {
            let is_hung = self.run_phase(Phase::Identity).await.is_hung;
            if self.agent_report.borrow().gpus().is_empty() {
                let _ = timeout(
                    if is_hung { AFTER_A_HANG } else { pause },
                    self.driver_loaded.notified(),
                )
                .await;
                pause = LONGEST_RETRY.min(2 * pause);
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

    /// Says when the service goes away, and when it is back.
    fn heed<T>(&self, result: Result<T, String>) -> Option<T> {
        match (&result, self.is_cut_off.replace(result.is_err())) {
            (Err(why), false) => {
                self.say(journal::agent_cut_off(why));
                // It may come back with another store.
                self.note_change();
            }
            (Ok(_), true) => self.say(journal::agent_back()),
            _ => {}
        }
        result.ok()
    }

    /// Returns whether the service has the whole report.
    async fn tell(&self) -> bool {
        let mut last = self.ruled.lock().await;
        if self.agent_report.borrow().identity.is_empty() || !self.is_untold.take() {
            return true;
        }
        let AgentReport {
            boot,
            identity,
            log,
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
        };
        let Some(ruled) = self.heed(self.link.tell(&told).await) else {
            self.is_untold.set(true);
            return false;
        };
        match &ruled {
            _ if last.as_ref() == Some(&ruled) => {}
            ReportReply::Go => self.say(journal::agent_cleared()),
            ReportReply::Wait => self.say(journal::agent_waiting(&excerpt(&told.identity, 300))),
            ReportReply::Refused { reason } => self.say(journal::agent_refused(reason)),
        }
        *last = Some(ruled);
        self.introduced.notify_one();
        true
    }

    async fn keep_telling(&self) -> Infallible {
        loop {
            let mut pause = Duration::from_secs(1);
            while !self.tell().await {
                sleep(about(pause)).await;
                pause = LONGEST_RETRY.min(2 * pause);
            }
            if self.ruled.lock().await.is_some() {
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

    async fn answer(&self, Call { id, phase }: Call) -> Option<()> {
        let Printed { text, remark, .. } = self.run_phase(phase).await;
        // So that no node passes while the service lacks an error of it.
        self.tell().await.then_some(())?;
        self.heed(
            self.link
                .answer(&Answered {
                    id,
                    output: cut(text, OUTPUT_LIMIT),
                    remark,
                })
                .await,
        )?;
        self.say(journal::agent_answered(&phase.to_string()));
        Some(())
    }

    async fn serve(&self) -> Infallible {
        let (mut pause, mut answered) = (Duration::from_secs(1), None::<(Call, Instant)>);
        // When a fleet starts at once, the ledger's answers come first.
        self.introduced.notified().await;
        loop {
            let round = async {
                for call in self.heed(self.link.wait().await)?.calls {
                    // The service may hand a call out again just as its answer comes in.
                    if answered.is_none_or(|(last, at)| last != call || at.elapsed() > TELL_GAP) {
                        self.answer(call).await?;
                        answered = Some((call, Instant::now()));
                    }
                }
                Some(())
            };
            pause = match round.await {
                Some(()) => Duration::from_secs(1),
                None => {
                    sleep(about(pause)).await;
                    LONGEST_RETRY.min(2 * pause)
                }
            };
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
            self.keep_telling(),
            self.serve()
        )
        .0
    }
}
