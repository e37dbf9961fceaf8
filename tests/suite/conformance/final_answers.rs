//! Without `recovery` too, a caller hears a reply or a final error only once no later attempt can end the call another way.

use onceward::admin::{AdminError, CallId, CallState};

use crate::support::prelude::*;

reserving!(
    a_client_fault_after_key_for_keeps_the_key_for_its_request,
    compensate_turns_a_request_down_for_good
);
with_steps!(a_client_fault_after_a_step_is_the_outcome_and_its_call_is_unfinished);
run_on!([sqlite_reserve] compensate_after_a_step_says_that_the_handler_has_cleaned_up);
run_on!([postgres_reserve redis_reserve] no_final_answer_is_sent_that_the_store_has_not_confirmed);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

async fn a_client_fault_after_key_for_keeps_the_key_for_its_request(fx: Fixture) {
    let node = fx.start().await;
    node.send(&fx.call().doing([remote("pay"), fail_with(Code::InvalidArgument)]))
        .await
        .failed(Code::InvalidArgument);
    node.send(&fx.call().amount(1)).await.refused(Reason::KeyReused);
    node.send(&fx.call()).await.replayed_error(Code::InvalidArgument);
    assert_eq!(fx.points.runs(), 1);
}

async fn compensate_turns_a_request_down_for_good(fx: Fixture) {
    let node = fx.start().await;
    node.send(&fx.call().doing([compensate(Code::Aborted)])).await.failed(Code::Aborted);
    node.send(&fx.call()).await.replayed_error(Code::Aborted);
    assert_eq!(fx.points.runs(), 1);
}

/// The handler holds a seat, frees it again and turns the request down. A retry must not go on to sell that seat.
async fn turned_down(fx: &Fixture, node: &Node, ending: Action) -> CallId {
    let [hold, free, sell] = ["hold", "free", "sell"].map(|name| step(name, [write(name)]));
    let call = Call::to(STEPS).key("key");
    node.send(&call.doing([hold.clone(), free, ending])).await.failed(Code::FailedPrecondition);
    node.send(&call.doing([hold, sell])).await.replayed_error(Code::FailedPrecondition);
    assert_eq!(fx.db().effects().await, ["free", "hold"]);
    assert!(record(node, &call).await.unwrap().expires_in > 29 * DAY);
    CallId::new(TENANT, STEPS, "key")
}

async fn a_client_fault_after_a_step_is_the_outcome_and_its_call_is_unfinished(fx: Fixture) {
    let node = fx.start().await;
    let (id, admin) = (turned_down(&fx, &node, fail_with(Code::FailedPrecondition)).await, node.admin());
    assert_eq!(admin.status().await.unwrap().unfinished.count, 1);

    assert!(matches!(admin.resume_past_ttl(id).await, Err(AdminError::Refused(_))));
    assert!(matches!(admin.compensate(id, None).await, Err(AdminError::NeedsForce(_))));
    admin.force_compensate(id).await.unwrap();
    assert_eq!(admin.status().await.unwrap().unfinished.count, 0);
    node.send(&Call::to(STEPS).key("key")).await.replayed_error(Code::FailedPrecondition);
}

async fn compensate_after_a_step_says_that_the_handler_has_cleaned_up(fx: Fixture) {
    let node = fx.start().await;
    let id = turned_down(&fx, &node, compensate(Code::FailedPrecondition)).await;
    assert_eq!(node.admin().call(id).await.unwrap().summary.state, CallState::Compensated);
    assert_eq!(node.admin().status().await.unwrap().unfinished.count, 0);
}

async fn no_final_answer_is_sent_that_the_store_has_not_confirmed(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let endings = [note("a reply"), fail_with(Code::NotFound), compensate(Code::Aborted)];
    let answers: Vec<_> = (0..)
        .zip(endings)
        .map(|(key, end)| node.send(&fx.call().key([b'a' + key]).doing([gate("g"), end])))
        .collect();
    fx.points.reached_by("g", 3).await;
    proxy.go_down();
    fx.points.open("g");
    for answer in answers {
        assert_eq!(answer.await.refused(Reason::CommitUnknown).effect(), Effect::Unknown);
    }
}
