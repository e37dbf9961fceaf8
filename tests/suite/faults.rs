//! The fault test passes the real thing, and catches services that are wrong on purpose.

use std::process::Command;

/// Whether a short run on SQLite passes, and its report.
fn run(arguments: &[&str]) -> (bool, String) {
    let mut faults = Command::new(env!("CARGO_BIN_EXE_faults"));
    let output =
        faults.args(["run", "--engine=sqlite", "--operations=300"]).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// Returns the report.
fn assert_caught(flaw: &str, broken: &[&str]) -> String {
    let (passed, report) = run(&["--faults=0", "--flaw", flaw]);
    assert!(!passed, "{report}");
    for claim in broken {
        assert!(report.contains(&format!("FAILED {claim}")), "{report}");
    }
    report
}

#[test]
#[ignore = "needs a free processor"]
fn onceward_passes() {
    let (passed, report) = run(&["--faults=13"]);
    assert!(passed, "{report}");
}

#[test]
fn a_service_with_no_dedup_is_caught() {
    assert_caught("no-dedup", &["every key has at most one effect", "all OK and recorded answers"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_stores_its_record_after_the_commit_is_caught() {
    assert_caught("record-after-commit", &["every key has at most one effect"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_whose_tenants_share_their_keys_is_caught() {
    assert_caught("shared-keys", &["no tenant sees another's reply", "every OK has exactly the effect"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_calls_another_before_its_commit_is_caught() {
    assert_caught("direct-call", &["a call reaches each service once"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_leaves_out_its_order_keys_is_caught() {
    assert_caught("unordered", &["ordered calls arrive in commit order"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_does_not_finish_a_resumed_call_is_caught() {
    assert_caught("stops-after-first-step", &["a call with recovery is never left half done"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_lacks_a_compensation_is_caught() {
    assert_caught("missing-compensation", &["a compensated call is wholly undone"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_compensates_for_a_passing_failure_is_caught() {
    assert_caught("compensates-too-soon", &["nothing is undone unless"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_server_that_stalls_is_caught_and_says_what_it_waits_for() {
    let report = assert_caught("holds-the-pool", &["every server serves soon"]);
    assert!(
        report.contains("4 of 4 connections in use") && report.contains("s: holding the pool"),
        "{report}"
    );
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_whose_hanging_calls_hold_up_the_healthy_is_caught() {
    assert_caught("one-attempt-at-a-time", &["healthy calls leave the outbox"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_trusts_a_signal_which_was_too_late_is_caught() {
    assert_caught("trusts-every-signal", &["a wait ends as its signal's sender was told"]);
}

#[test]
#[ignore = "takes up to a minute"]
fn a_service_that_has_no_point_of_no_return_is_caught() {
    assert_caught("no-point-of-no-return", &["no call passes its point of no return"]);
}
