//! What must hold in every state, and which states must be reached for that to mean anything.

use stateright::Property;

use crate::model::Scenario;
use crate::state::{ATTEMPTS, Answer, Call, Replica, State};
use crate::tables::{Delivery, Incarnation, Outcome, RecordState, RecoveryState};

pub(crate) const STEPS_COMMIT_ONCE: &str = "no step of a call commits twice";
pub(crate) const ONE_OUTCOME: &str = "no call is both completed with a reply and compensated";
pub(crate) const SUCCESS_IS_NOT_UNDONE: &str = "no compensation is sent for a call that succeeded";
pub(crate) const COMPENSATIONS_IN_ORDER: &str = "no compensation overtakes its call or a newer compensation";
pub(crate) const STEPS_ARE_UNDONE: &str = "every step of a compensated call is undone";
pub(crate) const ANSWERS_ARE_TRUE: &str = "no caller hears a false final answer";
pub(crate) const REQUEST_IS_ERASED: &str = "no request is stored once a new replica has stored an outcome";
pub(crate) const NEVER_DROPPED: &str = "an accepted call is finished, resumable or shown";
pub(crate) const RECORD_IS_KEPT: &str = "only a released replica loses the record of an unfinished call";

pub(crate) fn all(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let mut properties = vec![
        Property::always(STEPS_COMMIT_ONCE, |_, state: &State| {
            state.calls.iter().all(|call| !call.history.step_commits.contains(&2))
        }),
        Property::always(ONE_OUTCOME, |_, state: &State| {
            !state.calls.iter().any(|call| call.history.succeeded && call.history.compensated)
        }),
        Property::always(SUCCESS_IS_NOT_UNDONE, |_, state: &State| {
            state.calls.iter().all(success_is_not_undone)
        }),
        Property::always(COMPENSATIONS_IN_ORDER, |_, state: &State| {
            state.calls.iter().all(compensations_are_in_order)
        }),
        Property::always(STEPS_ARE_UNDONE, |_, state: &State| {
            !state.calls.iter().any(|call| is_compensated(call) && call.history.to_undo.contains(&true))
        }),
        Property::always(ANSWERS_ARE_TRUE, |_, state: &State| state.calls.iter().all(answer_is_true)),
        Property::always(REQUEST_IS_ERASED, |_, state: &State| state.calls.iter().all(request_is_erased)),
        Property::always(NEVER_DROPPED, |scenario, state: &State| {
            (0..state.calls.len()).all(|call| is_not_dropped(scenario, state, call))
        }),
        Property::always(RECORD_IS_KEPT, |_, state: &State| {
            (0..state.calls.len()).all(|call| record_is_kept(state, call))
        }),
    ];
    properties.extend(reachable(scenario));
    properties
}

/// Whether the row has been released to the relay, and not yet delivered.
fn is_being_sent(row: Option<Delivery>) -> bool {
    row.is_some_and(|row| row != Delivery::Dormant)
}

fn is_compensated(call: &Call) -> bool {
    call.recovery_state() == Some(RecoveryState::Compensated)
}

fn success_is_not_undone(call: &Call) -> bool {
    let succeeded = call.history.succeeded || call.history.heard == Some(Answer::Outcome(Outcome::Reply));
    !(succeeded && call.outbox.compensations.into_iter().any(is_being_sent))
}

/// The relay takes pending rows in any order, so a compensation must be the only one that can be sent.
fn compensations_are_in_order(call: &Call) -> bool {
    let rows = &call.outbox.compensations;
    rows.iter()
        .position(|row| is_being_sent(*row))
        .is_none_or(|step| call.outbox.send.is_none() && rows[step + 1..].iter().all(Option::is_none))
}

/// This is checked in every later state too, so an answer also fails if what was stored changes.
fn answer_is_true(call: &Call) -> bool {
    let history = &call.history;
    let may_have_had_effect = history.attempts > 1 || history.step_commits.iter().any(|&commits| commits > 0);
    history.heard.is_none_or(|heard| {
        history.stored.is_some_and(|(stored, _)| stored == heard)
            && !(heard == Answer::Rejected && may_have_had_effect)
    })
}

