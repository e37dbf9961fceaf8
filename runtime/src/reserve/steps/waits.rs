//! What one attempt knows of its waits, and how a wait or a cancellation stops its handler.
//!
//! The handler is dropped, and is given no error. It could swallow that, and go on as if the wait were over.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::base::{Error, Result, lock};
use crate::db::Connection;
use crate::exec::handler::OnEnd;
use crate::format::{RecoveryId, Storable};
use crate::reserve::Reservation;
use crate::reserve::machine::Call;
use crate::reserve::recovery::EventKey;

#[derive(Default)]
pub(crate) struct Waits {
    pub source: Source,
    /// The name of the wait that is under way, and whether anything has tried to begin beside it.
    pub(super) current: Mutex<Option<(String, bool)>>,
    /// What the attempt ends with, once the handler is to be stopped.
    stop: Mutex<Option<Error>>,
    /// Whether that is for a wait or a cancellation, and not for a failure.
    is_stopped_on_purpose: AtomicBool,
    /// Whether a step has just committed a report of progress, after which the call may be cancelled.
    #[cfg(feature = "longrunning")]
    pub(super) has_reported: AtomicBool,
    /// Once the attempt has suspended its call: how long until that is due.
    pub suspended_for: OnceLock<Duration>,
}

/// Where a wait gets its result.
#[derive(Default)]
pub(crate) enum Source {
    /// Nowhere: the method has no `recovery`, or this is a dry run.
    #[default]
    None,
    Database {
        call: RecoveryId,
        is_cancellable: bool,
    },
    Script(Script),
}

/// A test's value or timeout for each event's name and key, where no key stands for any.
pub(crate) type Script = HashMap<(&'static str, Option<String>), Option<Bytes>>;

impl Waits {
    pub fn of(call: &Call) -> Self {
        let source = call
            .recovery
            .map(|it| Source::Database { call: it.id, is_cancellable: it.cancel.is_cancellable() });
        Self { source: source.unwrap_or_default(), ..Self::default() }
    }

    /// Has `handler` end as soon as it is stopped. To its breaker, a call that waits or is cancelled has not failed.
    pub fn until_stopped<'a, T>(
        &'a self,
        mut handler: impl Future<Output = Result<T>> + Unpin + 'a,
        on_end: OnEnd<'a>,
    ) -> (impl Future<Output = Result<T>> + Unpin + 'a, OnEnd<'a>) {
        let running = poll_fn(move |cx| {
            let poll = Pin::new(&mut handler).poll(cx);
            lock(&self.stop).take().map_or(poll, |error| Poll::Ready(Err(error)))
        });
        (running, Box::new(|error| on_end(error.filter(|_| !self.is_stopped_on_purpose.load(SeqCst)))))
    }

    /// Ends the attempt with `error`. It never returns.
    pub(super) async fn stop<T>(&self, error: Error, is_on_purpose: bool) -> T {
        self.is_stopped_on_purpose.store(is_on_purpose, SeqCst);
        self.stop_soon(error);
        std::future::pending().await
    }

    /// Ends the attempt with `error` when the handler next yields or returns.
    pub(super) fn stop_soon(&self, error: Error) {
        lock(&self.stop).get_or_insert(error);
    }

    /// Fails, and has the wait fail too, if one is under way as `name` begins.
    pub(super) fn check_that_none_is_beside(&self, name: &str) -> Result<()> {
        let Some((wait, is_crowded)) = &mut *lock(&self.current) else { return Ok(()) };
        *is_crowded = true;
        Err(beside(wait, &format!("{name:?}")))
    }
}

pub(super) fn beside(wait: &str, other: &str) -> Error {
    Error::internal(format!(
        "the wait {wait:?} is beside {other}, which it would drop halfway: make one after the other. To wait for one of several \
         things, use one event whose value is a oneof"
    ))
}

impl<C> Reservation<C> {
    /// Waits until `event` is [signalled](crate::Runtime::signal), and gives its value. Gives `None` if `timeout` passes first.
    ///
    /// A wait is a step whose result comes later. **It ends this attempt:** the handler is dropped here, and the call holds no task,
    /// connection or memory. When the wait is over, some replica runs the handler again from the top, and its steps and this wait give
    /// what they have stored. Meanwhile callers get [`WAITING`](crate::Reason::Waiting).
    ///
    /// The timeout runs from when the wait is first reached, by the database's clock, and may be up to ten years. A signal that came
    /// before that is kept for it. One that comes after `None` is told that it is too late.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use onceward::{Error, Event};
    ///
    /// const SETTLED: Event<bool> = Event::new("payment settled");
    ///
    /// # async fn pay<C: onceward::Connection>(reservation: &onceward::Reservation<C>, charge_id: &str) -> onceward::Result<()> {
    /// let Some(true) = reservation.wait_for(SETTLED.of(charge_id), Duration::from_secs(15 * 60)).await? else {
    ///     return Err(Error::compensate(tonic::Status::aborted("the payment was not confirmed")));
    /// };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// With nothing written, if another call has waited for the event, and for these mistakes:
    ///
    /// - the method has no `recovery`, or this is a dry run;
    /// - it is inside a step or a [`remote`](Self::remote), or in [`in_any_order`](Self::in_any_order); or it runs beside
    ///   a step, a `remote` or another wait;
    /// - a `remote` is unresolved, or this attempt has taken a [`key_for`](Self::key_for) that no `remote` has used.
    pub async fn wait_for<T: Storable>(&self, event: EventKey<T>, timeout: Duration) -> Result<Option<T>> {
        self.steps.wait_for(&event, timeout).await
    }

    /// Waits for `duration`, of up to ten years, as [`wait_for`](Self::wait_for) does for an event. `name` is as for a step.
    ///
    /// # Errors
    ///
    /// For the same mistakes.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<()> {
        self.steps.sleep(name, duration, None).await
    }

    /// The same as [`sleep`](Self::sleep), until the database's clock says `time`. Only the time that it is first given counts.
    ///
    /// # Errors
    ///
    /// For the same mistakes.
    pub async fn sleep_until(&self, name: &str, time: SystemTime) -> Result<()> {
        self.steps.sleep(name, time.duration_since(SystemTime::now()).unwrap_or_default(), Some(time)).await
    }

    /// Marks the point of no return: once this step commits, the call can no longer be [cancelled](crate::Runtime::cancel), and an
    /// operator can compensate it only by force. The handler's own [`Error::compensate`](crate::Error::compensate) still works.
    ///
    /// If a request to cancel it has committed first, the step rolls back and the call is cancelled here instead.
    ///
    /// ```
    /// # async fn confirm<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// # async fn ship<C>(_: &mut C) -> onceward::Result<()> { Ok(()) }
    /// reservation.step("ship", async |tx| {
    ///     reservation.forbid_cancel(tx).await?;
    ///     ship(tx).await
    /// }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Outside a step; if the database fails; or if the call is to be cancelled while a `remote` is unresolved or another step is running.
    pub async fn forbid_cancel(&self, tx: &mut C) -> Result<()>
    where
        C: Connection,
    {
        self.steps.forbid_cancel(tx).await
    }
}
