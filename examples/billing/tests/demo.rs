//! The demo checks what it shows, so running it is the test.

use std::process::Command;

#[test]
fn the_demo_passes_its_own_checks() {
    let output = Command::new(env!("CARGO_BIN_EXE_billing")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
