//! A step commits once for its key, however often the handler runs.

use crate::support::prelude::*;

with_steps!(
    a_handler_can_ask_whether_a_step_has_committed,
    a_committed_step_binds_the_key_to_its_request,
    a_key_that_expired_or_was_forgotten_inherits_no_steps,
    steps_are_told_apart_by_exact_name_and_by_key,
    steps_commit_without_a_key_and_never_in_a_dry_run,
    a_recorded_error_leaves_the_steps_committed,
);
with_steps_on_every_driver!(
    a_later_attempt_gets_a_steps_result_without_running_it,
    a_step_that_fails_leaves_nothing,
    a_timeout_cancels_a_steps_statement,
);
run_on!([sqlite_reserve]
    a_corrupt_step_never_runs_again,
    a_name_that_is_used_twice_fails_the_call,
    a_step_that_failed_can_be_tried_again_under_its_name,
    a_result_of_another_type_is_never_read,
    any_step_can_be_asked_whether_it_has_committed,
);

fn call() -> Call {
    Call::to(STEPS).key("key")
}

fn hold() -> Action {
    step("hold", [write("hold")])
}

fn outage() -> Action {
    fail(Status::unavailable("the provider is down"))
}

async fn a_later_attempt_gets_a_steps_result_without_running_it(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    node.send(&call().doing([hold(), outage()])).await.failed(Code::Unavailable);
    assert_eq!(fx.db().effects().await, ["hold"]);

    let script = [step("hold", [mark("again")]), step("order", [write("order")])];
    let reply = replica.send(&call().doing(script)).await.executed();
    assert!(reply.notes[0].starts_with("hold:") && reply.notes[0] != format!("hold:{}", reply.run));
    assert_eq!(reply.notes[1], format!("order:{}", reply.run));
    assert_eq!(fx.points.visits("again"), 0);
    assert_eq!(fx.db().effects().await, ["hold", "order"]);
}

async fn a_handler_can_ask_whether_a_step_has_committed(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call().doing([hold(), outage()])).await.failed(Code::Unavailable);
    let script = [step_result("undo"), step_result("hold"), hold(), step("undo", []), step_result("undo")];
    let notes = node.send(&call().doing(script)).await.executed().notes;
    assert_eq!(notes.len(), 4, "{notes:?}");
    assert_eq!((&notes[0], &notes[2]), (&notes[1], &notes[3]));
    assert!(node.send(&call().key("other").doing([step_result("hold")])).await.executed().notes.is_empty());
}

async fn a_step_that_fails_leaves_nothing(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let mut failures = vec![outage(), panic("oops"), sql("SELECT 1 FROM nowhere"), sql("ROLLBACK")];
    // sqlx rolls an abandoned savepoint back, and the step goes on.
    failures.extend((!fx.is_through(PoolKind::Sqlx)).then(|| abandon([])));
    failures.extend(fx.engine().is_postgres().then(|| swallow([sql("SELECT 1 FROM nowhere")])));
    for call in [call(), call().key("")] {
        for failure in &failures {
            let answer = node.send(&call.doing([step("hold", [write("lost"), failure.clone()])])).await;
            if *failure == outage() {
                answer.failed(Code::Unavailable);
            } else if *failure == sql("ROLLBACK") && fx.is_on(Engine::PgBouncer) {
                // Outside a transaction, the pooler may run our query on another connection than prepared it.
                let refusal = onceward::Refusal::from_status(&answer.unwrap_err()).unwrap();
                assert_eq!(refusal.effect(), Effect::Unknown);
            } else {
                assert_eq!(answer.refused(Reason::HandlerFailed).effect(), Effect::Unknown, "{failure:?}");
            }
        }
        node.send(&call.doing([hold()])).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["hold", "hold"]);
}

