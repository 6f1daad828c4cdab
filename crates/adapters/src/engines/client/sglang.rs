//! SGLang's free checks. Paused or with its memory released, it holds requests as a zombie does.

use tokio::time::Instant;
use wattchdog_control::evidence::{Reading, Route};

use super::EngineClient;
use super::inside::{Inside, on_purpose};
use crate::engines::Engine;

#[derive(Clone, Copy, PartialEq)]
enum Checkpoint {
    Running,
    /// Its memory is released, for a checkpoint or not.
    Released,
    Failed,
}

impl EngineClient {
    pub(super) async fn inside_sglang(&self, deadline: Instant) -> Inside {
        let (mut inside, checkpoint) = tokio::join!(
            self.read_counters(Engine::Sglang, deadline),
            self.ask_checkpoint(deadline)
        );
        // The later counters are not on the page until something has been delivered.
        if let Some(Reading::Read(counters)) = &mut inside.counters
            && !self.has_passed
        {
            counters.delivered.get_or_insert(0.0);
        }
        Inside {
            sleep: checkpoint.map(|state| on_purpose(state == Checkpoint::Released)),
            has_failed: checkpoint == Some(Checkpoint::Failed),
            ..inside
        }
    }

    /// `/checkpoint/status` changes nothing, and says why a checkpoint would be refused. The scheduler
    /// answers it, so a hung one is never taken for a sleeper.
    async fn ask_checkpoint(&self, deadline: Instant) -> Option<Checkpoint> {
        if self.missing.pause_route.get() || self.missing.memory_saver.get() {
            return Some(Checkpoint::Running);
        }
        // Half the time, so that `/ping` can still be asked.
        let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        let reply = self.get("/checkpoint/status", deadline).await.ok()?;
        let status: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or_default();
        self.missing.pause_route.set(reply.status == 404);
        self.missing
            .memory_saver
            .set(message.contains("--enable-memory-saver"));
        Some(match status["state"].as_str() {
            Some("failed") => Checkpoint::Failed,
            Some("prepared") => Checkpoint::Released,
            _ if message.starts_with("Memory is already released") => Checkpoint::Released,
            _ => Checkpoint::Running,
        })
    }

    /// `/ping` is `/ready` without the pause. Anybody's `/health` call times out in a pause and fails
    /// `/ping` too, so a pause lasts until the server is ready again.
    pub(super) async fn is_sglang_paused(
        &mut self,
        route: &Route,
        has_failed: bool,
        deadline: Instant,
    ) -> bool {
        self.is_paused = match route {
            _ if has_failed => false,
            Route::NotReadyOrUnhealthy(_) => {
                self.is_paused
                    || self
                        .get("/ping", deadline)
                        .await
                        .is_ok_and(|reply| reply.is_ok())
            }
            Route::Failed(_) => self.is_paused,
            _ => false,
        };
        self.is_paused
    }
}
