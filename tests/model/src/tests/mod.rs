//! The protocol passes, and each flaw fails.
//!
//! `--nocapture` shows the number of states in each scenario, and the trace that exposes each flaw.

mod flaws;
mod protocol;

use stateright::{Model, Path};

use crate::Replica::{WithRecovery, WithoutRecovery};
use crate::{Action, Scenario, State};

/// One call with two steps and an outbox call, among replicas that all have `recovery`.
const WITH_RECOVERY: Scenario = Scenario {
    replicas: &[WithRecovery],
    steps: 2,
    max_attempts: 2,
    attempt_bound: 3,
    outbox: true,
    deadlines: false,
    replaces_record: false,
    flaw: None,
};

const WITHOUT_RECOVERY: Scenario =
    Scenario { replicas: &[WithoutRecovery], outbox: false, replaces_record: true, ..WITH_RECOVERY };

/// The deploy that switches `recovery` on or off.
const MIXED_REPLICAS: Scenario =
    Scenario { replicas: &[WithRecovery, WithoutRecovery], outbox: false, ..WITH_RECOVERY };

/// A shorter call, whose record can be deleted and created again.
const REPLACED_RECORD: Scenario =
    Scenario { steps: 1, attempt_bound: 2, replaces_record: true, ..MIXED_REPLICAS };

/// A shorter call, which a worker must wait for, and which can grow too old to run.
const DEADLINES: Scenario = Scenario { steps: 1, attempt_bound: 2, deadlines: true, ..MIXED_REPLICAS };

/// The actions up to the first state that breaks `property`. The checker's path can go on past that state.
fn trace(scenario: &Scenario, property: &'static str, path: Path<State, Action>) -> Vec<Action> {
    let holds = scenario.property(property).condition;
    path.into_vec()
        .into_iter()
        .map_while(|(state, action)| action.filter(|_| holds(scenario, &state)))
        .collect()
}
