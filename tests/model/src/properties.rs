//! What must hold in every state, and which states must be reached for that to mean anything.

use onceward::__private::machine::RecordState;
use stateright::Property;

use crate::clock::{self, Deadline};
use crate::history::{Breach, Outcome, Removal};
use crate::model::Scenario;
use crate::outbox::{Compensation, Sent};
use crate::replica::Seen;
use crate::state::{Replica, Slot, State, Token};

pub(crate) const STEPS_COMMIT_ONCE: &str = "no step of a call commits twice";
pub(crate) const ONE_OUTCOME: &str = "an outcome never changes, and a call with a reply is not compensated";
pub(crate) const SUCCESS_IS_NOT_UNDONE: &str =
    "no compensation is sent unless the call has ended with an error";
pub(crate) const COMPENSATIONS_IN_ORDER: &str = "no compensation overtakes its call or a newer compensation";
pub(crate) const STEPS_ARE_UNDONE: &str = "every step of a compensated call is undone";
pub(crate) const ANSWERS_ARE_TRUE: &str = "no caller hears a false final answer";
pub(crate) const NEVER_DROPPED: &str = "an accepted call is finished, resumable or parked";
pub(crate) const RECORD_IS_KEPT: &str = "a record is kept for as long as a retry could repeat an effect";
pub(crate) const ATTEMPTS_ARE_TIMELY: &str =
    "no attempt begins at a call that is held, parked, ended or past a limit";
pub(crate) const RETRIES_DO_NOT_PARK: &str = "no caller's failed retry parks its call";
pub(crate) const OPERATORS_FENCE: &str = "no attempt can write after an operator has acted on its call";
pub(crate) const RECOVERY_IS_EXCLUSIVE: &str = "no replica without recovery holds a call that recovery owns";
pub(crate) const RECORDS_ARE_NOT_CONFUSED: &str = "no request changes the record that has replaced its own";
pub(crate) const BLIND_WRITES_AGREE: &str =
    "an ending that is written without a read does not depend on the record";

pub(crate) fn all(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let mut properties = vec![
        Property::always(STEPS_COMMIT_ONCE, |_, state| avoids(state, Breach::RepeatedStep)),
        Property::always(ONE_OUTCOME, |_, state| has_one_outcome(state)),
        Property::always(SUCCESS_IS_NOT_UNDONE, |_, state| success_is_not_undone(state)),
        Property::always(COMPENSATIONS_IN_ORDER, |_, state| compensations_are_in_order(state)),
        Property::always(STEPS_ARE_UNDONE, |_, state| {
            !is_in(state, RecordState::Compensated) || is_undone(state)
        }),
        Property::always(ANSWERS_ARE_TRUE, |_, state| avoids(state, Breach::FalseAnswer)),
        Property::always(NEVER_DROPPED, is_not_dropped),
        Property::always(RECORD_IS_KEPT, |_, state| record_is_kept(state)),
        Property::always(ATTEMPTS_ARE_TIMELY, |_, state| avoids(state, Breach::UntimelyAttempt)),
        Property::always(RETRIES_DO_NOT_PARK, |_, state| avoids(state, Breach::ParkedByCaller)),
        Property::always(OPERATORS_FENCE, |_, state| avoids(state, Breach::UnfencedAttempt)),
        Property::always(RECOVERY_IS_EXCLUSIVE, |_, state| recovery_is_exclusive(state)),
        Property::always(RECORDS_ARE_NOT_CONFUSED, |_, state| avoids(state, Breach::WrongRecord)),
        Property::always(BLIND_WRITES_AGREE, |_, state| avoids(state, Breach::WrongBlindWrite)),
    ];
    properties.extend(reachable(scenario));
    if scenario.has_replica(Replica::WithRecovery) {
        properties.extend(reachable_with_recovery(scenario));
    }
    properties
}

fn avoids(state: &State, breach: Breach) -> bool {
    state.history.breach != Some(breach)
}

fn is_in(state: &State, wanted: RecordState) -> bool {
    state.record.as_ref().is_some_and(|call| call.state == wanted)
}

fn is_undone(state: &State) -> bool {
    !state.history.to_undo.contains(&true)
}

/// Retries replay the record's outcome, so this is also what keeps their answers true.
fn has_one_outcome(state: &State) -> bool {
    let stored = state.history.stored;
    let is_unchanged = state.record.as_ref().is_none_or(|call| call.outcome == stored.map(Outcome::bytes));
    is_unchanged && !(stored == Some(Outcome::Reply) && state.history.is_given_up)
}

fn success_is_not_undone(state: &State) -> bool {
    !state.outbox.has(Compensation::Released)
        || matches!(state.history.stored, Some(Outcome::Error | Outcome::Cancelled))
}

/// The relay takes pending rows in any order, so a compensation must be the only row that can be sent.
fn compensations_are_in_order(state: &State) -> bool {
    let rows = &state.outbox.compensations;
    rows.iter()
        .position(|row| *row == Some(Compensation::Released))
        .is_none_or(|step| state.outbox.sent.is_none() && rows[step + 1..].iter().all(Option::is_none))
}

fn is_finished(state: &State) -> bool {
    state.history.stored.is_some_and(|outcome| outcome == Outcome::Reply || is_undone(state))
}

