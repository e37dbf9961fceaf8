//! Every state of the protocol as designed.

use stateright::{Checker, Model};

use super::{MIXED_REPLICAS, NEW_REPLICAS, REPLACED_RECORD};
use crate::Scenario;

fn check(scenario: Scenario) {
    let checker = scenario.checker().spawn_bfs().join();
    println!("{} states in {scenario:?}", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn holds_among_new_replicas() {
    check(NEW_REPLICAS);
}

#[test]
fn holds_beside_released_replicas() {
    check(MIXED_REPLICAS);
}

#[test]
fn holds_when_the_record_is_replaced() {
    check(REPLACED_RECORD);
}

#[test]
#[ignore = "takes about ten seconds"]
fn holds_when_the_replacement_is_retried_too() {
    check(Scenario { retries_replacement: true, ..REPLACED_RECORD });
}
