//! The life of a reserve call, as a pure function: [`Call::apply`] takes an event and the time, changes the call, and gives a
//! verdict. It reads no clock and no database, so its tests need neither, and `tests/model` can try every order of events on it.
//!
//! A handler may have acted remotely however it ends. So a failed attempt is released and not forgotten: its fingerprint and
//! its steps stay, and only the same request may try again.
//!
//! Fencing rests on one rule. Whoever changes a call that is not their own also replaces its owner, and an attempt can write
//! only while it is the owner and the call is reserved.
//!
//! A remote system remembers an idempotency key for a limited time, which we take to be the call's TTL. A later attempt that sent
//! it the key again could have a second effect there. So a call that may send a key again has a deadline, `retry_until`.
//!
//! The rules that hold only under `recovery` are in the file of that name and in `waiting`. What an operator may do is in `operator`.

#![allow(missing_docs, reason = "it is public for the model alone")]

mod ending;
#[cfg(feature = "admin")]
mod operator;
#[cfg(feature = "recovery")]
mod recovery;
#[cfg(all(test, feature = "recovery"))]
mod tests;
#[cfg(feature = "recovery")]
mod waiting;

use std::time::Duration;

use bytes::Bytes;

pub use self::ending::{Answer, Effects, End, Ending, StepsDone, Written};
#[cfg(feature = "admin")]
pub use self::operator::{Objection, OperatorAction};
#[cfg(feature = "recovery")]
pub use self::recovery::{Linked, OperationState, Recovery, RecoveryRules};
#[cfg(feature = "recovery")]
pub use self::waiting::{
    CancelCause, CancelState, Cancellation, EventState, PendingWait, Reached, Signalled, StoredEvent, Wait,
    WaitEnd, WaitId,
};
use crate::dedup::Versions;
use crate::format::{RecordState, RecoveryId, Time};
use crate::store::Owner;

/// A call as its store holds it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub state: RecordState,
    pub owner: Owner,
    /// How many have begun. Each is counted first, so that a handler which kills its process is stopped in the end.
    pub attempts: u32,
    /// That of the handler which began it.
    pub version: u32,
    /// The order of the last step that has committed, and whether a `remote` has no result, as of when the call was read.
    pub last_step: Option<u32>,
    pub has_unresolved_remote: bool,
    /// No attempt begins from then on. Each sets it first, in case it dies, and lifts it if it ends with no key left to send again.
    pub retry_until: Option<Time>,
    /// Whether an attempt has died or used `key_for`. No later one can lift `retry_until` then.
    pub has_sent_key: bool,
    pub created_at: Time,
    pub lease_until: Time,
    /// When the record expires, unless recovery owns it.
    pub keep_until: Time,
    pub ttl: Duration,
    pub outcome: Option<Bytes>,
    /// For operators.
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
    /// How long after an attempt that sent a key the last may begin, so that it ends before a remote forgets that key.
    pub retry_for: Duration,
    pub versions: Versions,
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
    #[cfg(feature = "admin")]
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
    #[cfg(feature = "admin")]
    Refused(Objection),
}

