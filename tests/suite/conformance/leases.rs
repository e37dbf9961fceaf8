//! A live owner keeps its key, and a stale one can do nothing with it.

use crate::support::prelude::*;

reserving!(a_stale_owner_cannot_end_its_successors_reservation);
reserving_durably!(an_owner_frozen_past_its_lease_is_taken_over);
run_on!([mariadb_reserve mysql_reserve] a_takeover_waits_for_a_step_whose_commit_is_on_its_way);
run_on!([all_postgres_reserve mariadb_reserve mysql_reserve] a_step_whose_write_and_commit_arrive_after_a_takeover_commits_nothing);
run_on!([sqlite_reserve memory_reserve] an_owner_that_finds_its_key_gone_stops_its_handler);
run_on!([any_sqlite_reserve any_postgres_reserve blocking_postgres_reserve redis_reserve] a_handler_that_runs_for_ten_leases_is_never_taken_over);
run_on!([any_postgres_reserve mariadb_reserve mysql_reserve]
    a_lease_is_renewed_during_a_long_step,
    an_owner_frozen_inside_a_step_is_taken_over,
);
with_steps_on_every_driver!(
    a_stale_owner_cannot_commit_a_step,
    a_stale_owner_cannot_commit_a_step_that_has_no_result
);

async fn a_handler_that_runs_for_ten_leases_is_never_taken_over(fx: Fixture) {
    // A reservation leaves the pool's queue after a quarter of its timeout, and these must stay in it.
    let probe = fx.probe().pool_size(2).tune(|builder| builder.timeout(RESERVE, HOUR));
    let (node, rival) = (probe.start().await, fx.start().await);
    let call = Call::to(RESERVE_BRIEF).key("key");
    let owner = node.send(&call.doing([gate("g")]));
    fx.points.reached("g").await;

    let mut crowd = Vec::new();
    if let Backend::Sql(..) = fx.backend {
        crowd.extend([(); 2].map(|()| node.send(&Call::to(READ).doing([gate("pool")]))));
        fx.points.reached_by("pool", 2).await;
        let methods = [TRANSACT, RESERVE, READ].into_iter().cycle();
        crowd.extend(
            methods.zip(0..30).map(|(method, key)| node.send(&Call::to(method).key(key.to_string()))),
        );
        // The owner, ten transactions and ten reservations. Reads are not counted.
        in_flight(&node, 21).await;
    }
    let started = Instant::now();
    while started.elapsed() < LEASE * 10 {
        rival.send(&call).await.refused(Reason::InFlight);
        tokio::time::sleep(LEASE / 5).await;
    }
    assert!(!crowd.iter().any(Pending::is_answered), "the pool was busy throughout");

    fx.points.open("g");
    assert_eq!(owner.await.executed(), rival.send(&call).await.replayed());
    fx.points.open("pool");
    for answer in crowd {
        answer.await.executed();
    }
}

/// What an owner's handler does last: it completes, releases or frees its reservation.
fn endings() -> [Action; 3] {
    [mark("completing"), fail(Status::unavailable("")), fail(Status::invalid_argument(""))]
}

/// The owner's own clock says that its lease is good, so only the token can stop it.
async fn a_stale_owner_cannot_end_its_successors_reservation(fx: Fixture) {
    let node = fx.start().await;
    for (index, ending) in endings().into_iter().enumerate() {
        let (old, new) = (format!("old {index}"), format!("new {index}"));
        let call = fx.call().key(&old);
        let stale = node.send(&call.doing([gate(&old), ending]));
        fx.points.reached(&old).await;
        assert!(forget(&node, &call).await);
        let successor = node.send(&call.doing([gate(&new)]));
        fx.points.reached(&new).await;

        fx.points.open(&old);
        let status = stale.await.unwrap_err();
        if index == 0 {
            assert_eq!(refusal(&status, Reason::LeaseLost).effect(), Effect::Unknown);
        }
        node.send(&call).await.refused(Reason::InFlight);
        fx.points.open(&new);
        assert_eq!(successor.await.executed(), node.send(&call).await.replayed());
    }
}

/// A small result goes with COMMIT, and a large one before it.
async fn a_stale_owner_cannot_commit_a_step(fx: Fixture) {
    let node = fx.start().await;
    for size in [0, 10_000] {
        let (call, [old, new]) =
            (Call::to(STEPS).key(size.to_string()), ["old", "new"].map(|it| format!("{it} {size}")));
        let attempt = |name| call.doing([gate(name), pad(size), step("s", [write(name)])]);
        let stale = node.send(&attempt(&old));
        fx.points.reached(&old).await;
        // As if the database's clock had jumped.
        fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
        let successor = node.send(&attempt(&new));
        fx.points.reached(&new).await;

        fx.points.open(&old);
        stale.await.refused(Reason::LeaseLost);
        fx.points.open(&new);
        assert!(successor.await.executed().notes[0].len() > size as usize);
    }
    assert_eq!(fx.db().effects().await, ["new 0", "new 10000"]);
}

