//! MySQL and MariaDB as they are deployed: behind a load balancer, and with strict settings.

use super::startup::build_error;
use crate::support::prelude::*;

run_on!(
    [mariadb]
    a_cancel_that_reaches_another_server_stops_nothing_there,
    a_step_that_spans_a_renewal_commits_under_snapshot_isolation,
    statement_logging_fails_the_build_with_the_fix,
);
run_on!(
    [mariadb mysql]
    a_timeout_kills_the_statement,
    everything_works_with_safe_updates,
    a_waiter_that_wins_holds_up_no_other_key,
    a_reclaim_of_a_record_that_has_gone_holds_up_no_other_key,
    named_locks_are_released_and_the_applications_are_not,
    equal_keys_in_two_databases_do_not_wait_for_each_other,
);

async fn a_cancel_that_reaches_another_server_stops_nothing_there(fx: Fixture) {
    let (fx, elsewhere) = tokio::join!(fx.on_private_server(), Server::mariadb(Fsync::Off));
    elsewhere.connect().await.execute(&format!("CREATE DATABASE {}", fx.db().name())).await.unwrap();
    // Moves this server's ids ahead of the other's.
    for _ in 0..10 {
        fx.db().connect().await;
    }
    let proxy = fx.db().proxy().await;
    let node = fx.probe().url(fx.db().url_through(&proxy)).pool_size(1).start().await;
    let pending = node.send(&Call::to(TRANSACT).doing([fx.slow_statement()]));
    let sleeper = fx.running("SELECT SLEEP");
    eventually("the statement runs", async || fx.db().count(&sleeper).await == 1).await;
    let id = fx.db().number(&format!("SELECT CAST(id AS SIGNED) AS v FROM {sleeper}")).await;

    let mut bystander = elsewhere.connect().await;
    while bystander.numbers("SELECT CAST(CONNECTION_ID() AS SIGNED) AS v").await.unwrap()[0] < id {
        bystander = elsewhere.connect().await;
    }
    let mut watcher = elsewhere.connect().await;
    watcher.execute("DO GET_LOCK('held', 0)").await.unwrap();
    proxy.retarget(elsewhere.address());
    let cancel = async {
        let waiting = "SELECT count(*) AS v FROM information_schema.processlist WHERE state = 'User lock'";
        eventually("the bystander waits", async || watcher.numbers(waiting).await.unwrap() == [1]).await;
        drop(pending);
        let kills = "SELECT CAST(variable_value AS SIGNED) AS v FROM information_schema.global_status \
                     WHERE variable_name = 'COM_KILL'";
        let running = "SELECT count(*) AS v FROM information_schema.processlist WHERE info LIKE 'KILL%'";
        eventually("a KILL has come and gone", async || {
            watcher.numbers(kills).await.unwrap() == [1] && watcher.numbers(running).await.unwrap() == [0]
        })
        .await;
        watcher.execute("DO RELEASE_LOCK('held')").await.unwrap();
    };
    let (locked, ()) =
        tokio::join!(bystander.numbers("SELECT CAST(GET_LOCK('held', 60) AS SIGNED) AS v"), cancel);
    assert_eq!(locked.expect("the bystander's statement should run on"), [1]);
}

/// The server does not notice that the client of this statement has gone.
async fn a_timeout_kills_the_statement(fx: Fixture) {
    let node = fx.start().await;
    let pending = node.send(&Call::to(TRANSACT).doing([sql("DO BENCHMARK(10000000000, RAND())")]));
    let busy = fx.running("DO BENCHMARK");
    eventually("the statement runs", async || fx.db().count(&busy).await == 1).await;
    drop(pending);
    eventually("the statement ends", async || fx.db().count(&busy).await == 0).await;
}

/// A server with one connection, on which the application has run `statement`.
async fn after(fx: &Fixture, statement: &str) -> Node {
    let node = fx.probe().pool_size(1).start().await;
    node.send(&Call::to(READ).doing([sql(statement)])).await.executed();
    node
}

async fn a_step_that_spans_a_renewal_commits_under_snapshot_isolation(fx: Fixture) {
    let fx = fx.on(Server::mariadb_with("--innodb-snapshot-isolation=ON").await).await;
    let node = fx.start().await;
    let read = query("SELECT label AS v FROM effects");
    let pending =
        node.send(&Call::to(STEPS).key("key").doing([step("s", [read.clone(), gate("g"), fx.effect()])]));
    fx.points.reached("g").await;
    fx.db().execute("UPDATE onceward_records SET lease_until = lease_until + 1").await;
    fx.points.open("g");
    pending.await.executed();

    // The step's own writes are still checked against its snapshot.
    let pending = node.send(&Call::to(STEPS).key("late").doing([step("s", [read, gate("late"), bump(1)])]));
    fx.points.reached("late").await;
    fx.db().execute("UPDATE counters SET n = 5").await;
    fx.points.open("late");
    pending.await.refused(Reason::TransactionConflict);
}

