//! One attempt at a leased call, and what becomes of the call: delivered, tried again later, or a dead letter.
//!
//! A receiver forgets a key after its TTL, and would then run a retry as a new call. So once an attempt may have
//! had an effect, every later one must end within nine tenths of that TTL.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::{fmt::Display, pin::pin, sync::Arc, task::Poll, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::relay::Route;
use super::sql::{CallId, Leased, Postponed};
use super::{Delivery, Origin, Trace, telemetry};
use crate::base::stored_error;
use crate::crash_points::crash_point;
#[cfg(feature = "crash-test")]
use crate::crash_points::{ActionError, LOST_ACKNOWLEDGEMENT};
use crate::exec::{SafeDrop, rerun};
use crate::policy::retry::Advice;

/// A receiver that keeps asking for a very short wait is still tried no more often than this, after a while.
const SHORTEST_STEADY_WAIT: Duration = Duration::from_secs(1);

/// Sends a call, which it is given this much time for.
pub(crate) type Transport =
    Box<dyn Fn(Delivery, Duration) -> BoxFuture<'static, Result<(), Failed>> + Send + Sync>;

/// Why an attempt has not delivered its call.
pub(crate) struct Failed {
    pub error: String,
    pub may_have_run: bool,
    pub advice: Advice,
    pub scope: FailureScope,
}

/// How far a failure reaches: whether it says anything about the destination's other calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureScope {
    /// No: the receiver has answered about this call alone.
    Call,
    /// Perhaps: it is busy, slow or turning us away.
    Receiver,
    /// Yes: it cannot be reached, or a lease of so many calls leaves them no time.
    Destination,
}

impl Failed {
    /// A failure of which we know only the text.
    pub fn unknown(error: &dyn Display) -> Self {
        Self {
            error: error.to_string(),
            may_have_run: true,
            advice: Advice::BackOff,
            scope: FailureScope::Receiver,
        }
    }
}

#[cfg(feature = "crash-test")]
impl ActionError for Failed {
    fn lost_acknowledgement() -> Self {
        Self::unknown(&LOST_ACKNOWLEDGEMENT)
    }

    fn describe(&self) -> String {
        self.error.clone()
    }
}

pub(crate) enum Outcome {
    /// With the id of its order, if it has one.
    Delivered(CallId, Option<[u8; 32]>),
    Postponed(Postponed, FailureScope),
}

pub(crate) async fn attempt(route: &Route, leased: Leased) -> Outcome {
    let Route { transport, options, .. } = route;
    let Leased { call, owner, read_at, taken_at, .. } = leased;
    let (content, number) = (Arc::new(call.content), call.attempts.saturating_add(1));
    let id = content.id;
    // A call that was cancelled has no payload, and is never sent, whoever has made it due.
    if call.state == "done" {
        return Outcome::Delivered(id, content.order_id());
    }
    let ttl = options.ttl.filter(|_| !content.ttl.is_zero()).unwrap_or(content.ttl);
    let give_up_at = |since_first_effect: Option<Duration>| match since_first_effect {
        Some(elapsed) if !ttl.is_zero() => {
            (read_at + (ttl / 10 * 9).saturating_sub(elapsed), "the receiver may have forgotten its key")
        }
        _ => (
            read_at + options.give_up_after.saturating_sub(call.eligible_for),
            "it has been retried for too long",
        ),
    };
    let delivery = Delivery { content: content.clone(), attempt: number };
    let span = tracing::info_span!(
        "onceward.delivery",
        destination = content.destination,
        method = content.method,
        id = %delivery.id(),
        attempt = number,
        traceparent = delivery.traceparent(),
    );
    let postpone = |wait, error: String, attempts, may_have_run| {
        let error = stored_error(&error);
        let call = Postponed { id, owner, wait, error, attempts, may_have_run, ttl };
        span.in_scope(|| report(&content.destination, &call));
        call
    };

    let (last_moment, why) = give_up_at(call.since_first_effect);
    if Instant::now() >= last_moment {
        let error = match &*call.last_error {
            "" => format!("gave up, because {why}"),
            last => format!("gave up, because {why}; the last error was {last}"),
        };
        return Outcome::Postponed(
            postpone(None, error, call.attempts, call.since_first_effect.is_some()),
            FailureScope::Call,
        );
    }
    let deadline = last_moment.min(taken_at + options.timeout.unwrap_or(content.timeout));
    let sending = async {
        if call.is_unreadable {
            let error = &"its payload is in an encoding that only a later release can read";
            return Err(Failed { may_have_run: false, scope: FailureScope::Call, ..Failed::unknown(error) });
        }
        crash_point!(
            Deliver { destination: &content.destination, method: &content.method },
            send(transport, delivery, deadline)
        )
        .await
    };
    let Err(failed) = sending.instrument(span.clone()).await else {
        telemetry::delivered(&content.destination, call.eligible_for + read_at.elapsed());
        return Outcome::Delivered(id, content.order_id());
    };
    let since_first_effect = call.since_first_effect.or(failed.may_have_run.then_some(Duration::ZERO));
    let wait = match (failed.advice, options.backoff(number)) {
        (Advice::GiveUp, _) => None,
        (Advice::BackOff, backoff) => Some(backoff),
        (Advice::Wait(asked), backoff) => Some(asked.max(backoff.min(SHORTEST_STEADY_WAIT))),
    };
    // A wait that would outlast the retries ends just after them, so that the dead letter shows on time.
    let time_left = give_up_at(since_first_effect).0.saturating_duration_since(read_at);
    let wait = wait.map(|wait| wait.min(time_left));
    Outcome::Postponed(postpone(wait, failed.error, number, since_first_effect.is_some()), failed.scope)
}

/// Runs the transport until `deadline`, as a call of the delivery's tenant.
async fn send(transport: &Transport, delivery: Delivery, deadline: Instant) -> Result<(), Failed> {
    if Instant::now() >= deadline {
        return Err(Failed {
            may_have_run: false,
            scope: FailureScope::Destination,
            ..Failed::unknown(&"its time was up before it was sent")
        });
    }
    let trace = Trace::parse(&delivery.content.traceparent, &delivery.content.tracestate);
    let origin = Origin { tenant: delivery.tenant().map(Into::into), trace };
    let sending = async { SafeDrop::from(transport(delivery, deadline - Instant::now())).await };
    let mut sending = pin!(AssertUnwindSafe(origin.scope(rerun::scope(true, sending))).catch_unwind());
    // The clock comes first, so that a process that wakes from a freeze does not send what is no longer its own.
    let in_time =
        poll_fn(|cx| if Instant::now() < deadline { sending.poll_unpin(cx) } else { Poll::Pending });
    match timeout_at(deadline, in_time).await {
        Ok(Ok(result)) => result,
        Ok(Err(_panic)) => {
            Err(Failed { scope: FailureScope::Call, ..Failed::unknown(&"the attempt panicked") })
        }
        Err(_elapsed) => Err(Failed::unknown(&"no answer came in time")),
    }
}

fn report(destination: &str, call: &Postponed) {
    let Postponed { error, wait, may_have_run, .. } = call;
    if let Some(wait) = wait {
        tracing::debug!(error, ?wait, "the call will be tried again");
    } else {
        tracing::error!(error, may_have_run, "a call in the outbox has become a dead letter");
    }
    telemetry::ended(destination, if wait.is_some() { "retried" } else { "dead" });
}
