//! The adapter for r2d2, whose checkout waits, pings and blocks its thread all the while.
//!
//! Calls therefore queue here, so that only as many threads wait as the pool has connections.
//!
//! Renewing a lease and stopping a statement need a connection when the pool has none free. r2d2 cannot open one outside
//! its size, so we keep one of its own as a spare, unless it has only one.

use std::{sync::Arc, time::Duration};

use diesel::r2d2::{self, ConnectionManager, PooledConnection};
use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Blocking, BlockingConnection, Source, status, status_of};
use crate::base::{BoxError, DbErrorKind, Error};
use crate::db::pool::SelfReturning;
use crate::db::spare::{Spare, SpareGuard};
use crate::db::{Borrowed, Depth, Driver, Engine, IntoAdapter, Pool, PoolAdapter};
use crate::exec::on_blocking_thread;

type R2d2<C> = r2d2::Pool<ConnectionManager<C>>;
type CheckedOut<C> = PooledConnection<ConnectionManager<C>>;

/// The right to use the spare, which is `None` until it has been taken from the pool.
pub(super) type LentSpare<C> = SpareGuard<CheckedOut<C>>;

/// A connection's place in its pool, while we have that connection.
pub(super) struct Place<C: BlockingConnection> {
    pool: R2d2<C>,
    _permit: Option<OwnedSemaphorePermit>,
    /// Whether the pool is going to close the connection.
    pub needs_connection: bool,
}

impl<C: BlockingConnection> Place<C> {
    fn new(pool: &R2d2<C>, permit: Option<OwnedSemaphorePermit>) -> Self {
        Self { pool: pool.clone(), _permit: permit, needs_connection: false }
    }
}

/// With `min_idle(0)`, r2d2 neither replaces a connection that it closes nor wakes the threads that wait for one. It
/// opens one only when it is asked again.
impl<C: BlockingConnection> Drop for Place<C> {
    fn drop(&mut self) {
        if self.needs_connection
            && self.pool.min_idle() == Some(0)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let pool = self.pool.clone();
            runtime.spawn_blocking(move || drop(pool.get_timeout(Duration::ZERO)));
        }
    }
}

struct Adapter<C: BlockingConnection> {
    pool: R2d2<C>,
    /// One for each connection but the spare.
    permits: Arc<Semaphore>,
    spare: Option<Spare<CheckedOut<C>>>,
}

impl<C: BlockingConnection> Pool for R2d2<C> {
    type Connection = Blocking<C>;
}

impl<C: BlockingConnection> IntoAdapter for R2d2<C> {
    fn into_adapter(self) -> Arc<dyn PoolAdapter> {
        if self.max_size() == 1 && C::ENGINE.is_remote() {
            tracing::warn!(
                "a pool of one has no spare with which to stop a statement or renew a lease: give it more"
            );
        }
        let (permits, spare) =
            (Semaphore::new(size_less_spare(&self)).into(), (self.max_size() > 1).then(Spare::new));
        Arc::new(Adapter { pool: self, permits, spare })
    }
}

fn size_less_spare<C: BlockingConnection>(pool: &R2d2<C>) -> usize {
    (pool.max_size() as usize - 1).max(1)
}

impl From<r2d2::PoolError> for Error {
    fn from(error: r2d2::PoolError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<C: BlockingConnection> Adapter<C> {
    async fn get(&self) -> Result<Blocking<C>, BoxError> {
        let (permit, pool) = (self.permits.clone().acquire_owned().await?, self.pool.clone());
        let place = Place::new(&pool, Some(permit));
        // With no ping, taking a connection that is idle is no work for the database.
        let idle = if pool.test_on_check_out() { None } else { pool.try_get() };
        let hold = |connection| Blocking::holding(Source::Pooled(connection), Some(place));
        match idle {
            Some(connection) => Ok(hold(connection)),
            None => Ok(on_blocking_thread(move || pool.get().map(hold)).await?),
        }
    }

    fn unused_spare(&self) -> Option<LentSpare<C>> {
        self.spare.as_ref()?.try_lock()
    }
}

impl<C: BlockingConnection> PoolAdapter for Adapter<C> {
    fn engine(&self) -> Engine {
        C::ENGINE
    }

    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed, BoxError>> {
        Box::pin(async move {
            // By the time that the spare is needed, it would be too late to ask for it.
            if let Some(mut spare) = self.unused_spare().filter(|spare| spare.is_none()) {
                let pool = self.pool.clone();
                tokio::task::spawn_blocking(move || *spare = pool.get().ok());
            }
            Ok(Box::new(SelfReturning(Box::new(self.get().await?))) as Borrowed)
        })
    }

    fn max_size(&self) -> usize {
        size_less_spare(&self.pool)
    }

    fn has_idle(&self) -> bool {
        self.pool.state().idle_connections > 0
    }

    fn close_idle(&self) {
        let (pool, idle, spare) =
            (self.pool.clone(), self.pool.state().idle_connections, self.unused_spare());
        let spare = spare.and_then(|mut spare| spare.take());
        tokio::task::spawn_blocking(move || {
            // All are taken first, or the pool would give us the ones that it has opened in their place.
            let stale: Vec<_> = (0..idle).map_while(|_| pool.try_get()).chain(spare).collect();
            for connection in stale {
                let place = Place::new(&pool, None);
                Blocking::holding(Source::Pooled(connection), Some(place)).set_depth(Depth::Unfit);
            }
        });
    }

    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Driver>, BoxError>> {
        Box::pin(async {
            let Some(spare) = &self.spare else { return Ok(Box::new(self.get().await?) as Box<dyn Driver>) };
            let (mut spare, pool) = (spare.lock().await, self.pool.clone());
            on_blocking_thread(move || {
                // It may have lain unused for days.
                if let Some(mut silent) = spare.take_if(|connection| connection.ping().is_err()) {
                    *status_of(&mut *silent) = status(Depth::Unfit);
                }
                if spare.is_none() {
                    *spare = Some(pool.get()?);
                }
                Ok(Box::new(Blocking::holding(Source::Spare(spare), Some(Place::new(&pool, None))))
                    as Box<dyn Driver>)
            })
            .await
        })
    }

    fn connects_outside(&self) -> bool {
        false
    }

    fn close_spares(&self) {
        self.spare.iter().for_each(Spare::close);
    }
}
