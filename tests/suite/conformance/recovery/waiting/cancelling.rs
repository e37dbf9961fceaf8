//! Where a call is cancelled, and where it is not.

use onceward::admin::CallAction;

use super::*;

on_every_driver!(a_waiting_call_is_cancelled_and_undone, past_the_point_of_no_return_a_cancel_is_forbidden);
on_every_engine!(
    a_cancel_says_why_it_does_nothing,
    past_the_point_of_no_return_an_operator_compensates_only_by_force,
    a_running_call_is_cancelled_before_a_new_remote_or_at_its_point_of_no_return,
    a_parked_call_is_resumed_once_and_cancelled_only_when_its_remote_has_answered,
    a_call_cancels_itself_when_its_time_is_up,
);
on_database_servers!(a_cancel_waits_for_a_step_that_forbids_it);
run_on!([postgres] a_cancel_drops_no_step_that_runs_beside_a_remote, a_step_that_rolls_back_forbids_nothing, a_parked_call_does_not_wait_for_its_cancel_after);

async fn a_waiting_call_is_cancelled_and_undone(fx: Fixture) {
    let node = recovering(&fx).await;
    let mut undone = Subscriber::to(&node, "undo");
    let call = call(STEPS_BRIEF, [undoable("a"), swallow([wait("k")]), mark("past")]);
    suspend(&node, &call).await;
    assert_eq!(told(&node, cancel(id(&call))).await, "Requested");
    assert_eq!(told(&node, signal("k", "")).await, "TooLate");
    reaches(&node, &call, CallState::Compensated).await;
    assert_eq!((undone.texts(), fx.points.visits("past")), (vec!["a".to_owned()], 0));
    node.send(&call).await.replayed_error(Code::Cancelled);
    assert_eq!(told(&node, cancel(id(&call))).await, "TooLate");
}

async fn past_the_point_of_no_return_a_cancel_is_forbidden(fx: Fixture) {
    let node = recovering(&fx).await;
    let call = call(STEPS_STRICT, [unit_step("ship", [forbid_cancel()]), wait_for("k", DAY * 60, [])]);
    suspend(&node, &call).await;
    assert_eq!(told(&node, cancel(id(&call))).await, "Forbidden");
    skip(&fx, DAY * 31).await;
    assert_eq!(told(&node, signal("k", "value")).await, "Delivered");
    assert_eq!(notes(&node, &call).await, ["value"]);
}

async fn past_the_point_of_no_return_an_operator_compensates_only_by_force(fx: Fixture) {
    let node = recovering(&fx).await;
    let admin = node.admin();
    let compensate = CallAction::Compensate { status: None, force: false };
    let parked = CallFilter::new().state(CallState::Parked);
    // Only the second method can be cancelled.
    for method in [STEPS, STEPS_BRIEF] {
        let ship = unit_step("ship", [forbid_cancel()]);
        let shipped = call(method, [undoable("a"), ship, fail_with(Code::NotFound)]);
        let early = call(method, [undoable("a"), fail_with(Code::NotFound)]).key("early");
        for call in [&shipped, &early] {
            node.send(call).await.refused(Reason::Parked);
        }
        let refusal = admin.compensate(id(&shipped), None).await;
        assert!(
            matches!(&refusal, Err(AdminError::NeedsForce(why)) if why.contains("no return")),
            "{refusal:?}"
        );

        let bulk = admin.bulk(&parked, compensate.clone());
        let preview = bulk.preview().await.unwrap();
        assert_eq!((preview.safe, preview.held_back), (1, 1));
        assert_eq!(bulk.run(preview.seen, |_| {}).await.unwrap().done, 1);
        assert_eq!(listed(&node, CallState::Parked).await, [id(&shipped)]);

        admin.force_compensate(id(&shipped)).await.unwrap();
        node.send(&shipped).await.replayed_error(Code::Aborted);
    }
}

async fn a_cancel_says_why_it_does_nothing(fx: Fixture) {
    let node = recovering(&fx).await;
    let (firm, cancellable) = (call(STEPS, [wait("k")]), call(STEPS_BRIEF, [wait("l")]));
    assert_eq!(told(&node, cancel(id(&firm))).await, "NotFound");
    suspend(&node, &firm).await;
    suspend(&node, &cancellable).await;
    assert_eq!(told(&node, cancel(id(&firm))).await, "Forbidden");
    assert_eq!(
        node.send(&doing(cancel(id(&cancellable))).tenant("other")).await.executed().notes,
        ["NotFound"]
    );
    node.send(&Call::to(TRANSACT).doing([cancel(id(&cancellable)), fail_with(Code::NotFound)]))
        .await
        .failed(Code::NotFound);
    assert_eq!(told(&node, signal("l", "value")).await, "Delivered");
    assert_eq!(notes(&node, &cancellable).await, ["value"]);
    assert_eq!(told(&node, cancel(id(&cancellable))).await, "TooLate");
}

