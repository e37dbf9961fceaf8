//! Each wrong handler is caught, at the first point that can show its mistake. `points.rs` passes their mended twins.

use onceward_tests::Engine;

use super::{MENDED, Mistake, Variant, assert_fails};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_outside_tx() {
    // On SQLite such a write waits for the handler's own transaction, and fails with no crash at all.
    let verdict = Variant { engine: Engine::Postgres, ..MENDED }.with(Mistake::WriteOutsideTx).give();
    assert_fails(verdict, "a crash before the commit of Give, then a retry", "the stock");
}

#[test]
fn a_write_outside_a_step() {
    let run = "a crash before the commit of the step \"hold item\", then a retry";
    assert_fails(MENDED.with(Mistake::WriteOutsideStep).sell(), run, "the stock");
}

#[test]
fn a_message_that_is_sent_outside_the_outbox() {
    let run = "a crash after the call of receipt, then a retry";
    assert_fails(MENDED.with(Mistake::SendOutsideOutbox).give(), run, "the messages");
}

#[test]
fn a_random_remote_key() {
    let wrong = MENDED.with(Mistake::RandomRemoteKey);
    assert_fails(wrong.sell(), "a crash after the call of Charge, then a retry", "the charges");
    assert_fails(wrong.pay_out(), "a crash after the call of payout, then a retry", "the payments");
}

#[test]
fn a_price_that_is_read_outside_a_step() {
    let wrong = MENDED.with(Mistake::PriceReadOutsideStep);
    let problem = "the request to Charge changed under one key: it was {2: 2500, ";
    assert_fails(wrong.sell(), "a crash before the call of Charge, then a retry", problem);
    let problem = "the request to payout changed under one key: it was 2500, and then 2600";
    assert_fails(wrong.pay_out(), "a crash before the call of payout, then a retry", problem);
}

#[test]
fn a_choice_of_step_that_changes() {
    let failure = MENDED.with(Mistake::StepChosenByPrice).sell().unwrap_err().to_string();
    // The manual shows this failure, whole, with its long line wrapped.
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(include_str!("../../../docs/testing.md")).contains(&words(&failure)), "{failure}");
}

#[test]
fn a_random_step_name() {
    let failure = MENDED.with(Mistake::RandomStepName).sell().unwrap_err();
    assert!(failure.run().starts_with("a crash before the commit of the step \"hold item "), "{failure}");
    assert!(failure.problem().starts_with("the call never came to that point"), "{failure}");
}

#[test]
fn a_remote_call_in_a_dry_run() {
    let (wrong, run) = (MENDED.with(Mistake::ChargeInDryRun), "a dry run before the call");
    assert_fails(wrong.sell(), run, "Charge was called under `validate_only`");
    assert_fails(wrong.pay_out(), run, "payout was called under `validate_only`");
}

#[test]
fn a_missing_compensation() {
    let run = "a crash after the commit of the step \"hold item\", then an operator's compensate";
    assert_fails(MENDED.with(Mistake::MissingCompensation).sell(), run, "the stock");
}

#[test]
fn a_compensation_that_is_added_after_its_remote_call() {
    let run = "a crash after the call of Charge, then an operator's compensate";
    assert_fails(MENDED.with(Mistake::LateCompensation).sell(), run, "the charges");
}
