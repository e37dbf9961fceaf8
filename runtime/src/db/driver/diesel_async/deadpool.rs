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
use crate::db::driver::async_pool::{PING_LIMIT, SlowConnect, Try, Wakeup, close_after_silence};
use crate::db::{Borrowed, Connection, Driver, Engine, IntoAdapter, Pool, PoolAdapter, Pooled};
use crate::exec::deadline::poll_once;

type Get = BoxFuture<'static, Result<Borrowed, dp::PoolError>>;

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

impl<C: Connection> IntoAdapter for dp::Pool<C>
where
    AsyncDieselConnectionManager<C>: managed::Manager<Type = C, Error = PoolError>,
{
    fn into_adapter(self) -> Arc<dyn PoolAdapter> {
        Arc::new(Adapter { pool: self, slow_connect: SlowConnect::new() })
    }
}

impl From<dp::PoolError> for Error {
    fn from(error: dp::PoolError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<M: Manager> Adapter<M> {
    fn get(&self, timeouts: Timeouts) -> Get {
        let pool = self.pool.clone();
        Box::pin(async move { Ok(Box::new(pool.timeout_get(&timeouts).await?) as Borrowed) })
    }

    async fn try_borrow(self: Arc<Self>) -> Try {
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
    async fn finish(self: Arc<Self>, get: Get, had_idle: bool) -> Try {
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

impl<M: Manager> PoolAdapter for Adapter<M> {
    fn engine(&self) -> Engine {
        M::Type::ENGINE
    }

    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed, BoxError>> {
        if !M::Type::ENGINE.is_remote() {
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

    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Driver>, BoxError>> {
        Box::pin(async { Ok(Box::new(self.pool.manager().create().await?) as Box<dyn Driver>) })
    }
}

impl<M: Manager> Pooled for managed::Object<M> {
    fn connection(&mut self) -> &mut dyn Driver {
        &mut **self
    }

    fn discard(self: Box<Self>) {
        drop(Self::take(*self));
    }
}
