//! Signalling the events that calls wait for, and cancelling calls.

use super::Runtime;
use crate::admin::CallId;
use crate::base::{DbErrorKind, Error, NO_TENANTS, Result};
use crate::db::Connection;
use crate::exec::origin::Origin;
use crate::format::{Storable, is_name};
use crate::outbox::sql::send::UserTransaction;
use crate::reserve::machine::{Cancellation, Signalled};
use crate::reserve::recovery::EventKey;
use crate::reserve::recovery::signals::{Signals, Value};
use crate::reserve::recovery::sql::events::EventName;

impl<C: Connection> Runtime<C> {
    /// Gives `value` to the call that [waits for](crate::Reservation::wait_for) `event`, or that later will, if `tx` commits.
    ///
    /// The first signal wins. The answer agrees with what the call gets, so act on it in the same transaction. The event is of the
    /// tenant of the rpc or the `once` that this code runs in, unless it [names one](EventKey::tenant).
    ///
    /// ```
    /// use onceward::{Event, Signalled};
    ///
    /// const SETTLED: Event<bool> = Event::new("payment settled");
    ///
    /// # async fn refund<C>(_: &mut C, _: &str) -> onceward::Result<()> { Ok(()) }
    /// # async fn webhook<C: onceward::Connection>(runtime: onceward::Runtime<C>, event_id: &str, charge_id: &str)
    /// # -> Result<(), onceward::OnceError> {
    /// runtime.once("payments.webhook", event_id).run(async |tx| {
    ///     match runtime.signal(tx, SETTLED.of(charge_id), true).await? {
    ///         // Only if the call has no compensation that refunds the charge.
    ///         Signalled::TooLate => refund(tx, charge_id).await,
    ///         Signalled::Delivered | Signalled::Kept | Signalled::Duplicate => Ok(()),
    ///     }
    /// }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails. Above READ COMMITTED that includes a conflict with the call, which is retried like any other. And, with
    /// no signal stored, if:
    ///
    /// - `tx` is not in a transaction;
    /// - the runtime has tenants and none is named, or has a single tenant and the event names one;
    /// - the event's name, key or tenant is empty, over 255 bytes, or holds a NUL;
    /// - a call waits for the event with another kind of value.
    pub async fn signal<T: Storable>(&self, tx: &mut C, event: EventKey<T>, value: T) -> Result<Signalled> {
        self.signal_on(tx, event, value).await
    }

    /// Asks for a call to be cancelled, if `tx` commits. The call then ends with `CANCELLED` and is compensated, at its next wait, new
    /// `remote` or `forbid_cancel`. Its method must have the option `recovery.cancellable` or `recovery.cancel_after`.
    ///
    /// Within an rpc or a `once` that has a tenant, only that tenant's calls are found. **Check for yourself that whoever asks may
    /// cancel this call.**
    ///
    /// # Errors
    ///
    /// If the database fails, or `tx` is not in a transaction.
    pub async fn cancel(&self, tx: &mut C, id: CallId) -> Result<Cancellation> {
        self.cancel_on(tx, id).await
    }

    async fn signal_on<T: Storable>(
        &self,
        tx: &mut impl UserTransaction,
        event: EventKey<T>,
        value: T,
    ) -> Result<Signalled> {
        let (value, given) = (Value::of(&value)?, event.tenant.clone().filter(|name| !name.is_empty()));
        let tenant = match (self.pipeline.hooks.tenant.is_some(), given) {
            (false, None) => "".into(),
            (false, Some(_)) => return Err(Error::internal(NO_TENANTS)),
            (true, _) => {
                let fix =
                    "this runtime has tenants: give the event a `.tenant(..)` of 1 to 255 bytes with no NUL";
                let tenant = event.tenant.clone().or(Origin::current().tenant).filter(|name| is_name(name));
                tenant.ok_or_else(|| Error::database(DbErrorKind::Data, fix))?
            }
        };
        let name = EventName { tenant: &tenant, name: event.name(), key: event.key() };
        self.signals().signal(tx, &name, value).await.map_err(Error::of_database)
    }

    async fn cancel_on(&self, tx: &mut impl UserTransaction, id: CallId) -> Result<Cancellation> {
        let tenant = Origin::current().tenant.filter(|_| self.pipeline.hooks.tenant.is_some());
        self.signals().cancel(tx, id.into(), tenant.as_deref()).await.map_err(Error::of_database)
    }

    fn signals(&self) -> Signals {
        Signals::new(&self.records().database, self.pipeline.recovery.get())
    }
}

#[cfg(feature = "_blocking")]
mod blocking {
    use futures_util::FutureExt;

    use super::{CallId, Cancellation, EventKey, Result, Runtime, Signalled, Storable};
    use crate::db::{Blocking, BlockingConnection, BlockingTransaction};

    const READY: &str = "a synchronous connection does its work at the first poll";

    #[expect(
        clippy::missing_errors_doc,
        clippy::missing_panics_doc,
        reason = "each fails as its async twin does"
    )]
    impl<C: BlockingConnection> Runtime<Blocking<C>> {
        /// [`signal`](Self::signal), for synchronous code: the closure of [`Blocking::run`], or a transaction of your own.
        pub fn signal_blocking<T: Storable>(
            &self,
            connection: &mut C,
            event: EventKey<T>,
            value: T,
        ) -> Result<Signalled> {
            self.signal_on(&mut BlockingTransaction(connection), event, value).now_or_never().expect(READY)
        }

        /// [`cancel`](Self::cancel), for synchronous code.
        pub fn cancel_blocking(&self, connection: &mut C, id: CallId) -> Result<Cancellation> {
            self.cancel_on(&mut BlockingTransaction(connection), id).now_or_never().expect(READY)
        }
    }
}