fn is_not_dropped(scenario: &Scenario, state: &State) -> bool {
    let history = &state.history;
    let Some(call) = &state.record else {
        let is_written_off = matches!(history.removal, Some(Removal::Freed | Removal::ForgottenByForce));
        return !history.is_accepted || is_written_off || is_finished(state);
    };
    let Some(recovery) = call.recovery else { return !history.is_accepted || is_finished(state) };
    match call.state {
        RecordState::Parked => true,
        RecordState::Compensating => recovery.due_at.is_some(),
        _ => recovery.due_at.is_some() && worker_acts(scenario, state),
    }
}

/// Whether a worker would run or park the call, if every attempt died now.
fn worker_acts(scenario: &Scenario, state: &State) -> bool {
    let mut later = State { attempts: [None; 2], ..state.clone() };
    if let Some(call) = &mut later.record {
        clock::pass(call, Deadline::Lease);
        clock::pass(call, Deadline::Resume);
    }
    scenario.resume(&mut later, Seen::Current);
    later.attempt(Slot::Latest).is_some() || is_in(&later, RecordState::Parked)
}

/// Without its record, a late retry would run the call's steps again.
fn record_is_kept(state: &State) -> bool {
    let history = &state.history;
    let has_ended = history.stored == Some(Outcome::Reply) || history.is_accepted && history.stored.is_some();
    let may_expire = !history.is_accepted || is_finished(state);
    match history.removal {
        None | Some(Removal::Forgotten | Removal::ForgottenByForce) => true,
        Some(Removal::Freed) => !history.has_steps && history.runs <= 1,
        Some(Removal::SweptAfterTtl) => {
            may_expire
                && !history.is_given_up
                && (has_ended || !history.has_steps && (history.stored.is_some() || !history.has_sent_key))
        }
        Some(Removal::SweptAfterRetention) => may_expire,
    }
}

fn recovery_is_exclusive(state: &State) -> bool {
    let Some(call) = state.record.as_ref().filter(|call| call.recovery.is_some()) else { return true };
    [Slot::Latest, Slot::Earlier].into_iter().zip(state.attempts).all(|(slot, attempt)| {
        call.owner != Token::Attempt(slot).owner()
            || attempt.is_none_or(|attempt| attempt.replica == Replica::WithRecovery)
    })
}

fn reachable(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let mut properties = vec![
        Property::sometimes("a caller hears the reply of a later attempt", |_, State { history, .. }| {
            history.runs > 1 && history.stored == Some(Outcome::Reply) && history.is_answered
        }),
        Property::sometimes("an outcome is stored that no caller has heard", |_, State { history, .. }| {
            history.stored == Some(Outcome::Reply) && !history.is_answered
        }),
        Property::sometimes("a caller hears that the key is free again", |_, State { history, .. }| {
            history.removal == Some(Removal::Freed) && history.is_answered
        }),
        Property::sometimes("a completed record is swept after its TTL", |_, State { history, .. }| {
            history.removal == Some(Removal::SweptAfterTtl) && history.stored.is_some()
        }),
        Property::sometimes("an operator forgets a call without force", |_, State { history, .. }| {
            history.removal == Some(Removal::Forgotten)
        }),
    ];
    if scenario.has_replica(Replica::WithoutRecovery) {
        properties.push(Property::sometimes(
            "an unfinished call is swept in the end",
            |_, State { history, .. }| {
                history.removal == Some(Removal::SweptAfterRetention)
                    && history.has_steps
                    && history.stored.is_none()
            },
        ));
    }
    if scenario.replaces_record {
        properties
            .push(Property::sometimes("an attempt outlives its record's replacement", |_, state: &State| {
                state.attempts.iter().flatten().any(|attempt| attempt.is_of_replaced_record)
            }));
    }
    properties
}

fn reachable_with_recovery(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let mut properties = vec![
        Property::sometimes("a call is parked", |_, state| is_in(state, RecordState::Parked)),
        Property::sometimes("a call runs after an operator's resume", |_, state: &State| {
            state.record.as_ref().is_some_and(|call| {
                call.recovery.is_some_and(|recovery| (1..call.attempts).contains(&recovery.counted_from))
            })
        }),
        Property::sometimes(
            "a frozen owner outlives the undoing of every step",
            |scenario: &Scenario, state| {
                let steps = state.record.as_ref().and_then(|call| call.last_step);
                is_in(state, RecordState::Compensated)
                    && steps == scenario.steps.try_into().ok()
                    && state
                        .attempts
                        .iter()
                        .flatten()
                        .any(|it| it.has_committed_step && it.unconfirmed.is_none())
            },
        ),
    ];
    if scenario.outbox {
        properties.push(Property::sometimes("compensations wait for a dead letter", |_, state| {
            is_in(state, RecordState::Compensating) && state.outbox.sent == Some(Sent::Dead)
        }));
    }
    if scenario.deadlines {
        properties.push(Property::sometimes("a call is parked past its TTL", |_, state: &State| {
            is_in(state, RecordState::Parked) && state.history.is_key_forgotten
        }));
    }
    if scenario.has_replica(Replica::WithoutRecovery) {
        properties.push(Property::sometimes("recovery adopts a call that has a step", |_, state: &State| {
            let is_adopted = is_in(state, RecordState::Reserved) && state.history.is_accepted;
            is_adopted && state.history.has_steps && is_undone(state)
        }));
    }
    properties
}
