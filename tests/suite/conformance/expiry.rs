//! How long a record lasts, and the sweep that deletes it.

use std::pin::pin;

use crate::support::prelude::*;

everywhere!(an_expired_record_reads_as_absent, the_ttl_runs_from_completion);
reserving!(a_record_under_a_live_lease_never_expires, a_released_record_expires_too);
on_every_engine!(
    the_sweep_works_through_many_batches,
    the_sweep_spares_a_record_that_is_reclaimed_under_it,
    the_sweep_never_takes_a_record_that_callers_keep_reclaiming,
);
on_every_driver!(the_sweep_takes_expired_records_and_no_others);
run_on!([any_sqlite any_postgres] the_background_sweep_runs_until_shutdown);

const TTL: Duration = Duration::from_millis(50);

async fn an_expired_record_reads_as_absent(fx: Fixture) {
    let (forgetful, node, replica) = (fx.probe().ttl(TTL).start().await, fx.start().await, fx.start().await);
    let call = fx.waiting_call().doing([fx.effect()]);
    forgetful.send(&call).await.executed();
    expired(&node, &call).await;

    let other = call.amount(1);
    one_run(join_all([&node, &replica, &node, &replica].map(|node| node.send(&other))).await);
    assert_eq!(fx.effects().await, 2);
}

/// On PostgreSQL, `now()` is when the transaction began.
async fn the_ttl_runs_from_completion(fx: Fixture) {
    let (ttl, work) = (Duration::from_secs(60), Duration::from_millis(400));
    let node = fx.probe().ttl(ttl).start().await;
    let pending = node.send(&fx.call().doing([sleep(work), gate("g")]));
    fx.points.reached("g").await;
    let ending = Instant::now();
    fx.points.open("g");
    pending.await.executed();

    let left = record(&node, &fx.call()).await.unwrap().expires_in;
    assert!(left <= ttl && left + ending.elapsed() + work / 10 >= ttl, "{left:?}");
}

async fn a_record_under_a_live_lease_never_expires(fx: Fixture) {
    let node = fx.probe().ttl(TTL).start().await;
    let call = fx.call().doing([sleep(TTL * 3), gate("g")]);
    let first = node.send(&call);
    fx.points.reached("g").await;

    assert_eq!(node.runtime().sweep().await.unwrap(), 0);
    node.send(&call).await.refused(Reason::InFlight);
    fx.points.open("g");
    first.await.executed();
}

async fn a_released_record_expires_too(fx: Fixture) {
    let node = fx.probe().ttl(TTL).start().await;
    node.send(&fx.call().doing([fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    expired(&node, &fx.call()).await;
    node.send(&fx.call().amount(1)).await.executed();
}

async fn the_sweep_takes_expired_records_and_no_others(fx: Fixture) {
    let (forgetful, node) = (fx.probe().ttl(TTL).start().await, fx.start().await);
    let stepping = Call::to(STEPS).doing([step("s", [])]);
    let calls = |key| [fx.call().key(key), stepping.clone().key(key)];
    for (dead, live) in calls("dead").iter().zip(calls("live")) {
        forgetful.send(dead).await.executed();
        node.send(&live).await.executed();
        expired(&node, dead).await;
    }

    assert_eq!(node.runtime().sweep().await.unwrap(), 2);
    assert_eq!((fx.db().count("onceward_records").await, fx.db().count("onceward_steps").await), (2, 1));
    for live in calls("live") {
        node.send(&live).await.replayed();
    }
}

async fn the_sweep_works_through_many_batches(fx: Fixture) {
    let node = fx.start().await;
    let rows: Vec<_> = (0..2500)
        .map(|id| format!("({0}, '', '', '', 'spent', {0}, '', 0, 0, 0, 0)", blob(&fx, id)))
        .collect();
    let columns = "id, tenant, method, idempotency_key, state, fingerprint, lease_owner, \
                   created_at, lease_until, keep_until, sweep_at";
    fx.db().execute(&format!("INSERT INTO onceward_records ({columns}) VALUES {}", rows.join(","))).await;
    node.send(&fx.call()).await.executed();

    let replica = fx.start().await;
    let (ours, theirs) = tokio::join!(node.runtime().sweep(), replica.runtime().sweep());
    assert_eq!(ours.unwrap() + theirs.unwrap(), 2500);
    node.send(&fx.call()).await.replayed();
}

fn blob(fx: &Fixture, number: u32) -> String {
    if fx.engine().is_postgres() { format!(r"'\x{number:064x}'") } else { format!("X'{number:064x}'") }
}

async fn the_sweep_spares_a_record_that_is_reclaimed_under_it(fx: Fixture) {
    let (forgetful, node) = (fx.probe().ttl(TTL).start().await, fx.start().await);
    forgetful.send(&fx.call()).await.executed();
    expired(&node, &fx.call()).await;
    let reclaiming = node.send(&fx.call().doing([gate("g")]));
    fx.points.reached("g").await;

    let mut sweep = pin!(forgetful.runtime().sweep());
    if fx.is_on(Engine::Sqlite) {
        // The sweep has taken a connection, and waits on it to be the one writer.
        tokio::select! {
            swept = &mut sweep => panic!("the sweep got past another writer: {swept:?}"),
            () = eventually("the sweep has begun", async || forgetful.pool().in_use() == 1) => {}
        }
        fx.points.open("g");
    }
    // A database server skips the locked record, so there the sweep ends while the gate is shut.
    assert_eq!(soon("the sweep ends", sweep).await.unwrap(), 0);
    fx.points.open("g");
    let second = reclaiming.await.executed();
    assert_eq!(node.send(&fx.call()).await.replayed(), second);
}

async fn the_sweep_never_takes_a_record_that_callers_keep_reclaiming(fx: Fixture) {
    let (forgetful, node) = (fx.probe().ttl(TTL).start().await, fx.start().await);
    let keys = || (0..20).map(|key| key.to_string());
    let calls: Vec<_> = keys().flat_map(|key| [fx.call().key(&key), Call::to(RESERVE).key(key)]).collect();
    for call in &calls {
        forgetful.send(call).await.executed();
    }
    expired(&node, calls.last().unwrap()).await;

    let reclaiming: Vec<_> = calls.iter().map(|call| node.send(call)).collect();
    while !reclaiming.iter().all(Pending::is_answered) {
        forgetful.runtime().sweep().await.unwrap();
    }
    for (call, second) in calls.iter().zip(reclaiming) {
        assert_eq!(node.send(call).await.replayed(), second.await.executed());
    }
}

async fn the_background_sweep_runs_until_shutdown(fx: Fixture) {
    let (node, sweeper) = (fx.probe().ttl(TTL).start().await, fx.probe().sweep_every(TTL).start().await);
    watch_sweeps(&fx, &node, 2).await;

    assert_eq!(sweeper.runtime().shutdown(MAX_WAIT).await, 0);
    node.send(&fx.call()).await.executed();
    expired(&node, &fx.call()).await;
    // A sweeper with the same period, on another database, shows that ours has missed its turns.
    let control = Fixture::new(fx.mode, fx.backend).await;
    watch_sweeps(&control, &control.probe().ttl(TTL).sweep_every(TTL).start().await, 3).await;
    assert_eq!(fx.db().count("onceward_records").await, 1);
}

/// Has `node` store a record and waits for a background sweep to delete it, `count` times over.
async fn watch_sweeps(fx: &Fixture, node: &Node, count: u8) {
    for key in 0..count {
        node.send(&fx.call().key([key])).await.executed();
        eventually("it is swept", async || fx.db().count("onceward_records").await == 0).await;
    }
}