async fn a_running_call_is_cancelled_before_a_new_remote_or_at_its_point_of_no_return(fx: Fixture) {
    let node = recovering(&fx).await;
    for (key, next, is_cancelled) in [
        ("remote", call_remote("r", [mark("sent")]), true),
        ("forbids", step("s", [write("shipped"), swallow([forbid_cancel()])]), true),
        ("neither", step("s", [write("finished")]), false),
    ] {
        let call = call(STEPS_STRICT, [gate(key), next]).key(key);
        let answer = node.send(&call);
        fx.points.reached(key).await;
        assert_eq!(told(&node, cancel(id(&call))).await, "Requested");
        fx.points.open(key);
        assert_eq!(
            answer.await.err().map(|status| status.code()),
            is_cancelled.then_some(Code::Cancelled),
            "{key}"
        );
    }
    assert_eq!((fx.db().effects().await, fx.points.visits("sent")), (vec!["finished".to_owned()], 0));
}

async fn a_parked_call_is_resumed_once_and_cancelled_only_when_its_remote_has_answered(fx: Fixture) {
    let node = recovering(&fx).await;
    let failing = |key: &str, failures| {
        let attempts: Vec<_> =
            (1..=failures).map(|attempt| on_attempt(attempt, [fail_with(Code::Unavailable)])).collect();
        call(STEPS_BRIEF, [call_remote("charge", [vec![mark(key)], attempts].concat()), wait(key)]).key(key)
    };
    let (answers, never_answers) = (failing("answers", 4), failing("never", 99));
    for call in [&answers, &never_answers] {
        not_final(node.send(call).await);
        assert_eq!(reaches(&node, call, CallState::Parked).await.summary.attempts, Some(4));
        assert_eq!(told(&node, cancel(id(call))).await, "Requested");
    }
    reaches(&node, &answers, CallState::Compensated).await;
    fx.points.reached_by("never", 5).await;
    assert_eq!(reaches(&node, &never_answers, CallState::Parked).await.unresolved, ["charge"]);
    assert_eq!(told(&node, cancel(id(&never_answers))).await, "Requested");
    assert_eq!(fx.db().count("onceward_recovery WHERE due_at IS NOT NULL").await, 0);
    assert_eq!([fx.points.visits("answers"), fx.points.visits("never")], [5, 5]);
}

async fn a_call_cancels_itself_when_its_time_is_up(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS_STRICT, [wait_for("k", DAY * 60, [])]));
    suspend(&node, &call).await;
    assert!(is_nearly(show(&node, &call).await.cancels_in.unwrap(), DAY * 30));
    skip(&fx, DAY * 30).await;
    reaches(&node, &call, CallState::Compensated).await;
    node.send(&call).await.replayed_error(Code::DeadlineExceeded);
    assert_eq!(told(&node, signal("k", "")).await, "TooLate");
}

async fn a_cancel_waits_for_a_step_that_forbids_it(fx: Fixture) {
    let node = recovering(&fx).await;
    for (key, method) in [("a", TRANSACT), ("b", REPEATABLE_READ), ("c", SERIALIZABLE)] {
        let call = call(STEPS_STRICT, [step("ship", [forbid_cancel(), gate(key)]), wait(key)]).key(key);
        let (answer, request) =
            (node.send(&call), Call::to(method).key(key).doing([mark("asks"), cancel(id(&call))]));
        fx.points.reached(key).await;
        let (asked, first_try) = (fx.points.visits("asks"), node.send(&request));
        fx.points.reached_by("asks", asked + 1).await;
        fx.points.open(key);
        _ = first_try.await;
        assert_eq!(
            retry_past(&[Reason::TransactionConflict], &node, &request).await.unwrap().into_inner().notes,
            ["Forbidden"]
        );
        _ = answer.await;
    }
}

async fn a_cancel_drops_no_step_that_runs_beside_a_remote(fx: Fixture) {
    let node = recovering(&fx).await;
    let mut undone = Subscriber::to(&node, "undo");
    let slow_step = step("a", [undo_with(publish("undo", "a")), gate("step")]);
    let call =
        call(STEPS_BRIEF, [gate("g"), together([slow_step, call_remote("b", [mark("b")])]), wait("k")]);
    let answer = node.send(&call);
    fx.points.reached("g").await;
    assert_eq!(told(&node, cancel(id(&call))).await, "Requested");
    fx.points.open("g");
    fx.points.reached("b").await;
    fx.points.open("step");
    assert_eq!(answer.await.unwrap_err().code(), Code::Cancelled);
    assert_eq!(undone.next().await.payload(), b"a");
}

async fn a_step_that_rolls_back_forbids_nothing(fx: Fixture) {
    let node = recovering(&fx).await;
    let failed_step = swallow([step("a", [forbid_cancel(), fail_with(Code::Unavailable)])]);
    let call = call(STEPS_BRIEF, [failed_step, gate("g"), call_remote("b", [])]);
    let answer = node.send(&call);
    fx.points.reached("g").await;
    assert_eq!(told(&node, cancel(id(&call))).await, "Requested");
    fx.points.open("g");
    assert_eq!(answer.await.unwrap_err().code(), Code::Cancelled);
}

async fn a_parked_call_does_not_wait_for_its_cancel_after(fx: Fixture) {
    let node = recovering(&fx).await;
    let call = call(STEPS_STRICT, [undoable("a"), on_attempt(1, [fail_with(Code::NotFound)]), wait("k")]);
    node.send(&call).await.refused(Reason::Parked);
    assert_eq!(told(&node, cancel(id(&call))).await, "Requested");
    reaches(&node, &call, CallState::Compensating).await;
}
