//! llama.cpp's free checks, as a plain server and as a router.

use serde_json::Value;
use tokio::time::Instant;
use wattchdog_control::evidence::{IdleTimer, Reading, Sleep};
use wattchdog_control::sentinel::Check;

use super::inside::Inside;
use super::{EngineClient, Metrics};
use crate::engines::counters::Unit;
use crate::engines::{Engine, MODELS, models};
use crate::http::Failure;

impl EngineClient {
    /// Its `/metrics` and `/slots` wake a sleeping model and keep it awake, so `/props` is asked first.
    pub(super) async fn inside_llama(&self, check: Check, deadline: Instant) -> Inside {
        let props = match self.get("/props", deadline).await {
            Ok(reply) if reply.is_ok() || reply.status == 404 => reply.json(),
            Err(Failure::Timeout | Failure::ConnectTimeout)
                if self.expects_counters(Engine::LlamaCpp) =>
            {
                return Inside {
                    counters: Some(Reading::Silent),
                    ..Inside::default()
                };
            }
            _ => return Inside::default(),
        };
        let idle_timer = Some(self.idle_timer(&props));
        if props["role"] == "router" {
            return Inside {
                idle_timer,
                ..self.inside_router(deadline).await
            };
        }
        if props["is_sleeping"] == true {
            return Inside {
                sleep: Some(Sleep::Idle),
                idle_timer,
                ..Inside::default()
            };
        }
        let inside = if check.let_sleep {
            Inside::default()
        } else {
            self.read_progress(&props, deadline).await
        };
        Inside {
            sleep: Some(Sleep::Awake),
            idle_timer,
            ..inside
        }
    }

    fn idle_timer(&self, props: &Value) -> IdleTimer {
        match self.known_idle_timer {
            Some(known @ IdleTimer::Known(_)) => known,
            _ if self.settings.sleeps => IdleTimer::Declared,
            Some(timer) => timer,
            // A build that can sleep has this key, whether or not it was told to.
            None if props["is_sleeping"].is_boolean() => IdleTimer::Possible,
            None => IdleTimer::None,
        }
    }

    async fn read_progress(&self, props: &Value, deadline: Instant) -> Inside {
        let is_usual = matches!(self.settings.metrics, Metrics::Usual);
        if !is_usual || props["endpoint_metrics"] != false {
            let inside = self.read_counters(Engine::LlamaCpp, deadline).await;
            if !is_usual || inside.counters != Some(Reading::Absent) {
                return inside;
            }
        }
        match self.get("/slots", deadline).await {
            Ok(reply) if reply.is_ok() => Inside {
                slots: Some(reply.json()),
                unit: Some(Unit::Steps),
                ..Inside::default()
            },
            Err(Failure::Timeout) => Inside {
                counters: Some(Reading::Silent),
                ..Inside::default()
            },
            _ => Inside {
                counters: Some(Reading::Absent),
                ..Inside::default()
            },
        }
    }

    /// A router's `/metrics?model=` would load the model, so it has no counters for us.
    async fn inside_router(&self, deadline: Instant) -> Inside {
        let listing = self
            .get(MODELS, deadline)
            .await
            .map(|reply| reply.json())
            .unwrap_or_default();
        let routed = models::routed(
            &listing,
            self.settings.model.as_deref(),
            self.model.as_deref(),
            self.embedding(),
        );
        let sleep = |status| match status {
            "sleeping" => Sleep::Idle,
            "unloaded" => Sleep::Unloaded,
            _ => Sleep::Awake,
        };
        Inside {
            counters: Some(Reading::Absent),
            sleep: routed.map(|(_, status)| sleep(status)),
            loading: routed.is_some_and(|(_, status)| status == "loading"),
            is_router: true,
            model: routed.map(|(model, _)| model.to_owned()),
            ..Inside::default()
        }
    }
}
