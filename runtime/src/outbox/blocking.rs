//! Sending from synchronous code.

use futures_util::FutureExt;

use super::sql::send::UserTransaction;
use super::{Outbox, Outgoing, OutgoingId};
use crate::base::{DbError, DbErrorKind, DbResult, Result};
use crate::db::lent::is_lent;
use crate::db::{
    BatchOutput, Blocking, BlockingConnection, BlockingTransaction, CancelToken, Capabilities, Command, Depth,
};

const READY: &str = "a synchronous connection does its work at the first poll";

#[expect(
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    reason = "each fails as its async twin does"
)]
impl<C: BlockingConnection> Outbox<Blocking<C>> {
    /// [`send`](Self::send), for synchronous code: the closure of [`Blocking::run`], or a transaction of your own.
    ///
    /// ```
    /// # use onceward::{Blocking, BlockingConnection, Outbox, Outgoing, OutgoingId, Result};
    /// async fn announce<C: BlockingConnection>(outbox: Outbox<Blocking<C>>, tx: &mut Blocking<C>) -> Result<OutgoingId> {
    ///     tx.run(move |connection| outbox.send_blocking(connection, Outgoing::message("invoices", "created"))).await
    /// }
    /// ```
    pub fn send_blocking(&self, connection: &mut C, call: Outgoing) -> Result<OutgoingId> {
        self.send_on(&mut BlockingTransaction(connection), call).now_or_never().expect(READY)
    }

    /// [`cancel`](Self::cancel), for synchronous code.
    pub fn cancel_blocking(&self, connection: &mut C, id: OutgoingId) -> Result<bool> {
        self.cancel_on(&mut BlockingTransaction(connection), id).now_or_never().expect(READY)
    }
}

/// Its futures are always ready.
impl<C: BlockingConnection> UserTransaction for BlockingTransaction<'_, C> {
    fn is_open(&mut self) -> bool {
        self.depth() != Depth::Idle
    }

    fn is_lent(&self) -> bool {
        is_lent(&*self.0)
    }

    fn spoil(&mut self) {
        // On SQLite this would erase diesel's note that the transaction has ended, and later writes would commit alone.
        if C::ENGINE.is_remote() && self.is_open() {
            self.set_depth(Depth::Unfit);
        }
    }

    async fn run(&mut self, commands: Vec<Command>, capabilities: &Capabilities) -> DbResult<BatchOutput> {
        let locked = || Err(DbError::new(DbErrorKind::Conflict, "database is locked"));
        self.0.run_batch(&commands, capabilities, &CancelToken::default()).unwrap_or_else(locked)
    }
}
