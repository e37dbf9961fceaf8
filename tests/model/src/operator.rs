//! An operator's commands, as `Admin::change` runs them.

use onceward::__private::machine::{Event, OperatorAction, RecordState, Verdict};

use crate::clock::NOW;
use crate::history::{Breach, Outcome, Removal};
use crate::model::Scenario;
use crate::state::{State, Token};

/// The methods of `Admin`. `force_compensate` differs from `compensate` only for an orphaned call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Resume,
    ResumePastTtl,
    Compensate,
    Forget,
    ForceForget,
}

impl Command {
    pub(crate) const ALL: [Self; 5] =
        [Self::Resume, Self::ResumePastTtl, Self::Compensate, Self::Forget, Self::ForceForget];
}

impl Scenario {
    pub(crate) fn operate(&self, state: &mut State, command: Command) -> Option<()> {
        let owner = Token::Fresh.owner();
        let action = match command {
            Command::Resume => OperatorAction::Resume { owner, past_ttl: false },
            Command::ResumePastTtl => OperatorAction::Resume { owner, past_ttl: true },
            Command::Compensate => {
                let outcome = Outcome::Cancelled.bytes();
                OperatorAction::Compensate { owner, outcome, error: String::new(), force: false }
            }
            Command::Forget => {
                OperatorAction::Forget { has_compensations: self.has_compensations(state), force: false }
            }
            Command::ForceForget => OperatorAction::Forget { has_compensations: false, force: true },
        };
        let mut call = state.record.take()?;
        match call.apply(Event::Operator(action), NOW) {
            Verdict::Refused(_) => return None,
            Verdict::Delete if command == Command::ForceForget => state.delete(Removal::ForgottenByForce),
            Verdict::Delete => state.delete(Removal::Forgotten),
            _ => {
                let is_unfenced = call.state == RecordState::Reserved && call.owner != owner;
                state.history.breach_if(is_unfenced, Breach::UnfencedAttempt);
                if command == Command::ResumePastTtl && call.retry_until.is_none() {
                    (state.history.has_sent_key, state.history.is_key_forgotten) = (false, false);
                }
                self.advance_and_commit(state, call);
            }
        }
        Some(())
    }
}
