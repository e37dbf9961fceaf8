//! How the pool is shared, so that callers keep half of it whatever else there is to do.
//!
//! All background work has one half between it, or two connections of a pool of under four: the relay, recovery, the sweep,
//! local jobs and resumed calls. The transactions of jobs and of steps can last long, so they leave one connection of that half
//! to the rest where it has three, and each kind leaves one to the other. Renewing a lease and recording an outcome are outside
//! the budget, because a delay there would have work done twice. Without the outbox the only such work is the sweep, which needs no
//! budget to keep to its one connection.
//!
//! Duplicates that wait in the database for a call on another replica are kept to half of the pool too. Nothing shows
//! beforehand that a claim will wait, so it needs a permit to be sent that way. One without a permit fails at once if the key
//! is taken, and then polls, holding no connection in between.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

#[cfg(feature = "outbox")]
use crate::{db::Purpose, exec::FairQueue};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// The pause grows by this for each call that is pausing, so all of them together poll at a bounded rate.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(5);

pub(crate) struct Budget {
    /// Each kind of work takes its turn at these, so that none starves another.
    #[cfg(feature = "outbox")]
    background: FairQueue,
    /// The part of that which is lent to users' code.
    #[cfg(feature = "outbox")]
    lent: FairQueue,
    /// A local job takes its turn here before its time starts to run.
    #[cfg(feature = "outbox")]
    pub jobs: FairQueue,
    #[cfg(feature = "outbox")]
    pub steps: FairQueue,
    lock_waits: Semaphore,
    /// Each call that is pausing holds a clone, which counts it.
    pausing: Arc<()>,
}

impl Budget {
    #[cfg_attr(not(feature = "outbox"), expect(unused_variables))]
    pub(super) fn new(pool_size: usize, has_many_writers: bool) -> Self {
        let half = (pool_size / 2).min(Semaphore::MAX_PERMITS);
        #[cfg(feature = "outbox")]
        let lent = half.max(3) - 1;
        #[cfg(feature = "outbox")]
        let of_one_kind = if has_many_writers { lent - 1 } else { 1 };
        Self {
            #[cfg(feature = "outbox")]
            background: FairQueue::new(half.max(2)),
            #[cfg(feature = "outbox")]
            lent: FairQueue::new(lent),
            #[cfg(feature = "outbox")]
            jobs: FairQueue::new(of_one_kind),
            #[cfg(feature = "outbox")]
            steps: FairQueue::new(of_one_kind),
            // One connection of the half is left for the polls.
            lock_waits: Semaphore::new(half.saturating_sub(1)),
            pausing: Arc::default(),
        }
    }

    /// Waits until the background work called `name` may take a connection.
    #[cfg(feature = "outbox")]
    pub(super) async fn for_background(&self, name: &str, purpose: Purpose) -> super::Permits {
        let mut permits = Vec::new();
        if purpose == Purpose::Step {
            permits.push(self.steps.acquire(name, 1).await);
        }
        if purpose.is_for_user() {
            permits.push(self.lent.acquire(name, 1).await);
        }
        permits.push(self.background.acquire(name, 1).await);
        permits
    }

    /// A permit to wait for a key in the database, if one is free.
    pub fn lock_wait(&self) -> Option<SemaphorePermit<'_>> {
        self.lock_waits.try_acquire().ok()
    }

    /// For a call that has found its key taken: such a permit, or else the pause before its next poll.
    pub async fn lock_wait_or_pause(&self) -> Option<SemaphorePermit<'_>> {
        if let Some(permit) = self.lock_wait() {
            return Some(permit);
        }
        let counted = self.pausing.clone();
        let calls = u32::try_from(Arc::strong_count(&counted)).unwrap_or(u32::MAX);
        tokio::time::sleep(SHORTEST_PAUSE.max(PAUSE_FOR_EACH * calls).mul_f64(0.5 + fastrand::f64())).await;
        None
    }
}

#[cfg(all(test, feature = "outbox"))]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn background_work_has_half_of_the_pool_and_its_handlers_never_all_of_that() {
        let budget = Budget::new(16, true);
        let take_all = |purpose| -> Vec<_> {
            let names = ["job", "resume"].into_iter().cycle();
            names.map_while(|name| budget.for_background(name, purpose).now_or_never()).collect()
        };
        let held = [Purpose::Step, Purpose::Handler, Purpose::Write, Purpose::Sweep].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [6, 1, 1, 0]);
    }
}
