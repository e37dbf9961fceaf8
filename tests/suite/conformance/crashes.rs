//! A server that is killed or frozen halfway through a call.

use crate::support::prelude::*;

on_every_engine!(a_killed_transaction_leaves_both_or_neither);
on_database_servers!(a_frozen_transaction_loses_its_locks_at_the_methods_timeout);
reserving_durably!(a_killed_reservation_blocks_its_key_for_a_lease_at_most);
with_steps!(each_step_commits_once_wherever_the_kill_falls);

/// Has a new process run `call`, and kills it at the gate `point`.
async fn kill_at(fx: &Fixture, point: &str, call: &Call) {
    let child = fx.probe().spawn().await;
    let pending = child.send(call);
    fx.points.reached(point).await;
    child.kill();
    pending.await.unwrap_err();
}

/// Sends `call` until it gets the key of an owner that was `killed`. It bounds when a refused attempt
/// was sent and not when it was answered, so a slow machine cannot fail it.
async fn take_over(node: &Node, call: &Call, killed: Instant) -> Reply {
    loop {
        let sent = killed.elapsed();
        match node.send(call).await {
            Err(status) => _ = refusal(&status, Reason::InFlight),
            answer => return answer.executed(),
        }
        // Half a lease more, for a renewal that was on its way when the owner died.
        assert!(sent < LEASE * 3 / 2, "the key is still held {sent:?} after its owner died");
        tokio::time::sleep(LEASE / 20).await;
    }
}

async fn a_killed_transaction_leaves_both_or_neither(fx: Fixture) {
    let call = fx.call().doing([fx.effect()]);
    kill_at(&fx, "g", &call.doing([fx.effect(), gate("g")])).await;
    assert_eq!((fx.effects().await, fx.db().count("onceward_records").await), (0, 0));

    let child = fx.probe().spawn().await;
    let first = soon("the key is free", child.send(&call)).await.executed();
    child.kill();
    assert_eq!(fx.probe().spawn().await.send(&call).await.replayed(), first);
    assert_eq!(fx.effects().await, 1);
}

async fn a_frozen_transaction_loses_its_locks_at_the_methods_timeout(fx: Fixture) {
    let (child, node) = (fx.probe().timeout(BRIEF).spawn().await, fx.start().await);
    let frozen = child.send(&fx.call().doing([bump(1), write("frozen"), gate("g")]));
    fx.points.reached("g").await;
    child.freeze();

    let retry = fx.call().doing([bump(1), write("retry")]);
    let reply = soon("the database ends the frozen transaction", node.send(&retry)).await.executed();
    fx.points.open("g");
    child.thaw();
    frozen.await.refused(Reason::Timeout);
    assert_eq!(retry_past(&[Reason::Timeout], &child, &retry).await.replayed(), reply);
    assert_eq!(fx.db().effects().await, ["retry"]);
}

async fn a_killed_reservation_blocks_its_key_for_a_lease_at_most(fx: Fixture) {
    let node = fx.start().await;
    let call = Call::to(RESERVE_BRIEF).key("key").doing([remote("pay")]);
    kill_at(&fx, "g", &call.doing([remote("pay"), gate("g")])).await;
    let killed = Instant::now();
    let state = record(&node, &call).await.unwrap().state;
    assert!(matches!(state, State::Reserved { lease_left } if lease_left <= LEASE), "{state:?}");

    let reply = take_over(&node, &call, killed).await;
    assert_eq!(fx.points.remote_keys("pay"), reply.notes);
    assert_eq!(fx.probe().spawn().await.send(&call).await.replayed(), reply);
}

async fn each_step_commits_once_wherever_the_kill_falls(fx: Fixture) {
    const POINTS: [&str; 6] = ["reserved", "holding", "held", "charged", "ordering", "ordered"];
    let checkout = |key: &str, stop: bool| {
        let at = |point: &str| if stop && point == key { gate(point) } else { mark("passed") };
        Call::to(STEPS_BRIEF).key(key).doing([
            at("reserved"),
            step("hold", [write(&format!("{key} hold")), at("holding")]),
            at("held"),
            remote(key),
            at("charged"),
            step("order", [write(&format!("{key} order")), at("ordering")]),
            at("ordered"),
        ])
    };
    let node = fx.start().await;
    for point in POINTS {
        kill_at(&fx, point, &checkout(point, true)).await;
    }
    let killed = Instant::now();
    for point in POINTS {
        take_over(&node, &checkout(point, false), killed).await;
        assert_eq!(fx.points.remote_keys(point).len(), 1, "{point}");
    }

    let mut expected = POINTS.map(|point| [format!("{point} hold"), format!("{point} order")]).concat();
    expected.sort();
    assert_eq!(fx.db().effects().await, expected);
}
