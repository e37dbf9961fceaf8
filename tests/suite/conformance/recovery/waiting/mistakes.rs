//! Waits that would lose or repeat something are errors that name their fix.

use futures_util::future::try_join;
use onceward::testing::TestReservation;

use super::*;

run_on!([sqlite] a_wait_in_the_wrong_place_is_refused, a_wait_beside_other_work_is_refused, a_call_has_a_limit_on_its_steps);
on_every_engine!(a_signal_of_another_type_than_its_waits_is_refused);

async fn a_wait_in_the_wrong_place_is_refused(fx: Fixture) {
    let node = recovering(&fx).await;
    let unresolved = || swallow([call_remote("r", [fail_with(Code::Unavailable)])]);
    for (script, fix) in [
        (vec![step("s", [wait("k")])], "make one after the other"),
        (vec![call_remote("r", [nap("n", DAY)])], "make one after the other"),
        (vec![remote("label"), wait("k")], r#"in `remote("label", ..)`"#),
        (vec![unresolved(), wait("k")], "pass the remote's error on"),
        (vec![nap("n", DAY * 3700)], "10 years"),
        (vec![nap("n", Duration::ZERO), nap("n", Duration::ZERO)], r#""n""#),
    ] {
        let call = call(STEPS_STRICT, script).key(fastrand::u64(..).to_string());
        not_final(node.send(&call).await);
        let error = show(&node, &call).await.summary.last_error.unwrap();
        assert!(error.contains(fix), "{error}");
    }
    node.send(&call(STEPS, [wait("k")]).validate_only()).await.refused(Reason::HandlerFailed);
    fx.start().await.send(&call(STEPS, [wait("k")])).await.refused(Reason::HandlerFailed);
    assert_eq!(fx.db().count("onceward_events").await, 0);
}

async fn a_wait_beside_other_work_is_refused(fx: Fixture) {
    let runtime = sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await;
    let new = || TestReservation::new().key("k").event(EVENT, "value".into()).build_on(&runtime);
    let (first, second, third) = (new(), new(), new());
    // A step that ended within its first poll would be before the wait, and not beside it.
    let running = third.step("b", async |_| {
        tokio::task::yield_now().await;
        Ok(())
    });
    let errors = [
        try_join(first.sleep("a", DAY), first.wait_for(EVENT.of("k"), DAY)).await.unwrap_err(),
        try_join(second.sleep("a", DAY), second.step("b", async |_| Ok(()))).await.unwrap_err(),
        try_join(running, third.sleep("a", DAY)).await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("make one after the other"), "{error}");
    }
    let fourth = new();
    let unordered = fourth.in_any_order(fourth.sleep("a", DAY)).await.unwrap_err();
    assert!(unordered.to_string().contains("sort what you wait for"), "{unordered}");
    let unscripted = TestReservation::new().build().wait_for(EVENT.of("k"), DAY).await.unwrap_err();
    assert!(unscripted.to_string().contains("`.event(..)`"), "{unscripted}");
}

async fn a_call_has_a_limit_on_its_steps(fx: Fixture) {
    let (node, call) =
        (recovering(&fx).await, call(STEPS, [nap("a", DAY), step("last", []), step("one too many", [])]));
    suspend(&node, &call).await;
    fx.db().execute("UPDATE onceward_steps SET step_order = 9999").await;
    skip(&fx, DAY).await;
    let parked = reaches(&node, &call, CallState::Parked).await;
    assert_eq!(parked.steps, ["a", "last"]);
    assert!(parked.summary.last_error.unwrap().contains("10,000 steps"));
}

async fn a_signal_of_another_type_than_its_waits_is_refused(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS, [wait("k")]));
    suspend(&node, &call).await;
    let refused = node.admin().signal(TENANT, EVENT.name(), "k", 7_i64).await;
    assert!(
        matches!(&refused, Err(AdminError::Refused(why)) if why.contains("of the type string")),
        "{refused:?}"
    );
    assert_eq!(told(&node, signal("k", "value")).await, "Delivered");
    assert_eq!(notes(&node, &call).await, ["value"]);
}
