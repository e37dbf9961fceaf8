//! An event is decided once, and its sender and its waiter agree on how.

use super::*;

on_every_driver!(a_signal_wakes_the_call_that_waits_for_it);
on_every_engine!(
    a_signal_is_kept_for_a_call_that_is_yet_to_wait,
    a_signal_that_rolls_back_is_as_none,
    a_signal_after_the_timeout_is_too_late_and_closes_the_event,
    an_event_is_its_tenants_and_has_one_waiter,
    the_sweep_spares_an_event_that_a_call_has_yet_to_read,
    keys_that_look_alike_are_different_events,
);
on_database_servers!(
    a_wait_that_meets_an_uncommitted_signal_gets_it,
    a_signal_from_an_old_snapshot_loses_no_wake_up
);
run_on!([postgres mariadb] a_lost_acknowledgement_of_a_wait_loses_nothing);

async fn a_signal_wakes_the_call_that_waits_for_it(fx: Fixture) {
    let node = recovering(&fx).await;
    let call =
        call(STEPS, [unit_step("a", [write("a")]), wait("k"), unit_step("b", [write("b")]), wait("l")]);
    suspend(&node, &call).await;
    in_flight(&node, 0).await;
    assert_eq!(fx.db().effects().await, ["a"]);
    assert_eq!(told(&node, signal("k", "first")).await, "Delivered");
    assert_eq!(told(&node, signal("k", "second")).await, "Duplicate");
    eventually("it waits again", async || {
        show(&node, &call).await.wait.is_some_and(|wait| wait.event_key.as_deref() == Some("l"))
    })
    .await;
    assert_eq!(told(&node, signal("l", "")).await, "Delivered");
    assert_eq!(notes(&node, &call).await, ["first", ""]);
    assert_eq!(fx.db().effects().await, ["a", "b"]);
    assert_eq!(told(&node, signal("k", "third")).await, "Duplicate");
    assert_eq!(fx.db().count("onceward_events WHERE payload IS NOT NULL").await, 0);
}

async fn a_signal_is_kept_for_a_call_that_is_yet_to_wait(fx: Fixture) {
    let node = recovering(&fx).await;
    assert_eq!(told(&node, signal("k", "early")).await, "Kept");
    assert_eq!(told(&node, signal("k", "again")).await, "Duplicate");
    let call = call(STEPS, [wait_for("k", Duration::ZERO, [note("timed out")])]);
    assert_eq!(node.send(&call).await.executed().notes, ["early"]);
}

async fn a_signal_that_rolls_back_is_as_none(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS, [wait("k")]));
    suspend(&node, &call).await;
    node.send(&Call::to(TRANSACT).doing([signal("k", "undone"), fail_with(Code::NotFound)]))
        .await
        .failed(Code::NotFound);
    assert_eq!(show(&node, &call).await.summary.state, CallState::Waiting);
    assert_eq!(told(&node, signal("k", "kept")).await, "Delivered");
    assert_eq!(notes(&node, &call).await, ["kept"]);
}

async fn a_signal_after_the_timeout_is_too_late_and_closes_the_event(fx: Fixture) {
    let node = recovering(&fx).await;
    let first = call(
        STEPS,
        [wait_for("k", BRIEF / 5, [note("timed out")]), on_attempt(2, [fail_with(Code::Unavailable)])],
    );
    suspend(&node, &first).await;
    assert_eq!(notes(&node, &first).await, ["timed out"]);
    assert_eq!(told(&node, signal("k", "late")).await, "TooLate");
    assert_eq!(node.send(&call(STEPS, [wait("k")]).key("later")).await.executed().notes, ["timed out"]);

    // The time has run out, and no replica has yet seen that.
    let second = call(STEPS, [wait("l")]).key("second");
    suspend(&node, &second).await;
    fx.db().execute("UPDATE onceward_recovery SET wait_until = 1").await;
    assert_eq!(told(&node, signal("l", "late")).await, "TooLate");
    make_due(&fx).await;
    assert_eq!(notes(&node, &second).await, ["timed out"]);
}

