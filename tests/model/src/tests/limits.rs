//! Traces that the protocol allows, and that someone who relies on it might not expect.

use stateright::Model;

use super::{MIXED_REPLICAS, NEW_REPLICAS, REPLACED_RECORD};
use crate::Action::{
    self, Advance, Crash, End, LeaseRunsOut, RecordExpires, ReleasedEnd, ReleasedReserve, Reserve, Resume,
    Retry, Step, Sweep,
};
use crate::properties::{ANSWERS_ARE_TRUE, STEPS_ARE_UNDONE, SUCCESS_IS_NOT_UNDONE};
use crate::released::ReleasedEnding;
use crate::replica::{
    Commit::{AcknowledgementLost, Confirmed},
    Ending,
};
use crate::tables::{Delivery, Outcome, RecoveryRow, RecoveryState};
use crate::{Scenario, State};

const STRICT: Scenario = Scenario { holds_released_to_account: true, ..MIXED_REPLICAS };

/// A new replica commits the first step and fails. The caller's retry reaches a released replica.
const HANDED_OVER: &[Action] = &[Reserve, Step(0, 0), End(0, Ending::Retryable, Confirmed), ReleasedReserve];

fn run(scenario: Scenario, trace: &[&[Action]]) -> State {
    trace.concat().into_iter().fold(State::default(), |state, action| {
        scenario
            .next_state(&state, action)
            .unwrap_or_else(|| panic!("{action:?} does not apply to {state:#?}"))
    })
}

fn holds(property: &'static str, state: &State) -> bool {
    (STRICT.property(property).condition)(&STRICT, state)
}

#[test]
fn a_reply_that_a_released_replica_did_not_store_can_be_compensated() {
    let replied = [ReleasedEnd(0, ReleasedEnding::ReplyUnstored), LeaseRunsOut];
    let compensated = [Resume(0), End(0, Ending::Compensate, AcknowledgementLost), Advance(0)];
    assert!(!holds(SUCCESS_IS_NOT_UNDONE, &run(STRICT, &[HANDED_OVER, &replied, &compensated])));
}

#[test]
fn a_call_that_a_released_replica_declined_can_still_succeed() {
    let declined = [ReleasedEnd(0, ReleasedEnding::ClientFault)];
    let resumed = [Resume(0), End(0, Ending::Reply, AcknowledgementLost)];
    let state = run(STRICT, &[HANDED_OVER, &declined, &resumed]);
    assert!(state.calls[0].history.succeeded);
    assert!(!holds(ANSWERS_ARE_TRUE, &state));
}

#[test]
fn a_step_that_a_released_replica_committed_is_not_undone() {
    let adopted = [ReleasedReserve, Step(0, 0), ReleasedEnd(0, ReleasedEnding::Release), Retry];
    let compensated = [End(0, Ending::Compensate, Confirmed), Advance(0)];
    assert!(!holds(STEPS_ARE_UNDONE, &run(STRICT, &[&adopted, &compensated])));
}

/// Once the record is lost, a retry is a new call. Recovery finishes that one beside the orphan.
#[test]
fn a_retry_of_an_orphaned_call_repeats_its_steps() {
    let orphaned = [ReleasedEnd(0, ReleasedEnding::Release), RecordExpires, Sweep, Resume(0)];
    let retried = [Reserve, Crash(0), LeaseRunsOut, Resume(1), Step(0, 0)];
    let state = run(REPLACED_RECORD, &[HANDED_OVER, &orphaned, &retried]);
    assert_eq!(state.calls[0].recovery_state(), Some(RecoveryState::Orphaned));
    assert!(state.calls.iter().all(|call| call.history.step_commits[0] == 1));
}

/// Resumers look only at pending rows, so nothing cleans this one up.
#[test]
fn a_parked_call_that_a_released_replica_completes_keeps_its_request() {
    let parked = [Reserve, Step(0, 0), End(0, Ending::ClientFault, Confirmed)];
    let completed = [ReleasedReserve, ReleasedEnd(0, ReleasedEnding::Complete(Outcome::Reply))];
    let state = run(MIXED_REPLICAS, &[&parked, &completed]);
    assert_eq!(state.calls[0].row, Some(RecoveryRow { state: RecoveryState::Parked, has_request: true }));
    for action in
        [Resume(0), Action::OperatorResume(0), Action::OperatorCompensate(0), Action::OperatorForget]
    {
        assert_eq!(MIXED_REPLICAS.next_state(&state, action), None);
    }
}

/// So the receiver of a compensation must accept one for a call that it has never seen.
#[test]
fn a_compensation_is_sent_for_an_outbox_call_that_was_withdrawn() {
    let state =
        run(NEW_REPLICAS, &[&[Reserve, Step(0, 0), End(0, Ending::Compensate, Confirmed), Advance(0)]]);
    assert_eq!(state.calls[0].outbox.send, None);
    assert_eq!(state.calls[0].outbox.compensations[0], Some(Delivery::Untried));
}
