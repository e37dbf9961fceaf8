//! The life of a reserve call, as a pure function: [`Call::apply`] takes an event and the time, changes the call, and gives a
//! verdict. It reads no clock and no database, so its tests need neither, and `tests/model` can try every order of events on it.
//!
//! A handler may have acted remotely however it ends. So a failed attempt is released and not forgotten: its fingerprint and
//! its steps stay, and only the same request may try again.
//!
//! Fencing rests on one rule. Whoever changes a call that is not their own also replaces its owner, and an attempt can write
//! only while it is the owner and the call is reserved.
//!
//! The rules that hold only under `recovery` are in the file of that name.

#![allow(missing_docs, reason = "it is public for the model alone")]

#[cfg(feature = "recovery")]
mod recovery;
#[cfg(all(test, feature = "recovery"))]
mod tests;

use std::time::Duration;

use bytes::Bytes;

#[cfg(feature = "recovery")]
pub use self::recovery::{Linked, Objection, OperatorAction, Recovery, RecoveryRules};
use crate::format::{RecordState, RecoveryId, Time};
use crate::store::Owner;

/// A call as its store holds it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub state: RecordState,
    pub owner: Owner,
    /// How many have begun. Each is counted first, so that a handler which kills its process is stopped in the end.
    pub attempts: u32,
    /// The order of the last step that has committed, as of when the call was read.
    pub last_step: Option<u32>,
    pub created_at: Time,
    pub lease_until: Time,
    /// When the record expires, unless recovery owns it.
    pub keep_until: Time,
    pub ttl: Duration,
    pub outcome: Option<Bytes>,
    /// For operators, under recovery.
    pub last_error: String,
    /// Present while recovery owns the call.
    #[cfg(feature = "recovery")]
    pub recovery: Option<Recovery>,
}

/// What the replica that makes an attempt says of the call's method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rules {
    pub lease: Duration,
    pub ttl: Duration,
    /// How long the record of an unfinished call is kept. It is at least the TTL.
    pub retention: Duration,
    #[cfg(feature = "recovery")]
    pub recovery: Option<RecoveryRules>,
}

impl Rules {
    #[cfg_attr(not(feature = "recovery"), expect(clippy::unused_self))]
    pub fn has_recovery(&self) -> bool {
        #[cfg(feature = "recovery")]
        return self.recovery.is_some();
        #[cfg(not(feature = "recovery"))]
        false
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A later attempt than the first asks for the call.
    Claim {
        owner: Owner,
        by: Claimant,
        rules: Rules,
    },
    End(End),
    #[cfg(feature = "recovery")]
    Operator(OperatorAction),
    /// A replica has looked at what is left in the outbox of a call that is being compensated.
    #[cfg(feature = "recovery")]
    Advance(Linked),
}

#[derive(Clone, Copy, Debug)]
pub enum Claimant {
    /// A retry. It has compared its request with the record that `replacing` owned, and with no other.
    Caller { replacing: Owner },
    /// Recovery, with the request that was saved under this id.
    #[cfg(feature = "recovery")]
    Worker(RecoveryId),
}

/// An attempt is over.
#[derive(Clone, Debug)]
pub struct End {
    pub owner: Owner,
    pub ending: Ending,
    pub steps: StepsDone,
    /// Whether any step of the call has added a compensation. It need be known only for a client fault.
    pub has_compensations: bool,
    pub rules: Rules,
}

/// What came of an attempt. `error` is for operators.
#[derive(Clone, Debug)]
pub enum Ending {
    Reply(Bytes),
    /// The handler turned the request down. It has an `outcome` under `record_errors`.
    ClientFault {
        outcome: Option<Bytes>,
        error: String,
    },
    /// Any other error, a timeout or a panic.
    Failure {
        error: String,
    },
    /// The handler never began, so the attempt is given back.
    NotRun,
    #[cfg(feature = "recovery")]
    Compensate {
        outcome: Bytes,
        error: String,
    },
    /// No attempt can run until someone has mended something.
    #[cfg(feature = "recovery")]
    Stuck {
        error: String,
    },
}

impl Ending {
    pub fn outcome(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Reply(outcome) | Self::ClientFault { outcome: Some(outcome), .. } => Some(outcome),
            #[cfg(feature = "recovery")]
            Self::Compensate { outcome, .. } => Some(outcome),
            _ => None,
        }
    }
}

