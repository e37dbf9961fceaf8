//! The queue in which new calls wait for a connection, and which turns them away while there is time to serve the rest.
//!
//! In a plain queue that is always long, each call would get its connection just before its deadline, and none would finish.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::base::{DbError, DbErrorKind, DbResult};
use crate::exec::FairQueue;

pub(super) struct Queue {
    /// A place for each call that is next for a connection. Tenants take turns to get one, so it is the calls of the
    /// tenant with the longest queue that are turned away.
    front: FairQueue,
}

impl Queue {
    /// `writers` is how many transactions can write at once.
    pub fn new(writers: usize) -> Self {
        Self { front: FairQueue::new(writers) }
    }

    /// Runs `check_out` once the call is at the front, unless getting there takes longer than `limit`.
    ///
    /// At the front it may still wait for the whole of another call's transaction. If that has taken it well past
    /// `limit`, its connection goes to a call behind it, which has more time left.
    pub async fn wait<T>(
        &self,
        tenant: &str,
        limit: Duration,
        check_out: impl Future<Output = DbResult<T>>,
    ) -> DbResult<T> {
        let busy = || DbError::new(DbErrorKind::PoolBusy, "too many calls are waiting for a connection");
        let joined = Instant::now();
        let _place = timeout(limit, self.front.acquire(tenant, 1)).await.map_err(|_| busy())?;
        let connection = check_out.await?;
        // The extra quarter is for the pool's ping. With none, each call of a full queue would be just too late.
        let is_late = joined.elapsed() > limit + limit / 4;
        if is_late && self.front.has_waiters() { Err(busy()) } else { Ok(connection) }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::{sync::Mutex, time::sleep};

    use super::*;

    /// Sends calls to a pool of one, each at its time in milliseconds. They may queue for a second, and keep the
    /// connection for `hold`. Gives how long each of those that got it had waited.
    async fn waits(arrivals: impl IntoIterator<Item = u64>, hold: u64) -> Vec<u128> {
        let (queue, pool) = (Queue::new(1), Mutex::new(()));
        let pause = |millis| sleep(Duration::from_millis(millis));
        let ping = async || {
            let connection = pool.lock().await;
            pause(30).await;
            Ok(connection)
        };
        let calls = arrivals.into_iter().map(async |arrival| {
            pause(arrival).await;
            let joined = Instant::now();
            let _connection = queue.wait("tenant", Duration::from_secs(1), ping()).await.ok()?;
            let waited = joined.elapsed().as_millis();
            pause(hold).await;
            Some(waited)
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn slow_calls_from_a_full_queue_start_with_time_to_finish() {
        let mut waits = waits((0..10_000).step_by(10), 700).await;
        waits.pop().expect("the last had nobody behind it");
        assert!(waits.len() >= 14 && waits.iter().all(|&waited| waited <= 1250), "{waits:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_call_keeps_its_connection_if_no_other_wants_it() {
        assert_eq!(waits([0, 10], 1500).await, [30, 1550]);
    }
}
