//! Gets one metrics page again and again, without waking the model behind it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use wattchdog_control::evidence::IdleTimer;
use wattchdog_control::idle_backoff::IdleBackoff;

use super::Poll;
use super::llama::{self, Props};
use crate::LocalServer;
use crate::engines::ApiKey;
use crate::engines::metrics::PAGE_LIMIT;
use crate::http::{Call, Client, End, Failure, Reply};

#[derive(Clone, Copy)]
pub struct PageSettings {
    pub every: Duration,
    pub timeout: Duration,
    /// The user says that reading the page keeps no model awake.
    pub has_no_idle_timer: bool,
}

pub struct Page {
    client: Client,
    key: Option<ApiKey>,
    settings: PageSettings,
    /// The last page was not llama.cpp's, so `/props` need not be asked.
    is_other_server: bool,
    /// `/props` has shown a build of llama.cpp that can sleep.
    can_sleep: bool,
    hides_sleep: bool,
    process: Option<LocalServer>,
    backoff: IdleBackoff,
    not_before: Option<Instant>,
}

impl Page {
    pub fn new(client: Client, key: Option<ApiKey>, settings: PageSettings) -> Self {
        Self {
            process: LocalServer::at(&client.address),
            client,
            key,
            settings,
            is_other_server: false,
            can_sleep: false,
            hides_sleep: false,
            backoff: IdleBackoff::default(),
            not_before: None,
        }
    }

    /// When the pause that lets an idle model fall asleep ends.
    pub fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    pub fn end_pause(&mut self) {
        self.not_before = None;
    }

    /// Whether the page is llama.cpp's, and no `/props` is served beside it.
    pub fn hides_sleep(&self) -> bool {
        self.hides_sleep
    }

    pub async fn poll(&mut self) -> Poll {
        if let Some(key) = &mut self.key {
            key.refresh();
        }
        self.try_poll().await.unwrap_or_else(|why| {
            // Another server may have the port when it answers again.
            self.is_other_server = false;
            Poll::Failed(why)
        })
    }

    async fn try_poll(&mut self) -> Result<Poll, String> {
        let props = if self.is_other_server {
            Props::Absent
        } else {
            self.read_props().await?
        };
        match props {
            Props::Absent if self.can_sleep => {
                Err("its /props has gone, so it may be asleep".into())
            }
            Props::Absent | Props::CannotSleep => {
                let (time, page) = (Timestamp::now(), self.read_page().await?);
                let is_llama = llama::work(&page).is_some();
                self.hides_sleep = is_llama && props == Props::Absent && !self.is_other_server;
                self.is_other_server = !is_llama;
                Ok(Poll::Read(time, page))
            }
            Props::Awake => {
                self.can_sleep = true;
                self.read_awake_llama().await
            }
            Props::Asleep => {
                self.can_sleep = true;
                self.backoff = IdleBackoff::default();
                self.not_before = None;
                Ok(Poll::Asleep)
            }
            Props::Router => Err("this is a llama.cpp router, whose pages load its models".into()),
            Props::Unreadable(status) => Err(format!("/props: {}", status_in_words(status))),
        }
    }

    async fn read_awake_llama(&mut self) -> Result<Poll, String> {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            return Ok(Poll::Postponed);
        }
        let time = Timestamp::now();
        let page = self.read_page().await;
        let read_at = Instant::now();
        let work = page.as_deref().ok().and_then(llama::work);
        let timer = self.idle_timer().await;
        let pause = self.backoff.pause_after(work, timer, self.settings.every);
        self.not_before = read_at.checked_add(pause);
        Ok(Poll::Read(time, page?))
    }

    /// `/props` does not give the timer. The arguments of a process on this host do.
    async fn idle_timer(&mut self) -> IdleTimer {
        if self.settings.has_no_idle_timer {
            return IdleTimer::None;
        }
        let Some(process) = &mut self.process else {
            return IdleTimer::Possible;
        };
        process.find_listener().await;
        process.idle_timer().unwrap_or(IdleTimer::Possible)
    }

    async fn read_props(&mut self) -> Result<Props, String> {
        let reply = self.client.beside("props").fetch(self.call()).await;
        if matches!(reply, Err(Failure::Refused)) {
            // The server has ended, and the next one on its port may be of another kind.
            self.can_sleep = false;
        }
        Ok(llama::props(&reply.map_err(|failure| failure.to_string())?))
    }

    async fn read_page(&self) -> Result<String, String> {
        let mut body = Vec::new();
        let reply = self
            .client
            .stream(self.call(), PAGE_LIMIT, &mut |chunk| body.extend(chunk))
            .await;
        check_whole(&reply.map_err(|failure| failure.to_string())?)?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    fn call(&self) -> Call<'_> {
        let authorization = self.key.as_ref().map(ApiKey::header);
        Call {
            path: "",
            json: None,
            authorization,
            deadline: Instant::now() + self.settings.timeout,
        }
    }
}

/// Part of a page is worth nothing: its last number may have been cut.
fn check_whole(reply: &Reply) -> Result<(), String> {
    match reply.end {
        _ if (300..400).contains(&reply.status) => {
            // The place may repeat a key that is in the path.
            Err("it redirects; give the URL that `curl -I` shows as its location".into())
        }
        _ if !reply.is_ok() => Err(status_in_words(reply.status)),
        End::Complete => Ok(()),
        End::Cut => Err("the page was cut short".into()),
        End::Stalled => Err("the page did not end in time".into()),
        End::TooLarge => Err(format!(
            "the page is over the limit of {} MiB",
            PAGE_LIMIT >> 20
        )),
    }
}

fn status_in_words(status: u16) -> String {
    match status {
        401 | 403 => {
            format!(
                "HTTP {status}; give --bearer-token-file, --header or user:password@ in the URL"
            )
        }
        404 | 501 => {
            format!("HTTP {status}; check the path, and that the server's metrics are turned on")
        }
        _ => format!("HTTP {status}"),
    }
}
