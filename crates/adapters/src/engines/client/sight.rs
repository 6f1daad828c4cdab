//! What we can and cannot see of an engine, by its settings and its answers so far.

use wattchdog_control::evidence::{Grain, IdleTimer, Reading};
use wattchdog_control::sight::Sight;

use super::{EngineClient, Metrics};
use crate::engines::Engine;
use crate::engines::request::Kind;

/// What the last look at the counters found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    NotAsked,
    Absent,
    Slots,
    Counters {
        grain: Grain,
        has_ranks: bool,
    },
}

impl Progress {
    /// `None` if this reading does not tell.
    pub fn of(reading: &Reading, is_from_slots: bool) -> Option<Self> {
        match reading {
            Reading::Read(_) if is_from_slots => Some(Self::Slots),
            Reading::Read(counters) => Some(Self::Counters {
                grain: counters.grain,
                has_ranks: counters.lanes.iter().any(|lane| lane.rank.is_some()),
            }),
            Reading::Absent => Some(Self::Absent),
            Reading::Skipped | Reading::Silent | Reading::Broken(_) => None,
        }
    }
}

impl EngineClient {
    pub fn sight(&self) -> Vec<Sight> {
        let mut sight = self.sight_of_progress();
        let has_answered = self.progress != Progress::NotAsked;
        match self.engine {
            Some(Engine::LlamaCpp)
                if matches!(self.known_idle_timer, Some(IdleTimer::Known(_))) =>
            {
                sight.push(Sight::IdleTimer)
            }
            Some(Engine::LlamaCpp) if !self.settings.sleeps && self.known_idle_timer.is_none() => {
                sight.push(Sight::NoIdleTimer)
            }
            Some(Engine::Vllm) if has_answered && self.lacks_pause_route => {
                sight.push(Sight::NoVllmPause)
            }
            Some(Engine::Sglang) if has_answered && self.lacks_pause_route => {
                sight.push(Sight::NoSglangRelease)
            }
            _ => {}
        }
        let recipe = &self.settings.recipe;
        if recipe.expect.is_none() && recipe.kind != Kind::Embedding {
            sight.push(Sight::NoAnswerCheck);
        }
        sight
    }

    fn sight_of_progress(&self) -> Vec<Sight> {
        let is_usual_page = matches!(self.settings.metrics, Metrics::Usual);
        let only = match (self.progress, self.engine) {
            (
                Progress::Counters {
                    has_ranks: true, ..
                },
                _,
            ) => return vec![Sight::Tokens, Sight::Ranks],
            (
                Progress::Counters {
                    grain: Grain::Tokens,
                    ..
                },
                _,
            ) => Sight::Tokens,
            (
                Progress::Counters {
                    grain: Grain::Requests,
                    ..
                },
                _,
            ) => Sight::OnlyRequests,
            (
                Progress::Counters {
                    grain: Grain::Arrivals,
                    ..
                },
                _,
            ) => Sight::OnlyArrivals,
            (Progress::Slots, _) => Sight::Slots,
            _ if matches!(self.settings.metrics, Metrics::Off) => Sight::CountersIgnored,
            (_, Some(Engine::Triton)) if is_usual_page => Sight::TritonCountersElsewhere,
            (_, Some(Engine::Ollama | Engine::LiteLlm | Engine::OpenAi)) if is_usual_page => {
                Sight::NoCounters
            }
            (Progress::NotAsked, _) => Sight::CountersUnknown,
            (Progress::Absent, Some(Engine::LlamaCpp)) if !self.is_router => {
                Sight::LlamaCountersOff
            }
            (Progress::Absent, Some(Engine::Sglang)) => Sight::SglangCountersOff,
            (Progress::Absent, _) => Sight::NoCounters,
        };
        vec![only]
    }
}
