//! The machine's rules for what an operator may do to a call.

use bytes::Bytes;

use super::{Call, Verdict};
#[cfg(feature = "recovery")]
use crate::format::cipher::layout::code_of_outcome;
use crate::format::{RecordState, Time};
use crate::store::Owner;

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
    HasEnded,
    Waiting,
    NotRecovering,
    NoCompensations,
    Orphaned,
    Compensating,
    PastTtl,
    MayHaveSucceeded,
    PastPointOfNoReturn,
    HasRequest,
    HasCompensations,
}

impl Call {
    pub(super) fn obey(&mut self, action: OperatorAction, now: Time) -> Result<Verdict, Objection> {
        let is_compensating = matches!(self.state, RecordState::Compensating | RecordState::Compensated);
        match action {
            OperatorAction::Resume { .. } if is_compensating => return Err(Objection::Compensating),
            OperatorAction::Resume { owner, past_ttl } => self.resume(owner, past_ttl, now)?,
            // As when the operator asks again, after a lost answer.
            OperatorAction::Compensate { .. } if is_compensating => {}
            OperatorAction::Compensate { owner, outcome, error, force } => {
                self.give_up(owner, outcome, error, force, now)?;
            }
            OperatorAction::Forget { force: false, .. }
                if self.recovery_id().is_some() && !is_compensating && self.outcome.is_none() =>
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

    /// Lets the call run again as soon as any attempt at it has stopped. Under recovery a worker runs it, with `max_attempts`
    /// afresh. Otherwise only its caller's retry can.
    fn resume(&mut self, owner: Owner, past_ttl: bool, now: Time) -> Result<(), Objection> {
        #[cfg(feature = "recovery")]
        if self.recovery.is_some_and(|recovery| recovery.is_orphan) {
            return Err(Objection::Orphaned);
        }
        if self.state == RecordState::Waiting {
            return Err(Objection::Waiting);
        } else if !self.is_open() && self.state != RecordState::Parked {
            return Err(Objection::HasEnded);
        } else if self.is_past_ttl(now) {
            // The next attempt sets a new deadline.
            self.retry_until.take_if(|_| past_ttl).ok_or(Objection::PastTtl)?;
        } else if self.recovery_id().is_none() {
            return Err(Objection::NotRecovering);
        }
        #[cfg(feature = "recovery")]
        if let Some(recovery) = &mut self.recovery {
            // The attempts go on being counted. Otherwise the next would pass for the first, and could free the key.
            recovery.counted_from = self.attempts;
            recovery.resumes = 0;
            recovery.was_resumed_to_cancel = false;
            recovery.due_at = Some(now);
        }
        // A lease stays, so that the next attempt begins only once a running one has seen that it is lost.
        self.owner = owner;
        if self.state == RecordState::Parked {
            self.state = RecordState::Unfinished;
        }
        Ok(())
    }

    /// Ends the call with `outcome`, unless it has one. Without recovery nothing is sent, so `force` says that the operator has
    /// undone the call by hand.
    #[cfg_attr(not(feature = "recovery"), expect(unused_variables))]
    fn give_up(
        &mut self,
        owner: Owner,
        outcome: Bytes,
        error: String,
        force: bool,
        now: Time,
    ) -> Result<(), Objection> {
        #[cfg(feature = "recovery")]
        if let Some(recovery) = self.recovery {
            let has_failed =
                self.outcome.as_deref().and_then(code_of_outcome).is_some_and(|code| code != tonic::Code::Ok);
            if recovery.is_orphan && !has_failed && !force {
                return Err(Objection::MayHaveSucceeded);
            } else if recovery.cancel == super::CancelState::Passed && !force {
                return Err(Objection::PastPointOfNoReturn);
            }
            self.owner = owner;
            self.compensate(outcome, error, now);
            return Ok(());
        }
        if matches!(self.state, RecordState::Completed | RecordState::Spent) {
            return Err(Objection::HasEnded);
        } else if !force {
            return Err(Objection::NoCompensations);
        }
        self.owner = owner;
        self.state = RecordState::Compensated;
        self.outcome.get_or_insert(outcome);
        self.last_error = error;
        Ok(())
    }
}
