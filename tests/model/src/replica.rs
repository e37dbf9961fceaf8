//! What a new replica does, for a caller or as a resumer. Each function is one transaction, which locks
//! the record and then the recovery row. It returns `None` if it does not apply.

use crate::flaw::Flaw;
use crate::model::Scenario;
use crate::state::{Answer, Replica, State};
use crate::tables::{
    AttemptId, Delivery, Expiry, Incarnation, Outcome, Record, RecordState, RecoveryRow, RecoveryState,
};

/// How a handler ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Reply,
    Compensate,
    ClientFault,
    /// Any other error, a timeout or a panic.
    Retryable,
}

/// What becomes of the transaction that stores an ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Confirmed,
    AcknowledgementLost,
    /// The replica cannot tell this from a lost acknowledgement.
    RolledBack,
}

impl Scenario {
    /// A caller's first reservation commits the record and the recovery row together.
    pub(crate) fn reserve(&self, state: &mut State) -> Option<()> {
        let expiry = if self.has(Flaw::UnfinishedRecordExpires) { Expiry::Ttl } else { Expiry::Never };
        let call = state.insert_record(Replica::New, expiry, self.incarnations)?;
        if self.has(Flaw::NewCallReplacesOrphan) {
            state.calls.iter_mut().for_each(|older| older.row = None);
        }
        if !self.has(Flaw::RecoveryRowWrittenLater) {
            state.calls[call].row = Some(RecoveryRow::pending(1));
        }
        Some(())
    }

    /// A caller's retry takes a vacant record over, and adopts it if a released replica created it.
    pub(crate) fn retry(&self, state: &mut State) -> Option<()> {
        let call = state.record.filter(Record::can_be_taken_over)?.incarnation;
        // The released replica's attempt counts, or ours would pass for the first and could free the key.
        let earlier = u8::from(!self.has(Flaw::AdoptionCountsAsFirst));
        state.calls[call].row.get_or_insert(RecoveryRow::pending(earlier));
        self.take_over(state, call)
    }

    /// A caller's retry hears the stored outcome.
    pub(crate) fn replay(state: &mut State) -> Option<()> {
        let record = state.record.filter(|record| record.expiry != Expiry::Expired)?;
        state.calls[record.incarnation].history.heard = Some(Answer::Outcome(record.outcome()?));
        Some(())
    }

    /// A resumer looks at a pending row, and runs it only on the record that it was written with.
    pub(crate) fn resume(&self, state: &mut State, call: Incarnation) -> Option<()> {
        let RecoveryState::Pending { .. } = state.calls[call].recovery_state()? else { return None };
        if self.has(Flaw::ResumerRecreatesRecord) && state.record.is_none() {
            state.record = Some(Record::new(call, state.start_attempt(Replica::New, call)?, Expiry::Never));
            return Some(());
        }
        let record =
            if self.has(Flaw::ResumerIgnoresIncarnation) { state.record } else { state.live_record(call) };
        match record.map(|record| record.state) {
            Some(RecordState::Leased) => return None,
            Some(RecordState::Vacant) => return self.take_over(state, call),
            Some(RecordState::Completed(Outcome::Reply)) => state.calls[call].clean_up(),
            None if self.has(Flaw::OrphansDeleted) => state.calls[call].clean_up(),
            Some(RecordState::Completed(Outcome::Error)) | None => {
                state.calls[call].set_recovery_state(RecoveryState::Orphaned);
            }
        }
        Some(())
    }

    /// Counts the attempt before making it, so that a handler that kills its process is parked in the end.
    fn take_over(&self, state: &mut State, call: Incarnation) -> Option<()> {
        let RecoveryState::Pending { attempts } = state.calls[call].recovery_state()? else { return None };
        if attempts >= self.max_attempts {
            state.calls[call].set_recovery_state(RecoveryState::Parked);
            return Some(());
        }
        state.calls[call].set_recovery_state(RecoveryState::Pending { attempts: attempts + 1 });
        let owner = state.start_attempt(Replica::New, call)?;
        let record = state.record.as_mut()?;
        record.owner = Some(owner);
        record.state = RecordState::Leased;
        if !self.has(Flaw::TakeoverKeepsExpiry) {
            record.expiry = Expiry::Never;
        }
        Some(())
    }