async fn an_event_is_its_tenants_and_has_one_waiter(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS, [wait("k")]));
    suspend(&node, &call).await;
    assert_eq!(node.send(&doing(signal("k", "theirs")).tenant("other")).await.executed().notes, ["Kept"]);
    let rival = call.clone().key("rival");
    not_final(node.send(&rival).await);
    assert!(show(&node, &rival).await.summary.last_error.unwrap().contains("another call has waited"));
    assert_eq!(told(&node, signal("k", "ours")).await, "Delivered");
    assert_eq!(notes(&node, &call).await, ["ours"]);
    assert_eq!(node.send(&call.tenant("other")).await.executed().notes, ["theirs"]);
}

async fn the_sweep_spares_an_event_that_a_call_has_yet_to_read(fx: Fixture) {
    let (first, call) = (recovering(&fx).await, call(STEPS, [wait("k")]));
    suspend(&first, &call).await;
    first.runtime().shutdown(MAX_WAIT).await;
    for key in ["k", "nobody's"] {
        _ = first.admin().signal(TENANT, EVENT.name(), key, "value".to_owned()).await.unwrap();
    }
    skip(&fx, DAY * 400).await;
    first.runtime().sweep().await.unwrap();
    assert_eq!(fx.db().texts("SELECT event_key AS v FROM onceward_events").await, ["k"]);
    assert_eq!(notes(&recovering(&fx).await, &call).await, ["value"]);
}

async fn keys_that_look_alike_are_different_events(fx: Fixture) {
    let (node, long) = (recovering(&fx).await, "é".repeat(127));
    let keys = ["k", "K", "k ", "k'; --", "{now}", "🦀", &format!("{long}a"), &format!("{long}b")]
        .map(str::to_owned);
    for key in &keys {
        assert_eq!(told(&node, signal(key, key)).await, "Kept");
    }
    assert_eq!(node.send(&call(STEPS, keys.each_ref().map(|key| wait(key)))).await.executed().notes, keys);
    for unfit in ["", "a\0", &"x".repeat(256)] {
        node.send(&doing(signal(unfit, ""))).await.refused(Reason::HandlerFailed);
    }
}

async fn a_wait_that_meets_an_uncommitted_signal_gets_it(fx: Fixture) {
    let node = recovering(&fx).await;
    let sender = node.send(&Call::to(TRANSACT).doing([signal("k", "value"), gate("g")]));
    fx.points.reached("g").await;
    let waiter = node.send(&call(STEPS, [wait("k")]));
    fx.blocked(1).await;
    fx.points.open("g");
    assert_eq!(
        (sender.await.executed().notes, waiter.await.executed().notes),
        (vec!["Kept".into()], vec!["value".into()])
    );
}

async fn a_signal_from_an_old_snapshot_loses_no_wake_up(fx: Fixture) {
    let node = recovering(&fx).await;
    for (key, method) in [("a", TRANSACT), ("b", REPEATABLE_READ), ("c", SERIALIZABLE)] {
        let script = [query("SELECT label AS v FROM effects"), gate(key), signal(key, "value")];
        let (sender, waiter) = (Call::to(method).key(key).doing(script), call(STEPS, [wait(key)]).key(key));
        let first_try = node.send(&sender);
        fx.points.reached(key).await;
        suspend(&node, &waiter).await;
        fx.points.open(key);
        _ = first_try.await;
        assert_eq!(node.send(&sender).await.unwrap().into_inner().notes, ["Delivered"]);
        assert_eq!(notes(&node, &waiter).await, ["value"]);
    }
}

async fn a_lost_acknowledgement_of_a_wait_loses_nothing(fx: Fixture) {
    let ((probe, proxy), other) = (fx.proxied().await, recovering(&fx).await);
    let node = probe.recovery().start().await;
    let call = call(STEPS, [gate("g"), swallow([wait("k")]), mark("past")]);
    let answer = node.send(&call);
    fx.points.reached("g").await;
    let _trap = fx.db().lose_next_commit_ack(&proxy);
    fx.points.open("g");
    not_final(answer.await);
    reaches(&other, &call, CallState::Waiting).await;
    assert_eq!(fx.points.visits("past"), 0);
    assert_eq!(told(&other, signal("k", "value")).await, "Delivered");
    assert_eq!(notes(&other, &call).await, ["value"]);
}

#[tokio::test]
async fn a_wait_that_has_timed_out_has_no_result() {
    let fx = Fixture::sqlite().await;
    let node = recovering(&fx).await;
    let call = call(STEPS, [wait_for("k", Duration::ZERO, [note("timed out")]), step_result("event: k")]);
    assert_eq!(node.send(&call).await.executed().notes, ["timed out"]);
}
