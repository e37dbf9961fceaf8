//! Waiting for a connection: who queues behind whom, and for how long.

mod budget;
mod connections;
mod queue;
#[cfg(feature = "_diesel-sqlite")]
mod single_writer;

use std::{pin::pin, sync::Arc};

use tokio::sync::OwnedSemaphorePermit;

use self::{budget::Budget, connections::Connections, queue::Queue};
use super::{Begin, Borrowed, PoolAdapter, Purpose};
use crate::base::{BoxError, DbError, DbErrorKind, DbResult};

pub(crate) struct Checkout {
    pub budget: Budget,
    queue: Queue,
    connections: Connections,
    #[cfg(feature = "_diesel-sqlite")]
    single_writer: Option<single_writer::SingleWriter>,
}

/// What a session holds beside its connection: its part of the budget, and on SQLite the right to write.
pub(super) type Permits = Vec<OwnedSemaphorePermit>;

impl Checkout {
    pub(super) fn new(pool: Arc<dyn PoolAdapter>) -> Self {
        let has_many_writers = pool.engine().is_remote();
        Self {
            budget: Budget::new(pool.max_size(), has_many_writers),
            queue: Queue::new(if has_many_writers { pool.max_size() } else { 1 }),
            connections: Connections::new(pool),
            #[cfg(feature = "_diesel-sqlite")]
            single_writer: (!has_many_writers).then(single_writer::SingleWriter::new),
        }
    }

    pub(super) async fn get(&self, begin: &Begin) -> DbResult<(Borrowed, Permits)> {
        #[cfg(feature = "outbox")]
        let permits = self.take_share(begin).await?;
        #[cfg(not(feature = "outbox"))]
        let permits = Permits::new();
        let unavailable = |error| DbError::new(DbErrorKind::Unavailable, error);
        let borrow = pin!(async { self.borrow(begin.purpose, permits).await.map_err(unavailable) });
        match begin.queue_timeout {
            Some(limit) => self.queue.wait(&begin.tenant, limit, borrow).await,
            None => borrow.await,
        }
    }

    /// Waits until background work has its part of the budget. Work inside a transaction has that already, and could wait for ever
    /// for another.
    #[cfg(feature = "outbox")]
    async fn take_share(&self, begin: &Begin) -> DbResult<Permits> {
        let Some(name) = begin.background.filter(|_| !super::lent::is_in_transaction()) else {
            return Ok(Permits::new());
        };
        let busy =
            |_| DbError::new(DbErrorKind::PoolBusy, "background work is using all of its share of the pool");
        let share = Box::pin(self.budget.for_background(name, begin.purpose));
        tokio::time::timeout(begin.queue_timeout.unwrap_or(std::time::Duration::MAX), share)
            .await
            .map_err(busy)
    }

    pub(super) fn close_spare(&self) {
        self.connections.spare.close();
    }

    async fn borrow(&self, purpose: Purpose, permits: Permits) -> Result<(Borrowed, Permits), BoxError> {
        #[cfg(feature = "_diesel-sqlite")]
        if let Some(writer) = &self.single_writer {
            let (borrowed, permit) = writer.get(&self.connections, purpose).await?;
            return Ok((borrowed, permits.into_iter().chain(permit).collect()));
        }
        Ok((self.connections.get(purpose).await?, permits))
    }
}
