//! Checkout where the database takes one write transaction at a time, as SQLite does.
//!
//! Writers wait for each other here, in order and holding no connection, and not at the database's lock.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::connections::{BUSY_AFTER, Connections};
use crate::base::BoxError;
use crate::db::{Borrowed, Purpose};

/// The right to write. A transaction that only reads has none.
type WritePermit = Option<OwnedSemaphorePermit>;

pub(super) struct SingleWriter {
    writing: Arc<Semaphore>,
    /// Lets one transaction at a time wait for `writing`. Lease updates skip this, so they are never behind more.
    next: Semaphore,
}

impl SingleWriter {
    pub fn new() -> Self {
        Self { writing: Semaphore::new(1).into(), next: Semaphore::new(1) }
    }

    pub async fn get(
        &self,
        connections: &Connections,
        purpose: Purpose,
    ) -> Result<(Borrowed, WritePermit), BoxError> {
        let permit = match purpose {
            _ if purpose.only_reads() => None,
            Purpose::LeaseUpdate => self.permit().await,
            _ => return self.get_in_order(connections).await,
        };
        Ok((connections.get(purpose).await?, permit))
    }

    async fn get_in_order(&self, connections: &Connections) -> Result<(Borrowed, WritePermit), BoxError> {
        let _next = self.next.acquire().await;
        let (permit, mut pooled) = (self.permit().await, connections.borrow());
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
