//! Background work, such as the sweep, the relay and recovery: the one way to start it, and to stop it.

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::SafeDrop;

/// A group of tasks that stop together. A clone is the same group.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    stop: CancellationToken,
    running: TaskTracker,
}

impl Tasks {
    /// Runs `work` until the group is stopped, and then drops it. In a group that is stopped already, it never starts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.running.spawn(self.stop.clone().run_until_cancelled_owned(SafeDrop::new(work)));
    }

    /// Runs work that has something to finish first. It must return soon after its token is cancelled.
    #[cfg(feature = "outbox")]
    pub fn spawn_graceful<F>(&self, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.running.spawn(work(self.stop.clone()));
    }

    /// A group that stops with this one, and that can also be stopped by itself.
    #[cfg(feature = "outbox")]
    pub fn subgroup(&self) -> Self {
        Self { stop: self.stop.child_token(), running: self.running.clone() }
    }

    /// Stops the group when it is dropped. The tasks themselves must not hold it.
    pub fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    /// Stops the group at once. The future waits until its tasks have returned.
    pub fn stop(&self) -> impl Future<Output = ()> {
        self.stop.cancel();
        self.running.close();
        self.running.wait()
    }
}
