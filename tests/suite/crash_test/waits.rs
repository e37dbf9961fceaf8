//! How the crash test ends a call's waits. The handlers are the probe's scripts.

use onceward::testing::CrashTest;

use super::assert_fails;
use crate::support::prelude::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn test() -> CrashTest<'static, Database, Node> {
    let start = async |database: &Database| {
        let node = Probe::on(database).recovery().start().await;
        node.relay_to_itself();
        node
    };
    CrashTest::new(async || Database::new(Engine::Sqlite).await, start)
}

async fn webhook(_: &Database, node: &Node, key: &str) {
    node.send(&Call::to(TRANSACT).doing([signal(key, "paid")])).await.unwrap();
}

fn held() -> Action {
    unit_step("hold", [write("held"), undo_with(send(&Call::to(TRANSACT).doing([write("released")])))])
}

fn calling(
    method: onceward::Method,
    script: impl Into<Vec<Action>>,
) -> impl AsyncFn(&Node) -> Result<Vec<String>, Code> {
    let call = Call::to(method).key("key").doing(script);
    async move |node| {
        node.send(&call).await.map(|reply| reply.into_inner().notes).map_err(|status| status.code())
    }
}

async fn is_paid(database: &Database, answer: Result<Vec<String>, Code>) {
    assert_eq!(
        (answer.unwrap(), database.effects().await),
        (vec!["paid".to_owned()], vec!["held".to_owned()])
    );
}

async fn is_released(database: &Database) {
    assert_eq!(database.effects().await, ["held", "released"]);
}

#[test]
fn each_event_comes_early_twice_never_and_late_and_each_wait_is_cancelled() {
    let script = [held(), wait_for("k", DAY, [compensate(Code::NotFound)])];
    let test = test().event(EVENT, webhook).check_timed_out(is_released).check_cancelled(is_released);
    let report = test.run(calling(STEPS_BRIEF, script), is_paid);
    for run in [
        r#"a crash after the wait for "event" (number 2), then recovery"#,
        r#"an event before the wait for "event""#,
        r#"two events for the wait for "event""#,
        r#"an event after the timeout of the wait for "event""#,
        r#"a timeout of the wait for "event", and a crash before the outcome of StepsBrief (number 2), then a retry"#,
        r#"an event after a cancel at the wait for "event""#,
    ] {
        assert!(report.runs().iter().any(|it| it == run), "{run} is not in {:#?}", report.runs());
    }
}

#[test]
fn a_handler_that_forgets_to_undo_after_a_timeout_is_caught() {
    let call = calling(STEPS, [held(), wait_for("k", DAY, [])]);
    let verdict = test().event(EVENT, webhook).check_timed_out(is_released).try_run(call, is_paid);
    assert_fails(verdict, r#"a timeout of the wait for "event""#, "`check_timed_out` panicked");
}

#[test]
fn a_sleep_that_outlasts_cancel_after_is_cancelled() {
    let check = async |database: &Database, answer: Result<_, _>| {
        assert!(matches!(answer, Err(Code::DeadlineExceeded)), "{answer:?}");
        is_released(database).await;
    };
    let report =
        test().check_cancelled(is_released).run(calling(STEPS_STRICT, [held(), nap("n", DAY * 31)]), check);
    assert!(report.runs().iter().any(|it| it == r#"a cancel at the sleep "n""#), "{:#?}", report.runs());
}

#[test]
fn an_event_that_is_not_sent_fails_the_test_and_does_not_hang_it() {
    let call = || calling(STEPS, [held(), wait_for("k", DAY, [])]);
    assert_fails(test().try_run(call(), is_paid), "no fault", "say how that is sent");
    let wrong_key = async |database: &Database, node: &Node, _: &str| webhook(database, node, "other").await;
    assert_fails(test().event(EVENT, wrong_key).try_run(call(), is_paid), "no fault", "must signal it");
}

#[test]
fn no_call_is_compensated_while_another_is_past_its_point_of_no_return() {
    let shipping = Call::to(STEPS)
        .doing([unit_step("ship", [forbid_cancel()]), unit_step("tell", [signal("k", "paid")])]);
    let script = [unit_step("order", [write("held"), send(&shipping)]), wait_for("k", DAY, [])];
    let is_undone = async |database: &Database| {
        assert_eq!(
            database
                .count("onceward_records WHERE idempotency_key = 'key' AND state LIKE 'compensat%'")
                .await,
            1
        );
    };
    test().check_compensated(is_undone).run(calling(STEPS, script), is_paid);
}

#[test]
fn a_check_that_no_run_needs_fails_the_test() {
    let call = || calling(STEPS, [note("paid"), held()]);
    let (timed_out, cancelled) = (test().check_timed_out(is_released), test().check_cancelled(is_released));
    assert_fails(timed_out.try_run(call(), is_paid), "no fault", "`check_timed_out` never ran");
    assert_fails(cancelled.try_run(call(), is_paid), "no fault", "`check_cancelled` never ran");
}
