//! The machine's rules for a call that recovery owns: when it is resumed or parked, how it is compensated, and what an operator
//! may do to it.

use std::time::Duration;

use bytes::Bytes;

use super::{Call, Claimant, Rules, Verdict};
use crate::format::{Outcome, RecordState, RecoveryId, Time};
use crate::store::Owner;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// What recovery keeps of a call beside its record and its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recovery {
    pub id: RecoveryId,
    /// When a replica next looks at the call. A parked call has no such time.
    pub due_at: Option<Time>,
    /// When its compensation began.
    pub changed_at: Time,
    /// How many attempts had been made when an operator last resumed it. They do not count towards `max_attempts`.
    pub counted_from: u32,
    /// How many attempts since then had no caller. Each doubles the wait for the next.
    pub resumes: u32,
    /// No attempt begins after this. It is `park_after` from the first attempt, or from an operator's override.
    pub park_at: Time,
    pub park_after: Duration,
    /// How long the record is kept once the call is compensated.
    pub retention: Duration,
    /// Whether a replica of release 0.1 deleted its record or ended it, without recovery. Its steps could then run twice.
    pub is_orphan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecoveryRules {
    pub resume_after: Duration,
    pub max_attempts: u32,
    /// How long after the first attempt the last may begin, so that it ends before a remote forgets `key_for`.
    pub park_after: Duration,
    /// The id that the call gets, if this attempt is the one that saves its request.
    pub new_id: RecoveryId,
}

/// What a call's steps have written to the outbox, and is still there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Linked {
    /// Calls that they sent, or compensations that have been released. A dead letter counts.
    pub has_undelivered: bool,
    pub has_dormant: bool,
}

/// Each `owner` is one that no attempt has.
#[derive(Clone, Debug)]
pub enum OperatorAction {
    Resume { owner: Owner, past_ttl: bool },
    Compensate { owner: Owner, outcome: Bytes, error: String, force: bool },
    Forget { has_compensations: bool, force: bool },
}

/// Why an operator's action is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    NotRecovering,
    Orphaned,
    Compensating,
    PastTtl,
    MayHaveSucceeded,
    HasRequest,
    HasCompensations,
}

impl Call {
    /// Gives the call to recovery, if `rules` have that. Any attempts that it has had without recovery count as one.
    pub fn adopt(&mut self, rules: &Rules) {
        self.recovery = rules.recovery.map(|RecoveryRules { new_id, park_after, .. }| Recovery {
            id: new_id,
            due_at: None,
            changed_at: self.created_at,
            counted_from: self.attempts.saturating_sub(1),
            resumes: 0,
            park_at: self.created_at + park_after,
            park_after,
            retention: rules.retention,
            is_orphan: false,
        });
        self.schedule_resume(rules);
    }

    /// Whether one more attempt may begin, as far as recovery is concerned. It parks a call that may have no more.
    pub(super) fn recovery_admits(&mut self, owner: Owner, by: Claimant, rules: &Rules, now: Time) -> bool {
        let is_held = self.is_held(now);
        if self.recovery.is_none() && !is_held && matches!(by, Claimant::Caller { .. }) {
            self.adopt(rules);
        }
        let (Some(recovery), Some(rules)) = (&mut self.recovery, rules.recovery) else {
            // A replica without recovery would add no compensations, and a worker's call has been forgotten.
            return self.recovery.is_none() && matches!(by, Claimant::Caller { .. });
        };
        let attempts = self.attempts.saturating_sub(recovery.counted_from);
        // An operator who has just resumed the call does not mean it to wait.
        let quiet_at = if attempts == 0 { self.lease_until } else { self.lease_until + rules.resume_after };
        match by {
            Claimant::Worker(id) if id != recovery.id => return false,
            _ if is_held => {
                recovery.due_at = Some(quiet_at);
                return false;
            }
            _ => {}
        }
        if self.state == RecordState::Reserved && attempts > 0 {
            "the attempt never ended: its process died, stalled or lost the database"
                .clone_into(&mut self.last_error);
        }
        if attempts >= rules.max_attempts || now >= recovery.park_at {
            self.owner = owner;
            self.park(self.last_error.clone(), now);
            return false;
        }
        if let Claimant::Worker(_) = by {
            if attempts > 0 && now < quiet_at {
                recovery.due_at = Some(quiet_at.min(recovery.park_at));
                return false;
            }
            recovery.resumes = recovery.resumes.saturating_add(1);
        }
        true
    }

