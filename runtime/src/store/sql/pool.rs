//! The pools that connections can come from, behind one interface.

use futures_util::future::BoxFuture;

use super::Connection;
use crate::error::BoxError;

/// A diesel-async pool: `deadpool::Pool<C>` or `bb8::Pool<C>`, each behind the feature of that name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool that onceward can use",
    note = "use a diesel-async pool, and turn on onceward's features for the pool (`deadpool` or `bb8`) and the engine"
)]
pub trait Pool: Source<<Self as Pool>::Connection> {
    /// The type of the pool's connections, which is the type that handlers take.
    type Connection: Connection;
}

pub trait Source<C>: Send + Sync + 'static {
    fn borrow(&self) -> BoxFuture<'_, Result<Borrowed<C>, BoxError>>;

    /// The most connections that it will hold.
    fn max_size(&self) -> usize;

    /// Whether a connection is free at this moment.
    fn has_idle(&self) -> bool;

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

#[cfg(feature = "deadpool")]
mod for_deadpool {
    use deadpool::managed::Manager;
    use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError, deadpool as dp};

    use super::{Borrowed, BoxError, BoxFuture, Connection, Loan, Pool, Source};

    impl<C: Connection> Pool for dp::Pool<C>
    where
        AsyncDieselConnectionManager<C>: Manager<Type = C, Error = PoolError>,
    {
        type Connection = C;
    }

    impl<C: Connection> Source<C> for dp::Pool<C>
    where
        AsyncDieselConnectionManager<C>: Manager<Type = C, Error = PoolError>,
    {
        fn borrow(&self) -> BoxFuture<'_, Result<Borrowed<C>, BoxError>> {
            Box::pin(async { Ok(Box::new(self.get().await?) as Borrowed<C>) })
        }

        fn max_size(&self) -> usize {
            self.status().max_size
        }

        fn has_idle(&self) -> bool {
            self.status().available > 0
        }

        fn connect(&self) -> BoxFuture<'_, Result<C, BoxError>> {
            Box::pin(async { Ok(self.manager().create().await?) })
        }
    }

    impl<C: Connection> Loan<C> for dp::Object<C>
    where
        AsyncDieselConnectionManager<C>: Manager<Type = C>,
    {
        fn connection(&mut self) -> &mut C {
            self
        }

        fn discard(self: Box<Self>) {
            drop(Self::take(*self));
        }
    }
}

#[cfg(feature = "bb8")]
mod for_bb8 {
    use bb8::ManageConnection;
    use diesel_async::pooled_connection::{AsyncDieselConnectionManager, PoolError, bb8 as b8};

    use super::{Borrowed, BoxError, BoxFuture, Connection, Loan, Pool, Source};
    use crate::store::sql::engine::Depth;

    impl<C: Connection> Pool for b8::Pool<C>
    where
        AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
    {
        type Connection = C;
    }

    impl<C: Connection> Source<C> for b8::Pool<C>
    where
        AsyncDieselConnectionManager<C>: ManageConnection<Connection = C, Error = PoolError>,
    {
        fn borrow(&self) -> BoxFuture<'_, Result<Borrowed<C>, BoxError>> {
            Box::pin(async { Ok(Box::new(self.get_owned().await?) as Borrowed<C>) })
        }

        fn max_size(&self) -> usize {
            self.config().max_size as usize
        }

        fn has_idle(&self) -> bool {
            self.state().idle_connections > 0
        }

        fn connect(&self) -> BoxFuture<'_, Result<C, BoxError>> {
            Box::pin(async { Ok(self.dedicated_connection().await?) })
        }
    }

    impl<C: Connection> Loan<C> for b8::PooledConnection<'static, C>
    where
        AsyncDieselConnectionManager<C>: ManageConnection<Connection = C>,
    {
        fn connection(&mut self) -> &mut C {
            self
        }

        /// bb8 closes a connection that comes back broken.
        fn discard(mut self: Box<Self>) {
            self.connection().set_depth(Depth::Unfit);
        }
    }
}
