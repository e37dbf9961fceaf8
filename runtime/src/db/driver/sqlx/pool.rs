//! The adapter for sqlx's pool, which pings a connection as it lends it, and again as it takes it back.
//!
//! Dropping either future closes the connection that it has, which is how a silent one is closed.

use std::{sync::Arc, task::Poll};

use futures_util::future::BoxFuture;
use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection};
use tokio::time::timeout;

use crate::base::BoxError;
use crate::db::driver::async_pool::{PING_LIMIT, SlowConnect, Try, Wakeup, close_after_silence};
use crate::db::{Borrowed, Driver, Engine, IntoAdapter, Pool, PoolAdapter, Pooled};
use crate::exec::in_background;

type Get = BoxFuture<'static, Result<Borrowed, BoxError>>;

struct Adapter {
    pool: PgPool,
    slow_connect: SlowConnect,
}

impl Pool for PgPool {
    type Connection = PgConnection;
}

impl IntoAdapter for PgPool {
    fn into_adapter(self) -> Arc<dyn PoolAdapter> {
        Arc::new(Adapter { pool: self, slow_connect: SlowConnect::new() })
    }
}

impl Adapter {
    fn is_full(&self) -> bool {
        self.pool.size() as usize >= self.max_size()
    }

    async fn try_borrow(self: Arc<Self>) -> Try {
        let (had_idle, was_full, acquire) = (self.has_idle(), self.is_full(), self.pool.acquire());
        let mut get: Get = Box::pin(async { Ok(Box::new(Lent(Some(acquire.await?))) as Borrowed) });
        let wakeup = Arc::<Wakeup>::default();
        if let Poll::Ready(result) = wakeup.poll(&mut get) {
            return Some(result);
        }
        let must_queue = was_full && !had_idle;
        if must_queue {
            wakeup.wait().await;
        }
        let finish = self.finish(get, had_idle || must_queue);
        tokio::spawn(finish).await.unwrap_or_else(|error| Some(Err(error.into())))
    }

    /// Waits for `get`, which has its place in the pool and is pinging or connecting.
    async fn finish(self: Arc<Self>, mut get: Get, may_be_ping: bool) -> Try {
        if let Ok(result) = timeout(PING_LIMIT, &mut get).await {
            return Some(result);
        }
        if may_be_ping {
            close_after_silence(&*self);
            return None;
        }
        self.slow_connect.finish(get).await
    }
}

impl PoolAdapter for Adapter {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn borrow(self: Arc<Self>) -> Get {
        let limit = self.pool.options().get_acquire_timeout();
        let tries = async move {
            loop {
                if let Some(result) = self.clone().try_borrow().await {
                    return result;
                }
            }
        };
        Box::pin(async move { timeout(limit, tries).await.map_err(|_| sqlx::Error::PoolTimedOut)? })
    }

    fn max_size(&self) -> usize {
        self.pool.options().get_max_connections() as usize
    }

    fn has_idle(&self) -> bool {
        self.pool.num_idle() > 0
    }

    fn close_idle(&self) {
        (0..self.pool.num_idle()).map_while(|_| self.pool.try_acquire()).for_each(|idle| drop(idle.detach()));
    }

    /// It comes from a pool of its own with the same options, so that `after_connect` sets it up like the others.
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Driver>, BoxError>> {
        let options = self.pool.options().clone().min_connections(0).max_connections(1);
        let pool = options.connect_lazy_with((*self.pool.connect_options()).clone());
        Box::pin(async move { Ok(Box::new(pool.acquire().await?.detach()) as Box<dyn Driver>) })
    }
}

/// Is `None` only once it has been discarded.
struct Lent(Option<PoolConnection<Postgres>>);

impl Pooled for Lent {
    fn connection(&mut self) -> &mut dyn Driver {
        self.0.as_deref_mut().expect("it has not been discarded")
    }

    fn discard(mut self: Box<Self>) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

/// sqlx would do the same with no time limit, and a silent connection would keep its place for good.
impl Drop for Lent {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take() else { return };
        let returning = connection.return_to_pool();
        in_background(async { _ = timeout(PING_LIMIT, returning).await });
        // Its destructor may spawn a task, which with no runtime would panic.
        if tokio::runtime::Handle::try_current().is_err() {
            std::mem::forget(connection);
        }
    }
}
