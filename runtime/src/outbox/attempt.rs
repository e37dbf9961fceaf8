//! One attempt at a leased call, and what becomes of the call: delivered, tried again later, or a dead letter.
//!
//! A receiver forgets a key after its TTL, and would then run a retry as a new call. So once an attempt may have
//! had an effect, every later one must end within nine tenths of that TTL.

use std::panic::AssertUnwindSafe;
use std::{fmt::Display, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tracing::Instrument;

use super::crashes::{self, GUILTY};
use super::relay::{Relay, Route};
use super::scheduler::Verdict;
use super::sql::{Content, Fate, Leased, Outcome, Postponed, StoredCall};
use super::timer::Timer;
use super::{Delivery, Origin, Trace, telemetry};
use crate::base::{MAX_DURATION, logged_error, stored_error};
use crate::crash_points::crash_point;
#[cfg(feature = "crash-test")]
use crate::crash_points::{ActionError, LOST_ACKNOWLEDGEMENT};
use crate::exec::{SafeDrop, rerun};
use crate::format::cipher::Undecryptable;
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
    /// It has not failed at all. The receiver has accepted it, and it waits there.
    Waiting,
    /// The same, for an operation that is not done. Only its caller hears of its error, so we ask until it has ended.
    Running,
    /// Perhaps: it cannot be reached, is failing or is busy, for this tenant, for this method or for everyone.
    Receiver,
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

/// The outcome of a leased call that is not attempted after all.
pub(super) fn release(Leased { call, owner, .. }: &Leased) -> Outcome {
    Outcome { id: call.content.id, tenant: call.content.tenant.clone(), owner: *owner, fate: released(call) }
}

fn released(call: &StoredCall) -> Fate {
    Fate::Released {
        attempts: call.attempts,
        crashes: call.crashes,
        may_have_run: call.since_first_effect.is_some(),
    }
}

pub(crate) async fn attempt(relay: &Relay, route: &Route, leased: Leased) -> (Outcome, Verdict) {
    let Leased { mut call, owner, read_at, .. } = leased;
    let content = Arc::new(std::mem::take(&mut call.content));
    let (id, number) = (content.id, call.attempts.saturating_add(1));
    let ttl = route.options.ttl.filter(|_| !content.ttl.is_zero()).unwrap_or(content.ttl);
    let attempt = Attempt { route, content, call, read_at, number, ttl };
    let span = tracing::info_span!(
        "onceward.delivery",
        destination = attempt.content.destination,
        method = attempt.content.method,
        id = %super::OutgoingId(id),
        attempt = number,
        traceparent = super::delivery::non_empty(&attempt.content.traceparent),
    );
    let running = async {
        if let Some(fate) = attempt.fate_without_sending() {
            return (fate, Verdict::Unsent);
        }
        match crashes::watch(relay, (&attempt.content, owner), attempt.call.crashes, attempt.send()).await {
            None => (released(&attempt.call), Verdict::Unsent),
            Some(Ok(())) => {
                telemetry::delivered(
                    &attempt.content.destination,
                    attempt.call.eligible_for + read_at.elapsed(),
                );
                (attempt.delivered(), Verdict::Success)
            }
            Some(Err(failed)) => attempt.failed(failed),
        }
    };
    let (fate, verdict) = running.instrument(span).await;
    (Outcome { id, tenant: attempt.content.tenant.clone(), owner, fate }, verdict)
}

struct Attempt<'a> {
    route: &'a Route,
    content: Arc<Content>,
    /// The rest of the row, as it was before the lease. Its times are relative to `read_at`.
    call: StoredCall,
    read_at: Instant,
    number: u32,
    ttl: Duration,
}

