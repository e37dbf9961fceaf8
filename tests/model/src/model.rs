//! The bounds of a run, and every action that the checker may take next.

use onceward::__private::machine::{RecordState, StepsDone};
use stateright::{Model, Property};

use crate::clock::{self, Deadline};
use crate::flaw::Flaw;
use crate::operator::Command;
use crate::outbox::{Compensation, RelayEvent};
use crate::properties;
use crate::replica::{Commit, Handler, Seen};
use crate::state::{Attempt, Replica, Slot, State, Token};
use crate::store::Age;

/// Who takes part in a run, and how far it goes. The number of states multiplies with each, so the quick
/// tests check a few small scenarios in place of one large one.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// The kinds of replica that a caller may reach.
    pub replicas: &'static [Replica],
    /// How many steps the handler has, one or two. Under `recovery` each adds a compensation.
    pub steps: usize,
    /// How many attempts a call gets before it is parked.
    pub max_attempts: u32,
    /// How many attempts the checker follows a call through, operators' resumes included.
    pub attempt_bound: u32,
    /// Whether the first step also sends an outbox call, under `recovery`.
    pub outbox: bool,
    /// Whether a worker must wait for `resume_after`, attempts use `key_for`, and a remote can forget that key.
    pub deadlines: bool,
    /// Whether the key is used again, any number of times, after its record is deleted.
    pub replaces_record: bool,
    /// The mistake to make, if any.
    pub flaw: Option<Flaw>,
}

/// One transaction or event, as a trace shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A caller reaches a replica, and the key has no record.
    Reserve(Replica),
    /// A caller reaches a replica, which asks for the record.
    Retry(Replica, Seen),
    /// Recovery's worker asks for the record.
    Resume(Seen),
    /// An attempt takes a key for a remote system.
    KeyFor(Slot),
    /// An attempt commits the step with this index.
    Step(Slot, usize),
    /// An attempt ends, knowing this much of its own steps.
    End(Slot, Handler, StepsDone, Commit),
    /// An attempt writes its ending again after a lost acknowledgement.
    RepeatEnd(Slot),
    /// An attempt's process dies.
    Crash(Slot),
    /// One of the call's deadlines comes.
    Pass(Deadline),
    /// The sweep, or a caller, deletes the record if it has expired at this age.
    Sweep(Age),
    /// A replica moves the call's compensation on.
    Advance,
    /// Something happens to one of the call's outbox rows.
    Relay(RelayEvent),
    /// An operator acts on the call.
    Operator(Command),
}

impl Scenario {
    pub(crate) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub(crate) fn has_replica(&self, replica: Replica) -> bool {
        self.replicas.contains(&replica)
    }

    fn attempt_actions(&self, slot: Slot, attempt: Attempt, actions: &mut Vec<Action>) {
        use Handler::{ClientFault, Compensate, Failure, NotRun, RecordedFault, Reply, Stuck};

        actions.push(Action::Crash(slot));
        actions.extend((0..self.steps).map(|step| Action::Step(slot, step)));
        if attempt.unconfirmed.is_some() {
            return actions.push(Action::RepeatEnd(slot));
        }
        actions.extend(self.deadlines.then_some(Action::KeyFor(slot)));
        let steps = if attempt.has_committed_step { StepsDone::Committed } else { StepsDone::None };
        for handler in [Reply, ClientFault, RecordedFault, Failure, NotRun, Compensate, Stuck] {
            let has_run = !matches!(handler, NotRun | Stuck);
            if !has_run && (attempt.has_committed_step || attempt.has_used_key_for) {
                continue;
            }
            for commit in [Commit::Confirmed, Commit::AcknowledgementLost, Commit::RolledBack] {
                actions.push(Action::End(slot, handler, steps, commit));
            }
            // The attempt has not heard the fate of a step's COMMIT, whether or not that step is stored.
            if has_run {
                actions.push(Action::End(slot, handler, StepsDone::MayYetCommit, Commit::Confirmed));
            }
        }
    }

    fn record_actions(&self, state: &State, actions: &mut Vec<Action>) {
        let seen: &[_] =
            if self.replaces_record { &[Seen::Current, Seen::Replaced] } else { &[Seen::Current] };
        for &seen in seen {
            actions.extend(self.replicas.iter().map(|&replica| Action::Retry(replica, seen)));
            actions.extend(self.has_replica(Replica::WithRecovery).then_some(Action::Resume(seen)));
        }
        actions.extend([
            Action::Pass(Deadline::Lease),
            Action::Sweep(Age::Ttl),
            Action::Sweep(Age::Retention),
        ]);
        if self.deadlines {
            actions.extend([Deadline::Resume, Deadline::Park].map(Action::Pass));
        }
        actions.extend(Command::ALL.map(Action::Operator));
        if state.record.as_ref().is_some_and(|call| call.state == RecordState::Compensating) {
            actions.push(Action::Advance);
        }
        if state.outbox.sent.is_some() {
            actions.extend([RelayEvent::Try, RelayEvent::Deliver, RelayEvent::GiveUp].map(Action::Relay));
        }
        if state.outbox.has(Compensation::Released) {
            actions
                .extend((0..self.steps).map(|step| Action::Relay(RelayEvent::DeliverCompensation { step })));
        }
    }

    /// Returns `None` if the action does not apply, and `state` must then be thrown away.
    fn apply(&self, state: &mut State, action: Action) -> Option<()> {
        match action {
            Action::Reserve(replica) => self.reserve(state, replica),
            Action::Retry(replica, seen) => self.retry(state, replica, seen)?,
            Action::Resume(seen) => self.resume(state, seen)?,
            Action::Step(slot, step) => self.step(state, slot, step)?,
            Action::End(slot, handler, steps, commit) => self.end(state, slot, handler, steps, commit)?,
            Action::RepeatEnd(slot) => self.repeat_end(state, slot)?,
            Action::Crash(slot) => state.end_attempt(slot),
            Action::KeyFor(slot) => state.attempt(slot)?.has_used_key_for = true,
            Action::Pass(deadline) => {
                let (call, history) = (state.record.as_mut()?, &mut state.history);
                history.is_key_forgotten |= deadline == Deadline::Park && history.has_sent_key;
                clock::pass(call, deadline);
            }
            Action::Sweep(age) => self.sweep(state, age)?,
            Action::Advance => {
                let call = state.record.take()?;
                self.advance_and_commit(state, call);
            }
            Action::Relay(event) => state.relay(event)?,
            Action::Operator(command) => self.operate(state, command)?,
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
        if state.record.is_some() {
            self.record_actions(state, actions);
        } else if state.history.removal.is_none() || self.replaces_record {
            actions.extend(self.replicas.iter().copied().map(Action::Reserve));
        } else {
            // With no record and none to come, the machine has nothing more to decide.
            return;
        }
        for (slot, attempt) in [Slot::Latest, Slot::Earlier].into_iter().zip(state.attempts) {
            if let Some(attempt) = attempt {
                self.attempt_actions(slot, attempt, actions);
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        self.apply(&mut next, action)?;
        next.rename(Token::Fresh, Token::Nobody);
        if let Some(call) = &mut next.record {
            clock::normalize(call);
        }
        (next != *state).then_some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        let attempts = state.record.as_ref().map_or(0, |call| call.attempts);
        attempts.max(state.history.runs) <= self.attempt_bound
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self)
    }
}
