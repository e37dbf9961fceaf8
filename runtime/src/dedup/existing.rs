//! What a call does when its key already has a record. Every mode reads every state the same way,
//! since a deploy may change a method's mode.

use std::time::Duration;

use bytes::Bytes;
use tonic::Code;

use super::{Answer, InFlight, Options};
use crate::base::{Reason, Refusal, key_missing, outcome_lost, parked};
use crate::format::{Comparison, Outcome, cipher::ENCRYPTED};
use crate::store::{Owner, Record, State};

/// The longest that a caller is told to wait for a call in flight. Most end well within a lease.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);

pub(super) enum OnExisting {
    Replay(Answer),
    /// Another attempt is running, and this one waits for it.
    Wait,
    /// The last attempt failed or died, and this one runs in its place.
    TakeOver(Owner),
}

pub(super) fn decide(
    record: &Record,
    comparison: &Comparison,
    options: &Options,
) -> Result<OnExisting, Refusal> {
    match comparison {
        Comparison::OtherCaller => {
            return Err(Refusal::new(Reason::KeyReused, "this idempotency key was used by another caller"));
        }
        Comparison::Unreadable => return Err(lost("its fingerprint is corrupt or in a newer format")),
        Comparison::KeyMissing => return Err(key_missing()),
        Comparison::Different if options.fingerprint => {
            let message = "this idempotency key was used with a different request";
            return Err(Refusal::new(Reason::KeyReused, message));
        }
        Comparison::Unverifiable if options.fingerprint => {
            let message = "this idempotency key was used with a request that cannot be compared with this one: \
                           the method's schema has changed, or it holds an `Any` or a field that the server cannot read";
            return Err(Refusal::new(Reason::KeyUnverifiable, message));
        }
        _ => {}
    }
    #[cfg(feature = "recovery")]
    if let Some(waited) = record.has_waited_for {
        return Err(crate::base::refusal::waiting(waited));
    }
    let busy_for = match &record.state {
        State::Completed { outcome } => return replay(outcome).map(OnExisting::Replay),
        State::Spent => return Err(lost("it is spent, or in a state that this release does not know")),
        _ if record.is_parked => return Err(parked()),
        // A call that has run for a while is likely to run for a while longer.
        State::Reserved { lease_left } if !lease_left.is_zero() => {
            record.age.clamp(MAX_WAIT / 10, MAX_WAIT).min(*lease_left)
        }
        // Without `recovery`, our steps would add no compensations, and our outcome would leave the saved request behind.
        _ if record.is_recovering && !options.recovery => MAX_WAIT,
        _ if !options.versions.contains(record.version) => {
            let why = format!(
                "version {} of the handler began the call, and this replica does not run it",
                record.version
            );
            return Err(Refusal::new(Reason::HandlerChanged, why));
        }
        State::Reserved { .. } | State::Released => return Ok(OnExisting::TakeOver(record.owner)),
    };
    match options.in_flight {
        InFlight::Wait => Ok(OnExisting::Wait),
        InFlight::Aborted => Err(in_flight().with_wait(busy_for)),
        InFlight::AlreadyExists => Err(in_flight().with_wait(busy_for).with_code(Code::AlreadyExists)),
    }
}

pub(super) fn in_flight() -> Refusal {
    Refusal::new(Reason::InFlight, "a call with this idempotency key is still running")
}

pub(crate) fn replay(outcome: &Bytes) -> Result<Answer, Refusal> {
    match Outcome::decode(outcome) {
        Some(Outcome::Reply(reply)) => Ok(Answer::Replayed(reply)),
        Some(Outcome::Error(status)) => Ok(Answer::ReplayedError(status)),
        Some(Outcome::NotStored) => Err(Refusal::new(
            Reason::ResponseNotStored,
            "a call with this idempotency key succeeded, but its reply was too large to store or has been erased",
        )),
        None if outcome.starts_with(&[ENCRYPTED]) => Err(key_missing()),
        None => Err(lost("its outcome is corrupt or in a newer format")),
    }
}

fn lost(why: &str) -> Refusal {
    tracing::error!("a key's record cannot be replayed: {why}");
    outcome_lost()
}
