//! The bound on idempotent calls that are running, waiting or outliving their callers.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::Notify;

use crate::{Reason, Refusal};

pub(crate) struct Load {
    max: usize,
    count: AtomicUsize,
    closed: AtomicBool,
    drained: Notify,
}

impl Load {
    pub(crate) fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, count: 0.into(), closed: false.into(), drained: Notify::new() })
    }

    pub(crate) fn admit(self: &Arc<Self>) -> Result<Permit, Refusal> {
        let counted =
            self.count.fetch_update(SeqCst, SeqCst, |count| (count < self.max).then_some(count + 1));
        counted.map_err(|_| overloaded("the server has too many calls in flight"))?;
        // Counted first: a drain either sees this call, or is seen by it.
        let permit = Permit(self.clone());
        if self.closed.load(SeqCst) { Err(overloaded("the server is shutting down")) } else { Ok(permit) }
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    /// Refuses new calls, and waits for the others to end.
    pub(crate) async fn drain(&self) {
        self.closed.store(true, SeqCst);
        let mut drained = pin!(self.drained.notified());
        drained.as_mut().enable();
        if self.count() > 0 {
            drained.await;
        }
    }
}

pub(super) fn overloaded(why: &'static str) -> Refusal {
    Refusal::new(Reason::Overloaded, why).with_wait(Duration::from_millis(fastrand::u64(100..=500)))
}

pub(crate) struct Permit(Arc<Load>);

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, SeqCst) == 1 && self.0.closed.load(SeqCst) {
            self.0.drained.notify_waiters();
        }
    }
}
