//! Tells which agents still call, from counts that rise while they do.

use std::collections::HashMap;
use std::time::Duration;

/// An agent calls every 50 s, but not while it waits for a driver that hangs.
const GONE_AFTER: Duration = Duration::from_secs(180);
pub(super) const READ_EVERY: Duration = Duration::from_secs(15);
/// Counted in readings, so that time in which the store or this process was away is held against no agent.
const READINGS_TO_GO: u64 = GONE_AFTER.as_secs() / READ_EVERY.as_secs();

struct Heartbeat {
    count: i64,
    unchanged_for: u64,
    /// What the gate has been told.
    is_calling: Option<bool>,
}

#[derive(Default)]
pub(super) struct Heartbeats(HashMap<String, Heartbeat>);

impl Heartbeats {
    /// Takes each node's count. Returns, by node, whether its agent calls, where that has changed.
    pub fn read(&mut self, counts: Vec<(String, i64)>) -> HashMap<String, bool> {
        let mut known = std::mem::take(&mut self.0);
        let mut changes = HashMap::new();
        for (node, count) in counts {
            let heartbeat = match known.remove(&node) {
                None => Heartbeat {
                    count,
                    unchanged_for: 0,
                    is_calling: None,
                },
                Some(last) => {
                    let unchanged_for = if last.count == count {
                        last.unchanged_for + 1
                    } else {
                        0
                    };
                    let is_calling = match unchanged_for {
                        0 => Some(true),
                        READINGS_TO_GO.. => Some(false),
                        _ => last.is_calling,
                    };
                    if is_calling != last.is_calling {
                        changes.insert(node.clone(), is_calling == Some(true));
                    }
                    Heartbeat {
                        count,
                        unchanged_for,
                        is_calling,
                    }
                }
            };
            self.0.insert(node, heartbeat);
        }
        changes
    }
}

#[test]
fn an_agent_has_gone_after_three_minutes_without_a_beat_and_each_change_is_told_once() {
    let mut heartbeats = Heartbeats::default();
    let counts = [7, 8, 9].into_iter().chain([9; 20]).chain([10, 11]);
    let told = counts.enumerate().filter_map(|(reading, count)| {
        let is_calling = heartbeats.read(vec![("a".into(), count)]).remove("a")?;
        Some((reading, is_calling))
    });
    assert_eq!(Vec::from_iter(told), [(1, true), (14, false), (23, true)]);
}