    /// Commits a step with its outbox rows. Released replicas run steps the same way, but write no such rows.
    ///
    /// An attempt may run any step whose predecessors are stored, and may end at any point. That covers
    /// every handler without keeping track of where each one is.
    pub(crate) fn step(&self, state: &mut State, id: AttemptId, step: usize) -> Option<()> {
        let attempt = state.attempts[id]?;
        let record = state.record.as_mut()?;
        let may_write = record.is_held_by(id) || self.has(Flaw::StepsNotFenced);
        let is_replayed = record.steps[step] && !self.has(Flaw::StepsNotReplayed);
        if !may_write || is_replayed || record.steps[..step].contains(&false) {
            return None;
        }
        record.steps[step] = true;

        let call = &mut state.calls[attempt.call];
        call.history.step_commits[step] = (call.history.step_commits[step] + 1).min(2);
        call.history.to_undo[step] = attempt.replica == Replica::New || self.holds_released_to_account;
        if attempt.replica == Replica::New {
            call.outbox.compensations[step] = Some(Delivery::Dormant);
            if step == 0 && self.outbox {
                call.outbox.send = Some(Delivery::Untried);
            }
        }
        Some(())
    }

    /// Ends an attempt. Its caller hears a final answer only once that is known to be stored.
    ///
    /// A resumed attempt has no caller, but a retry that hears its outcome as a replay comes to the same.
    pub(crate) fn end(&self, state: &mut State, id: AttemptId, ending: Ending, commit: Commit) -> Option<()> {
        let call = state.attempts[id]?.call;
        let may_write = state.record.is_some_and(|it| it.is_held_by(id) || self.has(Flaw::EndingsNotFenced));
        let stored = if may_write && commit != Commit::RolledBack {
            self.store_ending(state, call, ending)
        } else {
            None
        };

        let history = &mut state.calls[call].history;
        if let Some(answer) = stored {
            history.note_stored(answer, Replica::New);
            if commit == Commit::Confirmed {
                history.heard = Some(answer);
            }
        }
        if self.has(Flaw::AnswerBeforeConfirmation) && ending == Ending::Reply {
            history.heard = Some(Answer::Outcome(Outcome::Reply));
        }
        state.end_attempt(id);
        Some(())
    }

    /// Returns the final answer that it stored, if the ending has one.
    fn store_ending(&self, state: &mut State, call: Incarnation, ending: Ending) -> Option<Answer> {
        let record = state.record.as_mut()?;
        let rows = &mut state.calls[call];
        let is_first = rows.recovery_state() == Some(RecoveryState::Pending { attempts: 1 });
        match ending {
            Ending::Reply => {
                record.state = RecordState::Completed(Outcome::Reply);
                record.expiry = Expiry::Ttl;
                let dormant = rows.outbox.compensations;
                rows.clean_up();
                if self.has(Flaw::ReplyReleasesCompensations) {
                    rows.outbox.compensations = dormant.map(|row| row.and(Some(Delivery::Untried)));
                }
                Some(Answer::Outcome(Outcome::Reply))
            }
            Ending::Compensate => {
                self.start_compensating(state, call);
                Some(Answer::Outcome(Outcome::Error))
            }
            Ending::ClientFault if !record.has_steps() && (is_first || self.has(Flaw::FreeOnAnyAttempt)) => {
                state.record = None;
                rows.clean_up();
                Some(Answer::Rejected)
            }
            Ending::ClientFault => {
                record.state = RecordState::Vacant;
                rows.set_recovery_state(RecoveryState::Parked);
                None
            }
            Ending::Retryable => {
                record.state = RecordState::Vacant;
                None
            }
        }
    }
}
