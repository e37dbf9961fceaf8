//! Taking a connection from the pool. A lease update may use a spare connection beside the pool.
//!
//! A renewal that waited behind a long line of new calls would let the lease lapse under a healthy owner.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use crate::base::BoxError;
use crate::db::pool::SelfReturning;
use crate::db::spare::{Spare, SpareGuard};
use crate::db::{Borrowed, CONNECT_LIMIT, Driver, PoolAdapter, Pooled, Purpose};
use crate::exec::SafeDrop;

/// A pool that has no idle connection and gives none in this time is taken to be busy.
pub(super) const BUSY_AFTER: Duration = Duration::from_millis(20);

/// The same for a pool that has a connection, and has only to ping it.
const BUSY_AFTER_WITH_PING: Duration = Duration::from_millis(400);

pub(super) struct Connections {
    pool: Arc<dyn PoolAdapter>,
    /// One connection beside the pool, opened when a lease update first finds the pool busy.
    pub spare: Spare<Box<dyn Driver>>,
}

impl Connections {
    pub fn new(pool: Arc<dyn PoolAdapter>) -> Self {
        Self { pool, spare: Spare::new() }
    }

    pub async fn get(&self, purpose: Purpose) -> Result<Borrowed, BoxError> {
        if purpose != Purpose::LeaseUpdate {
            return self.borrow().await;
        }
        let busy_after = if self.pool.has_idle() { BUSY_AFTER_WITH_PING } else { BUSY_AFTER };
        let mut pooled = self.borrow();
        if let Ok(borrowed) = timeout(busy_after, &mut pooled).await {
            return borrowed;
        }
        tokio::select! {
            borrowed = pooled => borrowed,
            Some(spare) = self.spare() => Ok(spare),
        }
    }

    pub fn borrow(&self) -> SafeDrop<Result<Borrowed, BoxError>> {
        self.pool.clone().borrow().into()
    }

    async fn spare(&self) -> Option<Borrowed> {
        if !self.pool.connects_outside() {
            return Some(Box::new(SelfReturning(self.pool.connect().await.ok()?)));
        }
        let mut spare = self.spare.lock().await;
        if spare.is_some() {
            return Some(Box::new(spare));
        }
        let pool = self.pool.clone();
        let connect = timeout(CONNECT_LIMIT, SafeDrop::new(async move { pool.connect().await }));
        // A task, or a pool that keeps answering first would have us start one connection after another.
        let connected = tokio::spawn(async move {
            let connection = connect.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
            *spare = Some(
                connection
                    .inspect_err(|error| tracing::warn!(error = error.to_string(), "no spare connection"))
                    .ok()?,
            );
            Some(Box::new(spare) as Borrowed)
        });
        connected.await.ok()?
    }
}

impl Pooled for SpareGuard<Box<dyn Driver>> {
    fn connection(&mut self) -> &mut dyn Driver {
        self.as_deref_mut().expect("the spare is lent only once it is connected")
    }

    fn discard(mut self: Box<Self>) {
        **self = None;
    }
}