async fn a_committed_step_binds_the_key_to_its_request(fx: Fixture) {
    let node = fx.start().await;
    let declined = || fail(Status::failed_precondition("declined"));
    node.send(&call().amount(1).doing([step("hold", [declined()])])).await.failed(Code::FailedPrecondition);

    node.send(&call().doing([hold(), fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    node.send(&call().amount(1)).await.refused(Reason::KeyReused);
    // This attempt has no step of its own, and its error is stored all the same.
    node.send(&call().doing([declined()])).await.failed(Code::FailedPrecondition);
    node.send(&call().amount(1)).await.refused(Reason::KeyReused);
    node.send(&call().doing([hold()])).await.replayed_error(Code::FailedPrecondition);
    assert_eq!(fx.db().effects().await, ["hold"]);
}

async fn a_key_that_expired_or_was_forgotten_inherits_no_steps(fx: Fixture) {
    let brief = Duration::from_millis(50);
    let (forgetful, node) = (fx.probe().ttl(brief).retention(brief).start().await, fx.start().await);
    forgetful.send(&call().doing([hold(), outage()])).await.failed(Code::Unavailable);
    expired(&node, &call()).await;

    // Each time, the second attempt is the one that would find an old step.
    for holds in [2, 3] {
        node.send(&call().doing([outage()])).await.failed(Code::Unavailable);
        node.send(&call().doing([hold()])).await.executed();
        assert_eq!(fx.db().count("effects").await, holds);
        assert!(forget(&node, &call()).await);
        assert_eq!(fx.db().count("onceward_steps").await, 0);
    }
}

async fn steps_are_told_apart_by_exact_name_and_by_key(fx: Fixture) {
    let node = fx.start().await;
    let names = ["abc", "ABC", "abc ", "ábc", "🔑", "'; --", &"n".repeat(255)];
    let steps = names.map(|name| step(name, [write("step")]));
    for call in [call(), call().key("other"), call().tenant("other")] {
        node.send(&call.doing([&steps[..], &[outage()]].concat())).await.failed(Code::Unavailable);
        let notes = node.send(&call.doing(steps.clone())).await.executed().notes;
        assert_eq!(notes.iter().map(|note| note.rsplit_once(':').unwrap().0).collect::<Vec<_>>(), names);
    }
    assert_eq!(fx.db().count("effects").await, 3 * 7);
}

async fn steps_commit_without_a_key_and_never_in_a_dry_run(fx: Fixture) {
    let node = fx.start().await;
    for call in [call().key(""), call().key(""), call().validate_only()] {
        let reply = node.send(&call.doing([hold()])).await.executed();
        assert_eq!(reply.notes, [format!("hold:{}", reply.run)]);
    }
    assert_eq!(fx.db().effects().await, ["hold", "hold"]);
    assert_eq!((fx.db().count("onceward_records").await, fx.db().count("onceward_steps").await), (0, 0));
}

async fn a_timeout_cancels_a_steps_statement(fx: Fixture) {
    let (node, replica) = (fx.probe().timeout(BRIEF).start().await, fx.start().await);
    let stuck = call().doing([step("s", [bump(1), mark("locked"), fx.slow_statement()])]);
    node.send(&stuck).await.refused(Reason::Timeout);
    assert_eq!(fx.points.visits("locked"), 1);

    retry(&replica, &call().doing([step("s", [bump(1)])])).await.executed();
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 1);
}

async fn a_corrupt_step_never_runs_again(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call().doing([hold(), outage()])).await.failed(Code::Unavailable);
    fx.db().execute("UPDATE onceward_steps SET result = substr(result, 1, length(result) - 1)").await;
    node.send(&call().doing([hold()])).await.refused(Reason::OutcomeLost);
    assert_eq!(fx.db().effects().await, ["hold"]);
}

async fn a_recorded_error_leaves_the_steps_committed(fx: Fixture) {
    let node = fx.start().await;
    let declined = step("order", [write("order"), fail(Status::failed_precondition("declined"))]);
    let call = Call::to(STEPS_STRICT).key("key").doing([hold(), declined]);
    node.send(&call).await.failed(Code::FailedPrecondition);
    node.send(&call).await.replayed_error(Code::FailedPrecondition);
    assert_eq!(fx.db().effects().await, ["hold"]);
}

async fn a_name_that_is_used_twice_fails_the_call(fx: Fixture) {
    let node = fx.start().await;
    let script = ["first", "second", "third"].map(|item| step("write line", [write(item)]));
    // The second keyed call is a retry, which finds the name's first use in the database.
    for call in [call(), call(), call().key(""), call().validate_only()] {
        node.send(&call.doing(script.clone())).await.refused(Reason::HandlerFailed);
    }
    assert_eq!(fx.db().effects().await, ["first", "first"]);
}

async fn a_step_that_failed_can_be_tried_again_under_its_name(fx: Fixture) {
    let node = fx.start().await;
    for call in [call(), call().key("")] {
        node.send(&call.doing([swallow([step("hold", [write("lost"), outage()])]), hold()])).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["hold", "hold"]);
}

async fn a_result_of_another_type_is_never_read(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call().doing([unit_step("hold", [write("hold")]), outage()])).await.failed(Code::Unavailable);
    for reads_a_string in [hold(), step_result("hold")] {
        node.send(&call().doing([reads_a_string])).await.refused(Reason::OutcomeLost);
    }
    node.send(&call().doing([unit_step("hold", [write("again")])])).await.executed();
    assert_eq!(fx.db().effects().await, ["hold"]);
}

async fn any_step_can_be_asked_whether_it_has_committed(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call().doing([hold(), has_step("hold"), outage()])).await.failed(Code::Unavailable);
    node.send(&call().doing([unit_step("hold", [])])).await.refused(Reason::OutcomeLost);
    assert_eq!(
        node.send(&call().doing([has_step("hold"), has_step("other")])).await.executed().notes,
        ["hold"]
    );
}
