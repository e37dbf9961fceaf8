//! What the adapters for deadpool and sqlx's pool share.
//!
//! With their default settings, neither pool promptly gives up on a ping or a connect, and both
//! suffer when a caller leaves halfway through one. So each has an adapter, which runs those in a task
//! of their own and under a time limit. Only the wait for a busy pool is left to the caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, Semaphore};
use tokio::task::unconstrained;
use tokio::time::timeout;

use crate::base::BoxError;
use crate::db::{Borrowed, CONNECT_LIMIT, PoolAdapter};

/// A connection whose ping takes longer is taken to be dead.
pub(super) const PING_LIMIT: Duration = Duration::from_secs(2);

/// One try at borrowing a connection. It is `None` if a ping or a connect took too long, and should start over.
pub(super) type Try = Option<Result<Borrowed, BoxError>>;

/// What has silenced one connection, such as a failover or a firewall, has most often silenced them all.
pub(super) fn close_after_silence(pool: &impl PoolAdapter) {
    tracing::warn!("the database did not answer the pool in time, so its idle connections are closed");
    pool.close_idle();
}

/// Lets one connect at a time run on past [`PING_LIMIT`], to [`CONNECT_LIMIT`].
///
/// The others start over. So a pool fills even if connecting is slow, and connects that a network
/// fault has swallowed do not keep their places for long once it has passed.
pub(super) struct SlowConnect(Semaphore);

impl SlowConnect {
    pub fn new() -> Self {
        Self(Semaphore::new(1))
    }

    /// Waits for a connect that has had [`PING_LIMIT`] already. `None` means that it should start over.
    pub async fn finish<T>(
        &self,
        connect: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<Result<T, BoxError>> {
        let _only_one = self.0.try_acquire().ok()?;
        let connected = timeout(CONNECT_LIMIT.saturating_sub(PING_LIMIT), connect).await;
        Some(connected.unwrap_or_else(|_| Err(format!("could not connect in {CONNECT_LIMIT:?}").into())))
    }
}

/// Tells when a future that is queueing for a pool has been woken, which is when its turn has come.
#[derive(Default)]
pub(super) struct Wakeup(Notify);

impl Wakeup {
    pub fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        let waker = Waker::from(self.clone());
        // Unconstrained, or a task that is over its budget would be woken with nothing to show.
        unconstrained(Pin::new(future)).poll_unpin(&mut Context::from_waker(&waker))
    }

    pub async fn wait(&self) {
        self.0.notified().await;
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
