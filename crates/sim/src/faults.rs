//! What becomes of calls on their way: lost, late or repeated, by a seed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

/// Longer than a permit lasts, and than the runtime waits for its store.
pub const LATEST: Duration = Duration::from_secs(40);

/// It injects nothing until it is switched on.
#[derive(Clone, Default)]
pub struct FaultInjection(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    random_and_share: Option<(fastrand::Rng, f32)>,
    is_still: bool,
    injected_counts: BTreeMap<&'static str, u64>,
}

impl FaultInjection {
    /// Each kind of fault hits this share of the calls.
    pub fn start(&self, seed: u64, share: f32) {
        self.0.borrow_mut().random_and_share = Some((fastrand::Rng::with_seed(seed), share));
    }

    pub fn clear(&self) {
        self.0.borrow_mut().random_and_share = None;
    }

    /// While it is still, leases are renewed seldom, or that would be most of what a year simulates.
    pub fn set_still(&self, is_still: bool) {
        self.0.borrow_mut().is_still = is_still;
    }

    pub fn injected_counts(&self) -> BTreeMap<&'static str, u64> {
        self.0.borrow().injected_counts.clone()
    }

    pub(crate) fn poll_interval(&self, usual: Duration) -> Duration {
        if self.0.borrow().is_still {
            crate::minutes(30)
        } else {
            usual
        }
    }

    /// Whether a fault of this kind hits the call, and if so how long it delays it.
    pub(crate) fn hits(&self, kind: &'static str) -> Option<Duration> {
        let State {
            random_and_share,
            injected_counts,
            ..
        } = &mut *self.0.borrow_mut();
        let (random, share) = random_and_share.as_mut()?;
        (random.f32() < *share).then(|| {
            *injected_counts.entry(kind).or_default() += 1;
            LATEST.mul_f32(random.f32())
        })
    }

    /// `None` if the call or its reply was lost. The caller cannot tell which.
    pub(crate) async fn carry<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        if self.hits("call lost").is_some() {
            return None;
        }
        if let Some(delay) = self.hits("call late") {
            sleep(delay).await;
        }
        let reply = call.await;
        if let Some(delay) = self.hits("reply late") {
            sleep(delay).await;
        }
        Some(reply).filter(|_| self.hits("reply lost").is_none())
    }
}
