//! Two releases of a service, side by side on one database.

use onceward_test_protos::next;

use crate::support::prelude::*;

on_every_engine!(
    a_method_that_becomes_transactional_honours_its_reservations,
    a_method_that_becomes_transactional_never_repeats_a_step,
    a_method_that_starts_reserving_honours_its_transactions,
);
run_on!([sqlite]
    releases_with_different_fields_replay_each_other,
    under_other_rules_only_equal_fingerprints_replay,
);

async fn releases(fx: &Fixture) -> (Node, Node) {
    (fx.start().await, fx.probe().next_release().start().await)
}

/// Sends `call` as a client of the next release would.
async fn with_memo(node: &Node, call: &Call, memo: &str) -> Result<tonic::Response<next::Reply>, Status> {
    let Command { request_id, validate_only, amount, labels, script, .. } = call.command.clone();
    node.exchange(
        call,
        next::Command { request_id, validate_only, amount, labels, script, memo: memo.into() },
    )
    .await
}

async fn releases_with_different_fields_replay_each_other(fx: Fixture) {
    let (old, new) = releases(&fx).await;
    for (key, first, second) in [("old first", &old, &new), ("new first", &new, &old)] {
        let mut call = fx.call().key(key).amount(5).doing([fx.effect()]);
        call.command.labels = (0..8).map(|n| (n.to_string(), n.to_string())).collect();
        let reply = with_memo(first, &call, "rent").await.executed();
        assert_eq!(reply.receipt.is_empty(), key == "old first");

        assert_eq!(with_memo(second, &call, "rent").await.replayed(), reply);
        with_memo(second, &call, "food").await.refused(Reason::KeyReused);
    }
    assert_eq!(fx.effects().await, 2);
}

async fn under_other_rules_only_equal_fingerprints_replay(fx: Fixture) {
    let (old, new) = releases(&fx).await;
    for (key, first, second) in [("old first", &old, &new), ("new first", &new, &old)] {
        let plain = Call::to(REPEATABLE_READ).key(key);
        assert_eq!(first.send(&plain).await.executed(), second.send(&plain).await.replayed());

        let call = plain.key(format!("{key}, with a memo"));
        with_memo(first, &call, "rent").await.executed();
        assert_eq!(
            with_memo(second, &call, "rent").await.refused(Reason::KeyUnverifiable).effect(),
            Effect::Earlier
        );
    }
    assert_eq!(fx.points.runs(), 4);
}

async fn a_method_that_becomes_transactional_honours_its_reservations(fx: Fixture) {
    let (old, new) = releases(&fx).await;
    let running = Call::to(STEPS).key("running");
    let reserved = old.send(&running.doing([gate("g")]));
    fx.points.reached("g").await;
    let waiting = new.send(&running);
    in_flight(&new, 1).await;
    new.send(&running.clone().deadline(BRIEF / 5)).await.missed_its_deadline();
    fx.points.open("g");
    assert_eq!(reserved.await.executed(), waiting.await.replayed());

    let released = Call::to(STEPS).key("released");
    old.send(&released.doing([fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    new.send(&released.clone().amount(1)).await.refused(Reason::KeyReused);
    let reply = new.send(&released.doing([fx.effect()])).await.executed();
    assert_eq!(old.send(&released).await.replayed(), reply);
    assert_eq!(fx.effects().await, 1);
}

async fn a_method_that_starts_reserving_honours_its_transactions(fx: Fixture) {
    let (old, new) = releases(&fx).await;
    let call = Call::to(SERIALIZABLE).key("key");
    let transaction = old.send(&call.doing([fx.effect(), gate("g")]));
    fx.points.reached("g").await;
    let duplicate = new.send(&call);
    in_flight(&new, 1).await;
    fx.blocked(1).await;

    fx.points.open("g");
    assert_eq!(transaction.await.executed(), duplicate.await.replayed());
    assert_eq!(fx.points.runs(), 1);
}

async fn a_method_that_becomes_transactional_never_repeats_a_step(fx: Fixture) {
    let encrypting = || fx.probe().encrypt("a", "a");
    let encrypted = (encrypting().start().await, encrypting().next_release().start().await);
    for (key, (old, new)) in [("clear", releases(&fx).await), ("encrypted", encrypted)] {
        let (call, debit) = (Call::to(STEPS).key(key), || step("debit", [write(key)]));
        old.send(&call.doing([debit(), fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
        new.send(&call.doing([write(key)])).await.refused(Reason::OutcomeLost);
        old.send(&call.doing([debit()])).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["clear", "encrypted"]);
}
