//! The adapter for r2d2, whose checkout waits, pings and blocks its thread all the while.
//!
//! Calls therefore queue here, so that only as many threads wait as the pool has connections. r2d2 cannot open a
//! connection outside its size, so on a server our calls leave one free: for renewing leases, and for stopping statements.

use std::sync::Arc;

use diesel::r2d2::{self, ConnectionManager};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::{Blocking, BlockingConnection, Source};
use crate::base::{BoxError, DbErrorKind, Error};
use crate::exec::on_blocking_thread;
use crate::sql::pool::SelfReturning;
use crate::sql::{Borrowed, Depth, Driver, IntoAdapter, Pool, PoolAdapter};

type R2d2<C> = r2d2::Pool<ConnectionManager<C>>;

struct Adapter<C: BlockingConnection> {
    pool: R2d2<C>,
    size: usize,
    ordinary: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
}

impl<C: BlockingConnection> Pool for R2d2<C> {
    type Connection = Blocking<C>;
}

impl<C: BlockingConnection> IntoAdapter<Blocking<C>> for R2d2<C> {
    fn into_adapter(self) -> Arc<dyn PoolAdapter<Blocking<C>>> {
        let size = (self.max_size() as usize).saturating_sub(C::DIALECT.is_remote.into()).max(1);
        Arc::new(Adapter {
            pool: self,
            size,
            ordinary: Semaphore::new(size).into(),
            urgent: Semaphore::new(1).into(),
        })
    }
}

impl From<r2d2::PoolError> for Error {
    fn from(error: r2d2::PoolError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<C: BlockingConnection> Adapter<C> {
    async fn get(&self, queue: &Arc<Semaphore>) -> Result<Blocking<C>, BoxError> {
        let (place, pool) = (queue.clone().acquire_owned().await?, self.pool.clone());
        // With no ping, taking a connection that is idle is no work for the database.
        let idle = if pool.test_on_check_out() { None } else { pool.try_get() };
        let hold = |connection| Blocking::holding(Source::Pooled(connection), Some(place));
        match idle {
            Some(connection) => Ok(hold(connection)),
            None => Ok(on_blocking_thread(move || pool.get().map(hold)).await?),
        }
    }
}

impl<C: BlockingConnection> PoolAdapter<Blocking<C>> for Adapter<C> {
    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed<Blocking<C>>, BoxError>> {
        Box::pin(async move { Ok(Box::new(SelfReturning(self.get(&self.ordinary).await?)) as Borrowed<_>) })
    }

    fn max_size(&self) -> usize {
        self.size
    }

    fn has_idle(&self) -> bool {
        self.ordinary.available_permits() > 0 && self.pool.state().idle_connections > 0
    }

    fn close_idle(&self) {
        let (pool, idle) = (self.pool.clone(), self.pool.state().idle_connections);
        tokio::task::spawn_blocking(move || {
            // All are taken first, or the pool would give us the ones that it has opened in their place.
            let stale: Vec<_> = (0..idle).map_while(|_| pool.try_get()).map(Blocking::from).collect();
            for mut connection in stale {
                connection.set_depth(Depth::Unfit);
            }
        });
    }

    fn connect(&self) -> BoxFuture<'_, Result<Blocking<C>, BoxError>> {
        Box::pin(self.get(&self.urgent))
    }

    fn connects_outside(&self) -> bool {
        false
    }
}
