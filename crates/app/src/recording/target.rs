//! Polls one target at its own pace, and says when it goes away and comes back.

use std::convert::Infallible;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use wattchdog_adapters::scrape::{Driver, Page, Poll};
use wattchdog_adapters::secrets::scrub;
use wattchdog_report::record;
use wattchdog_text::display::count;

use super::selection::{Scrape, Selection};

pub enum Source {
    Page(Box<Page>),
    Driver(Driver),
}

/// What the operator was last told of a target.
#[derive(PartialEq)]
enum Status {
    NotPolled,
    Recording,
    Asleep,
    Failing(String),
}

pub struct Target {
    source: Source,
    selection: Selection,
    status: Status,
    /// The last poll was left out.
    has_postponed: bool,
    pub tally: record::Target,
    /// Scrapes that found the writer's queue full.
    pub lost_scrapes: u64,
}

impl Target {
    pub fn new(name: String, source: Source, selection: Selection) -> Self {
        let tally = record::Target {
            name,
            ..record::Target::default()
        };
        Self {
            source,
            selection,
            status: Status::NotPolled,
            has_postponed: false,
            tally,
            lost_scrapes: 0,
        }
    }

    pub async fn run(
        &mut self,
        first: Instant,
        every: Duration,
        queue: &SyncSender<Scrape>,
    ) -> Infallible {
        let mut tick = first;
        let mut next_poll = first;
        loop {
            sleep_until(next_poll).await;
            self.poll(queue).await;
            // Ticks that a slow poll has missed are left out, and the later ones keep their times.
            let now = Instant::now();
            while tick <= now {
                tick += every;
            }
            // The end of an idle model's pause takes the place of the tick that is nearest to it.
            next_poll = self
                .end_of_pause()
                .filter(|end| now < *end && *end < tick + every)
                .unwrap_or(tick);
        }
    }

    /// A model that was left alone may have made tokens since, which no later poll will now save.
    pub async fn finish(&mut self, queue: &SyncSender<Scrape>) {
        if let Source::Page(page) = &mut self.source
            && self.has_postponed
        {
            page.end_pause();
            self.poll(queue).await;
        }
    }

    fn end_of_pause(&self) -> Option<Instant> {
        match &self.source {
            Source::Page(page) => page.not_before(),
            Source::Driver(_) => None,
        }
    }

    async fn poll(&mut self, queue: &SyncSender<Scrape>) {
        let poll = match &mut self.source {
            Source::Page(page) => page.poll().await,
            Source::Driver(driver) => driver.poll().await,
        };
        self.has_postponed = matches!(poll, Poll::Postponed);
        match poll {
            Poll::Read(time, page) => self.save(&page, time, queue),
            Poll::Asleep => {
                self.tally.skipped += 1;
                if self.change_status(Status::Asleep) {
                    tracing::info!(
                        "{}: its model is asleep, and recording will not wake it",
                        self.tally.name
                    );
                }
            }
            Poll::Postponed => self.tally.skipped += 1,
            Poll::Failed(why) => self.fail(scrub(&why)),
        }
    }

    fn save(&mut self, page: &str, time: Timestamp, queue: &SyncSender<Scrape>) {
        let scrape = self.selection.select(page, time);
        if scrape.samples == 0 {
            return self.fail(
                "its page has no GPU power, utilisation, memory or tokens that we know".into(),
            );
        }
        self.tally.scrapes += 1;
        if self.change_status(Status::Recording) {
            self.announce(&scrape);
        }
        if queue.try_send(scrape).is_err() {
            if self.lost_scrapes == 0 {
                tracing::warn!(
                    "{}: scrapes are lost, as the disk is too slow",
                    self.tally.name
                );
            }
            self.lost_scrapes += 1;
        }
    }

    fn announce(&self, scrape: &Scrape) {
        let name = &self.tally.name;
        tracing::info!(
            "{name}: recording {} a scrape",
            count(scrape.samples, "sample")
        );
        if scrape.bad_lines > 0 {
            let lines = count(scrape.bad_lines, "line");
            tracing::warn!("{name}: left out {lines} that could not be read");
        }
        if matches!(&self.source, Source::Page(page) if page.hides_sleep()) {
            tracing::warn!(
                "{name}: this is llama.cpp with no /props beside its page; \
                 if it has an idle timer, recording keeps it awake"
            );
        }
    }

    fn fail(&mut self, why: String) {
        self.tally.failures += 1;
        if self.change_status(Status::Failing(why.clone())) {
            tracing::warn!("{}: {why}", self.tally.name);
        }
        self.tally.last_failure = Some(why);
    }

    /// Returns whether the status is a new one.
    fn change_status(&mut self, status: Status) -> bool {
        let is_new = self.status != status;
        self.status = status;
        is_new
    }
}
