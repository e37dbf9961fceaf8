//! A refusal as a typed value, and the one place where it becomes a [`Status`] and back.

use std::{borrow::Cow, time::Duration};

use prost::Message;
use tonic::{Code, Status, metadata::MetadataMap};
use tonic_types::{ErrorDetails, ErrorInfo, RetryInfo, StatusExt, pb};

use super::{Effect, Mark, Reason};

/// The metadata that marks a replay, and gRPC's own for how long to wait before a retry.
pub(crate) const REPLAYED: &str = "idempotent-replayed";
pub(crate) const PUSHBACK: &str = "grpc-retry-pushback-ms";

const DOMAIN: &str = "onceward";
const EFFECT: &str = "effect";

/// An answer that comes from onceward and not from a handler.
///
/// ```
/// # use onceward::{Reason, Refusal};
/// fn come_back_in(status: &tonic::Status) -> Option<std::time::Duration> {
///     let refusal = Refusal::from_status(status)?;
///     (refusal.reason() == Reason::RateLimited).then(|| refusal.retry_after())?
/// }
/// # assert_eq!(come_back_in(&tonic::Status::unavailable("down")), None);
/// ```
///
/// Its [`Effect`] is `Unknown` in more cases than its reason suggests: once a handler has begun outside our transaction, if gRPC's own retries have sent the
/// call before, and under `recovery` for most refusals that meet the reservation.
///
/// A refusal is never stored, and never holds the database's words. When a handler passes on another service's refusal, that service's `ErrorInfo` and wait
/// are removed, since "this attempt did nothing" need not be true of the handler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Refusal {
    reason: Reason,
    code: Code,
    effect: Effect,
    wait: Option<Duration>,
    pub(crate) message: Cow<'static, str>,
}

impl Refusal {
    /// `message` reaches the caller, so it never holds the database's words.
    pub(crate) fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        let (code, effect) = reason.defaults();
        Self { reason, code, effect, wait: None, message: message.into() }
    }

    pub(crate) fn with_wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }

    pub(crate) fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub(crate) fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Keeps a refusal from saying that nothing happened, if the key is known to have run before.
    pub(crate) fn after_earlier_run(self, known: bool) -> Self {
        if known && self.effect == Effect::None { self.with_effect(Effect::Earlier) } else { self }
    }

    /// Reads the refusal that a status carries, if it is ours and this release knows its reason.
    pub fn from_status(status: &Status) -> Option<Self> {
        let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
        Some(Self {
            reason: Reason::parse(&info.reason)?,
            code: status.code(),
            effect: info.metadata.get(EFFECT).map_or(Effect::Unknown, |name| Effect::parse(name)),
            wait: status.get_details_retry_info().and_then(|info| info.retry_delay),
            message: status.message().to_owned().into(),
        })
    }

    /// Why the call was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The gRPC code that the refusal travels under.
    pub fn code(&self) -> Code {
        self.code
    }

    /// What the refused attempt may have done.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// How long to wait before trying again, if the refusal says.
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait
    }

    /// Whether every retry would get this same answer, though its code invites one.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.reason, Reason::ResponseNotStored | Reason::OutcomeLost)
    }
}

pub(crate) fn timed_out() -> Refusal {
    Refusal::new(Reason::Timeout, "the call ran out of time")
}

pub(crate) fn overloaded(why: &'static str) -> Refusal {
    Refusal::new(Reason::Overloaded, why).with_wait(Duration::from_millis(fastrand::u64(100..=500)))
}

pub(crate) fn handler_failed() -> Refusal {
    Refusal::new(Reason::HandlerFailed, "the handler failed; the server's log has the cause")
}

pub(crate) fn outcome_lost() -> Refusal {
    Refusal::new(Reason::OutcomeLost, "a call with this key has run, but its outcome cannot be read")
}

pub(crate) fn key_missing() -> Refusal {
    tracing::error!("a call's record is encrypted with a key that is not in this replica's keyring");
    Refusal::new(Reason::EncryptionKeyMissing, "this server cannot decrypt the call's record; retry")
}

pub(crate) fn parked() -> Refusal {
    Refusal::new(Reason::Parked, "the call could not be finished, and waits for an operator")
}

