//! What a failed gRPC attempt says of itself: who failed it, what it may have done, and whether
//! another could go better.

use std::{error::Error, iter, time::Duration};

use tonic::{Code, ConnectError, Status, TimeoutExpired};

use super::Advice;
use crate::{Effect, Reason, Refusal, codes::Codes, header, refusal::is_unsettled};

/// The codes under which tonic reports a connection or a stream that broke. The last is for a
/// server that hangs up with `ENHANCE_YOUR_CALM`.
const TRANSPORT: Codes =
    Codes::of(&[Code::Unknown, Code::Internal, Code::Unavailable, Code::Cancelled, Code::ResourceExhausted]);

pub(crate) struct Failure {
    pub(crate) status: Status,
    cause: Cause,
}

enum Cause {
    /// No connection could be made, so nothing was sent.
    Unreachable,
    /// The connection broke, before or after the server acted.
    Broken,
    /// The time that we gave the attempt ran out.
    TimedOut,
    Refused(Refusal),
    /// The error of an earlier call with this key.
    Replayed,
    /// The handler's own error, or that of something between us and it.
    Answered,
}

impl Failure {
    pub(crate) fn of(status: Status) -> Self {
        // A status that came over the wire has no source.
        let sources = || iter::successors(status.source(), |&error| error.source());
        let cause = if sources().any(<dyn Error>::is::<ConnectError>) {
            Cause::Unreachable
        } else if sources().any(<dyn Error>::is::<TimeoutExpired>) {
            return Self::timed_out();
        } else if status.metadata().contains_key(header::REPLAYED) && status.source().is_none() {
            Cause::Replayed
        } else if let Some(refusal) = Refusal::from_status(&status) {
            Cause::Refused(refusal)
        } else if status.source().is_some() && !is_unsettled(&status) && TRANSPORT.contains(status.code()) {
            Cause::Broken
        } else {
            Cause::Answered
        };
        Self { status, cause }
    }

    /// One answer for a timeout, whichever of the timers on either side noticed it first.
    pub(crate) fn timed_out() -> Self {
        Self {
            status: Refusal::new(Reason::Timeout, "no answer came in time").into(),
            cause: Cause::TimedOut,
        }
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        match &self.cause {
            Cause::Refused(refusal) => Some(refusal.reason()),
            Cause::TimedOut => Some(Reason::Timeout),
            _ => None,
        }
    }

    pub(crate) fn effect(&self) -> Effect {
        match &self.cause {
            Cause::Unreachable => Effect::None,
            Cause::Refused(refusal) => refusal.effect(),
            Cause::Replayed => Effect::Earlier,
            Cause::Broken | Cause::TimedOut | Cause::Answered => Effect::Unknown,
        }
    }

    /// The status's code, except that a broken connection is `UNAVAILABLE`, as in other gRPC clients.
    pub(crate) fn code(&self) -> Code {
        if matches!(self.cause, Cause::Broken) { Code::Unavailable } else { self.status.code() }
    }

    pub(crate) fn advice(&self, retryable: Codes) -> Advice {
        let by_code =
            || if retryable.contains(self.status.code()) { self.pushback() } else { Advice::GiveUp };
        match &self.cause {
            Cause::Unreachable | Cause::Broken | Cause::TimedOut => Advice::BackOff,
            Cause::Replayed => Advice::GiveUp,
            Cause::Refused(refusal) if refusal.is_final() => Advice::GiveUp,
            Cause::Refused(refusal) => refusal.retry_after().map_or_else(by_code, Advice::Wait),
            Cause::Answered => by_code(),
        }
    }

    /// By gRPC's rule, a pushback that is negative or malformed forbids a retry.
    fn pushback(&self) -> Advice {
        let Some(value) = self.status.metadata().get(header::PUSHBACK) else {
            return Advice::BackOff;
        };
        let millis = value.to_str().ok().and_then(|text| text.parse().ok());
        millis.map_or(Advice::GiveUp, |millis| Advice::Wait(Duration::from_millis(millis)))
    }
}
