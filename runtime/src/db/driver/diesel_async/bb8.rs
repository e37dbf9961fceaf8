//! The adapter for bb8.
//!
//! bb8 pings within the future that asks it for a connection, and takes back a connection whose ping was never answered, to lend
//! it again. Nothing outside the pool can close that one. So a pool that does not ping mends sooner: our BEGIN has a time
//! limit, and finds a silent connection just as well.

use std::sync::Arc;

use bb8::ManageConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError, bb8 as b8};
use futures_util::{FutureExt, future::BoxFuture};

use crate::base::{BoxError, DbErrorKind, Error};
use crate::db::{Borrowed, Connection, Depth, Driver, Engine, IntoAdapter, Pool, PoolAdapter, Pooled};
use crate::exec::in_background;

/// diesel-async's manager of one of our connection types.
trait Manager: ManageConnection<Connection: Connection, Error = PoolError> {}

impl<M: ManageConnection<Connection: Connection, Error = PoolError>> Manager for M {}

struct Adapter<M: Manager>(bb8::Pool<M>);

impl<C: Connection> Pool for b8::Pool<C>
where
    AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
{
    type Connection = C;
}

impl<C: Connection> IntoAdapter for b8::Pool<C>
where
    AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
{
    fn into_adapter(self) -> Arc<dyn PoolAdapter> {
        if C::ENGINE.is_remote() && self.config().test_on_check_out {
            tracing::warn!(
                "bb8 keeps a connection that goes silent in its ping, until TCP gives that up: build the pool with \
                 `test_on_check_out(false)`, or use deadpool"
            );
        }
        Arc::new(Adapter(self))
    }
}

impl From<b8::RunError> for Error {
    fn from(error: b8::RunError) -> Self {
        Self::database(DbErrorKind::Unavailable, error)
    }
}

impl<M: Manager> Adapter<M> {
    fn get(&self) -> BoxFuture<'static, Result<Borrowed, BoxError>> {
        let pool = self.0.clone();
        Box::pin(async move { Ok(Box::new(pool.get_owned().await?) as Borrowed) })
    }
}

impl<M: Manager> PoolAdapter for Adapter<M> {
    fn engine(&self) -> Engine {
        M::Connection::ENGINE
    }

    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed, BoxError>> {
        let (is_remote, get) = (self.engine().is_remote(), self.get());
        if !is_remote || !self.0.config().test_on_check_out {
            return get;
        }
        // A caller who left in the middle of a ping would give the pool a connection with its answer unread.
        Box::pin(async { tokio::spawn(get).await? })
    }

    fn max_size(&self) -> usize {
        self.0.config().max_size as usize
    }

    fn has_idle(&self) -> bool {
        self.0.state().idle_connections > 0
    }

    fn close_idle(&self) {
        for _ in 0..self.0.state().idle_connections {
            let mut get = self.get();
            match (&mut get).now_or_never() {
                Some(borrowed) => borrowed.into_iter().for_each(Pooled::discard),
                None => in_background(async { get.await.into_iter().for_each(Pooled::discard) }),
            }
        }
    }

    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Driver>, BoxError>> {
        Box::pin(async { Ok(Box::new(self.0.dedicated_connection().await?) as Box<dyn Driver>) })
    }
}

impl<M: Manager> Pooled for bb8::PooledConnection<'static, M> {
    fn connection(&mut self) -> &mut dyn Driver {
        &mut **self
    }

    /// bb8 closes a connection that comes back broken.
    fn discard(mut self: Box<Self>) {
        self.connection().set_depth(Depth::Unfit);
    }
}
