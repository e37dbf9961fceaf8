//! The machine's rules for a call that recovery owns: when it is resumed or parked, and how it is compensated.

use std::time::Duration;

use bytes::Bytes;

use super::{Call, CancelState, Claimant, Effects, Ending, PendingWait, Rules, Verdict};
use crate::format::{RecordState, RecoveryId, Time};

const HOUR: Duration = Duration::from_secs(60 * 60);

/// What recovery keeps of a call beside its record and its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recovery {
    pub id: RecoveryId,
    /// When a replica next looks at the call. A parked call has no such time, unless it is to be cancelled.
    pub due_at: Option<Time>,
    /// When its compensation began.
    pub changed_at: Time,
    /// How many attempts do not count towards `max_attempts`: callers' that failed, and all before an operator last resumed it.
    pub counted_from: u32,
    /// How many attempts have had no caller, since an operator last resumed it. Each doubles the wait for the next.
    pub resumes: u32,
    /// How long the record is kept once the call is compensated.
    pub retention: Duration,
    /// Whether a replica of release 0.1 deleted its record or ended it, without recovery. Its steps could then run twice.
    pub is_orphan: bool,
    pub wait: Option<PendingWait>,
    /// Whether it has ever been suspended at a wait.
    pub has_waited: bool,
    pub cancel: CancelState,
    /// When it is cancelled by itself, if that is still allowed.
    pub cancel_at: Option<Time>,
    /// Whether it was parked, and has had its one more attempt to get to where it is cancelled.
    pub was_resumed_to_cancel: bool,
    pub operation: OperationState,
}

/// Whether a call is a long-running operation, and whether anyone has been told its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperationState {
    None,
    Unannounced,
    Announced,
}

