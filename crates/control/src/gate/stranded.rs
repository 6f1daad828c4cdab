//! Nodes that leave the selector with a taint of ours.
//!
//! The watch shows such a node as deleted. The gate may no longer act on it, and taking the taint off would
//! admit a node that has not passed. So it stays on show until its taint or the Node has gone.

use super::Presence;
use std::time::Duration;

use super::{Effect, Gate, Kind, STRANDED, Uid};

const LOOK_EVERY: Duration = Duration::from_secs(60);

impl Gate {
    pub(super) fn look_for_stranded(&mut self, uid: &Uid) {
        let now = self.now.uptime;
        let entry = self.entry(uid);
        if !entry.record.may_be_stranded() {
            return;
        }
        if entry.locate_at > now {
            let at = entry.locate_at;
            return self.wake(uid, at);
        }
        entry.locate_at = Duration::MAX;
        let target = entry.record.target.clone();
        self.out.effects.push(Effect::Locate(target));
    }

    pub(super) fn located(&mut self, uid: &Uid, is_tainted: Result<bool, String>) {
        let Some(entry) = self.entries.get_mut(uid) else {
            return;
        };
        entry.locate_at = self.now.uptime + LOOK_EVERY;
        let presence = entry.record.presence;
        self.touched.insert(uid.clone());
        match (presence, is_tainted) {
            (Presence::MayBeStranded, Ok(true)) => {
                self.edit(uid).presence = Presence::Stranded;
                self.emit(uid, Kind::Stranded, STRANDED.into());
            }
            (Presence::MayBeStranded | Presence::Stranded, Ok(false)) => {
                self.edit(uid).presence = Presence::Gone
            }
            _ => {}
        }
    }
}
