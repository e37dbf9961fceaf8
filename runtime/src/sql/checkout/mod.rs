//! Waiting for a connection: who queues behind whom, and for how long.

mod many_writers;
mod queue;
mod single_writer;

use std::{pin::pin, sync::Arc};

use tokio::sync::OwnedSemaphorePermit;

use self::{many_writers::ManyWriters, queue::Queue, single_writer::SingleWriter};
use super::{Begin, Borrowed, Connection, PoolAdapter, Purpose};
use crate::base::{DbError, DbErrorKind, DbResult};

pub(super) struct Checkout<C> {
    queue: Queue,
    writers: Writers<C>,
}

enum Writers<C> {
    Single(SingleWriter<C>),
    Many(ManyWriters<C>),
}

/// The right to write, where only one transaction at a time has it.
pub(super) type WritePermit = Option<OwnedSemaphorePermit>;

impl<C: Connection> Checkout<C> {
    pub fn new(pool: Arc<dyn PoolAdapter<C>>) -> Self {
        if C::DIALECT.single_writer {
            Self { queue: Queue::new(1), writers: Writers::Single(SingleWriter::new(pool)) }
        } else {
            Self { queue: Queue::new(pool.max_size()), writers: Writers::Many(ManyWriters::new(pool)) }
        }
    }

    pub async fn get(&self, begin: &Begin) -> DbResult<(Borrowed<C>, WritePermit)> {
        let check_out = pin!(self.check_out(begin.purpose));
        match begin.queue_timeout {
            Some(limit) => self.queue.wait(&begin.tenant, limit, check_out).await,
            None => check_out.await,
        }
    }

    pub fn close_spare(&self) {
        match &self.writers {
            Writers::Single(writers) => writers.connections.close_spare(),
            Writers::Many(writers) => writers.close_spare(),
        }
    }

    async fn check_out(&self, purpose: Purpose) -> DbResult<(Borrowed<C>, WritePermit)> {
        let checked_out = match &self.writers {
            Writers::Single(writers) => writers.get(purpose).await,
            Writers::Many(writers) => writers.get(purpose).await.map(|borrowed| (borrowed, None)),
        };
        checked_out.map_err(|error| DbError::new(DbErrorKind::Unavailable, error))
    }
}