async fn a_stale_owner_cannot_commit_a_step_that_has_no_result(fx: Fixture) {
    let (node, call) = (fx.start().await, Call::to(STEPS).key("key"));
    let attempt = |name| call.doing([gate(name), unit_step("it's a \\ step", [write(name)])]);
    let stale = node.send(&attempt("old"));
    fx.points.reached("old").await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    let successor = node.send(&attempt("new"));
    fx.points.reached("new").await;

    fx.points.open("old");
    stale.await.refused(Reason::LeaseLost);
    fx.points.open("new");
    successor.await.executed();
    assert_eq!(fx.db().effects().await, ["new"]);
    assert_eq!(fx.db().texts("SELECT name AS v FROM onceward_steps").await, ["it's a \\ step"]);
}

async fn an_owner_that_finds_its_key_gone_stops_its_handler(fx: Fixture) {
    let node = fx.start().await;
    let call = Call::to(RESERVE_BRIEF).key("key").doing([gate("g")]);
    let owner = node.send(&call);
    fx.points.reached("g").await;
    assert!(forget(&node, &call).await);
    soon("it notices", owner).await.refused(Reason::LeaseLost);
    fx.points.no_waiters("g").await;
}

/// Waits until the lease of `call`'s key has lapsed.
async fn lapsed(node: &Node, call: &Call) {
    eventually("the lease lapses", async || record(node, call).await.unwrap().state.is_vacant()).await;
}

async fn an_owner_frozen_past_its_lease_is_taken_over(fx: Fixture) {
    let (child, node) = (fx.probe().spawn().await, fx.start().await);
    let mut calls: Vec<_> = endings().into_iter().map(|ending| (RESERVE_BRIEF, ending)).collect();
    calls.extend(matches!(fx.backend, Backend::Sql(..)).then(|| (STEPS_BRIEF, step("s", [write("stale")]))));
    let calls = calls.into_iter().enumerate();
    let calls: Vec<_> = calls
        .map(|(key, (method, ending))| Call::to(method).key(key.to_string()).doing([gate("old"), ending]))
        .collect();
    let stale: Vec<_> = calls.iter().map(|call| child.send(call)).collect();
    fx.points.reached_by("old", calls.len()).await;
    fx.freeze(&child).await;

    let mut replies = Vec::new();
    for call in &calls {
        lapsed(&node, call).await;
        node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
        replies.push(node.send(&call.doing([])).await.executed());
    }
    fx.points.open("old");
    child.thaw();
    for ((call, stale), reply) in calls.iter().zip(stale).zip(replies) {
        assert_eq!(stale.await.refused(Reason::LeaseLost).effect(), Effect::Unknown);
        assert_eq!(child.send(call).await.replayed(), reply);
    }
    assert_eq!(fx.points.visits("completing"), 0, "a handler goes no further once its lease has run out");
    if let Backend::Sql(..) = fx.backend {
        assert_eq!(fx.db().count("effects").await, 0);
    }
}

async fn an_owner_frozen_inside_a_step_is_taken_over(fx: Fixture) {
    let (child, node) = (fx.probe().spawn().await, fx.start().await);
    let call = Call::to(STEPS_BRIEF).key("key");
    let stale = child.send(&call.doing([step("s", [bump(1), write("old"), gate("g")])]));
    fx.points.reached("g").await;
    fx.freeze(&child).await;

    // The successor needs the row that the frozen step has locked.
    let successor = call.doing([step("s", [bump(1), write("new")])]);
    let reply = retry(&node, &successor).await.executed();
    fx.points.open("g");
    child.thaw();
    stale.await.refused(Reason::LeaseLost);
    assert_eq!(child.send(&call).await.replayed(), reply);
    assert_eq!(fx.db().effects().await, ["new"]);
}

async fn a_lease_is_renewed_during_a_long_step(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let work: Vec<_> = (0..20).flat_map(|_| [bump(1), sleep(LEASE / 10)]).collect();
    node.send(&Call::to(STEPS_BRIEF).key("key").doing([step("s", work)])).await.executed();
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 20);
}

/// A small result goes with COMMIT, so the step has not yet checked its token.
async fn a_step_whose_write_and_commit_arrive_after_a_takeover_commits_nothing(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, replica) = (probe.start().await, fx.start().await);
    let call = Call::to(STEPS).key("key");
    let late = proxy.on(Direction::ToServer, b"onceward_matched_no_row", Act::Stall);
    let stale = node.send(&call.doing([step("s", [write("old")])]));
    late.sprung().await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    replica.send(&call.doing([step("s", [write("new")])])).await.executed();

    proxy.resume();
    stale.await.refused(Reason::LeaseLost);
    assert_eq!(fx.db().effects().await, ["new"]);
}

/// A large result goes before COMMIT. So the step has checked its token, and its result is not yet there for a successor to see.
async fn a_takeover_waits_for_a_step_whose_commit_is_on_its_way(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, replica) = (probe.start().await, fx.start().await);
    let call = Call::to(STEPS).key("key");
    let stale = node.send(&call.doing([gate("begin"), pad(10_000), step("s", [write("old")]), gate("end")]));
    fx.points.reached("begin").await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    let commit = proxy.on(Direction::ToServer, b"COMMIT", Act::Stall);
    fx.points.open("begin");
    commit.sprung().await;
    let successor = replica.send(&call.doing([step("s", [write("new")])]));
    fx.blocked(1).await;

    proxy.resume();
    successor.await.executed();
    fx.points.open("end");
    stale.await.refused(Reason::LeaseLost);
    assert_eq!(fx.db().effects().await, ["old"]);
}