/// What has become of one attempt's own steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepsDone {
    None,
    Committed,
    /// A COMMIT is unconfirmed, and may still be on its way to the database.
    MayYetCommit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The call is as the event asked.
    Done,
    /// The claimant does not get the call, or the attempt that has ended no longer had it.
    NotOwner,
    /// The record is to be deleted.
    Delete,
    /// The newest dormant compensation is to be sent.
    #[cfg(feature = "recovery")]
    ReleaseCompensation,
    #[cfg(feature = "recovery")]
    Refused(Objection),
}

impl Call {
    /// The call of a key that had no record, as its first attempt reserves it.
    pub fn first(owner: Owner, rules: &Rules, now: Time) -> Self {
        Self {
            state: RecordState::Reserved,
            owner,
            attempts: 1,
            last_step: None,
            created_at: now,
            lease_until: now + rules.lease,
            // The process can die at any moment after a step commits.
            keep_until: now + rules.lease + rules.retention,
            ttl: rules.ttl,
            outcome: None,
            last_error: String::new(),
            #[cfg(feature = "recovery")]
            recovery: None,
        }
    }

    /// The call may have changed whatever the verdict is, and must be stored in the transaction in which it was read.
    pub fn apply(&mut self, event: Event, now: Time) -> Verdict {
        match event {
            Event::Claim { owner, by, rules } => self.claim(owner, by, &rules, now),
            Event::End(end) if end.owner != self.owner => Verdict::NotOwner,
            // The ending has been stored before, and its acknowledgement was lost.
            Event::End(_) if self.state != RecordState::Reserved => Verdict::Done,
            Event::End(end) => self.end(end, now),
            #[cfg(feature = "recovery")]
            Event::Operator(action) => self.obey(action, now).unwrap_or_else(Verdict::Refused),
            #[cfg(feature = "recovery")]
            Event::Advance(linked) => self.advance(linked, now),
        }
    }

    /// Whether an attempt has the call, under a lease that has not lapsed.
    pub fn is_held(&self, now: Time) -> bool {
        self.state == RecordState::Reserved && self.lease_until > now
    }

    #[cfg_attr(not(feature = "recovery"), expect(clippy::unused_self))]
    pub fn recovery_id(&self) -> Option<RecoveryId> {
        #[cfg(feature = "recovery")]
        return self.recovery.map(|recovery| recovery.id);
        #[cfg(not(feature = "recovery"))]
        None
    }

    fn claim(&mut self, owner: Owner, by: Claimant, rules: &Rules, now: Time) -> Verdict {
        use RecordState::{Failed, Reserved, Unfinished};

        let is_unseen = matches!(by, Claimant::Caller { replacing } if replacing != self.owner);
        if is_unseen || !matches!(self.state, Reserved | Failed | Unfinished) {
            return Verdict::NotOwner;
        }
        #[cfg(feature = "recovery")]
        if !self.recovery_admits(owner, by, rules, now) {
            return Verdict::NotOwner;
        }
        if self.is_held(now) {
            return Verdict::NotOwner;
        }
        let Self { lease_until, keep_until, ttl, .. } = Self::first(owner, rules, now);
        *self = Self {
            state: Reserved,
            owner,
            attempts: self.attempts.saturating_add(1),
            lease_until,
            keep_until,
            ttl,
            ..self.clone()
        };
        #[cfg(feature = "recovery")]
        self.schedule_resume(rules);
        Verdict::Done
    }

