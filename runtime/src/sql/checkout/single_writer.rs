//! Checkout where the database takes one write transaction at a time, as SQLite does.
//!
//! Writers wait for each other here, in order and holding no connection, and not at the database's lock.

use std::sync::Arc;

use tokio::{sync::Semaphore, time::timeout};

use super::WritePermit;
use super::many_writers::{BUSY_AFTER, ManyWriters};
use crate::base::BoxError;
use crate::sql::{Borrowed, Connection, PoolAdapter, Purpose};

pub(super) struct SingleWriter<C> {
    pub connections: ManyWriters<C>,
    writing: Arc<Semaphore>,
    /// Lets one transaction at a time wait for `writing`. Lease updates skip this, so they are never behind more.
    next: Semaphore,
}

impl<C: Connection> SingleWriter<C> {
    pub fn new(pool: Arc<dyn PoolAdapter<C>>) -> Self {
        Self {
            connections: ManyWriters::new(pool),
            writing: Semaphore::new(1).into(),
            next: Semaphore::new(1),
        }
    }

    pub async fn get(&self, purpose: Purpose) -> Result<(Borrowed<C>, WritePermit), BoxError> {
        let permit = match purpose {
            _ if purpose.only_reads() => None,
            Purpose::LeaseUpdate => self.permit().await,
            _ => return self.get_in_order().await,
        };
        Ok((self.connections.get(purpose).await?, permit))
    }

    async fn get_in_order(&self) -> Result<(Borrowed<C>, WritePermit), BoxError> {
        let _next = self.next.acquire().await;
        let (permit, mut pooled) = (self.permit().await, self.connections.borrow());
        if let Ok(borrowed) = timeout(BUSY_AFTER, &mut pooled).await {
            return Ok((borrowed?, permit));
        }
        // Readers have the whole pool. A lease update can use the spare meanwhile, if we let go of the permit.
        drop(permit);
        Ok((pooled.await?, self.permit().await))
    }

    async fn permit(&self) -> WritePermit {
        Some(self.writing.clone().acquire_owned().await.expect("the semaphore is never closed"))
    }
}
