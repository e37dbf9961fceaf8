//! How long a record lasts, and the sweep that deletes it.

use super::prelude::*;

everywhere!(an_expired_record_reads_as_absent, the_ttl_runs_from_completion);
reserving!(a_record_under_a_live_lease_never_expires, a_released_record_expires_too);
on_every_engine!(
    the_sweep_takes_expired_records_and_no_others,
    the_sweep_works_through_many_batches,
    the_sweep_spares_a_record_that_is_reclaimed_under_it,
    the_sweep_never_takes_a_record_that_callers_keep_reclaiming,
);
places!([sqlite postgres] the_background_sweep_runs_until_shutdown);

const TTL: Duration = Duration::from_millis(50);

async fn an_expired_record_reads_as_absent(w: World) {
    let (forgetful, node, replica) = (w.probe().ttl(TTL).start().await, w.start().await, w.start().await);
    let call = w.waiting_call().doing([w.effect()]);
    forgetful.send(&call).await.executed();
    expired(&node, &call).await;

    let other = call.amount(1);
    one_run(join_all([&node, &replica, &node, &replica].map(|node| node.send(&other))).await);
    assert_eq!(w.effects().await, 2);
}

/// On PostgreSQL, `now()` is when the transaction began.
async fn the_ttl_runs_from_completion(w: World) {
    let (ttl, work) = (Duration::from_secs(60), Duration::from_millis(400));
    let node = w.probe().ttl(ttl).start().await;
    let pending = node.send(&w.call().doing([sleep(work), gate("g")]));
    w.board.reached("g").await;
    let ending = Instant::now();
    w.board.open("g");
    pending.await.executed();

    let left = record(&node, &w.call()).await.unwrap().expires_in;
    assert!(left <= ttl && left + ending.elapsed() + work / 10 >= ttl, "{left:?}");
}

async fn a_record_under_a_live_lease_never_expires(w: World) {
    let node = w.probe().ttl(TTL).start().await;
    let call = w.call().doing([sleep(TTL * 3), gate("g")]);
    let first = node.send(&call);
    w.board.reached("g").await;

    assert_eq!(node.runtime().sweep().await.unwrap(), 0);
    node.send(&call).await.refused(Reason::InFlight);
    w.board.open("g");
    first.await.executed();
}

async fn a_released_record_expires_too(w: World) {
    let node = w.probe().ttl(TTL).start().await;
    node.send(&w.call().doing([fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    expired(&node, &w.call()).await;
    node.send(&w.call().amount(1)).await.executed();
}

async fn the_sweep_takes_expired_records_and_no_others(w: World) {
    let (forgetful, node) = (w.probe().ttl(TTL).start().await, w.start().await);
    let stepping = Call::to(STEPS).doing([step("s", [])]);
    let calls = |key| [w.call().key(key), stepping.clone().key(key)];
    for (dead, live) in calls("dead").iter().zip(calls("live")) {
        forgetful.send(dead).await.executed();
        node.send(&live).await.executed();
        expired(&node, dead).await;
    }

    assert_eq!(node.runtime().sweep().await.unwrap(), 2);
    assert_eq!((w.db().count("onceward_records").await, w.db().count("onceward_steps").await), (2, 1));
    for live in calls("live") {
        node.send(&live).await.replayed();
    }
}

async fn the_sweep_works_through_many_batches(w: World) {
    let node = w.start().await;
    let rows: Vec<_> = (0..2500)
        .map(|id| format!("({0}, '', '', '', 'spent', {0}, {0}, 0, 0, 0, 0)", blob(&w, id)))
        .collect();
    let columns = "id, tenant, method, idempotency_key, state, fingerprint, owner, \
                   created_at, lease_until, expires_at, sweep_at";
    w.db().execute(&format!("INSERT INTO onceward_records ({columns}) VALUES {}", rows.join(","))).await;
    node.send(&w.call()).await.executed();

    let replica = w.start().await;
    let (ours, theirs) = tokio::join!(node.runtime().sweep(), replica.runtime().sweep());
    assert_eq!(ours.unwrap() + theirs.unwrap(), 2500);
    node.send(&w.call()).await.replayed();
}

fn blob(w: &World, number: u32) -> String {
    if w.engine().is_postgres() { format!(r"'\x{number:032x}'") } else { format!("X'{number:032x}'") }
}

async fn the_sweep_spares_a_record_that_is_reclaimed_under_it(w: World) {
    let (forgetful, node) = (w.probe().ttl(TTL).start().await, w.start().await);
    forgetful.send(&w.call()).await.executed();
    expired(&node, &w.call()).await;
    let reclaiming = node.send(&w.call().doing([gate("g")]));
    w.board.reached("g").await;

    // The sweep may skip the locked record or wait for it. Either way it has seen it expired.
    let (swept, second) = tokio::join!(forgetful.runtime().sweep(), async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        w.board.open("g");
        reclaiming.await.executed()
    });
    assert_eq!(swept.unwrap(), 0);
    assert_eq!(node.send(&w.call()).await.replayed(), second);
}

async fn the_sweep_never_takes_a_record_that_callers_keep_reclaiming(w: World) {
    let (forgetful, node) = (w.probe().ttl(TTL).start().await, w.start().await);
    let keys = || (0..20).map(|key| key.to_string());
    let calls: Vec<_> = keys().flat_map(|key| [w.call().key(&key), Call::to(RESERVE).key(key)]).collect();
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

async fn the_background_sweep_runs_until_shutdown(w: World) {
    let (node, sweeper) = (w.probe().ttl(TTL).start().await, w.probe().sweep_every(TTL).start().await);
    for key in ["first", "second"] {
        node.send(&w.call().key(key)).await.executed();
        eventually("it is swept", async || w.db().count("onceward_records").await == 0).await;
    }

    assert_eq!(sweeper.runtime().shutdown(PATIENCE).await, 0);
    node.send(&w.call()).await.executed();
    tokio::time::sleep(TTL * 6).await;
    assert_eq!(w.db().count("onceward_records").await, 1);
}
