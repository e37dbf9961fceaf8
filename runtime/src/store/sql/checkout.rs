//! Waiting for a connection, and letting the upkeep of reservations skip the queue.
//!
//! A lease that waited behind a long line of new calls would lapse under a healthy owner.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    Connection, SqlError,
    begin::Purpose,
    pool::{Borrowed, Loan, Source},
};
use crate::{dispose::Disposable, error::BoxError, fault::Fault};

/// How long upkeep waits for the pool before it also tries the spare connection.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Checkout<C> {
    pool: Arc<dyn Source<C>>,
    /// One connection beside the pool, opened when upkeep first finds the pool busy.
    spare: Arc<Mutex<Option<C>>>,
    /// With a single writer, transactions wait for each other here, and hold no connection meanwhile.
    writer: Arc<Mutex<()>>,
    /// Lets one transaction at a time wait for `writer`, so that upkeep is never behind more.
    queue: Mutex<()>,
}

/// The turn to write, where there is a single writer.
pub(super) type WriteTurn = Option<OwnedMutexGuard<()>>;

impl<C: Connection> Checkout<C> {
    pub(super) fn new(pool: Arc<dyn Source<C>>) -> Self {
        Self { pool, spare: Arc::default(), writer: Arc::default(), queue: Mutex::default() }
    }

    pub(super) async fn get(&self, purpose: Purpose) -> Result<(Borrowed<C>, WriteTurn), SqlError> {
        let turn = match purpose {
            _ if !C::DIALECT.single_writer => None,
            Purpose::Read => None,
            Purpose::Upkeep => Some(self.writer.clone().lock_owned().await),
            _ => {
                let _next = self.queue.lock().await;
                Some(self.writer.clone().lock_owned().await)
            }
        };
        let borrowed =
            if purpose == Purpose::Upkeep { self.soonest().await } else { self.pool.borrow().await };
        Ok((borrowed.map_err(|error| SqlError::new(Fault::Unavailable, error))?, turn))
    }

    async fn soonest(&self) -> Result<Borrowed<C>, BoxError> {
        let pool = self.pool.clone();
        let mut pooled = Disposable::new(async move { pool.borrow().await });
        if let Ok(borrowed) = tokio::time::timeout(PATIENCE, &mut pooled).await {
            return borrowed;
        }
        let (pool, spare) = (self.pool.clone(), self.spare.clone());
        let spare = Disposable::new(async move {
            let mut spare = spare.lock_owned().await;
            if spare.is_none() {
                let connected = pool.connect().await;
                *spare =
                    Some(connected.inspect_err(|error| tracing::warn!(%error, "no spare connection")).ok()?);
            }
            Some(Box::new(spare) as Borrowed<C>)
        });
        tokio::select! {
            borrowed = pooled => borrowed,
            Some(spare) = spare => Ok(spare),
        }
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
