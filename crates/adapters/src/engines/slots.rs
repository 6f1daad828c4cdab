//! Makes a progress counter of llama.cpp's `/slots`, which is on by default while `/metrics` is not.

use std::collections::VecDeque;

use serde_json::Value;
use wattchdog_control::evidence::{Counters, Grain, Lane};

/// Pages that are remembered. One that comes again is from another server at the same URL.
const REMEMBERED: usize = 8;
const MOST_SLOTS: usize = 256;

#[derive(Default)]
pub struct Slots {
    /// Newest last.
    pages: VecDeque<Vec<Slot>>,
    steps: f64,
    /// For each slot: its task has yet to make a token.
    is_in_prefill: Vec<bool>,
    /// The pages that have shown a prefill without its progress.
    prefill_pages: f64,
}

/// A slot keeps its last task after that has ended.
#[derive(Clone, Copy, PartialEq)]
struct Slot {
    task: Option<i64>,
    decoded: u64,
    /// Only later builds tell this.
    prompt_processed: u64,
}

impl Slot {
    fn read(slot: &Value) -> Self {
        // `next_token` is an object in older builds, and a list of one in newer ones.
        let next_token = slot["next_token"].get(0).unwrap_or(&slot["next_token"]);
        Self {
            task: slot["id_task"].as_i64().filter(|task| *task >= 0),
            decoded: next_token["n_decoded"].as_u64().unwrap_or(0),
            prompt_processed: slot["n_prompt_tokens_processed"].as_u64().unwrap_or(0),
        }
    }

    /// One for a prompt and one for each token, as our own probe is reckoned.
    fn steps_since(self, before: Self) -> u64 {
        match self.task {
            None => 0,
            // The count is the last task's until this one's prompt is done, and a task may fail before that.
            _ if self.decoded == 0 && self.task != before.task => 0,
            _ if self.decoded == before.decoded && self.task != before.task => 0,
            _ if self.task != before.task || self.decoded < before.decoded => {
                self.decoded.saturating_add(1)
            }
            _ if self.decoded > before.decoded => self.decoded - before.decoded,
            _ => u64::from(self.prompt_processed > before.prompt_processed),
        }
    }
}

impl Slots {
    /// `None` if this is no list of slots.
    pub fn read(&mut self, page: &Value) -> Option<Counters> {
        let slots = page
            .as_array()
            .filter(|slots| (1..=MOST_SLOTS).contains(&slots.len()))?;
        let busy = slots
            .iter()
            .filter(|slot| slot["is_processing"] == true)
            .count();
        let now = Vec::from_iter(slots.iter().map(Slot::read));
        if !self.pages.contains(&now) {
            self.is_in_prefill.resize(now.len(), false);
            for (place, slot) in now.iter().enumerate() {
                let Some(before) = self.pages.back().and_then(|page| page.get(place)) else {
                    self.is_in_prefill[place] = slot.decoded == 0;
                    continue;
                };
                let steps = slot.steps_since(*before);
                self.steps += steps as f64;
                self.is_in_prefill[place] =
                    steps == 0 && (self.is_in_prefill[place] || slot.task != before.task);
            }
            if self.pages.len() == REMEMBERED {
                self.pages.pop_front();
            }
            self.pages.push_back(now);
        }
        // A build that does not count a prefill serves this page between two of its batches.
        let hides_prefill = |(slot, is_in_prefill): (&Value, &bool)| {
            *is_in_prefill
                && slot["is_processing"] == true
                && slot["n_prompt_tokens_processed"].is_null()
        };
        if slots.iter().zip(&self.is_in_prefill).any(hides_prefill) {
            self.prefill_pages += 1.0;
        }
        let lane = Lane {
            key: "slots".into(),
            progress: self.steps,
            demand: busy as f64,
            activity: self.prefill_pages,
            ..Lane::default()
        };
        // A prefill may not show.
        Some(Counters {
            lanes: vec![lane],
            grain: Grain::Requests,
            ..Counters::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn steps(tasks: &[(i64, u64)]) -> Vec<f64> {
        let mut slots = Slots::default();
        let mut read = |&(task, decoded): &(i64, u64)| {
            let page =
                json!([{ "id_task": task, "next_token": [{ "n_decoded": decoded }] }, { "id": 1 }]);
            slots.read(&page).unwrap().lanes[0].progress
        };
        tasks.iter().map(&mut read).collect()
    }

    #[test]
    fn tokens_and_new_tasks_are_progress() {
        assert_eq!(
            steps(&[(7, 20), (7, 20), (7, 50), (9, 4)]),
            [0.0, 0.0, 30.0, 35.0]
        );
    }

    #[test]
    fn tasks_that_fail_before_a_token_are_no_progress() {
        assert_eq!(
            steps(&[(7, 20), (8, 20), (9, 20), (10, 0), (11, 0)]),
            [0.0; 5]
        );
    }

    #[test]
    fn a_page_that_is_served_during_a_prefill_is_activity() {
        let mut slots = Slots::default();
        let activity = [(7, 20), (7, 20), (8, 20), (8, 20), (8, 3), (8, 3)].map(|(task, decoded)| {
            let page =
                json!([{ "id_task": task, "is_processing": true, "next_token": { "n_decoded": decoded } }]);
            slots.read(&page).unwrap().lanes[0].activity
        });
        assert_eq!(activity, [0.0, 0.0, 1.0, 2.0, 2.0, 2.0]);
    }

    #[test]
    fn two_dead_servers_by_turns_make_progress_only_once() {
        assert_eq!(
            steps(&[(7, 20), (90, 3), (7, 20), (90, 3), (7, 20)]),
            [0.0, 4.0, 4.0, 4.0, 4.0]
        );
    }
}
