//! A stored outcome goes only to the caller who first used its key.

use onceward::{BuildErrorKind, Runtime};
use onceward_test_protos::probe::local_calls;
use onceward_tests::probe::OnceOptions;

use crate::support::prelude::*;

everywhere!(no_other_caller_gets_a_reply_or_a_recorded_error_or_takes_a_call_over);
in_every_mode!(
    another_caller_that_waits_behind_the_first_gets_nothing,
    a_keyed_call_must_name_its_caller,
    a_record_with_no_caller_matches_anyone,
);
run_on!([sqlite]
    the_caller_is_checked_with_no_fingerprint,
    once_checks_a_caller_if_it_is_given_one,
    resumes_local_jobs_and_operators_need_no_caller,
);

fn from(caller: &str, call: &Call) -> Call {
    call.clone().header("x-caller", caller)
}

async fn no_other_caller_gets_a_reply_or_a_recorded_error_or_takes_a_call_over(fx: Fixture) {
    let (node, replica) =
        (fx.probe().names_callers().start().await, fx.probe().names_callers().start().await);
    let call = fx.call().doing([fx.effect()]);
    let first = node.send(&from("a", &call)).await.executed();
    assert_eq!(replica.send(&from("b", &call)).await.refused(Reason::KeyReused).effect(), Effect::None);
    assert_eq!(replica.send(&from("a", &call)).await.replayed(), first);

    let refused = fx.strict_call().doing([fail_with(Code::NotFound)]);
    node.send(&from("a", &refused)).await.failed(Code::NotFound);
    replica.send(&from("b", &refused)).await.refused(Reason::KeyReused);

    // A transactional call that fails leaves no record.
    if fx.mode != Mode::Transactional {
        let failed = call.key("failed");
        node.send(&from("a", &failed.doing([fail_with(Code::Internal)]))).await.failed(Code::Internal);
        replica.send(&from("b", &failed)).await.refused(Reason::KeyReused);
    }
    assert_eq!(fx.effects().await, 1);
}

async fn another_caller_that_waits_behind_the_first_gets_nothing(fx: Fixture) {
    let node = fx.probe().names_callers().start().await;
    let call = fx.waiting_call().doing([gate("g")]);
    let first = node.send(&from("a", &call));
    fx.points.reached("g").await;
    let own = node.send(&from("a", &call));
    in_flight(&node, 2).await;
    let other = node.send(&from("b", &call));
    if fx.mode == Mode::Transactional {
        // It waits for the key, and is then handed the first call's record. In the other modes it reads that at once.
        in_flight(&node, 3).await;
    }
    fx.points.open("g");
    assert_eq!(first.await.executed(), own.await.replayed());
    other.await.refused(Reason::KeyReused);
}

async fn a_keyed_call_must_name_its_caller(fx: Fixture) {
    let node = fx.probe().names_callers().start().await;
    node.send(&from("a", &fx.call())).await.executed();
    for nobody in [fx.call(), from("", &fx.call()), fx.call().key("new")] {
        let refusal = node.send(&nobody).await.refused(Reason::CallerRequired);
        assert_eq!((refusal.code(), refusal.effect()), (Code::Unauthenticated, Effect::None));
    }
    node.send(&fx.call().key("")).await.executed();
    assert_eq!(fx.points.runs(), 2);
}

async fn a_record_with_no_caller_matches_anyone(fx: Fixture) {
    let first = fx.start().await.send(&fx.call()).await.executed();
    let node = fx.probe().names_callers().start().await;
    assert_eq!(node.send(&from("b", &fx.call())).await.replayed(), first);
}

async fn the_caller_is_checked_with_no_fingerprint(fx: Fixture) {
    let node = fx.probe().names_callers().start().await;
    let call = Call::to(TRANSACT_LOOSE).key("key");
    let first = node.send(&from("a", &call)).await.executed();
    let changed = call.clone().amount(7);
    assert_eq!(node.send(&from("a", &changed)).await.replayed(), first);
    for call in [call, changed] {
        node.send(&from("b", &call)).await.refused(Reason::KeyReused);
    }
}

async fn once_checks_a_caller_if_it_is_given_one(fx: Fixture) {
    let node = fx.start().await;
    let options = OnceOptions { scope: "orders", ttl: None, timeout: None, isolation: None };
    let run = async |caller| {
        let done = node.once(&from(caller, &fx.call()), options).await;
        done.map(|done| done.is_replay()).map_err(|error| error.reason())
    };
    assert_eq!(
        [run("a").await, run("b").await, run("").await, run("a").await],
        [Ok(false), Err(Some(Reason::KeyReused)), Err(Some(Reason::CallerRequired)), Ok(true)]
    );
}

async fn resumes_local_jobs_and_operators_need_no_caller(fx: Fixture) {
    let node = fx.probe().names_callers().recovery().start().await;
    let call = Call::to(STEPS).key("key").doing([on_attempt(1, [fail_with(Code::Internal)])]);
    node.send(&from("a", &call)).await.refused(Reason::HandlerFailed);
    eventually("it is resumed", async || record(&node, &call).await.unwrap().code().is_some()).await;
    node.send(&from("b", &call)).await.refused(Reason::KeyReused);
    node.send(&from("a", &call)).await.replayed();

    node.relay_to_itself();
    node.enqueue([local_calls::transact(keyed("job", [write("job")])).tenant(TENANT)]).await.unwrap();
    eventually("the job runs", async || fx.effects().await == 1).await;
    node.send(&from("a", &Call::to(TRANSACT).key("job"))).await.refused(Reason::KeyReused);
}

#[tokio::test]
async fn the_builder_demands_one_word_on_callers() {
    let (builder, hook) = (|| Runtime::builder().single_tenant(), |_: &onceward::Call| Some("a"));
    for builder in
        [builder(), builder().caller(hook).callers_share_keys(), builder().caller(hook).caller(hook)]
    {
        let error = builder.build().await.unwrap_err();
        assert_eq!(error.kind(), BuildErrorKind::InvalidSetting);
        assert!(
            ["`.caller(..)`", "`.callers_share_keys()`"].iter().all(|fix| error.to_string().contains(fix)),
            "{error}"
        );
    }
}
