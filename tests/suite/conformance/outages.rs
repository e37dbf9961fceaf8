//! A store that is down, cut off or silent.

use super::prelude::*;

places!(
    [postgres postgres_bb8 pgbouncer mariadb mysql
     postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve redis_reserve]
    a_store_that_is_down_refuses_keyed_calls,
    a_store_that_is_silent_is_waited_for_until_the_deadline,
);
places!([postgres mariadb redis_reserve] records_survive_a_crash_of_the_store);
on_database_servers!(a_lost_acknowledgement_is_commit_unknown, a_cut_before_commit_commits_nothing);
places!(
    [postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve redis_reserve]
    a_completion_that_fails_is_tried_again,
    a_completion_that_never_lands_lets_the_handler_run_again,
    an_owner_that_cannot_renew_stops_its_handler,
);
places!(
    [postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve]
    a_step_whose_acknowledgement_is_lost_commits_once,
    a_reservation_whose_acknowledgement_is_lost_blocks_nobody,
);

/// Refusals that a caller may hear while a store comes back.
const PASSING: [Reason; 2] = [Reason::StoreUnavailable, Reason::InFlight];

async fn a_store_that_is_down_refuses_keyed_calls(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    let (done, new) = (w.call().key("done"), w.call().key("new"));
    let first = node.send(&done).await.executed();

    proxy.go_down();
    for call in [&done, &new] {
        let refusal = soon("it is refused", node.send(call)).await.refused(Reason::StoreUnavailable);
        assert_eq!(refusal.effect(), Effect::None);
        assert!(!refusal.to_string().contains("127.0.0.1"));
    }
    assert_eq!(w.board.runs(), 1);
    if w.mode == Mode::Reserve {
        node.send(&w.call().key("")).await.executed();
    }

    proxy.resume();
    assert_eq!(retry_past(&PASSING, &node, &done).await.replayed(), first);
    retry_past(&PASSING, &node, &new).await.executed();
}

async fn a_store_that_is_silent_is_waited_for_until_the_deadline(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    node.send(&w.call().key("warm")).await.executed();

    proxy.stall(Direction::ToClient);
    let call = w.call().doing([w.effect()]);
    soon("it is answered", node.send(&call.clone().deadline(BRIEF / 5))).await.missed_its_deadline();
    assert_eq!(w.board.runs(), 1);
    proxy.resume();
    retry_past(&PASSING, &node, &call).await.unwrap();
    assert_eq!(w.effects().await, 1);
}

async fn records_survive_a_crash_of_the_store(w: World) {
    let w = w.apart().await;
    let node = w.start().await;
    let call = w.call().doing([w.effect()]);
    let first = node.send(&call).await.executed();

    w.store_server().restart().await;
    assert_eq!(retry_past(&PASSING, &node, &call).await.replayed(), first);
    assert_eq!(w.effects().await, 1);
}

async fn a_lost_acknowledgement_is_commit_unknown(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    for key in ["key", ""] {
        let pending = node.send(&w.call().key(key).doing([w.effect(), gate(key)]));
        w.board.reached(key).await;
        let trap = w.db().lose_next_commit_ack(&proxy);
        w.board.open(key);
        trap.sprung().await;
        assert_eq!(pending.await.refused(Reason::CommitUnknown).effect(), Effect::Unknown);
    }
    node.send(&w.call()).await.replayed();
    assert_eq!(w.effects().await, 2);
}

async fn a_cut_before_commit_commits_nothing(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    let trap = proxy.on(Direction::ToServer, b"fatal", Act::Cut);
    let answer = node.send(&w.call().doing([write("first"), write("fatal")])).await;
    trap.sprung().await;
    assert_eq!(answer.refused(Reason::StoreUnavailable).effect(), Effect::None);

    // Here the handler has finished, and we may not know whether COMMIT got out.
    let pending = node.send(&w.call().doing([write("second"), gate("g")]));
    w.board.reached("g").await;
    proxy.cut();
    w.board.open("g");
    assert_eq!(pending.await.unwrap_err().code(), Code::Unavailable);

    retry_past(&PASSING, &node, &w.call().doing([write("third")])).await.executed();
    assert_eq!(w.db().effects().await, ["third"]);
}

/// Takes the store away from a handler that has begun, and lets the handler finish.
async fn finish_cut_off(w: &World, node: &Node, proxy: &Proxy, call: &Call) -> Reply {
    let pending = node.send(&call.doing([gate("g")]));
    w.board.reached("g").await;
    proxy.go_down();
    w.board.open("g");
    soon("the caller gets the reply", pending).await.executed()
}

async fn a_completion_that_fails_is_tried_again(w: World) {
    let (probe, proxy) = w.proxied().await;
    let (node, replica) = (probe.start().await, w.start().await);
    let first = finish_cut_off(&w, &node, &proxy, &w.call()).await;
    replica.send(&w.call()).await.refused(Reason::InFlight);

    proxy.resume();
    assert_eq!(retry(&replica, &w.call()).await.replayed(), first);
}

async fn a_completion_that_never_lands_lets_the_handler_run_again(w: World) {
    let (probe, proxy) = w.proxied().await;
    let (node, replica) = (probe.start().await, w.start().await);
    let call = Call::to(RESERVE_BRIEF).key("key");
    let first = finish_cut_off(&w, &node, &proxy, &call).await;

    assert_ne!(retry(&replica, &call).await.executed(), first);
    in_flight(&node, 0).await;
}

async fn an_owner_that_cannot_renew_stops_its_handler(w: World) {
    let (probe, proxy) = w.proxied().await;
    let (node, replica) = (probe.start().await, w.start().await);
    let call = Call::to(RESERVE_BRIEF).key("key");
    let owner = node.send(&call.doing([gate("g"), mark("too late")]));
    w.board.reached("g").await;
    proxy.stall(Direction::ToServer);

    retry(&replica, &call).await.executed();
    w.board.open("g");
    assert_eq!(soon("it is stopped", owner).await.refused(Reason::LeaseLost).effect(), Effect::Unknown);
    assert_eq!(w.board.visits("too late"), 0);
}

async fn a_step_whose_acknowledgement_is_lost_commits_once(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    let call = Call::to(STEPS).key("key").doing([gate("g"), step("hold", [write("hold")])]);
    let pending = node.send(&call);
    w.board.reached("g").await;
    let trap = w.db().lose_next_commit_ack(&proxy);
    w.board.open("g");
    trap.sprung().await;
    assert_eq!(pending.await.refused(Reason::CommitUnknown).effect(), Effect::Unknown);

    retry(&node, &call).await.executed();
    assert_eq!(w.db().effects().await, ["hold"]);
}

async fn a_reservation_whose_acknowledgement_is_lost_blocks_nobody(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.start().await;
    let trap = w.db().lose_next_commit_ack(&proxy);
    assert_eq!(node.send(&w.call()).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
    trap.sprung().await;

    retry(&node, &w.call()).await.executed();
    assert_eq!(w.board.runs(), 1);
}
