//! What the gate cannot do just now. Each is said when it begins, and when it ends.

use std::time::Duration;

use super::{Event, Gate, Kind};

/// A call that is still needed is tried again, and fails again, well within this. One that is not, because
/// its node has gone or has no more use for it, may have no successor for days.
const LAPSES_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    ReadLedger,
    Watch,
    WriteNodes,
}

pub(super) struct Hindrance {
    message: String,
    /// The uptime at which it ends, unless the task fails again.
    lapses_at: Option<Duration>,
}

impl Task {
    fn words(self) -> &'static str {
        match self {
            Self::ReadLedger => "read the ledger",
            Self::Watch => "watch the cluster's nodes",
            Self::WriteNodes => "write to nodes",
        }
    }
}

impl Gate {
    /// Notes how the latest try at `task` went.
    pub(super) fn hindered(&mut self, task: Task, failure: Option<&str>) {
        let Some(why) = failure else {
            return self.end_hindrance(task, format!("can {} again", task.words()));
        };
        // The watch is always needed, so only a new list of the nodes ends that.
        let lapses_at = (task != Task::Watch).then(|| self.now.uptime + LAPSES_AFTER);
        if let Some(known) = self.hindrances.get_mut(&task) {
            known.lapses_at = lapses_at;
            return;
        }
        let message = format!("cannot {}: {why}", task.words());
        self.hindrances.insert(
            task,
            Hindrance {
                message: message.clone(),
                lapses_at,
            },
        );
        self.publish_hindrances(Event::new(Kind::Hindered, message));
    }

    /// Returns the uptime at which the next one would lapse.
    pub(super) fn drop_old_hindrances(&mut self) -> Option<Duration> {
        for task in Vec::from_iter(self.hindrances.keys().copied()) {
            if self.hindrances[&task]
                .lapses_at
                .is_some_and(|at| at <= self.now.uptime)
            {
                self.end_hindrance(task, format!("has no need to {} any more", task.words()));
            }
        }
        self.hindrances
            .values()
            .filter_map(|hindrance| hindrance.lapses_at)
            .min()
    }

    fn end_hindrance(&mut self, task: Task, message: String) {
        if self.hindrances.remove(&task).is_some() {
            self.publish_hindrances(Event::new(Kind::Unhindered, message));
        }
    }

    fn publish_hindrances(&mut self, event: Event) {
        self.out.events.push(event);
        let messages = self
            .hindrances
            .values()
            .map(|hindrance| hindrance.message.clone());
        self.out.changes.hindrances = Some(messages.collect());
    }
}
