//! What an operator does. Each command takes the locks that a takeover takes and replaces the owner, so an
//! attempt that is still running can write nothing more.

use crate::flaw::Flaw;
use crate::model::Scenario;
use crate::state::{Answer, Replica, State};
use crate::tables::{Expiry, Incarnation, Outcome, RecordState, RecoveryState};

impl Scenario {
    /// Gives a call another attempt.
    pub(crate) fn operator_resume(&self, state: &mut State, call: Incarnation) -> Option<()> {
        let (RecoveryState::Pending { .. } | RecoveryState::Parked) = state.calls[call].recovery_state()?
        else {
            return None;
        };
        let mut record = state.live_record(call).filter(|record| record.outcome().is_none())?;
        record.owner = None;
        record.state = RecordState::Vacant;
        record.expiry = Expiry::Never;
        state.record = Some(record);
        // Not zero, or the next attempt would pass for the first and could free the key.
        let attempts = u8::from(!self.has(Flaw::OperatorResetsAttempts));
        state.calls[call].set_recovery_state(RecoveryState::Pending { attempts });
        state.calls[call].history.last_taken_by = Some(Replica::New);
        Some(())
    }

    /// Needs the call's own record, for nothing else can show that a released replica has not completed it.
    pub(crate) fn operator_compensate(&self, state: &mut State, call: Incarnation) -> Option<()> {
        if let RecoveryState::Compensating | RecoveryState::Compensated =
            state.calls[call].recovery_state()?
        {
            return None;
        }
        match state.live_record(call) {
            Some(record) if record.outcome() == Some(Outcome::Reply) => return None,
            Some(_) if self.has(Flaw::OperatorKeepsOwner) => {}
            Some(_) => state.record.as_mut()?.owner = None,
            None if self.has(Flaw::OperatorCompensatesWithoutRecord) => {}
            None => return None,
        }
        self.start_compensating(state, call);
        let history = &mut state.calls[call].history;
        history.last_taken_by = Some(Replica::New);
        history.note_stored(Answer::Outcome(Outcome::Error), Replica::New);
        Some(())
    }

    /// Deletes the record, unless its call has a request or undelivered compensations.
    pub(crate) fn operator_forget(&self, state: &mut State) -> Option<()> {
        let call = &mut state.calls[state.record?.incarnation];
        let is_finished = call.row.is_none_or(|row| row.state == RecoveryState::Compensated);
        if !is_finished && !self.has(Flaw::ForgetIgnoresRecovery) {
            return None;
        }
        call.clean_up();
        state.record = None;
        Some(())
    }
}
