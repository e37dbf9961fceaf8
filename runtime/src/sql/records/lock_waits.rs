//! Keeping the duplicates of calls that are running on other replicas to half of the pool.
//!
//! A claim waits in the database, on a connection, for as long as the first call's handler runs, and nothing
//! shows beforehand that it will. So a claim needs a permit to be sent that way. One without a permit
//! fails at once if the key is taken, and then polls, holding no connection in between.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// The pause grows by this for each call that is pausing, so all of them together poll at a bounded rate.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(5);

pub(super) struct LockWaits {
    permits: Semaphore,
    /// Each call that is pausing holds a clone, which counts it.
    pausing: Arc<()>,
}

impl LockWaits {
    pub fn new(pool_size: usize) -> Self {
        // One connection of the half is left for the polls.
        let permits = (pool_size / 2).saturating_sub(1).min(Semaphore::MAX_PERMITS);
        Self { permits: Semaphore::new(permits), pausing: Arc::default() }
    }

    /// A permit to wait in the database, if one is free.
    pub fn permit(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.try_acquire().ok()
    }

    /// For a call that has found its key taken: a permit, or else the pause before its next poll.
    pub async fn permit_or_pause(&self) -> Option<SemaphorePermit<'_>> {
        if let Some(permit) = self.permit() {
            return Some(permit);
        }
        let counted = self.pausing.clone();
        let calls = u32::try_from(Arc::strong_count(&counted)).unwrap_or(u32::MAX);
        tokio::time::sleep(SHORTEST_PAUSE.max(PAUSE_FOR_EACH * calls).mul_f64(0.5 + fastrand::f64())).await;
        None
    }
}
