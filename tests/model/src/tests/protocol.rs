//! Every state that the runtime's machine can reach.

use std::time::Instant;

use stateright::{Checker, Expectation, HasDiscoveries, Model};

use super::{DEADLINES, MIXED_REPLICAS, REPLACED_RECORD, WITH_RECOVERY, WITHOUT_RECOVERY, trace};
use crate::Scenario;

fn check(scenario: Scenario) {
    let started = Instant::now();
    let checker = scenario.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{} states in {:.1?}: {scenario:?}", checker.unique_state_count(), started.elapsed());
    for property in scenario.properties().iter().filter(|it| it.expectation == Expectation::Always) {
        if let Some(path) = checker.discovery(property.name) {
            panic!("\"{}\" is broken by {:?}", property.name, trace(&scenario, property.name, path));
        }
    }
    checker.assert_properties();
}

#[test]
fn holds_with_recovery() {
    check(WITH_RECOVERY);
}

#[test]
fn holds_without_recovery() {
    check(WITHOUT_RECOVERY);
}

#[test]
fn holds_when_only_some_replicas_have_recovery() {
    check(MIXED_REPLICAS);
}

#[test]
fn holds_when_the_record_is_replaced() {
    check(REPLACED_RECORD);
}

#[test]
fn holds_as_deadlines_pass() {
    check(DEADLINES);
}

#[test]
#[ignore = "takes minutes"]
fn holds_with_everything_at_once() {
    check(Scenario { outbox: true, deadlines: true, ..REPLACED_RECORD });
}