impl Attempt<'_> {
    /// What becomes of a call that must not be sent.
    fn fate_without_sending(&self) -> Option<Fate> {
        let call = &self.call;
        let why = if call.state == "done" {
            // It was cancelled and has no payload, whoever has made it due.
            return Some(self.delivered());
        } else if self.forgotten_at(call.since_first_effect).is_some_and(|at| Instant::now() >= at) {
            "the receiver may have forgotten its key"
        } else if call.undecryptable == Some(Undecryptable::Damaged) {
            "its payload is damaged, and does not decrypt"
        } else if call.crashes >= GUILTY {
            "its process kept dying while it ran"
        } else {
            return None;
        };
        Some(self.postpone(
            None,
            &gave_up(why, &call.last_error),
            call.attempts,
            call.since_first_effect.is_some(),
        ))
    }

    /// Runs the transport until the time is up, as a call of the delivery's tenant.
    async fn send(&self) -> Result<(), Failed> {
        let Self { route, content, call, .. } = self;
        if call.undecryptable.is_some() {
            let error = &"ENCRYPTION_KEY_MISSING: its payload is under a key that is not in this relay's keyring, or in a later release's encoding";
            return Err(Failed { may_have_run: false, scope: FailureScope::Call, ..Failed::unknown(error) });
        }
        let never = self.read_at + MAX_DURATION;
        let last_moment = self.forgotten_at(call.since_first_effect).unwrap_or(never);
        // While a job waits for its turn it could lose its lease, and another relay could then make its first attempt.
        let last_start = self.forgotten_at(call.since_first_effect.or(Some(Duration::ZERO))).unwrap_or(never);
        let timer =
            Arc::new(Timer::start(route.options.timeout.unwrap_or(content.timeout), last_start, last_moment));
        let delivery = Delivery { content: content.clone(), attempt: self.number, timer: timer.clone() };
        let trace = Trace::parse(&content.traceparent, &content.tracestate);
        let origin = Origin { tenant: delivery.tenant().map(Into::into), trace, record_id: None };
        let sending = async {
            let transport = async { SafeDrop::from((route.transport)(delivery, timer.time_left())).await };
            match timer
                .limit(AssertUnwindSafe(origin.scope(rerun::scope(true, transport))).catch_unwind())
                .await
            {
                Some(Ok(result)) => result,
                Some(Err(_panic)) => {
                    Err(Failed { scope: FailureScope::Call, ..Failed::unknown(&"the attempt panicked") })
                }
                None => Err(Failed::unknown(&"no answer came in time")),
            }
        };
        crash_point!(Deliver { destination: &content.destination, method: &content.method }, sending).await
    }

    fn delivered(&self) -> Fate {
        Fate::Delivered { order: self.content.order_id(), is_of_step: self.content.step_of.is_some() }
    }

    fn failed(&self, Failed { mut error, may_have_run, advice, scope }: Failed) -> (Fate, Verdict) {
        let options = &self.route.options;
        if matches!(scope, FailureScope::Waiting | FailureScope::Running) {
            return (self.waiting(&error, advice, scope), Verdict::Success);
        }
        let (wait, verdict) = match (advice, options.backoff(self.number)) {
            (Advice::GiveUp, _) => (None, Verdict::Rejected),
            (Advice::BackOff, backoff) => (Some(backoff), scope.into()),
            (Advice::Wait(asked), backoff) => {
                (Some(asked.max(backoff.min(SHORTEST_STEADY_WAIT))), scope.into())
            }
        };
        let since_first_effect = self.call.since_first_effect.or(may_have_run.then_some(Duration::ZERO));
        // A wait that would outlast the retries ends with them, so that the dead letter shows on time. Only the TTL can forbid an
        // attempt. Otherwise a call is given up just after one has failed, however long it has had to wait for that.
        let time_left = if let Some(forgotten_at) = self.forgotten_at(since_first_effect) {
            Some(forgotten_at - self.read_at)
        } else {
            let age = self.call.eligible_for + self.read_at.elapsed();
            options.give_up_after.checked_sub(age).filter(|left| !left.is_zero())
        };
        if wait.is_some() && time_left.is_none() {
            error = gave_up("it has been retried for too long", &error);
        }
        let wait = wait.zip(time_left).map(|(wait, time_left)| wait.min(time_left));
        (self.postpone(wait, &error, self.number, since_first_effect.is_some()), verdict)
    }

    /// The receiver will finish the call by itself, so we ask again only if we need its result, or something here must wait for it.
    fn waiting(&self, answer: &str, advice: Advice, scope: FailureScope) -> Fate {
        let holds_up_nothing = self.content.order_key.is_empty()
            && self.content.step_of.is_none()
            && self.content.undo_order == 0;
        if scope == FailureScope::Waiting && holds_up_nothing {
            telemetry::delivered(&self.content.destination, self.call.eligible_for + self.read_at.elapsed());
            return self.delivered();
        }
        telemetry::ended(&self.content.destination, "waiting");
        let asked = if let Advice::Wait(asked) = advice { asked } else { SHORTEST_STEADY_WAIT };
        // Each answer starts the TTL again, so the next must come well within it.
        let longest = if self.ttl.is_zero() { self.route.options.give_up_after } else { self.ttl } / 2;
        let wait =
            Some(asked.max(self.route.options.backoff(self.number).min(SHORTEST_STEADY_WAIT)).min(longest));
        let error = stored_error(answer);
        Fate::Postponed(Postponed {
            wait,
            error,
            attempts: self.number,
            may_have_run: true,
            ttl: self.ttl,
            restarts_clocks: true,
        })
    }

    /// When the receiver may have forgotten the key of an attempt that had an effect, if it keeps keys.
    fn forgotten_at(&self, since_first_effect: Option<Duration>) -> Option<Instant> {
        let elapsed = since_first_effect.filter(|_| !self.ttl.is_zero())?;
        Some(self.read_at + (self.ttl / 10 * 9).saturating_sub(elapsed))
    }

    fn postpone(&self, wait: Option<Duration>, error: &str, attempts: u32, may_have_run: bool) -> Fate {
        let error = stored_error(error);
        if let Some(wait) = wait {
            tracing::debug!(error = logged_error(&error), ?wait, "the call will be tried again");
        } else {
            tracing::error!(
                error = logged_error(&error),
                may_have_run,
                "a call in the outbox has become a dead letter"
            );
        }
        telemetry::ended(&self.content.destination, if wait.is_some() { "retried" } else { "dead" });
        Fate::Postponed(Postponed {
            wait,
            error,
            attempts,
            may_have_run,
            ttl: self.ttl,
            restarts_clocks: false,
        })
    }
}

impl From<FailureScope> for Verdict {
    fn from(scope: FailureScope) -> Self {
        match scope {
            FailureScope::Call => Self::CallFailed,
            FailureScope::Waiting | FailureScope::Running => Self::Success,
            FailureScope::Receiver => Self::ReceiverFailed,
        }
    }
}

fn gave_up(why: &str, last_error: &str) -> String {
    match last_error {
        "" => format!("gave up, because {why}"),
        last => format!("gave up, because {why}; the last error was {last}"),
    }
}
