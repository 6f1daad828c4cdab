use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use tokio::sync::Notify;

/// Kills or pauses one watcher between two chosen steps. Every call to the store or a server passes it,
/// both before it takes effect and after.
#[derive(Default)]
pub(crate) struct CrashPoint {
    steps: Cell<u64>,
    crashes_at: Cell<Option<u64>>,
    crashed: Cell<bool>,
    paused: Cell<bool>,
    resumed: Notify,
    /// For one subject's calls: the crash point of its watcher.
    main: Option<Rc<CrashPoint>>,
}

impl CrashPoint {
    /// One that passes its steps on to this, and can be paused by itself.
    pub fn branch(self: &Rc<Self>) -> Rc<Self> {
        Rc::new(Self {
            main: Some(self.clone()),
            ..Self::default()
        })
    }

    pub fn crash_at(&self, step: u64) {
        self.crashes_at.set(Some(step));
    }

    pub fn crash(&self) {
        self.crashed.set(true);
    }

    pub fn has_crashed(&self) -> bool {
        self.crashed.get()
    }

    pub fn set_paused(&self, paused: bool) {
        self.paused.set(paused);
        self.resumed.notify_waiters();
    }

    pub fn is_paused(&self) -> bool {
        self.paused.get()
    }

    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    async fn unless_paused(&self) {
        while self.is_paused() {
            self.resumed.notified().await;
        }
    }

    /// Does not poll `work` while the watcher is paused or dead, so that not even its timers fire.
    pub async fn run(&self, work: impl Future<Output = ()>) {
        let mut work = pin!(work);
        loop {
            self.unless_paused().await;
            let has_ended = poll_fn(|context| match (self.has_crashed(), self.is_paused()) {
                (true, _) => Poll::Pending,
                (false, true) => Poll::Ready(false),
                (false, false) => work.as_mut().poll(context).map(|()| true),
            });
            if has_ended.await {
                return;
            }
        }
    }

    /// Never returns once the watcher is dead.
    pub async fn step(&self) {
        self.unless_paused().await;
        let main = self.main.as_deref().unwrap_or(self);
        main.unless_paused().await;
        if main.crashes_at.get() == Some(main.steps.replace(main.steps.get() + 1)) {
            main.crash();
        }
        if main.has_crashed() {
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
