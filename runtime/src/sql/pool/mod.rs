//! The pools that connections can come from, behind one interface.
//!
//! With their default settings, neither pool limits how long a ping or a connect may take, and both
//! suffer when a caller leaves halfway through one. So each has an adapter, which runs those in a task
//! of their own and under a time limit. Only the wait for a busy pool is left to the caller.

#[cfg(feature = "bb8")]
mod bb8;
#[cfg(feature = "deadpool")]
mod deadpool;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{Mutex, Notify},
    task::unconstrained,
    time::timeout,
};

use super::Connection;
use crate::base::BoxError;

/// A connection whose ping takes longer is taken to be dead.
pub(super) const PING_LIMIT: Duration = Duration::from_secs(2);

/// The longest that opening a connection may take.
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A diesel-async pool: `deadpool::Pool<C>` or `bb8::Pool<C>`, each behind the feature of that name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool that onceward can use",
    note = "use a diesel-async pool, and turn on onceward's features for the pool (`deadpool` or `bb8`) and the engine"
)]
pub trait Pool: IntoSource<<Self as Pool>::Connection> {
    /// The type of the pool's connections, which is the type that handlers take.
    type Connection: Connection;
}

pub trait IntoSource<C>: Send + Sync + 'static {
    fn into_source(self) -> Arc<dyn Source<C>>;
}

pub trait Source<C>: Send + Sync + 'static {
    /// Waits for as long as the pool is busy. Dropping the future costs the pool nothing.
    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed<C>, BoxError>>;

    /// The most connections that it will hold.
    fn max_size(&self) -> usize;

    /// Whether a connection is free at this moment.
    fn has_idle(&self) -> bool;

    /// Closes the connections that are free at this moment.
    fn close_idle(&self);

    /// A connection from the pool's manager, outside its size. deadpool's hooks do not see it.
    fn connect(&self) -> BoxFuture<'_, Result<C, BoxError>>;
}

/// Goes back where it came from when it is dropped.
pub type Borrowed<C> = Box<dyn Loan<C>>;

pub trait Loan<C>: Send {
    fn connection(&mut self) -> &mut C;

    /// Closes the connection now, which ends its transaction and frees its locks.
    fn discard(self: Box<Self>);
}

/// What has silenced one connection, such as a failover or a firewall, has most often silenced them all.
fn close_after_silence<C: 'static>(source: &impl Source<C>) {
    tracing::warn!("the database did not answer the pool in time, so its idle connections are closed");
    source.close_idle();
}

/// Lets one connect at a time run on past [`PING_LIMIT`], to [`CONNECT_LIMIT`].
///
/// The others start over. So a pool fills even if connecting is slow, and connects that a network
/// fault has swallowed do not keep their places for long once it has passed.
#[derive(Default)]
struct SlowConnect(Mutex<()>);

impl SlowConnect {
    /// Waits for a connect that has had [`PING_LIMIT`] already. `None` means that it should start over.
    async fn finish<T>(
        &self,
        connect: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<Result<T, BoxError>> {
        let _only_one = self.0.try_lock().ok()?;
        let connected = timeout(CONNECT_LIMIT.saturating_sub(PING_LIMIT), connect).await;
        Some(connected.unwrap_or_else(|_| Err(format!("could not connect in {CONNECT_LIMIT:?}").into())))
    }
}

/// Tells when a future that is queueing for a pool has been woken, which is when its turn has come.
#[derive(Default)]
struct Wakeup(Notify);

impl Wakeup {
    fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        let waker = Waker::from(self.clone());
        // Unconstrained, or a task that is over its budget would be woken with nothing to show.
        unconstrained(Pin::new(future)).poll_unpin(&mut Context::from_waker(&waker))
    }

    async fn wait(&self) {
        self.0.notified().await;
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
