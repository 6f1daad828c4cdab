//! Takes one faulty GPU out of service through a device taint of DRA, and leaves its neighbours in.
//!
//! The whole node is tainted and repaired when it is next idle, or at once if the GPU cannot be tainted.

use std::time::Duration;

use wattchdog_health::{GpuUuid, Verdict};

use super::concerns::Concern;
use super::{Effect, Gate, Kind, Uid};

const LIFT_AGAIN_AFTER: Duration = Duration::from_secs(15);

/// What this process knows of one node's device taint.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Write {
    #[default]
    Unknown,
    Setting,
    Set,
    /// The cluster has no device taints, or no such device.
    Failed,
    Lifting,
    /// It is tried again at this uptime.
    NotLifted(Duration),
}

impl Gate {
    /// A card that is lost, condemned or in need of a reboot takes its whole node out.
    pub(super) fn gpu_to_taint_alone<'a>(
        &self,
        uid: &Uid,
        concern: &'a Concern,
    ) -> Option<&'a GpuUuid> {
        let entry = &self.entries[uid];
        let gpu = concern.only_gpu.as_ref()?;
        let is_possible = self.policy.repair.device_taints && entry.gpu_taint != Write::Failed;
        let is_confined = matches!(concern.verdict, Verdict::Config | Verdict::Reset)
            && entry.record.gpus.len() > 1
            && entry
                .record
                .tainted_gpu
                .as_ref()
                .is_none_or(|tainted| tainted == gpu);
        (is_possible && is_confined && !entry.idle_retest.is_found_idle).then_some(gpu)
    }

    pub(super) fn reconcile_gpu_taint(&mut self, uid: &Uid) {
        let entry = &self.entries[uid];
        let Some(gpu) = entry
            .record
            .tainted_gpu
            .clone()
            .filter(|_| entry.is_serving() && self.policy.enforce)
        else {
            return;
        };
        let (write, gpu) = match (entry.record.problem.is_some(), entry.gpu_taint) {
            (_, Write::Setting | Write::Lifting) | (true, Write::Set | Write::Failed) => return,
            (true, Write::Unknown | Write::NotLifted(_)) => (Write::Setting, Some(gpu)),
            (false, Write::NotLifted(at)) if at > self.now.uptime => return self.wake(uid, at),
            (false, _) => (Write::Lifting, None),
        };
        let target = entry.record.target.clone();
        self.entry(uid).gpu_taint = write;
        self.out.effects.push(Effect::TaintGpu(target, gpu));
    }

    pub(super) fn gpu_taint_written(&mut self, uid: &Uid, result: Result<(), String>) {
        let Some(entry) = self.entries.get(uid) else {
            return;
        };
        let gpu = entry
            .record
            .tainted_gpu
            .as_ref()
            .map_or("", GpuUuid::as_str)
            .to_owned();
        self.entry(uid).gpu_taint = match (self.entries[uid].gpu_taint, result) {
            (Write::Setting, Ok(())) => {
                self.emit(
                    uid,
                    Kind::GpuTainted,
                    format!("tainted {gpu}, and left the other GPUs in service"),
                );
                Write::Set
            }
            (Write::Setting, Err(why)) => {
                self.emit(
                    uid,
                    Kind::GpuTainted,
                    format!("{gpu} cannot be tainted alone: {why}"),
                );
                Write::Failed
            }
            (_, Ok(())) => {
                self.edit(uid).tainted_gpu = None;
                Write::Unknown
            }
            (_, Err(_)) => Write::NotLifted(self.now.uptime + LIFT_AGAIN_AFTER),
        };
        self.touched.insert(uid.clone());
    }
}