fn request_is_erased(call: &Call) -> bool {
    !(matches!(call.history.stored, Some((_, Replica::New))) && call.row.is_some_and(|row| row.has_request))
}

fn is_not_dropped(scenario: &Scenario, state: &State, call: Incarnation) -> bool {
    let Call { row, outbox, history } = &state.calls[call];
    let Some(row) = row else {
        let is_finished = match history.stored {
            Some((Answer::Outcome(Outcome::Error), _)) => {
                history.compensated && outbox.compensations.iter().all(Option::is_none)
            }
            Some(_) => true,
            None => false,
        };
        return is_finished || !history.accepted;
    };
    match row.state {
        RecoveryState::Pending { .. } => row.has_request && resumer_acts(scenario, state, call),
        RecoveryState::Parked => row.has_request,
        RecoveryState::Orphaned | RecoveryState::Compensating | RecoveryState::Compensated => true,
    }
}

/// Whether a resumer would run, park, orphan or clean up the call, if every attempt died now.
fn resumer_acts(scenario: &Scenario, state: &State, call: Incarnation) -> bool {
    let mut abandoned = state.clone();
    (0..ATTEMPTS).for_each(|id| abandoned.end_attempt(id));
    if let Some(record) = abandoned.record.as_mut().filter(|record| record.state == RecordState::Leased) {
        record.state = RecordState::Vacant;
    }
    scenario.resume(&mut abandoned, call).is_some()
}

/// Without its record, a late retry would run the call's steps again.
fn record_is_kept(state: &State, call: Incarnation) -> bool {
    let rows = &state.calls[call];
    rows.row.is_none()
        || is_compensated(rows)
        || rows.history.last_taken_by == Some(Replica::Released)
        || state.live_record(call).is_some()
}

fn reachable(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let mut properties = vec![
        Property::sometimes("a caller hears the reply of a later attempt", |_, state: &State| {
            let reply = Some(Answer::Outcome(Outcome::Reply));
            state.calls.iter().any(|call| call.history.attempts > 1 && call.history.heard == reply)
        }),
        Property::sometimes("an outcome is stored that no caller has heard", |_, state: &State| {
            state.calls.iter().any(|call| call.history.succeeded && call.history.heard.is_none())
        }),
        Property::sometimes("a client fault frees the key", |_, state: &State| {
            state.calls.iter().any(|call| call.history.heard == Some(Answer::Rejected))
        }),
        Property::sometimes("a call is parked", |_, state: &State| {
            state.calls.iter().any(|call| call.recovery_state() == Some(RecoveryState::Parked))
        }),
        Property::sometimes(
            "a frozen owner outlives the undoing of every step",
            |scenario: &Scenario, state| {
                let undone =
                    |call: &Call| is_compensated(call) && call.history.step_commits[scenario.steps - 1] == 1;
                state.attempts.iter().flatten().any(|attempt| undone(&state.calls[attempt.call]))
            },
        ),
    ];
    if scenario.outbox {
        properties.push(Property::sometimes("compensations wait for a dead letter", |_, state: &State| {
            state
                .calls
                .iter()
                .any(|call| call.history.compensated && call.outbox.send == Some(Delivery::Dead))
        }));
    }
    if scenario.released {
        properties.extend([
            Property::sometimes("a call is orphaned", |_, state: &State| {
                state.calls.iter().any(|call| call.recovery_state() == Some(RecoveryState::Orphaned))
            }),
            Property::sometimes(
                "rows are cleaned up after a released replica's reply",
                |_, state: &State| {
                    let reply = Some((Answer::Outcome(Outcome::Reply), Replica::Released));
                    state
                        .calls
                        .iter()
                        .any(|it| it.history.accepted && it.history.stored == reply && it.row.is_none())
                },
            ),
        ]);
    }
    if scenario.incarnations > 1 {
        properties.push(Property::sometimes(
            "an attempt outlives its record's replacement",
            |_, state: &State| {
                let current = state.record.map(|record| record.incarnation);
                state.attempts.iter().flatten().any(|attempt| current > Some(attempt.call))
            },
        ));
    }
    properties
}
