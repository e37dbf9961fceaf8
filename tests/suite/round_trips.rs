//! What a call costs the database in round trips, and that pipelining never lets COMMIT overtake the completion.

use std::time::Duration;

use futures_util::future::join_all;
use onceward::ResponseExt;
use onceward_tests::{script::*, *};

/// The probe's pool pings a connection at each checkout.
const PING: u64 = 1;

/// Those of one call, with what follows its answer.
async fn round_trips(node: &Node, proxy: &Proxy, call: &Call) -> u64 {
    let before = proxy.round_trips();
    node.send(call).await.unwrap();
    eventually("the pool has its connection back", async || node.pool().in_use() == 0).await;
    proxy.round_trips() - before
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_keyed_call_takes_no_extra_round_trips() {
    let db = Database::new(Engine::Postgres).await;
    let proxy = db.proxy().await;
    let node =
        Probe::on(&db).url(db.url_through(&proxy)).pool_size(1).tenant_setting("app.tenant").start().await;
    let calls = |key: &str| {
        let keyed = Call::to(TRANSACT).key(key).doing([write("a"), write("b"), write("c")]);
        [
            ("first call", keyed.clone(), PING + 3 + 2),
            ("replay", keyed, PING + 2),
            ("recording errors", Call::to(TRANSACT_STRICT).key(key).doing([write("a")]), PING + 1 + 2),
            ("unkeyed", Call::to(TRANSACT).doing([write("a")]), PING + 1 + 2),
            ("reserve", Call::to(RESERVE).key(key), 2 * PING + 2),
            ("reserve, replay", Call::to(RESERVE).key(key), PING + 2),
        ]
    };
    for (_, call, _) in calls("prepares the statements") {
        round_trips(&node, &proxy, &call).await;
    }

    // Long enough that a whole pipeline is sent before any answer to it comes.
    proxy.delay(Direction::ToClient, Duration::from_millis(100));
    for (name, call, expected) in calls("counted") {
        assert_eq!(round_trips(&node, &proxy, &call).await, expected, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_driver_that_cannot_pipeline_takes_no_more_round_trips_than_a_hand_written_table() {
    for pool in [PoolKind::R2d2, PoolKind::Sqlx] {
        let db = Database::new(Engine::Postgres).await;
        db.execute("CREATE TABLE keys (key TEXT PRIMARY KEY, reply TEXT)").await;
        let proxy = db.proxy().await;
        let node = Probe::on(&db).url(db.url_through(&proxy)).pool(pool).pool_size(1).no_ping().start().await;
        // sqlx pings each connection that it takes back.
        let ping = u64::from(pool == PoolKind::Sqlx);
        for key in ["prepares the statements", "counted"] {
            let writes = [write("a"), write("b"), write("c")];
            let claim = sql(format!("INSERT INTO keys VALUES ('{key}') ON CONFLICT DO NOTHING"));
            let (store, read) = (sql("UPDATE keys SET reply = ''"), query("SELECT reply AS v FROM keys"));
            let by_hand = |script: &[&[Action]]| Call::to(READ).doing([savepoint(script.concat())]);
            let keyed = Call::to(TRANSACT).key(key).doing(writes.clone());
            for (name, call, expected) in [
                ("first call", keyed.clone(), 3 + 4),
                ("first call, by hand", by_hand(&[std::slice::from_ref(&claim), &writes, &[store]]), 3 + 4),
                ("replay", keyed, 4),
                ("replay, by hand", by_hand(&[&[claim, read]]), 4),
                ("unkeyed", Call::to(TRANSACT).doing(writes.clone()), 3 + 2),
                ("unkeyed, by hand", by_hand(&[&writes]), 3 + 2),
            ] {
                let counted = round_trips(&node, &proxy, &call).await;
                assert!(key != "counted" || counted == expected + ping, "{name}, on {pool:?}: {counted}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs MariaDB and MySQL"]
async fn on_mysql_a_keyed_call_takes_no_more_round_trips_than_a_hand_written_table() {
    for engine in [Engine::Mariadb, Engine::Mysql] {
        let db = Database::new(engine).await;
        let proxy = db.proxy().await;
        let node = Probe::on(&db).url(db.url_through(&proxy)).pool_size(1).no_ping().start().await;
        let plain = Call::to(READ).doing([savepoint([write("a")])]);
        let keyed = |key| Call::to(TRANSACT).key(key).doing([write("a")]);
        round_trips(&node, &proxy, &keyed("prepares the statements")).await;
        let plain = round_trips(&node, &proxy, &plain).await;
        // By hand, the claim and the reply take one each.
        assert_eq!(round_trips(&node, &proxy, &keyed("counted")).await, plain + 2, "{engine:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_step_takes_at_most_one_round_trip_more_than_a_plain_transaction() {
    for (pool, for_result) in [(PoolKind::Deadpool, 0), (PoolKind::R2d2, 1), (PoolKind::Sqlx, 1)] {
        let db = Database::new(Engine::Postgres).await;
        let proxy = db.proxy().await;
        let points = SyncPoints::default();
        let probe = Probe::on(&db).url(db.url_through(&proxy)).sync_points(&points);
        let node = probe.pool(pool).pool_size(1).no_ping().start().await;
        let count_at = async |gate| {
            points.reached(gate).await;
            eventually("the pool has its connection back", async || node.pool().in_use() == 0).await;
            proxy.round_trips()
        };
        let plain = Call::to(READ).doing([savepoint([write("a")])]);
        round_trips(&node, &proxy, &plain).await;
        let plain = round_trips(&node, &proxy, &plain).await;

        // Gates keep the reservation and the completion out of the count.
        let script = [
            step("prepares the statements", [write("a")]),
            gate("before"),
            step("counted", [write("a")]),
            gate("after"),
            unit_step("has no result", [write("a")]),
            gate("at the end"),
        ];
        let _call = node.send(&Call::to(STEPS).key("key").doing(script));
        let before = count_at("before").await;
        proxy.delay(Direction::ToClient, Duration::from_millis(100));
        points.open("before");
        let after = count_at("after").await;
        assert_eq!(after - before, plain + for_result, "{pool:?}");
        points.open("after");
        assert_eq!(count_at("at the end").await - after, plain, "{pool:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn recovery_adds_no_round_trip_to_a_reserve_call() {
    let db = Database::new(Engine::Postgres).await;
    let proxy = db.proxy().await;
    let node = Probe::on(&db).url(db.url_through(&proxy)).pool_size(8).no_ping().recovery().start().await;
    let send = || node.send(&Call::to(STEPS).key(fastrand::u64(..).to_string()));
    assert!(join_all((0..64).map(|_| send())).await.iter().all(Result::is_ok), "they prepare the statements");

    // Recovery's polls would be counted too, so it is the call's time that tells.
    let round_trip = Duration::from_millis(400);
    proxy.delay(Direction::ToClient, round_trip);
    eventually("a call takes two round trips", async || {
        let started = std::time::Instant::now();
        send().await.unwrap();
        started.elapsed().as_millis() / round_trip.as_millis() == 2
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replay_writes_nothing() {
    let db = Database::private(Engine::Postgres, Fsync::Off).await;
    let (node, other) = (Probe::on(&db).start().await, Probe::on(&db).start().await);
    // Every write takes a transaction id, a row lock included.
    let next_id =
        async || db.number("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS v").await;
    for method in [TRANSACT, TRANSACT_STRICT, RESERVE] {
        let (call, start) = (Call::to(method).key("k"), next_id().await);
        node.send(&call).await.unwrap();
        let written = next_id().await;
        assert!(written > start);
        for node in [&node, &other] {
            assert!(node.send(&call).await.unwrap().is_replay());
        }
        assert_eq!(next_id().await, written, "{method}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn pipelining_keeps_its_order_with_a_cold_or_warm_cache() {
    let db = Database::new(Engine::Postgres).await;
    for round in 0..8 {
        // A new pool, whose connections have prepared nothing.
        let node = Probe::on(&db).pool_size(8).start().await;
        let calls = (0..100).map(|n| {
            let call = match n % 2 {
                0 => Call::to(TRANSACT).doing([write("a")]),
                _ => Call::to(STEPS).doing([step("s", [write("a")])]),
            };
            call.key(format!("{round}/{n}"))
        });
        for answer in join_all(calls.map(|call| node.send(&call))).await {
            answer.unwrap();
        }
    }
    assert_eq!(db.count("onceward_records WHERE state = 'completed'").await, 800);
    assert_eq!([db.count("effects").await, db.count("onceward_steps").await], [800, 400]);
}
