//! What onceward needs of a connection pool. Each driver adapts its own pools to this.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{Depth, Driver, Engine};
use crate::base::BoxError;

/// The longest that opening a connection may take.
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub trait IntoAdapter: Send + Sync + 'static {
    fn into_adapter(self) -> Arc<dyn PoolAdapter>;
}

pub trait PoolAdapter: Send + Sync + 'static {
    fn engine(&self) -> Engine;

    /// Waits for as long as the pool is busy. Dropping the future costs the pool nothing.
    fn borrow(self: Arc<Self>) -> BoxFuture<'static, Result<Borrowed, BoxError>>;

    /// The most connections that it will hold.
    fn max_size(&self) -> usize;

    /// Whether a connection is free at this moment.
    fn has_idle(&self) -> bool;

    /// Closes the connections that are free at this moment.
    fn close_idle(&self);

    /// A connection from the pool's manager, outside its size. deadpool's hooks do not see it.
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Driver>, BoxError>>;

    /// Is `false` if the pool has no way to go outside its size, so that `connect` lends one that the adapter has set
    /// aside. That one must not be kept.
    fn connects_outside(&self) -> bool {
        true
    }

    /// Lets go of any connection that the adapter keeps from the pool or beside it, and keeps none from now on.
    fn close_spares(&self) {}
}

/// A connection that goes back to its pool when it is dropped.
pub type Borrowed = Box<dyn Pooled>;

pub trait Pooled: Send {
    fn connection(&mut self) -> &mut dyn Driver;

    /// Closes the connection now, which ends its transaction and frees its locks.
    fn discard(self: Box<Self>);
}

/// A connection that looks after its own return to its pool, which closes it if it is unfit.
pub(super) struct SelfReturning(pub Box<dyn Driver>);

impl Pooled for SelfReturning {
    fn connection(&mut self) -> &mut dyn Driver {
        &mut *self.0
    }

    fn discard(mut self: Box<Self>) {
        self.0.set_depth(Depth::Unfit);
    }
}
