//! The bounds of a run, and every action that the checker may take next.

use stateright::{Model, Property};

use crate::flaw::Flaw;
use crate::outbox::{Message, RelayEvent};
use crate::properties;
use crate::released::ReleasedEnding;
use crate::replica::{Commit, Ending};
use crate::state::{Replica, State};
use crate::tables::{AttemptId, Delivery, Expiry, Incarnation, Outcome, RecordState, RecoveryState};

/// Who takes part in a run, and how far it goes. The number of states multiplies with each, so the quick
/// tests check a few small scenarios in place of one large one.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate switches, set by name")]
pub struct Scenario {
    /// How many steps the handler has, one or two. Each adds a compensation.
    pub steps: usize,
    /// How many records the key may have, one after the other.
    pub incarnations: usize,
    /// Whether a record that replaces another gets more than one attempt.
    pub retries_replacement: bool,
    /// How many attempts a call gets before it is parked.
    pub max_attempts: u8,
    /// Whether the first step also sends an outbox call.
    pub outbox: bool,
    /// Whether released replicas serve the key too.
    pub released: bool,
    /// Whether the properties also cover a released replica's steps and unstored answers. They then fail.
    pub holds_released_to_account: bool,
    /// The mistake to make, if any.
    pub flaw: Option<Flaw>,
}

/// One transaction or event, as a trace shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A caller reaches a new replica, and the key has no record.
    Reserve,
    /// A caller reaches a new replica, and the record is vacant.
    Retry,
    /// A caller reaches any replica, and the record is completed.
    Replay,
    /// A resumer looks at a call's recovery row.
    Resume(Incarnation),
    /// An attempt commits the step with this index.
    Step(AttemptId, usize),
    /// An attempt ends on a new replica.
    End(AttemptId, Ending, Commit),
    /// An attempt's process dies, or it finds that it has lost the record.
    Crash(AttemptId),
    /// The lease runs out, whether or not its owner is alive.
    LeaseRunsOut,
    /// The record's expiry passes.
    RecordExpires,
    /// Any replica's sweep, or a caller, deletes the expired record with its steps.
    Sweep,
    /// A replica moves a call's compensation on.
    Advance(Incarnation),
    /// Something happens to one of a call's outbox rows.
    Relay(Incarnation, Message, RelayEvent),
    /// `calls resume`.
    OperatorResume(Incarnation),
    /// `calls compensate`.
    OperatorCompensate(Incarnation),
    /// `calls forget`, not forced.
    OperatorForget,
    /// A caller reaches a released replica, and the record is missing or vacant.
    ReleasedReserve,
    /// A released replica renews an attempt's lease.
    ReleasedRenew(AttemptId),
    /// An attempt ends on a released replica.
    ReleasedEnd(AttemptId, ReleasedEnding),
}

impl Scenario {
    pub(crate) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn attempt_actions(&self, id: AttemptId, replica: Replica, actions: &mut Vec<Action>) {
        actions.push(Action::Crash(id));
        actions.extend((0..self.steps).map(|step| Action::Step(id, step)));
        match replica {
            Replica::New => {
                for ending in [Ending::Reply, Ending::Compensate, Ending::ClientFault, Ending::Retryable] {
                    let commits = [Commit::Confirmed, Commit::AcknowledgementLost, Commit::RolledBack];
                    actions.extend(commits.map(|commit| Action::End(id, ending, commit)));
                }
            }
            Replica::Released => {
                let endings = [
                    ReleasedEnding::Complete(Outcome::Reply),
                    ReleasedEnding::Complete(Outcome::Error),
                    ReleasedEnding::ReplyUnstored,
                    ReleasedEnding::ClientFault,
                    ReleasedEnding::Release,
                ];
                actions.push(Action::ReleasedRenew(id));
                actions.extend(endings.map(|ending| Action::ReleasedEnd(id, ending)));
            }
        }
    }

    /// Returns `None` if the action does not apply, and `state` must then be thrown away.
    fn apply(&self, state: &mut State, action: Action) -> Option<()> {
        match action {
            Action::Reserve => self.reserve(state)?,
            Action::Retry => self.retry(state)?,
            Action::Replay => Self::replay(state)?,
            Action::Resume(call) => self.resume(state, call)?,
            Action::Step(id, step) => self.step(state, id, step)?,
            Action::End(id, ending, commit) => self.end(state, id, ending, commit)?,
            Action::Crash(id) => state.end_attempt(id),
            Action::LeaseRunsOut => {
                state.record.as_mut().filter(|it| it.state == RecordState::Leased)?.state =
                    RecordState::Vacant;
            }
            Action::RecordExpires => {
                // The expiry is counted from the end of the lease.
                let record = state.record.as_mut().filter(|it| it.state != RecordState::Leased)?;
                record.expiry = (record.expiry == Expiry::Ttl).then_some(Expiry::Expired)?;
            }
            Action::Sweep => {
                let early = self.has(Flaw::SweepTimeNotPostponed);
                let record = state.record.take_if(|it| {
                    it.expiry == Expiry::Expired
                        || early && it.state == RecordState::Vacant && !it.has_steps()
                })?;
                state.calls[record.incarnation].row.take_if(|row| row.state == RecoveryState::Compensated);
            }
            Action::Advance(call) => self.advance(state, call)?,
            Action::Relay(call, message, event) => Self::relay(state, call, message, event)?,
            Action::OperatorResume(call) => self.operator_resume(state, call)?,
            Action::OperatorCompensate(call) => self.operator_compensate(state, call)?,
            Action::OperatorForget => self.operator_forget(state)?,
            Action::ReleasedReserve => self.released_reserve(state)?,
            Action::ReleasedRenew(id) => Self::released_renew(state, id)?,
            Action::ReleasedEnd(id, ending) => self.released_end(state, id, ending)?,
        }
        Some(())
    }
}

impl Model for Scenario {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        use Action::{LeaseRunsOut, OperatorForget, RecordExpires, Replay, Retry, Sweep};

        match state.record {
            None => actions.push(Action::Reserve),
            Some(_) => actions.extend([Retry, Replay, LeaseRunsOut, RecordExpires, Sweep, OperatorForget]),
        }
        if self.released {
            actions.push(Action::ReleasedReserve);
        }
        for (id, attempt) in state.attempts.iter().enumerate() {
            if let Some(attempt) = attempt {
                self.attempt_actions(id, attempt.replica, actions);
            }
        }
        for (call, rows) in state.calls.iter().enumerate() {
            if rows.row.is_some() {
                let on_row =
                    [Action::Resume, Action::Advance, Action::OperatorResume, Action::OperatorCompensate];
                actions.extend(on_row.map(|action| action(call)));
            }
            let compensations =
                (0..self.steps).map(|step| (Message::Compensation { step }, rows.outbox.compensations[step]));
            for (message, row) in compensations.chain([(Message::Send, rows.outbox.send)]) {
                if row.is_some_and(|row| row != Delivery::Dormant) {
                    let events = [RelayEvent::Try, RelayEvent::Deliver, RelayEvent::GiveUp];
                    actions.extend(events.map(|event| Action::Relay(call, message, event)));
                }
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        self.apply(&mut next, action)?;
        Some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        self.retries_replacement || state.calls.iter().skip(1).all(|call| call.history.attempts == 1)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self)
    }
}