impl Call {
    /// The call of a key that had no record, as its first attempt reserves it.
    pub fn first(owner: Owner, rules: &Rules, now: Time) -> Self {
        Self {
            state: RecordState::Reserved,
            owner,
            attempts: 1,
            version: rules.versions.current,
            last_step: None,
            has_unresolved_remote: false,
            retry_until: Some(now + rules.retry_for),
            has_sent_key: false,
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
            #[cfg(feature = "admin")]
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
        #[cfg(feature = "recovery")]
        self.wake(by, rules, now);
        let is_unseen = matches!(by, Claimant::Caller { replacing } if replacing != self.owner);
        if is_unseen || !self.is_open() || !rules.versions.contains(self.version) {
            return Verdict::NotOwner;
        }
        #[cfg(feature = "recovery")]
        if !self.recovery_admits(by, rules, now) {
            return Verdict::NotOwner;
        }
        if self.is_held(now) {
            return Verdict::NotOwner;
        } else if self.state == RecordState::Reserved {
            self.has_sent_key = true;
            "LEASE_LOST: the attempt never ended: its process died, stalled or lost the database"
                .clone_into(&mut self.last_error);
        }
        (self.owner, self.ttl) = (owner, rules.ttl);
        if self.is_past_ttl(now) || self.has_spent_its_attempts(rules) {
            self.park(self.last_error.clone(), rules, now);
            return Verdict::NotOwner;
        }
        let first = Self::first(owner, rules, now);
        self.state = RecordState::Reserved;
        self.attempts = self.attempts.saturating_add(1);
        self.lease_until = first.lease_until;
        self.keep_until = first.keep_until;
        self.retry_until = self.retry_until.or(first.retry_until);
        #[cfg(feature = "recovery")]
        self.begin_recovering_attempt(by, rules);
        Verdict::Done
    }

    /// Whether the call has no outcome, and is not parked.
    fn is_open(&self) -> bool {
        matches!(self.state, RecordState::Reserved | RecordState::Failed | RecordState::Unfinished)
            && self.outcome.is_none()
    }

    fn is_past_ttl(&self, now: Time) -> bool {
        self.retry_until.is_some_and(|deadline| now >= deadline)
    }

    /// Only recovery limits a call's attempts.
    #[cfg(not(feature = "recovery"))]
    #[expect(clippy::unused_self)]
    fn has_spent_its_attempts(&self, _: &Rules) -> bool {
        false
    }

    #[cfg_attr(not(feature = "recovery"), expect(unused_variables))]
    fn end(
        &mut self,
        End { ending, effects, is_counted, has_compensations, rules, .. }: End,
        now: Time,
    ) -> Verdict {
        let has_steps = self.last_step.is_some() || effects.steps != StepsDone::None;
        let is_unresolved = self.has_unresolved_remote || effects.has_unresolved_remote;
        // An earlier attempt may have acted remotely in ways that we cannot see.
        let is_untouched = self.attempts == 1 && !has_steps && !effects.has_sent_key;
        // A step that is still on its way could add a compensation just after we have looked for one.
        let has_nothing_to_undo =
            !has_compensations && !is_unresolved && effects.steps != StepsDone::MayYetCommit;
        self.has_sent_key |= effects.has_sent_key;
        if !self.has_sent_key && !is_unresolved {
            self.retry_until = None;
        }
        #[cfg(feature = "recovery")]
        let (ending, is_untouched) = self.as_operation(ending, is_untouched, has_steps);
        match ending {
            Ending::Reply(outcome) => self.complete(outcome, now),
            Ending::ClientFault { is_recorded: false, .. } | Ending::NotRun if is_untouched => {
                return self.delete();
            }
            Ending::NotRun => {
                self.attempts -= 1;
                self.release(has_steps, &rules, now);
            }
            Ending::ClientFault { outcome, is_recorded: true, .. }
                if rules.has_recovery() && has_nothing_to_undo =>
            {
                self.complete(outcome, now);
            }
            // After a client fault it is safe neither to finish the call nor to undo it.
            Ending::ClientFault { error, .. } | Ending::Stuck { error } if rules.has_recovery() => {
                self.park(error, &rules, now);
            }
            #[cfg(feature = "recovery")]
            Ending::Failure { error } if rules.has_recovery() => {
                self.fail(error, is_counted, effects, &rules, now);
            }
            #[cfg(feature = "recovery")]
            Ending::Compensate { outcome, error } if rules.has_recovery() => {
                self.compensate(outcome, error, now);
            }
            // With no effect that a later attempt could contradict, the request may yet succeed, as with new credentials.
            Ending::ClientFault { is_recorded: false, error, .. } if !has_steps && !self.has_sent_key => {
                self.last_error = error;
                self.release(false, &rules, now);
            }
            Ending::ClientFault { outcome, .. } | Ending::Compensate { outcome, .. } if !has_steps => {
                self.complete(outcome, now);
            }
            Ending::ClientFault { outcome, error, .. } => {
                self.turn_down(RecordState::Unfinished, outcome, error, &rules, now);
            }
            Ending::Compensate { outcome, error } => {
                self.turn_down(RecordState::Compensated, outcome, error, &rules, now);
            }
            // Only `reach_wait` suspends a call, so this one is left as after a failure.
            #[cfg(feature = "recovery")]
            Ending::Waiting { .. } => self.release(has_steps, &rules, now),
            Ending::Failure { error } | Ending::Stuck { error } => {
                self.last_error = error;
                self.release(has_steps, &rules, now);
            }
        }
        Verdict::Done
    }

    fn complete(&mut self, outcome: Bytes, now: Time) {
        self.state = RecordState::Completed;
        self.outcome = Some(outcome);
        self.lease_until = now;
        self.keep_until = now + self.ttl;
        self.last_error.clear();
        #[cfg(feature = "recovery")]
        if let Some(recovery) = self.recovery.take().filter(Recovery::outlives_its_caller) {
            // Its caller has long gone, and may come back for the outcome much later.
            self.keep_until = now + recovery.retention;
        }
    }

    /// Ends a call that has steps with an error. Were its key forgotten soon, a late retry would run those again.
    fn turn_down(&mut self, state: RecordState, outcome: Bytes, error: String, rules: &Rules, now: Time) {
        self.state = state;
        self.outcome = Some(outcome);
        self.keep_until = now + rules.retention;
        self.last_error = error;
    }

    /// Leaves the call to its next attempt.
    fn release(&mut self, has_steps: bool, rules: &Rules, now: Time) {
        let is_unfinished = has_steps || self.has_sent_key || rules.has_recovery();
        self.state = if is_unfinished { RecordState::Unfinished } else { RecordState::Failed };
        self.lease_until = now;
        self.keep_until = now + if is_unfinished { rules.retention } else { self.ttl };
        #[cfg(feature = "recovery")]
        self.schedule_resume(rules);
    }

    /// Leaves the call to an operator.
    fn park(&mut self, error: String, rules: &Rules, now: Time) {
        self.state = RecordState::Parked;
        self.lease_until = now;
        self.keep_until = now + rules.retention;
        self.last_error = error;
        #[cfg(feature = "recovery")]
        self.recovery.iter_mut().for_each(|recovery| recovery.due_at = recovery.resume_to_cancel_at(now));
    }

    #[cfg_attr(not(feature = "recovery"), expect(clippy::unused_self))]
    fn delete(&mut self) -> Verdict {
        #[cfg(feature = "recovery")]
        self.recovery.take();
        Verdict::Delete
    }
}
