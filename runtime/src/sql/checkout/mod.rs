//! Waiting for a connection: who queues behind whom, and for how long.

mod many_writers;
mod single_writer;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use self::{many_writers::ManyWriters, single_writer::SingleWriter};
use super::{Begin, Borrowed, Connection, PoolAdapter};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::exec::FairQueue;

pub(super) struct Checkout<C> {
    /// A place for each new call that is next for a connection: as many as can write at once.
    front: FairQueue,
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
            Self { front: FairQueue::new(1), writers: Writers::Single(SingleWriter::new(pool)) }
        } else {
            Self { front: FairQueue::new(pool.max_size()), writers: Writers::Many(ManyWriters::new(pool)) }
        }
    }

    /// A call that has not reached the front within its queue timeout leaves. Otherwise each call in a
    /// long queue would get its connection just before its deadline, and none would finish.
    ///
    /// Tenants take turns to get there, so it is the calls of the tenant with the longest queue that leave.
    pub async fn get(&self, begin: &Begin) -> DbResult<(Borrowed<C>, WritePermit)> {
        let place = begin.queue_timeout.map(|limit| timeout(limit, self.front.acquire(&begin.tenant, 1)));
        let busy = |_| DbError::new(DbErrorKind::PoolBusy, "too many calls are waiting for a connection");
        let _place = OptionFuture::from(place).await.transpose().map_err(busy)?;
        let checked_out = match &self.writers {
            Writers::Single(writers) => writers.get(begin.purpose).await,
            Writers::Many(writers) => writers.get(begin.purpose).await.map(|borrowed| (borrowed, None)),
        };
        checked_out.map_err(|error| DbError::new(DbErrorKind::Unavailable, error))
    }
}
