//! The protocol passes, each flaw fails, and each known limit has a trace.
//!
//! `--nocapture` shows the number of states in each scenario, and the trace that exposes each flaw.

mod flaws;
mod limits;
mod protocol;

use crate::Scenario;

/// One call with everything that it can do, among new replicas alone.
const NEW_REPLICAS: Scenario = Scenario {
    steps: 2,
    incarnations: 1,
    retries_replacement: false,
    max_attempts: 3,
    outbox: true,
    released: false,
    holds_released_to_account: false,
    flaw: None,
};

/// The same call, which released replicas serve too.
const MIXED_REPLICAS: Scenario = Scenario { released: true, max_attempts: 2, ..NEW_REPLICAS };

/// A shorter call, whose record can be deleted and created again.
const REPLACED_RECORD: Scenario = Scenario { steps: 1, incarnations: 2, outbox: false, ..MIXED_REPLICAS };
