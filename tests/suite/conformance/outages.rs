//! A store that is down, cut off or silent.

use crate::support::prelude::*;

run_on!([all_postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve]
    a_step_whose_acknowledgement_is_lost_commits_once,
    a_reservation_whose_acknowledgement_is_lost_blocks_nobody,
);
run_on!([all_postgres postgres_bb8 pgbouncer mariadb any_postgres_reserve redis_reserve]
    a_store_that_is_down_refuses_keyed_calls,
    a_store_that_is_silent_is_waited_for_until_the_deadline,
);
run_on!([postgres mariadb redis_reserve] records_survive_a_crash_of_the_store);
on_network_drivers!(a_lost_acknowledgement_is_commit_unknown, a_cut_before_commit_commits_nothing);
run_on!([any_postgres_reserve mariadb_reserve redis_reserve] a_completion_that_fails_is_tried_again);
run_on!([any_postgres_reserve redis_reserve]
    a_completion_that_never_lands_lets_the_handler_run_again,
    an_owner_that_cannot_renew_stops_its_handler,
);

/// Refusals that a caller may hear while a store comes back.
const PASSING: [Reason; 2] = [Reason::StoreUnavailable, Reason::InFlight];

async fn a_store_that_is_down_refuses_keyed_calls(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let (done, new) = (fx.call().key("done"), fx.call().key("new"));
    let first = node.send(&done).await.executed();

    proxy.go_down();
    for call in [&done, &new] {
        let refusal = soon("it is refused", node.send(call)).await.refused(Reason::StoreUnavailable);
        assert_eq!(refusal.effect(), Effect::None);
        assert!(!refusal.to_string().contains("127.0.0.1"));
    }
    assert_eq!(fx.points.runs(), 1);
    if fx.mode == Mode::Reserve {
        node.send(&fx.call().key("")).await.executed();
    }

    proxy.resume();
    assert_eq!(retry_past(&PASSING, &node, &done).await.replayed(), first);
    retry_past(&PASSING, &node, &new).await.executed();
}

async fn a_store_that_is_silent_is_waited_for_until_the_deadline(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    node.send(&fx.call().key("warm")).await.executed();

    proxy.stall(Direction::ToClient);
    let call = fx.call().doing([fx.effect()]);
    soon("it is answered", node.send(&call.clone().deadline(BRIEF / 5))).await.missed_its_deadline();
    assert_eq!(fx.points.runs(), 1);
    proxy.resume();
    retry_past(&PASSING, &node, &call).await.unwrap();
    assert_eq!(fx.effects().await, 1);
}

async fn records_survive_a_crash_of_the_store(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let node = fx.start().await;
    let call = fx.call().doing([fx.effect()]);
    let first = node.send(&call).await.executed();

    fx.store_server().restart().await;
    assert_eq!(retry_past(&PASSING, &node, &call).await.replayed(), first);
    assert_eq!(fx.effects().await, 1);
}

async fn a_lost_acknowledgement_is_commit_unknown(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    for key in ["key", ""] {
        let pending = node.send(&fx.call().key(key).doing([fx.effect(), gate(key)]));
        fx.points.reached(key).await;
        let trap = fx.db().lose_next_commit_ack(&proxy);
        fx.points.open(key);
        trap.sprung().await;
        assert_eq!(pending.await.refused(Reason::CommitUnknown).effect(), Effect::Unknown);
    }
    node.send(&fx.call()).await.replayed();
    assert_eq!(fx.effects().await, 2);
}

async fn a_cut_before_commit_commits_nothing(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let trap = proxy.on(Direction::ToServer, b"fatal", Act::Cut);
    let answer = node.send(&fx.call().doing([write("first"), write("fatal")])).await;
    trap.sprung().await;
    assert_eq!(answer.refused(Reason::StoreUnavailable).effect(), Effect::None);

    // Here the handler has finished, and we may not know whether COMMIT got out.
    let pending = node.send(&fx.call().doing([write("second"), gate("g")]));
    fx.points.reached("g").await;
    proxy.cut();
    fx.points.open("g");
    assert_eq!(pending.await.unwrap_err().code(), Code::Unavailable);

    retry_past(&PASSING, &node, &fx.call().doing([write("third")])).await.executed();
    assert_eq!(fx.db().effects().await, ["third"]);
}

/// Takes the store away from a handler that has begun, and lets the handler finish.
async fn finish_cut_off(fx: &Fixture, node: &Node, proxy: &Proxy, call: &Call) {
    let pending = node.send(&call.doing([gate("g")]));
    fx.points.reached("g").await;
    proxy.go_down();
    fx.points.open("g");
    soon("the caller is answered", pending).await.refused(Reason::CommitUnknown);
}

async fn a_completion_that_fails_is_tried_again(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, replica) = (probe.start().await, fx.start().await);
    finish_cut_off(&fx, &node, &proxy, &fx.call()).await;
    replica.send(&fx.call()).await.refused(Reason::InFlight);

    proxy.resume();
    retry(&replica, &fx.call()).await.replayed();
}

async fn a_completion_that_never_lands_lets_the_handler_run_again(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, replica) = (probe.start().await, fx.start().await);
    let call = Call::to(RESERVE_BRIEF).key("key");
    finish_cut_off(&fx, &node, &proxy, &call).await;

    retry(&replica, &call).await.executed();
    assert_eq!(fx.points.runs(), 2);
    in_flight(&node, 0).await;
}

async fn an_owner_that_cannot_renew_stops_its_handler(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, replica) = (probe.start().await, fx.start().await);
    let call = Call::to(RESERVE_BRIEF).key("key");
    let owner = node.send(&call.doing([gate("g"), mark("too late")]));
    fx.points.reached("g").await;
    proxy.stall(Direction::ToServer);

    retry(&replica, &call).await.executed();
    fx.points.open("g");
    assert_eq!(soon("it is stopped", owner).await.refused(Reason::LeaseLost).effect(), Effect::Unknown);
    assert_eq!(fx.points.visits("too late"), 0);
}

async fn a_step_whose_acknowledgement_is_lost_commits_once(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let call = Call::to(STEPS).key("key").doing([gate("g"), step("hold", [write("hold")])]);
    let pending = node.send(&call);
    fx.points.reached("g").await;
    let trap = fx.db().lose_next_commit_ack(&proxy);
    fx.points.open("g");
    trap.sprung().await;
    assert_eq!(pending.await.refused(Reason::CommitUnknown).effect(), Effect::Unknown);

    retry(&node, &call).await.executed();
    assert_eq!(fx.db().effects().await, ["hold"]);
}

async fn a_reservation_whose_acknowledgement_is_lost_blocks_nobody(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    let trap = fx.db().lose_next_commit_ack(&proxy);
    assert_eq!(node.send(&fx.call()).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
    trap.sprung().await;

    retry(&node, &fx.call()).await.executed();
    assert_eq!(fx.points.runs(), 1);
}
