use std::cell::Cell;
use std::future::pending;

/// Kills one watcher between two chosen steps. Every call to the store or a server passes it,
/// both before it takes effect and after.
#[derive(Default)]
pub(crate) struct Fuse {
    steps: Cell<u64>,
    blows_at: Cell<Option<u64>>,
    blown: Cell<bool>,
}

impl Fuse {
    pub fn blow_at(&self, step: u64) {
        self.blows_at.set(Some(step));
    }

    pub fn blow(&self) {
        self.blown.set(true);
    }

    pub fn is_blown(&self) -> bool {
        self.blown.get()
    }

    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    /// Never returns once the watcher is dead.
    pub async fn step(&self) {
        if self.blows_at.get() == Some(self.steps.replace(self.steps.get() + 1)) {
            self.blow();
        }
        if self.is_blown() {
            pending().await
        }
    }

    pub async fn around<T>(&self, call: impl Future<Output = T>) -> T {
        self.step().await;
        let result = call.await;
        self.step().await;
        result
    }
}