impl Recovery {
    /// Whether its caller may come back for the outcome long after the call has ended.
    pub fn outlives_its_caller(&self) -> bool {
        self.has_waited || self.operation != OperationState::None
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecoveryRules {
    pub resume_after: Duration,
    pub max_attempts: u32,
    pub is_cancellable: bool,
    pub cancel_after: Option<Duration>,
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

impl Call {
    /// Gives the call to recovery, if `rules` have that. Of its attempts so far, only one that has not ended counts.
    pub fn adopt(&mut self, rules: &Rules) {
        self.recovery =
            rules.recovery.map(|RecoveryRules { new_id, is_cancellable, cancel_after, .. }| Recovery {
                id: new_id,
                due_at: None,
                changed_at: self.created_at,
                counted_from: self.attempts.saturating_sub((self.state == RecordState::Reserved).into()),
                resumes: 0,
                retention: rules.retention,
                is_orphan: false,
                wait: None,
                has_waited: false,
                cancel: if is_cancellable { CancelState::Allowed } else { CancelState::Forbidden },
                cancel_at: cancel_after.map(|after| self.created_at + after),
                was_resumed_to_cancel: false,
                operation: OperationState::None,
            });
        self.schedule_resume(rules);
    }

    /// Whether the claimant may run or park the call, as far as recovery is concerned.
    pub(super) fn recovery_admits(&mut self, by: Claimant, rules: &Rules, now: Time) -> bool {
        let is_held = self.is_held(now);
        if self.recovery.is_none() && !is_held && matches!(by, Claimant::Caller { .. }) {
            self.adopt(rules);
        }
        let is_to_park = self.is_past_ttl(now) || self.has_spent_its_attempts(rules);
        let (Some(recovery), Some(rules)) = (&mut self.recovery, rules.recovery) else {
            // A replica without recovery would add no compensations, and a worker's call has been forgotten.
            return self.recovery.is_none() && matches!(by, Claimant::Caller { .. });
        };
        // The call fell due by a lease that its attempt has since renewed. An operator's resume does not mean it to wait.
        let has_counted_attempt = self.attempts > recovery.counted_from;
        let quiet_at =
            if has_counted_attempt { self.lease_until + rules.resume_after } else { self.lease_until };
        match by {
            Claimant::Worker(id) if id != recovery.id => return false,
            _ if is_held => recovery.due_at = Some(quiet_at),
            Claimant::Worker(_) if has_counted_attempt && now < quiet_at && !is_to_park => {
                recovery.due_at = Some(self.retry_until.map_or(quiet_at, |deadline| deadline.min(quiet_at)));
            }
            _ => return true,
        }
        false
    }

    pub(super) fn has_spent_its_attempts(&self, rules: &Rules) -> bool {
        self.recovery.zip(rules.recovery).is_some_and(|(recovery, rules)| {
            let allowed = if recovery.was_resumed_to_cancel { 1 } else { rules.max_attempts };
            self.attempts.saturating_sub(recovery.counted_from) >= allowed
        })
    }

    pub(super) fn begin_recovering_attempt(&mut self, by: Claimant, rules: &Rules) {
        if let (Some(recovery), Claimant::Worker(_)) = (&mut self.recovery, by)
            && self.attempts > recovery.counted_from
        {
            recovery.resumes = recovery.resumes.saturating_add(1);
        }
        self.schedule_resume(rules);
    }

    /// Has a worker look at the call a while after its lease ends. That wait doubles with each resume, up to an hour.
    pub(super) fn schedule_resume(&mut self, rules: &Rules) {
        let (Some(recovery), Some(RecoveryRules { resume_after, .. })) = (&mut self.recovery, rules.recovery)
        else {
            return;
        };
        let wait =
            resume_after.saturating_mul(2_u32.saturating_pow(recovery.resumes)).min(resume_after.max(HOUR));
        let latest = self.retry_until.unwrap_or(Time(i64::MAX)).max(self.lease_until);
        recovery.due_at = Some((self.lease_until + wait).min(latest));
    }

    /// Gives an attempt's ending, and whether that may free the key, as they hold for a long-running operation.
    ///
    /// Whoever knows an operation's name polls it until it is done. So its key is not freed, and a client fault is its result if it
    /// has done nothing. After any effect that fault parks it like another call, since its caller would take an error to mean no effect.
    pub(super) fn as_operation(
        &self,
        mut ending: Ending,
        is_untouched: bool,
        has_steps: bool,
    ) -> (Ending, bool) {
        let may_free = match self.recovery.map_or(OperationState::None, |recovery| recovery.operation) {
            OperationState::None => return (ending, is_untouched),
            OperationState::Unannounced => is_untouched,
            OperationState::Announced => false,
        };
        if let Ending::ClientFault { is_recorded, .. } = &mut ending {
            *is_recorded |= !may_free && !has_steps && !self.has_sent_key;
        }
        (ending, may_free)
    }

    /// Leaves the call to be resumed, unless that was its last attempt.
    pub(super) fn fail(
        &mut self,
        error: String,
        is_counted: bool,
        effects: Effects,
        rules: &Rules,
        now: Time,
    ) {
        match &mut self.recovery {
            // An operation may take many timeouts' worth of steps. So one that has got further starts its count and its backoff again.
            Some(recovery) if effects.has_new_result && recovery.operation != OperationState::None => {
                (recovery.counted_from, recovery.resumes) = (self.attempts, 0);
            }
            Some(recovery) if !is_counted => recovery.counted_from = recovery.counted_from.saturating_add(1),
            _ => {}
        }
        if self.has_spent_its_attempts(rules) {
            return self.park(error, rules, now);
        }
        self.last_error = error;
        self.release(true, rules, now);
    }

    /// Ends the call with `outcome`, unless it has one, and begins its compensation.
    pub(super) fn compensate(&mut self, outcome: Bytes, error: String, now: Time) {
        self.state = RecordState::Compensating;
        self.outcome.get_or_insert(outcome);
        self.last_error = error;
        if let Some(recovery) = &mut self.recovery {
            recovery.changed_at = now;
            recovery.wait = None;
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
        // It is next looked at once the outbox has delivered what it waits for.
        recovery.due_at = Some(now);
        if has_undelivered { Verdict::Done } else { Verdict::ReleaseCompensation }
    }
}