async fn statement_logging_fails_the_build_with_the_fix(fx: Fixture) {
    let fx = fx.on(Server::mariadb_with("--log-bin --server-id=1 --binlog-format=STATEMENT").await).await;
    let error = build_error(fx.probe(), onceward::BuildErrorKind::Other).await;
    let fix = error.split('`').find(|part| part.starts_with("SET GLOBAL")).expect(&error);
    fx.db().execute(fix).await;
    fx.start().await.send(&Call::to(STEPS).key("key").doing([step("s", [fx.effect()])])).await.executed();
}

async fn everything_works_with_safe_updates(fx: Fixture) {
    let node = after(&fx, "SET SESSION sql_safe_updates = 1").await;
    let stepping = Call::to(STEPS).key("key");
    let failing = stepping.doing([step("s", []), fail(Status::unavailable(""))]);
    node.send(&failing).await.failed(Code::Unavailable);
    node.send(&stepping).await.executed();
    node.send(&fx.call()).await.executed();
    assert!(forget(&node, &stepping).await);
    node.send(&failing).await.failed(Code::Unavailable);

    fx.db().execute("UPDATE onceward_records SET keep_until = 0, sweep_at = 0").await;
    assert_eq!(node.runtime().sweep().await.unwrap(), 2);
    let setting = query("SELECT CAST(@@sql_safe_updates + 0 AS CHAR) AS v");
    for call in [fx.call(), Call::to(READ)] {
        assert_eq!(node.send(&call.doing([setting.clone()])).await.executed().notes, ["1"]);
    }
}

/// The table is nearly empty, so any lock on a gap in it covers most keys.
async fn other_keys_are_served(fx: &Fixture, node: &Node) {
    for key in 0..8 {
        soon("another key is served", node.send(&fx.call().key([key]))).await.executed();
    }
}

/// InnoDB turns a wait for a row that is rolled back into a lock on the gap where the row was.
async fn a_waiter_that_wins_holds_up_no_other_key(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let loser = node.send(&fx.call().doing([gate("first"), fail(Status::unavailable(""))]));
    fx.points.reached("first").await;
    let _waiter = replica.send(&fx.call().doing([gate("second")]));
    fx.blocked(1).await;
    fx.points.open("first");
    loser.await.failed(Code::Unavailable);
    fx.points.reached("second").await;
    other_keys_are_served(&fx, &node).await;
}

/// So does a DELETE that finds no row, above READ COMMITTED.
async fn a_reclaim_of_a_record_that_has_gone_holds_up_no_other_key(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.start().await;
    node.send(&fx.call()).await.executed();
    fx.db().execute("UPDATE onceward_records SET keep_until = 0").await;
    let trap = proxy.on(Direction::ToServer, b"DELETE FROM", Act::Stall);
    let _reclaiming = node.send(&fx.call().doing([gate("g")]));
    trap.sprung().await;
    fx.db().execute("TRUNCATE onceward_steps; SET foreign_key_checks = 0; TRUNCATE onceward_records").await;
    proxy.resume();
    fx.points.reached("g").await;
    other_keys_are_served(&fx, &node).await;
}

async fn named_locks_are_released_and_the_applications_are_not(fx: Fixture) {
    let node = after(&fx, &format!("DO GET_LOCK('{}', 0)", fx.db().name())).await;
    node.send(&fx.call().doing([fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    node.send(&fx.call()).await.executed();
    node.send(&fx.call()).await.replayed();
    node.send(&Call::to(STEPS).key("key").doing([step("s", [])])).await.executed();
    let held = query("SELECT CAST(RELEASE_ALL_LOCKS() AS CHAR) AS v");
    assert_eq!(node.send(&Call::to(READ).doing([held])).await.executed().notes, ["1"]);
}

/// A named lock belongs to the whole server.
async fn equal_keys_in_two_databases_do_not_wait_for_each_other(fx: Fixture) {
    let (node, other) = (fx.start().await, Fixture::new(fx.mode, fx.backend).await);
    let _running = node.send(&fx.call().doing([gate("g")]));
    fx.points.reached("g").await;
    soon("it is served", other.start().await.send(&fx.call())).await.executed();
}