/// `waited` is how long the call has been waiting. The longer that is, the longer it is likely to go on.
#[cfg(feature = "recovery")]
pub(crate) fn waiting(waited: Duration) -> Refusal {
    let wait = (waited / 2).clamp(Duration::from_millis(250), Duration::from_secs(60));
    Refusal::new(
        Reason::Waiting,
        "the call is waiting, and will go on by itself; retry with the same key for its outcome",
    )
    .with_wait(wait)
}

/// The panic's payload is left out: it may quote the request, and the panic hook has had it already.
pub(crate) fn panicked() -> Refusal {
    tracing::error!("the call panicked");
    handler_failed()
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let effect = [(EFFECT.to_owned(), refusal.effect.as_str().to_owned())];
        let mut details = ErrorDetails::with_error_info(refusal.reason.as_str(), DOMAIN, effect);
        let mut metadata = MetadataMap::new();
        if let Some(wait) = refusal.wait {
            // Rounded up, or an obedient caller would come back a moment too soon. gRPC's clients
            // read the header as a 32-bit integer.
            let millis = i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
            details.set_retry_info(Some(Duration::from_millis(millis.unsigned_abs().into())));
            metadata.insert(PUSHBACK, millis.into());
        } else if refusal.is_final() {
            metadata.insert(PUSHBACK, (-1).into());
        }
        Status::with_error_details_and_metadata(refusal.code, refusal.message, details, metadata)
    }
}

/// Removes what a downstream onceward service said about its own call from a status that a handler
/// passes on. Left in, "this attempt had no effect" would be read as true of the handler.
pub(crate) fn strip_downstream_refusal(mut status: Status) -> Status {
    status.metadata_mut().remove(REPLAYED);
    let Ok(mut rich) = pb::Status::decode(status.details()) else {
        return status;
    };
    let before = rich.details.len();
    rich.details.retain(|detail| {
        detail.type_url != ErrorInfo::TYPE_URL
            || !pb::ErrorInfo::decode(&*detail.value).is_ok_and(|info| info.domain == DOMAIN)
    });
    if rich.details.len() == before {
        return status;
    }
    rich.details.retain(|detail| detail.type_url != RetryInfo::TYPE_URL);
    let mut metadata = std::mem::take(status.metadata_mut());
    metadata.remove(PUSHBACK);
    let details = if rich.details.is_empty() { Vec::new() } else { rich.encode_to_vec() };
    Mark::Inconclusive.set(Status::with_details_and_metadata(
        status.code(),
        status.message(),
        details.into(),
        metadata,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pushback(status: &Status) -> Option<&str> {
        status.metadata().get(PUSHBACK).map(|value| value.to_str().unwrap())
    }

    #[test]
    fn a_wait_travels_both_ways_and_is_rounded_up() {
        let refusal = Refusal::new(Reason::RateLimited, "slow down");
        let status = Status::from(refusal.clone().with_wait(Duration::from_micros(1_001)));
        assert_eq!(pushback(&status), Some("2"));
        let expected = refusal.with_wait(Duration::from_millis(2));
        assert_eq!(Refusal::from_status(&status), Some(expected));
    }

    #[test]
    fn a_final_refusal_stops_grpc_retries() {
        assert_eq!(pushback(&Refusal::new(Reason::ResponseNotStored, "").into()), Some("-1"));
        assert_eq!(pushback(&Refusal::new(Reason::StoreUnavailable, "").into()), None);
    }

    #[test]
    fn disowning_keeps_what_is_not_ours() {
        let mut details = ErrorDetails::with_error_info("QUOTA", "example.com", []);
        details.set_retry_info(Some(Duration::from_secs(1)));
        let theirs = Status::with_error_details(Code::Unavailable, "busy", details);
        assert_eq!(strip_downstream_refusal(theirs.clone()).details(), theirs.details());

        let ours = Refusal::new(Reason::CircuitOpen, "open").with_wait(Duration::from_secs(1));
        let passed_on = strip_downstream_refusal(ours.into());
        assert_eq!((passed_on.code(), passed_on.message()), (Code::Unavailable, "open"));
        assert_eq!((passed_on.details(), pushback(&passed_on)), (&[][..], None));
    }
}
