//! Sending from synchronous code.

use futures_util::FutureExt;

use super::{Outbox, Outgoing, OutgoingId};
use crate::base::Result;
use crate::sql::{Blocking, BlockingConnection, Lent};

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
        self.send_on(&mut Lent(connection), call).now_or_never().expect(READY)
    }

    /// [`cancel`](Self::cancel), for synchronous code.
    pub fn cancel_blocking(&self, connection: &mut C, id: OutgoingId) -> Result<bool> {
        self.cancel_on(&mut Lent(connection), id).now_or_never().expect(READY)
    }
}
