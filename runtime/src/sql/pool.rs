//! What onceward needs of a connection pool. Each driver adapts its own pools to this.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{Connection, Depth};
use crate::base::BoxError;

/// The longest that opening a connection may take.
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A pool of [`Connection`]s. The table there has each kind, with its feature.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a pool that onceward can use",
    note = "for diesel-async, turn on onceward's features for the pool (`deadpool` or `bb8`) and the engine",
    note = "for diesel's r2d2 pool, turn on `blocking-postgres` or `blocking-sqlite`; for `sqlx::PgPool`, `sqlx-postgres`"
)]
pub trait Pool: IntoAdapter<<Self as Pool>::Connection> {
    /// The type of the pool's connections, which is the type that handlers take.
    type Connection: Connection;
}

pub trait IntoAdapter<C>: Send + Sync + 'static {
    fn into_adapter(self) -> Arc<dyn PoolAdapter<C>>;
}

pub trait PoolAdapter<C>: Send + Sync + 'static {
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

    /// Is `false` if the pool has no way to go outside its size, so that `connect` lends one that the adapter has set
    /// aside. That one must not be kept.
    fn connects_outside(&self) -> bool {
        true
    }

    /// Lets go of any connection that the adapter keeps from the pool or beside it, and keeps none from now on.
    fn close_spares(&self) {}
}

/// A connection that goes back to its pool when it is dropped.
pub type Borrowed<C> = Box<dyn Pooled<C>>;

pub trait Pooled<C>: Send {
    fn connection(&mut self) -> &mut C;

    /// Closes the connection now, which ends its transaction and frees its locks.
    fn discard(self: Box<Self>);
}

/// A connection that looks after its own return to its pool, which closes it if it is unfit.
pub(super) struct SelfReturning<C>(pub C);

impl<C: Connection> Pooled<C> for SelfReturning<C> {
    fn connection(&mut self) -> &mut C {
        &mut self.0
    }

    fn discard(mut self: Box<Self>) {
        self.0.set_depth(Depth::Unfit);
    }
}
