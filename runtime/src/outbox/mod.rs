//! Calls that commit with a transaction's writes, and are delivered afterwards.
//!
//! [`Outbox::send`] stores an [`Outgoing`]. The [`relay`] has a [`worker`] for each destination, which leases the calls that its
//! [`scheduler`] picks and makes an [`attempt`] at each through that destination's transport.

pub(crate) mod alarm;
pub(crate) mod attempt;
#[cfg(feature = "_blocking")]
mod blocking;
mod clock;
mod crashes;
mod delivery;
mod error;
pub(crate) mod held;
mod options;
mod outgoing;
mod poll;
mod queued;
mod relay;
#[cfg(feature = "schedule")]
pub(crate) mod schedule;
mod scheduler;
mod settlement;
pub(crate) mod sql;
pub(crate) mod telemetry;
mod tidy;
mod timer;
mod worker;

use std::{marker::PhantomData, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::DropGuard;

pub(crate) use self::attempt::{Failed, FailureScope, Transport};
pub use self::delivery::{Delivery, InvalidOutgoingId, OutgoingId};
pub use self::error::DeliveryError;
pub use self::options::RelayOptions;
pub(crate) use self::outgoing::KeyPlace;
pub use self::outgoing::Outgoing;
pub(crate) use self::outgoing::TOPIC;
pub use self::queued::QueuedCall;
pub(crate) use self::relay::Relay;
use self::sql::send::UserTransaction;
use crate::base::{BoxError, Error, InvalidSetting, Result, SendFnOnce, opaque_debug, send_fn};
use crate::db::{Connection, lent::after_commit};
pub(crate) use crate::exec::origin::{Origin, Trace};
use crate::format::is_name;

/// A relay, which runs until the last clone of this is dropped. Its own tasks hold none.
#[derive(Clone)]
pub(crate) struct RunningRelay {
    pub relay: Arc<Relay>,
    _stop_on_drop: Arc<DropGuard>,
}

impl RunningRelay {
    pub fn new(relay: Arc<Relay>) -> Self {
        Self { _stop_on_drop: relay.tasks.stop_on_drop().into(), relay }
    }
}

/// Sends calls that commit with your writes, from [`Runtime::outbox`](crate::Runtime::outbox). It is cheap to clone.
///
/// Relays run until [`Runtime::shutdown`](crate::Runtime::shutdown), or until the runtime and every clone of this are dropped.
///
/// ```
/// # use onceward::{Connection, Outbox, Outgoing, Result};
/// async fn announce<C: Connection>(outbox: &Outbox<C>, tx: &mut C, customer: u64) -> Result<()> {
///     outbox.send(tx, Outgoing::message("invoices", "created").ordered_by(customer)).await?;
///     Ok(())
/// }
/// ```
///
/// # Delivery
///
/// Each destination has its own worker, so one that is down delays no other. A failed call is retried after its pushback, or with a backoff
/// that doubles from 100 ms. A negative pushback makes it a dead letter. A process that freezes as it sends can still deliver late.
///
/// A long-running operation is asked for again until it is done, and is a dead letter if it has failed. `WAITING` counts as delivered,
/// except for an ordered call, a compensation and a call that a recovering step sent, which must have finished.
///
/// A call from a transaction of your own is found by a poll. With very many topics, or behind very many failing calls, one whose transaction
/// lasted over ten seconds can wait for up to half a minute.
///
/// # When some calls fail
///
/// A method whose calls keep failing, or keep others waiting, gets a *lane* of its own, and so does a tenant within a method or a topic.
/// Other calls pass those lanes by, and are tried within two seconds behind any backlog.
///
/// | In one lane, with no success between | The lane |
/// |---|---|
/// | 8 failures that point to the receiver: no connection, no answer in time, a status that is retried, or `retry_after` | is cut off |
/// | 1,024 failures that may be the call's own: a closure's plain error or panic, `IN_FLIGHT`, `PARKED`, `HANDLER_CHANGED` or `ENCRYPTION_KEY_MISSING` | is cut off |
/// | One failure that points to the receiver and took over a second | shares an eighth of `concurrency` with the other lanes that hang |
///
/// A lane that is cut off makes about two attempts a second, and a destination's lanes together make under ten, for each replica. The lane
/// widens by one attempt with each success, so its backlog drains with no storm.
///
/// A lane in trouble also tries its newest calls, so a healthy message gets past failing ones of its own tenant and method. But nothing tells
/// it apart from them, and so it has to wait among them if it fails once, or if they keep coming faster than they are tried.
///
/// - Calls that begin to hang keep their slots until they time out. The last eighth of `concurrency` is kept for tenants and methods that have
///   nothing running, so by default four more can begin to hang before a healthy one has to wait.
/// - A destination has at most 128 lanes. With that many cut off, one that recovers alone is noticed in about two minutes.
///
/// **A call that keeps killing its process becomes a dead letter** after five deaths in a row, or more if each takes it over half a minute. Calls
/// that were in flight beside it do not: after two deaths each is a suspect, and a process starts one suspect at a time. The exception is a
/// long attempt that is cut short five times, as by one new killer after another. A death after `Runtime::shutdown` has begun does not count.
///
/// # The tables
///
/// On PostgreSQL their pages are left half empty, so that a lease writes no index entry. So a backlog takes twice the size of its rows. On MariaDB,
/// the poll can read the whole index of a backlog that has grown faster than its statistics. `ANALYZE TABLE` ends that.
pub struct Outbox<C> {
    running: RunningRelay,
    connection: PhantomData<fn() -> C>,
}

impl<C> Outbox<C> {
    pub(crate) fn new(running: RunningRelay) -> Self {
        Self { running, connection: PhantomData }
    }

    pub(crate) fn shared(&self) -> &Arc<Relay> {
        &self.running.relay
    }
}

impl<C: Connection> Outbox<C> {
    /// Writes `call` on `tx`. It is delivered if that transaction commits, and otherwise never.
    ///
    /// The call takes its tenant and its trace context from the rpc or the `once` that this code runs in.
    ///
    /// # Errors
    ///
    /// If the database fails. And, with nothing written, if:
    ///
    /// - `tx` is not in a transaction;
    /// - the runtime has tenants, and neither the call nor what encloses it names one;
    /// - the runtime has a single tenant, and the call names one;
    /// - the request is over 4 MiB, or its key over 255 bytes;
    /// - a topic, a tenant or an order key is empty, over 255 bytes, or holds a NUL;
    /// - it has both a delay and an order key.
    pub async fn send(&self, tx: &mut C, call: Outgoing) -> Result<OutgoingId> {
        self.send_on(tx, call).await
    }

    async fn send_on(&self, tx: &mut impl UserTransaction, call: Outgoing) -> Result<OutgoingId> {
        let relay = self.shared().clone();
        let (content, delay) = call.into_content(&relay.tables)?;
        let began = Instant::now();
        relay.tables.insert(tx, &content, delay).await.map_err(Error::of_database)?;
        after_commit(move || relay.wake(&content.destination, began, delay.length));
        Ok(OutgoingId(content.id))
    }

    /// Withdraws a call, if `tx` commits. Returns `false` if it is too late: the call has been tried, or is gone.
    ///
    /// Within an rpc or a `once` that has a tenant, only that tenant's calls are found.
    ///
    /// # Errors
    ///
    /// If the database fails, or `tx` is not in a transaction.
    pub async fn cancel(&self, tx: &mut C, id: OutgoingId) -> Result<bool> {
        self.cancel_on(tx, id).await
    }

    async fn cancel_on(&self, tx: &mut impl UserTransaction, id: OutgoingId) -> Result<bool> {
        let relay = self.shared().clone();
        let tenant = Origin::current().tenant.filter(|_| relay.tables.0.options.has_tenants);
        let withdrawn = relay.tables.withdraw(tx, id.0, tenant.as_deref()).await;
        after_commit(move || relay.wake_to_tidy());
        withdrawn.map_err(Error::of_database)
    }
}

impl<C> Outbox<C> {
    /// Has this process deliver the messages of `topic`, by calling `publish`. An error or a panic is retried, unless a
    /// [`DeliveryError`] says otherwise.
    ///
    /// Each message is delivered at least once, with the same [id](Delivery::id) every time.
    ///
    /// ```
    /// # async fn post(_: String, _: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # fn start<C>(outbox: onceward::Outbox<C>) {
    /// outbox.relay_topic("invoices", async |delivery| Ok(post(delivery.id().to_string(), delivery.payload()).await?));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `topic` is empty, over 255 bytes, or holds a NUL.
    pub fn relay_topic<F>(&self, topic: &str, publish: F)
    where
        F: AsyncFnOnce(Delivery) -> Result<(), BoxError> + SendFnOnce<Delivery, Result<(), BoxError>>,
        F: Clone + Send + Sync + 'static,
    {
        self.relay_topic_with(topic, RelayOptions::new(), publish)
            .unwrap_or_else(|mistake| panic!("{mistake}"));
    }

    /// The same as [`relay_topic`](Self::relay_topic), with options of your own.
    ///
    /// # Errors
    ///
    /// If the topic's name or an option makes no sense. A topic has no `ttl`.
    pub fn relay_topic_with<F>(
        &self,
        topic: &str,
        options: RelayOptions,
        publish: F,
    ) -> Result<(), InvalidSetting>
    where
        F: AsyncFnOnce(Delivery) -> Result<(), BoxError> + SendFnOnce<Delivery, Result<(), BoxError>>,
        F: Clone + Send + Sync + 'static,
    {
        InvalidSetting::unless(is_name(topic), "topic", "be 1 to 255 bytes with no NUL")?;
        InvalidSetting::unless(options.ttl.is_none(), "ttl", "not be set for a topic, which keeps no keys")?;
        options.check()?;
        let transport: Transport = Box::new(move |delivery, _| {
            let publish = publish.clone();
            Box::pin(
                async move { send_fn::call(publish, delivery).await.map_err(|error| error::judge(&error)) },
            )
        });
        self.shared().add(format!("{TOPIC}{topic}"), options, transport);
        Ok(())
    }
}

impl<C> Clone for Outbox<C> {
    fn clone(&self) -> Self {
        Self::new(self.running.clone())
    }
}

opaque_debug!(Outbox<C>);
