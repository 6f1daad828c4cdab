//! SGLang's free checks. Paused or with its memory released, it holds requests as a zombie does.

use tokio::time::Instant;
use wattchdog_control::evidence::{Route, Sleep};

use super::EngineClient;
use super::inside::{Inside, on_purpose};
use crate::engines::Engine;

impl EngineClient {
    pub(super) async fn inside_sglang(&self, deadline: Instant) -> Inside {
        let (inside, sleep) =
            tokio::join!(self.read_counters(Engine::Sglang, deadline), self.ask_if_released(deadline));
        Inside { sleep, ..inside }
    }

    /// `/checkpoint/status` changes nothing, and says why a checkpoint would be refused. The scheduler
    /// answers it, so a hung one is never taken for a sleeper.
    async fn ask_if_released(&self, deadline: Instant) -> Option<Sleep> {
        if self.missing.pause_route.get() || self.missing.memory_saver.get() {
            return Some(Sleep::Awake);
        }
        // Half the time, so that `/ping` can still be asked.
        let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        let reply = self.get("/checkpoint/status", deadline).await.ok()?;
        let status: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or_default();
        self.missing.pause_route.set(reply.status == 404);
        self.missing.memory_saver.set(message.contains("--enable-memory-saver"));
        Some(on_purpose(message.starts_with("Memory is already released") || status["state"] == "prepared"))
    }

    /// `/ping` is `/ready` without the pause.
    pub(super) async fn is_sglang_paused(&self, route: &Route, deadline: Instant) -> bool {
        matches!(route, Route::NotReadyOrUnhealthy(_))
            && self.get("/ping", deadline).await.is_ok_and(|reply| reply.is_ok())
    }
}
