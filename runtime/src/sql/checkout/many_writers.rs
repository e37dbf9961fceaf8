//! Checkout where transactions can write side by side. A lease update may use a spare connection beside the pool.
//!
//! A renewal that waited behind a long line of new calls would let the lease lapse under a healthy owner.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use crate::base::BoxError;
use crate::exec::SafeDrop;
use crate::sql::pool::SelfReturning;
use crate::sql::spare::{Spare, SpareGuard};
use crate::sql::{Borrowed, CONNECT_LIMIT, Connection, PoolAdapter, Pooled, Purpose};

/// A pool that has no idle connection and gives none in this time is taken to be busy.
pub(super) const BUSY_AFTER: Duration = Duration::from_millis(20);

/// The same for a pool that has a connection, and has only to ping it.
const BUSY_AFTER_WITH_PING: Duration = Duration::from_millis(400);

pub(super) struct ManyWriters<C> {
    pool: Arc<dyn PoolAdapter<C>>,
    /// One connection beside the pool, opened when a lease update first finds the pool busy.
    spare: Spare<C>,
}

impl<C: Connection> ManyWriters<C> {
    pub fn new(pool: Arc<dyn PoolAdapter<C>>) -> Self {
        Self { pool, spare: Spare::new() }
    }

    pub async fn get(&self, purpose: Purpose) -> Result<Borrowed<C>, BoxError> {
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

    pub fn borrow(&self) -> SafeDrop<Result<Borrowed<C>, BoxError>> {
        self.pool.clone().borrow().into()
    }

    pub fn close_spare(&self) {
        self.spare.close();
    }

    async fn spare(&self) -> Option<Borrowed<C>> {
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
            Some(Box::new(spare) as Borrowed<C>)
        });
        connected.await.ok()?
    }
}

impl<C: Send> Pooled<C> for SpareGuard<C> {
    fn connection(&mut self) -> &mut C {
        self.as_mut().expect("the spare is lent only once it is connected")
    }

    fn discard(mut self: Box<Self>) {
        **self = None;
    }
}
