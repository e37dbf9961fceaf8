//! What a released replica does, after the statements in `runtime/src/sql/records/statements.rs`. It never
//! reads the recovery table, and each write of its own gives the record an ordinary expiry.

use crate::model::Scenario;
use crate::state::{Answer, Replica, State};
use crate::tables::{AttemptId, Expiry, Outcome, Record, RecordState};

/// How an attempt ends on a released replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleasedEnding {
    /// A reply, or an error under `record_errors`.
    Complete(Outcome),
    /// The store did not confirm the reply, and the caller gets it all the same.
    ReplyUnstored,
    /// A client fault, which the caller hears. It frees the record on a first attempt with no step.
    ClientFault,
    Release,
}

impl Scenario {
    /// Inserts the record, or takes it over, even if recovery has parked the call.
    pub(crate) fn released_reserve(&self, state: &mut State) -> Option<()> {
        let Some(record) = state.record else {
            return state.insert_record(Replica::Released, Expiry::Ttl, self.incarnations).map(drop);
        };
        if !record.can_be_taken_over() {
            return None;
        }
        let owner = Some(state.start_attempt(Replica::Released, record.incarnation)?);
        state.record = Some(Record { owner, state: RecordState::Leased, expiry: Expiry::Ttl, ..record });
        Some(())
    }

    /// It does not check the expiry, so it can bring back a record that recovery has seen expired.
    pub(crate) fn released_renew(state: &mut State, id: AttemptId) -> Option<()> {
        let record = state.record.as_mut().filter(|record| record.is_held_by(id))?;
        record.state = RecordState::Leased;
        record.expiry = Expiry::Ttl;
        Some(())
    }

    pub(crate) fn released_end(
        &self,
        state: &mut State,
        id: AttemptId,
        ending: ReleasedEnding,
    ) -> Option<()> {
        let history = &mut state.calls[state.attempts[id]?.call].history;
        let record = state.record.as_mut().filter(|record| record.owner == Some(id))?;
        let mut unstored = None;
        match ending {
            // So that it can be repeated, `complete` also matches a record that is completed.
            ReleasedEnding::Complete(outcome) => {
                record.state = RecordState::Completed(outcome);
                record.expiry = Expiry::Ttl;
                history.note_stored(Answer::Outcome(outcome), Replica::Released);
                history.heard = Some(Answer::Outcome(outcome));
            }
            _ if !record.is_held_by(id) => return None,
            ReleasedEnding::ReplyUnstored => unstored = Some(Answer::Outcome(Outcome::Reply)),
            ReleasedEnding::ClientFault if history.attempts == 1 && !record.has_steps() => {
                state.record = None;
            }
            ReleasedEnding::ClientFault | ReleasedEnding::Release => {
                record.state = RecordState::Vacant;
                record.expiry = Expiry::Ttl;
                unstored = (ending == ReleasedEnding::ClientFault).then_some(Answer::Outcome(Outcome::Error));
            }
        }
        if self.holds_released_to_account {
            history.heard = unstored.or(history.heard);
        }
        state.end_attempt(id);
        Some(())
    }
}
