//! A new step does not run while a stored step has not been asked for. A retry's script stands for a changed handler.
//! `suite/changing` has the handlers that run steps side by side, and the option `version`.

use onceward::admin::{CallId, CallState};

use crate::support::prelude::*;

with_steps!(
    a_renamed_step_is_refused_and_the_old_handler_can_still_finish,
    a_step_whose_failure_was_tolerated_is_not_new,
);
run_on!([sqlite_reserve] under_recovery_a_renamed_step_parks_its_call, a_handler_cannot_swallow_the_refusal);
run_on!([postgres_reserve] a_step_inside_another_fails, a_stored_step_that_cannot_be_read_has_still_been_asked_for);

fn call(script: impl Into<Vec<Action>>) -> Call {
    Call::to(STEPS_STRICT).key("key").doing(script)
}

fn book(name: &str) -> Action {
    step(name, [write("room")])
}

fn names_both_steps(error: &str) -> bool {
    ["\"book room\"", "\"book\"", "`version`"].iter().all(|part| error.contains(part))
}

async fn a_renamed_step_is_refused_and_the_old_handler_can_still_finish(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call([book("book"), fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    let status = node.send(&call([book("book room")])).await.unwrap_err();
    assert!(names_both_steps(status.message()), "{status:?}");
    assert_eq!(refusal(&status, Reason::HandlerChanged).code(), Code::Unavailable);
    node.send(&call([book("book"), step("tell", [write("mail")])])).await.executed();
    assert_eq!(fx.db().effects().await, ["mail", "room"]);
}

async fn a_step_whose_failure_was_tolerated_is_not_new(fx: Fixture) {
    let node = fx.start().await;
    let optional = |script: Vec<Action>| swallow([step("optional", script)]);
    let first = [optional(vec![fail_with(Code::Internal)]), book("book"), fail_with(Code::Unavailable)];
    node.send(&call(first)).await.failed(Code::Unavailable);
    node.send(&call([optional(vec![write("extra")]), book("book")])).await.executed();
    assert_eq!(fx.db().effects().await, ["extra", "room"]);
}

async fn under_recovery_a_renamed_step_parks_its_call(fx: Fixture) {
    let node = fx.probe().recovery().start().await;
    node.send(&call([book("book"), fail_with(Code::Internal)])).await.refused(Reason::HandlerFailed);
    node.send(&call([book("book room")])).await.refused(Reason::Parked);
    let shown = node.admin().call(CallId::new(TENANT, STEPS_STRICT, "key")).await.unwrap().summary;
    assert!(
        shown.state == CallState::Parked && names_both_steps(shown.last_error.as_ref().unwrap()),
        "{shown:?}"
    );
    assert_eq!(fx.db().effects().await, ["room"]);
}

async fn a_handler_cannot_swallow_the_refusal(fx: Fixture) {
    let node = fx.start().await;
    node.send(&call([book("book"), fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    node.send(&call([swallow([book("book room")]), mark("on")])).await.refused(Reason::HandlerChanged);
    assert_eq!(fx.points.visits("on"), 0);
}

async fn a_stored_step_that_cannot_be_read_has_still_been_asked_for(fx: Fixture) {
    let node = fx.start().await;
    let optional = || swallow([step("optional", [write("extra")])]);
    node.send(&call([optional(), fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    let retry = node.send(&call([gate("begun"), optional(), gate("asked"), book("book")]));
    for (gate, from, to) in [("begun", "onceward_steps", "gone"), ("asked", "gone", "onceward_steps")] {
        fx.points.reached(gate).await;
        fx.db().execute(&format!("ALTER TABLE {from} RENAME TO {to}")).await;
        fx.points.open(gate);
    }
    retry.await.executed();
    assert_eq!(fx.db().effects().await, ["extra", "room"]);
}

async fn a_step_inside_another_fails(fx: Fixture) {
    let node = fx.start().await;
    let nested =
        [step("a", [book("b")]), step("c", [call_remote("d", [mark("d")])]), call_remote("e", [book("f")])];
    for action in nested {
        node.send(&call([action])).await.refused(Reason::HandlerFailed);
    }
    assert_eq!((fx.db().effects().await.len(), fx.points.visits("d")), (0, 0));
}
