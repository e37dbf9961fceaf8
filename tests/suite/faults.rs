//! The fault test passes the real thing, and catches services that are wrong on purpose.

use std::process::Command;

/// Whether a short run on SQLite passes, and its report.
fn run(arguments: &[&str]) -> (bool, String) {
    let mut faults = Command::new(env!("CARGO_BIN_EXE_faults"));
    let output =
        faults.args(["run", "--engine=sqlite", "--operations=300"]).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn assert_caught(flaw: &str, broken: &[&str]) {
    let (passed, report) = run(&["--faults=0", "--flaw", flaw]);
    assert!(!passed, "{report}");
    for claim in broken {
        assert!(report.contains(&format!("FAILED {claim}")), "{report}");
    }
}

#[test]
fn onceward_passes() {
    let (passed, report) = run(&["--faults=9"]);
    assert!(passed, "{report}");
}

#[test]
fn a_service_with_no_dedup_is_caught() {
    assert_caught("no-dedup", &["every key has at most one effect", "all OK and recorded answers"]);
}

#[test]
fn a_service_that_stores_its_record_after_the_commit_is_caught() {
    assert_caught("record-after-commit", &["every key has at most one effect"]);
}

#[test]
fn a_service_whose_tenants_share_their_keys_is_caught() {
    assert_caught("shared-keys", &["no tenant sees another's reply", "every OK has exactly the effect"]);
}