    /// Has a worker look at the call a while after its lease ends. That wait doubles with each resume, up to an hour.
    pub(super) fn schedule_resume(&mut self, rules: &Rules) {
        let (Some(recovery), Some(RecoveryRules { resume_after, .. })) = (&mut self.recovery, rules.recovery)
        else {
            return;
        };
        let wait =
            resume_after.saturating_mul(2_u32.saturating_pow(recovery.resumes)).min(resume_after.max(HOUR));
        recovery.due_at = Some((self.lease_until + wait).min(recovery.park_at.max(self.lease_until)));
    }

    /// Leaves the call to be resumed, unless that was its last attempt.
    pub(super) fn fail(&mut self, error: String, rules: &Rules, now: Time) {
        let counted_from = self.recovery.map_or(0, |recovery| recovery.counted_from);
        if rules
            .recovery
            .is_some_and(|rules| self.attempts.saturating_sub(counted_from) >= rules.max_attempts)
        {
            return self.park(error, now);
        }
        self.last_error = error;
        self.release(true, rules, now);
    }

    pub(super) fn park(&mut self, error: String, now: Time) {
        self.state = RecordState::Parked;
        self.lease_until = now;
        self.last_error = error;
        self.recovery.iter_mut().for_each(|recovery| recovery.due_at = None);
    }

    /// Ends the call with `outcome`, unless it has one, and begins its compensation.
    pub(super) fn compensate(&mut self, outcome: Bytes, error: String, now: Time) {
        self.state = RecordState::Compensating;
        self.outcome.get_or_insert(outcome);
        self.last_error = error;
        if let Some(recovery) = &mut self.recovery {
            recovery.changed_at = now;
            recovery.due_at = Some(now);
        }
    }

    /// The compensations go newest first, one at a time, and only once all that the steps sent has left the outbox.
    pub(super) fn advance(&mut self, Linked { has_undelivered, has_dormant }: Linked, now: Time) -> Verdict {
        let Some(recovery) = self.recovery.as_mut().filter(|_| self.state == RecordState::Compensating)
        else {
            return Verdict::NotOwner;
        };
        if !has_undelivered && !has_dormant {
            // Were the key forgotten soon, a late retry would run again and the remote replay its refunded charge.
            self.keep_until = now + recovery.retention;
            self.state = RecordState::Compensated;
            self.recovery = None;
            return Verdict::Done;
        }
        // The longer it has taken, the less often we look.
        let wait = (now.since(recovery.changed_at) / 4).clamp(Duration::from_millis(100), HOUR / 60);
        recovery.due_at = Some(now + wait);
        if has_undelivered { Verdict::Done } else { Verdict::ReleaseCompensation }
    }

    pub(super) fn obey(&mut self, action: OperatorAction, now: Time) -> Result<Verdict, Objection> {
        let is_compensating = matches!(self.state, RecordState::Compensating | RecordState::Compensated);
        match action {
            OperatorAction::Resume { .. } if is_compensating => return Err(Objection::Compensating),
            OperatorAction::Resume { owner, past_ttl } => self.resume(owner, past_ttl, now)?,
            // As when the operator asks again, after a lost answer.
            OperatorAction::Compensate { .. } if is_compensating => {}
            OperatorAction::Compensate { owner, outcome, error, force } => {
                let has_failed = self.outcome.as_ref().and_then(Outcome::decode).is_some();
                if self.recovery.ok_or(Objection::NotRecovering)?.is_orphan && !has_failed && !force {
                    return Err(Objection::MayHaveSucceeded);
                }
                self.owner = owner;
                self.compensate(outcome, error, now);
            }
            OperatorAction::Forget { force: false, .. }
                if self.recovery.is_some() && !is_compensating && self.outcome.is_none() =>
            {
                return Err(Objection::HasRequest);
            }
            OperatorAction::Forget { force: false, has_compensations: true } => {
                return Err(Objection::HasCompensations);
            }
            OperatorAction::Forget { .. } => return Ok(self.delete()),
        }
        Ok(Verdict::Done)
    }

    /// Has a worker run the call as soon as any attempt at it has stopped, with `max_attempts` afresh.
    fn resume(&mut self, owner: Owner, past_ttl: bool, now: Time) -> Result<(), Objection> {
        let recovery = self.recovery.as_mut().ok_or(Objection::NotRecovering)?;
        if recovery.is_orphan {
            return Err(Objection::Orphaned);
        } else if now >= recovery.park_at && !past_ttl {
            return Err(Objection::PastTtl);
        } else if now >= recovery.park_at {
            recovery.park_at = now + recovery.park_after;
        }
        // The attempts go on being counted. Otherwise the next would pass for the first, and could free the key.
        recovery.counted_from = self.attempts;
        recovery.resumes = 0;
        recovery.due_at = Some(now);
        // A lease stays, so that the next attempt begins only once a running one has seen that it is lost.
        self.owner = owner;
        if self.state == RecordState::Parked {
            self.state = RecordState::Unfinished;
        }
        Ok(())
    }
}