    fn end(&mut self, End { ending, steps, has_compensations, rules, .. }: End, now: Time) -> Verdict {
        // An earlier attempt may have acted remotely, with or without a step.
        let is_untouched = self.attempts == 1 && steps == StepsDone::None;
        // A step that is still on its way could add a compensation just after we have looked for one.
        let has_nothing_to_undo =
            !rules.has_recovery() || !has_compensations && steps != StepsDone::MayYetCommit;
        let is_unfinished = rules.has_recovery() || self.last_step.is_some() || steps != StepsDone::None;
        match ending {
            Ending::Reply(outcome) => self.complete(outcome, now),
            Ending::ClientFault { outcome: Some(outcome), .. } if has_nothing_to_undo => {
                self.complete(outcome, now);
            }
            Ending::ClientFault { .. } | Ending::NotRun if is_untouched => return self.delete(),
            Ending::NotRun => {
                self.attempts -= 1;
                self.release(is_unfinished, &rules, now);
            }
            // After a client fault it is safe neither to finish the call nor to undo it.
            #[cfg(feature = "recovery")]
            Ending::ClientFault { error, .. } if rules.has_recovery() => self.park(error, now),
            Ending::ClientFault { .. } => self.release(false, &rules, now),
            #[cfg(feature = "recovery")]
            Ending::Failure { error } if rules.has_recovery() => self.fail(error, &rules, now),
            Ending::Failure { .. } => self.release(is_unfinished, &rules, now),
            #[cfg(feature = "recovery")]
            Ending::Compensate { outcome, error } => self.compensate(outcome, error, now),
            #[cfg(feature = "recovery")]
            Ending::Stuck { error } => self.park(error, now),
        }
        Verdict::Done
    }

    fn complete(&mut self, outcome: Bytes, now: Time) {
        self.state = RecordState::Completed;
        self.outcome = Some(outcome);
        self.keep_until = now + self.ttl;
        self.last_error.clear();
        #[cfg(feature = "recovery")]
        self.recovery.take();
    }

    /// Leaves the call to its next attempt.
    fn release(&mut self, is_unfinished: bool, rules: &Rules, now: Time) {
        self.state = if is_unfinished { RecordState::Unfinished } else { RecordState::Failed };
        self.lease_until = now;
        self.keep_until = now + if is_unfinished { rules.retention } else { self.ttl };
        #[cfg(feature = "recovery")]
        self.schedule_resume(rules);
    }

    #[cfg_attr(not(feature = "recovery"), expect(clippy::unused_self))]
    fn delete(&mut self) -> Verdict {
        #[cfg(feature = "recovery")]
        self.recovery.take();
        Verdict::Delete
    }
}

/// What an attempt knows of the write that was to end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// The call is now in this state.
    Stored(RecordState),
    Deleted,
    NotOwner,
    /// The store failed, or did not answer in time.
    Unconfirmed,
}

/// What the caller of an attempt may hear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// What the handler returned.
    Result,
    /// That too, but as an error that cannot be taken for the call's end.
    NotFinal,
    Parked,
    LeaseLost,
    CommitUnknown,
}

impl Written {
    pub fn of(verdict: Verdict, call: &Call) -> Self {
        match verdict {
            Verdict::Delete => Self::Deleted,
            Verdict::NotOwner => Self::NotOwner,
            Verdict::Done => Self::Stored(call.state),
            #[cfg(feature = "recovery")]
            Verdict::ReleaseCompensation | Verdict::Refused(_) => Self::Stored(call.state),
        }
    }

    /// Under recovery a call goes on without its caller, who therefore hears a final answer only once it is stored.
    pub fn answer(self, ending: &Ending, rules: &Rules) -> Answer {
        let has_outcome = ending.clone().outcome().is_some();
        match self {
            // Our successor's reply is the one that retries will get, so ours must not be heard.
            Self::NotOwner if has_outcome || rules.has_recovery() => Answer::LeaseLost,
            _ if !rules.has_recovery() => Answer::Result,
            Self::Stored(RecordState::Parked) => Answer::Parked,
            _ if matches!(ending, Ending::Failure { .. }) => Answer::NotFinal,
            Self::Unconfirmed => Answer::CommitUnknown,
            _ => Answer::Result,
        }
    }
}
