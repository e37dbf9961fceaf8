//! `Reservation::remote`: an intent, a call with no transaction, and a stored result.

use onceward::admin::CallId;

use crate::support::prelude::*;

with_steps_on_every_driver!(a_remote_is_called_with_one_key_until_it_has_a_result_and_then_no_more);
with_steps!(an_attempt_that_has_lost_its_call_stores_no_intent_and_no_result);
run_on!([sqlite_reserve]
    a_renamed_remote_is_caught_though_it_never_answered,
    no_error_is_recorded_over_a_remote_that_recovery_has_not_resolved,
    a_remote_runs_with_no_key_but_not_in_a_dry_run,
    a_remote_that_failed_can_be_tried_again_in_its_attempt,
);
run_on!([postgres_reserve] a_result_whose_acknowledgement_is_lost_is_not_asked_for_again);

fn call(script: impl Into<Vec<Action>>) -> Call {
    Call::to(STEPS).key("key").doing(script)
}

fn unanswered() -> Action {
    call_remote("pay", [mark("sent"), fail_with(Code::Unavailable)])
}

fn answered() -> Action {
    call_remote("pay", [mark("sent")])
}

async fn a_remote_is_called_with_one_key_until_it_has_a_result_and_then_no_more(fx: Fixture) {
    let node = fx.start().await;
    let shown = async || {
        let call = node.admin().call(CallId::new(TENANT, STEPS, "key")).await.unwrap();
        (call.steps.join(""), call.unresolved.join(""))
    };
    node.send(&call([unanswered()])).await.failed(Code::Unavailable);
    assert_eq!(shown().await, (String::new(), "pay".to_owned()));

    let second =
        node.send(&call([step_result("pay"), call_remote("pay", [gate("sent")]), fail_with(Code::Internal)]));
    fx.points.reached_by("sent", 2).await;
    pool_is_idle(&node).await;
    fx.points.open("sent");
    second.await.failed(Code::Internal);
    assert_eq!(shown().await, ("pay".to_owned(), String::new()));

    let reply = node.send(&call([answered(), remote("pay")])).await.executed();
    assert!(
        reply.notes[0].starts_with("pay:") && reply.notes[0] != format!("pay:{}", reply.run),
        "{reply:?}"
    );
    assert_eq!((fx.points.visits("sent"), fx.points.remote_keys("pay").len()), (2, 1));
}

async fn an_attempt_that_has_lost_its_call_stores_no_intent_and_no_result(fx: Fixture) {
    let node = fx.start().await;
    let calls =
        [call([gate("g"), answered()]).key("before"), call([call_remote("pay", [gate("g")])]).key("during")];
    let answers = calls.map(|call| node.send(&call));
    fx.points.reached_by("g", 2).await;
    fx.db().execute("UPDATE onceward_records SET state = 'unfinished'").await;
    fx.points.open("g");
    for answer in answers {
        answer.await.refused(Reason::LeaseLost);
    }
    let rows = [
        fx.db().count("onceward_steps").await,
        fx.db().count("onceward_steps WHERE length(result) = 1").await,
    ];
    assert_eq!((rows, fx.points.visits("sent")), ([1, 1], 0));
}

async fn a_renamed_remote_is_caught_though_it_never_answered(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call([unanswered()])).await.failed(Code::Unavailable);
    let renamed = call([has_step("pay"), call_remote("charge", [mark("sent")])]);
    node.send(&renamed).await.refused(Reason::HandlerChanged);
    assert_eq!(fx.points.visits("sent"), 1);
}

async fn no_error_is_recorded_over_a_remote_that_recovery_has_not_resolved(fx: Fixture) {
    let (node, call) = (fx.probe().recovery().start().await, Call::to(STEPS_STRICT).key("key"));
    node.send(&call.doing([unanswered()])).await.unwrap_err();
    node.send(&call.doing([call_remote("pay", [fail_with(Code::Unauthenticated)])]))
        .await
        .refused(Reason::Parked);
}

async fn a_remote_runs_with_no_key_but_not_in_a_dry_run(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call([answered()]).validate_only()).await.refused(Reason::HandlerFailed);
    assert_eq!(fx.points.visits("sent"), 0);
    node.send(&call([answered()]).key("")).await.executed();
    assert_eq!((fx.points.visits("sent"), fx.db().count("onceward_steps").await), (1, 0));
}

async fn a_remote_that_failed_can_be_tried_again_in_its_attempt(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call([swallow([unanswered()]), answered()])).await.executed();
    assert_eq!((fx.points.visits("sent"), fx.points.remote_keys("pay").len()), (2, 1));
    node.send(&call([answered(), answered()]).key("twice")).await.refused(Reason::HandlerFailed);
}

async fn a_result_whose_acknowledgement_is_lost_is_not_asked_for_again(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let answer = node.send(&call([swallow([call_remote("pay", [gate("sent")])]), gate("again"), answered()]));
    fx.points.reached("sent").await;
    let lost = fx.db().lose_next_commit_ack(&proxy);
    fx.points.open("sent");
    lost.sprung().await;
    eventually("it commits", async || fx.db().count("onceward_steps WHERE length(result) > 1").await == 1)
        .await;
    fx.points.open("again");
    answer.await.executed();
    assert_eq!(fx.points.visits("sent"), 1);
}
