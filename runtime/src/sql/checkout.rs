//! Waiting for a connection, and letting the upkeep of reservations skip the queue.
//!
//! A lease that waited behind a long line of new calls would lapse under a healthy owner.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::timeout,
};

use super::{
    Begin, Connection, DbError,
    begin::Purpose,
    pool::{Borrowed, CONNECT_LIMIT, Loan, Source},
};
use crate::{
    base::{BoxError, DbErrorKind},
    exec::{FairQueue, SafeDrop},
};

/// How long upkeep waits for a busy pool before it also tries the spare connection.
const PATIENCE: Duration = Duration::from_millis(20);

/// The same for a pool that has a connection, and has only to ping it.
const PATIENCE_WITH_PING: Duration = Duration::from_millis(400);

pub(super) struct Checkout<C> {
    pool: Arc<dyn Source<C>>,
    /// One connection beside the pool, opened when upkeep first finds the pool busy.
    spare: Arc<Mutex<Option<C>>>,
    /// With a single writer, transactions wait for each other here, and hold no connection meanwhile.
    writer: Arc<Mutex<()>>,
    /// Lets one transaction at a time wait for `writer`, so that upkeep is never behind more.
    queue: Mutex<()>,
    /// A place for each new call that is next for a connection: as many as can write at once.
    front: FairQueue,
}

/// More calls are waiting than the database can serve in time.
#[derive(Debug, thiserror::Error)]
#[error("too many calls are waiting for a connection")]
pub(crate) struct PoolBusy;

/// The turn to write, where there is a single writer.
pub(super) type WriteTurn = Option<OwnedMutexGuard<()>>;

impl<C: Connection> Checkout<C> {
    pub(super) fn new(pool: Arc<dyn Source<C>>) -> Self {
        let writers = if C::DIALECT.single_writer { 1 } else { pool.max_size() };
        Self {
            pool,
            spare: Arc::default(),
            writer: Arc::default(),
            queue: Mutex::default(),
            front: FairQueue::new(writers),
        }
    }

    /// A call that is not at the front within its patience leaves. Otherwise each in a long queue would
    /// get its connection just before its deadline, and none would finish.
    ///
    /// Tenants take turns to get there, so it is the calls of the tenant with the longest queue that leave.
    pub(super) async fn get(&self, begin: &Begin) -> Result<(Borrowed<C>, WriteTurn), DbError> {
        let place = OptionFuture::from(
            begin.patience.map(|patience| timeout(patience, self.front.acquire(&begin.tenant, 1))),
        );
        let _place = place.await.transpose().map_err(|_| DbError::new(DbErrorKind::Unavailable, PoolBusy))?;
        self.wait(begin.purpose).await
    }

    async fn wait(&self, purpose: Purpose) -> Result<(Borrowed<C>, WriteTurn), DbError> {
        let checked_out = match (purpose, C::DIALECT.single_writer) {
            (Purpose::Upkeep, false) => self.soonest().await.map(|borrowed| (borrowed, None)),
            (Purpose::Upkeep, true) => {
                let turn = self.turn().await;
                self.soonest().await.map(|borrowed| (borrowed, turn))
            }
            (Purpose::Read, _) | (_, false) => {
                self.pool.clone().borrow().await.map(|borrowed| (borrowed, None))
            }
            (_, true) => self.in_turn().await,
        };
        checked_out.map_err(|error| DbError::new(DbErrorKind::Unavailable, error))
    }

    async fn turn(&self) -> WriteTurn {
        Some(self.writer.clone().lock_owned().await)
    }

    fn borrow(&self) -> SafeDrop<Result<Borrowed<C>, BoxError>> {
        self.pool.clone().borrow().into()
    }

    async fn in_turn(&self) -> Result<(Borrowed<C>, WriteTurn), BoxError> {
        let _next = self.queue.lock().await;
        let (turn, mut pooled) = (self.turn().await, self.borrow());
        if let Ok(borrowed) = timeout(PATIENCE, &mut pooled).await {
            return Ok((borrowed?, turn));
        }
        // Readers have the whole pool. Upkeep must not wait for them with us.
        drop(turn);
        Ok((pooled.await?, self.turn().await))
    }

    async fn soonest(&self) -> Result<Borrowed<C>, BoxError> {
        let patience = if self.pool.has_idle() { PATIENCE_WITH_PING } else { PATIENCE };
        let mut pooled = self.borrow();
        if let Ok(borrowed) = timeout(patience, &mut pooled).await {
            return borrowed;
        }
        tokio::select! {
            borrowed = pooled => borrowed,
            Some(spare) = self.spare() => Ok(spare),
        }
    }

    async fn spare(&self) -> Option<Borrowed<C>> {
        let mut spare = self.spare.clone().lock_owned().await;
        if spare.is_some() {
            return Some(Box::new(spare));
        }
        let pool = self.pool.clone();
        let connect = timeout(CONNECT_LIMIT, SafeDrop::new(async move { pool.connect().await }));
        // A task, or a pool that keeps answering first would have us start one connection after another.
        let connected = tokio::spawn(async move {
            let connection = connect.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
            *spare =
                Some(connection.inspect_err(|error| tracing::warn!(%error, "no spare connection")).ok()?);
            Some(Box::new(spare) as Borrowed<C>)
        });
        connected.await.ok()?
    }
}

impl<C: Send> Loan<C> for OwnedMutexGuard<Option<C>> {
    fn connection(&mut self) -> &mut C {
        self.as_mut().expect("the spare is lent only once it is connected")
    }

    fn discard(mut self: Box<Self>) {
        **self = None;
    }
}
