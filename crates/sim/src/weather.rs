//! What becomes of calls on their way: lost, late or repeated, by a seed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

/// Longer than a permit lasts, and than the runtime waits for its store.
pub const LATEST: Duration = Duration::from_secs(40);

/// It is fair until it is made rough.
#[derive(Clone, Default)]
pub struct Weather(Rc<RefCell<Sky>>);

#[derive(Default)]
struct Sky {
    rough: Option<(fastrand::Rng, f32)>,
    is_still: bool,
    mishaps: BTreeMap<&'static str, u64>,
}

impl Weather {
    /// Each mishap befalls this share of the calls.
    pub fn roughen(&self, seed: u64, share: f32) {
        self.0.borrow_mut().rough = Some((fastrand::Rng::with_seed(seed), share));
    }

    pub fn clear(&self) {
        self.0.borrow_mut().rough = None;
    }

    /// While it is still, leases are renewed seldom, or that would be most of what a year simulates.
    pub fn set_still(&self, is_still: bool) {
        self.0.borrow_mut().is_still = is_still;
    }

    pub fn mishaps(&self) -> BTreeMap<&'static str, u64> {
        self.0.borrow().mishaps.clone()
    }

    pub(crate) fn beat(&self, usual: Duration) -> Duration {
        if self.0.borrow().is_still {
            crate::minutes(30)
        } else {
            usual
        }
    }

    /// If it does, with a time for it to take.
    pub(crate) fn befalls(&self, mishap: &'static str) -> Option<Duration> {
        let Sky { rough, mishaps, .. } = &mut *self.0.borrow_mut();
        let (random, share) = rough.as_mut()?;
        (random.f32() < *share).then(|| {
            *mishaps.entry(mishap).or_default() += 1;
            LATEST.mul_f32(random.f32())
        })
    }

    /// `None` if the call or its reply was lost. The caller cannot tell which.
    pub(crate) async fn carry<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        if self.befalls("call lost").is_some() {
            return None;
        }
        if let Some(delay) = self.befalls("call late") {
            sleep(delay).await;
        }
        let reply = call.await;
        if let Some(delay) = self.befalls("reply late") {
            sleep(delay).await;
        }
        Some(reply).filter(|_| self.befalls("reply lost").is_none())
    }
}
