//! The adapter for deadpool, which pings and connects within the future that asks it for a connection.
//!
//! Dropping that future closes the connection that it has. That is how a silent connection is closed,
//! and also why a caller who leaves must not be the one to drop it.

use std::{sync::Arc, task::Poll, time::Duration};

use deadpool::managed::{self, TimeoutType, Timeouts};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError, deadpool as dp};
use futures_util::{TryFutureExt, future::BoxFuture};
use tokio::time::timeout;

use crate::base::{BoxError, DbErrorKind, Error};
use crate::exec::deadline::poll_once;
use crate::sql::driver::async_pool::{PING_LIMIT, SlowConnect, Try, Wakeup, close_after_silence};
use crate::sql::{Borrowed, Connection, Driver, IntoAdapter, Pool, PoolAdapter, Pooled};

type Get<C> = BoxFuture<'static, Result<Borrowed<C>, dp::PoolError>>;

/// diesel-async's manager of one of our connection types.
trait Manager: managed::Manager<Type: Connection, Error = PoolError> + 'static {}

impl<M: managed::Manager<Type: Connection, Error = PoolError> + 'static> Manager for M {}

struct Adapter<M: Manager> {
    pool: managed::Pool<M>,
    slow_connect: SlowConnect,
}

impl<C: Connection> Pool for dp::Pool<C>
where
    AsyncDieselConnectionManager<C>: managed::Manager<Type = C, Error = PoolError>,
{
    type Connection = C;
}

impl<C: Connection> IntoAdapter<C> for dp::Pool<C>
where
    AsyncDieselConnectionManager<C>: managed::Manager<Type = C, Error = PoolError>,
{
    fn into_adapter(self) -> Arc<dyn PoolAdapter<C>> {
        Arc::new(Adapter { pool: self, slow_connect: SlowConnect::new() })
    }
}

impl From<dp::PoolError> for Error {
    fn from(error: dp::PoolError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<M: Manager> Adapter<M> {
    fn get(&self, timeouts: Timeouts) -> Get<M::Type> {
        let pool = self.pool.clone();
        Box::pin(async move { Ok(Box::new(pool.timeout_get(&timeouts).await?) as Borrowed<M::Type>) })
    }

    async fn try_borrow(self: Arc<Self>) -> Try<M::Type> {
        let (timeouts, had_idle) = (self.pool.timeouts(), self.has_idle());
        let mut get = self.get(Timeouts { wait: Some(Duration::ZERO), ..timeouts });
        let mut polled = poll_once(&mut get).await;
        if let Poll::Ready(Err(dp::PoolError::Timeout(TimeoutType::Wait))) = polled {
            let wakeup = Arc::<Wakeup>::default();
            get = self.get(timeouts);
            polled = wakeup.poll(&mut get);
            if polled.is_pending() {
                wakeup.wait().await;
                polled = poll_once(&mut get).await;
            }
        }
        match polled {
            Poll::Ready(result) => Some(result.map_err(Into::into)),
            Poll::Pending => {
                tokio::spawn(self.finish(get, had_idle)).await.unwrap_or_else(|error| Some(Err(error.into())))
            }
        }
    }

    /// Waits for `get`, which has its place in the pool and is pinging or connecting.
    async fn finish(self: Arc<Self>, get: Get<M::Type>, had_idle: bool) -> Try<M::Type> {
        let mut get = get.err_into();
        if let Ok(result) = timeout(PING_LIMIT, &mut get).await {
            return Some(result);
        }
        // A connection counts towards the size while it is pinged, but not while it is made.
        let status = self.pool.status();
        if had_idle || status.size >= status.max_size {
            close_after_silence(&*self);
            None
        } else if let Some(users_limit) = self.pool.timeouts().create {
            // It may be a ping after all, which that limit does not cover.
            timeout(users_limit, get).await.ok()
        } else {
            self.slow_connect.finish(get).await
        }
    }
}

impl<M: Manager> PoolAdapter<M::Type> for Adapter<M> {
    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed<M::Type>, BoxError>> {
        if !M::Type::DIALECT.is_remote {
            return Box::pin(self.get(self.pool.timeouts()).err_into());
        }
        Box::pin(async move {
            loop {
                if let Some(result) = self.clone().try_borrow().await {
                    return result;
                }
            }
        })
    }

    fn max_size(&self) -> usize {
        self.pool.status().max_size
    }

    fn has_idle(&self) -> bool {
        self.pool.status().available > 0
    }

    fn close_idle(&self) {
        self.pool.retain(|_, _| false);
    }

    fn connect(&self) -> BoxFuture<'_, Result<M::Type, BoxError>> {
        Box::pin(async { Ok(self.pool.manager().create().await?) })
    }
}

impl<M: Manager> Pooled<M::Type> for managed::Object<M> {
    fn connection(&mut self) -> &mut M::Type {
        self
    }

    fn discard(self: Box<Self>) {
        drop(Self::take(*self));
    }
}
