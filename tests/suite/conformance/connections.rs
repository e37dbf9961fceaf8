//! Connections that go bad and stay bad: the pool must mend, with default settings and no restart.

use onceward::store::MemoryStore;

use crate::support::{capture::Log, prelude::*};

on_every_driver!(a_connection_that_has_turned_read_only_is_closed);
run_on!([sqlite all_postgres postgres_bb8 mariadb mysql] a_column_can_change_its_type_under_a_prepared_statement);
run_on!([all_postgres]
    a_stale_statement_is_mended_whatever_status_the_handler_hides_it_in,
    a_replay_that_gives_up_on_a_lock_leaves_no_backend,
);
run_on!([all_postgres postgres_bb8]
    a_connection_that_cannot_run_our_statements_is_closed,
    a_connection_whose_prepared_statements_are_stale_is_closed,
    a_handlers_ordinary_errors_cost_no_connection,
    the_pool_refills_though_callers_wait_less_than_a_connect_takes,
    the_pool_refills_though_a_connect_takes_longer_than_a_ping_may,
    a_long_outage_is_not_followed_by_a_long_wait,
    a_busy_pool_is_not_taken_for_a_silent_one,
);
// Synchronous diesel is left out: only libpq's own timeouts can free a thread that waits on a silent connection.
// So is bb8, which connects in the background with no time limit.
run_on!([postgres sqlx] connects_that_were_black_holed_do_not_keep_their_places);
// Nothing outside bb8 can close a connection that goes silent in its ping.
run_on!([sqlx_one_thread postgres_one_thread mysql_one_thread] silent_connections_are_closed_and_logged);
run_on!([sqlx_one_thread postgres_one_thread postgres_bb8_one_thread mariadb_one_thread mysql_one_thread]
    silent_connections_are_closed_by_a_pool_that_does_not_ping,
    the_sweep_outlives_a_silent_connection,
);
run_on!([postgres_bb8_one_thread] a_bb8_pool_that_pings_is_warned_of);
on_network_drivers!(a_read_only_connection_is_closed_though_the_handler_hides_the_error);
run_on!([postgres] an_outage_of_the_database_spares_the_other_stores);

/// A server behind a proxy, with its pool's default time limits.
async fn proxied(fx: &Fixture) -> (Probe, Proxy) {
    let proxy = fx.db().proxy().await;
    (fx.probe().url(fx.db().url_through(&proxy)), proxy)
}

/// Runs `statement` on each of the first `count` connections of the pool, as the application might.
async fn on_each_connection(fx: &Fixture, node: &Node, count: usize, statement: &str) {
    let call = Call::to(READ).doing([sql(statement), gate(statement)]);
    let holders: Vec<_> = (0..count).map(|_| node.send(&call)).collect();
    fx.points.reached_by(statement, count).await;
    fx.points.open(statement);
    for holder in holders {
        holder.await.executed();
    }
}

/// How many connections the runtime opens at once beside those that it lends.
fn spare(fx: &Fixture) -> u64 {
    fx.is_through(PoolKind::R2d2).into()
}

fn read_only(fx: &Fixture) -> &'static str {
    match fx.engine() {
        Engine::Sqlite => "PRAGMA query_only = 1",
        Engine::Postgres | Engine::PgBouncer => "SET default_transaction_read_only = on",
        Engine::Mariadb | Engine::Mysql => "SET SESSION TRANSACTION READ ONLY",
    }
}

/// A setting made through the pooler would stay with the pooler's connection, which is not ours to close.
fn direct(fx: &Fixture) -> Probe {
    if fx.is_on(Engine::PgBouncer) { fx.probe().url(fx.db().direct_url()) } else { fx.probe() }
}

async fn a_connection_that_has_turned_read_only_is_closed(fx: Fixture) {
    let calls = [
        fx.call().doing([fx.effect()]),
        fx.call().key("").doing([fx.effect()]),
        Call::to(RESERVE).key("key"),
    ];
    for call in calls {
        let node = direct(&fx).pool_size(1).start().await;
        node.send(&Call::to(READ).doing([sql(read_only(&fx))])).await.executed();
        assert_eq!(node.send(&call).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
        node.send(&call).await.executed();
    }
    assert_eq!(fx.effects().await, 2);
}

async fn a_read_only_connection_is_closed_though_the_handler_hides_the_error(fx: Fixture) {
    let node = direct(&fx).pool_size(1).start().await;
    node.send(&Call::to(READ).doing([sql(read_only(&fx))])).await.executed();
    let unkeyed = fx.call().key("");
    node.send(&unkeyed.doing([swallow([fx.effect()]), fail(Status::internal("oops"))]))
        .await
        .failed(Code::Internal);
    node.send(&unkeyed.doing([fx.effect()])).await.executed();
}

async fn a_connection_that_cannot_run_our_statements_is_closed(fx: Fixture) {
    let node = fx.start().await;
    on_each_connection(&fx, &node, 4, "SET ROLE pg_database_owner").await;
    for _ in 0..4 {
        node.send(&fx.call()).await.refused(Reason::StoreUnavailable);
    }
    node.send(&fx.call()).await.executed();
}

async fn a_connection_whose_prepared_statements_are_stale_is_closed(fx: Fixture) {
    let node = fx.probe().pool_size(1).no_ping().start().await;
    node.send(&fx.call().key("prepares")).await.executed();
    on_each_connection(&fx, &node, 1, "DEALLOCATE ALL").await;
    node.send(&fx.call()).await.refused(Reason::StoreUnavailable);
    node.send(&fx.call()).await.executed();
}

const READ_LABELS: &str = "SELECT label FROM effects";

async fn change_the_type_of_labels(fx: &Fixture) {
    let change = match fx.engine() {
        Engine::Sqlite => "DROP TABLE effects; CREATE TABLE effects (label TEXT)",
        Engine::Postgres | Engine::PgBouncer => "ALTER TABLE effects ALTER COLUMN label TYPE text",
        Engine::Mariadb | Engine::Mysql => "ALTER TABLE effects MODIFY label TEXT",
    };
    fx.db().execute(change).await;
}

async fn a_column_can_change_its_type_under_a_prepared_statement(fx: Fixture) {
    let node = fx.probe().pool_size(16).start().await;
    let holder = Call::to(READ).doing([prepared(READ_LABELS), gate("prepared")]);
    let holders: Vec<_> = (0..16).map(|_| node.send(&holder)).collect();
    fx.points.reached_by("prepared", 16).await;
    fx.points.open("prepared");
    assert!(join_all(holders).await.iter().all(Result::is_ok));
    pool_is_idle(&node).await;
    change_the_type_of_labels(&fx).await;

    let mut refused = 0;
    for key in 0..20 {
        if let answer @ Err(_) = node.send(&fx.call().key([key]).doing([prepared(READ_LABELS)])).await {
            assert_eq!(answer.refused(Reason::StoreUnavailable).effect(), Effect::None);
            refused += 1;
        }
    }
    // r2d2 closes its idle connections on another thread, which the next calls can beat to one.
    let most = if fx.is_through(PoolKind::R2d2) { 4 } else { 1 };
    assert!(refused <= most, "{refused} calls failed");
}

async fn a_stale_statement_is_mended_whatever_status_the_handler_hides_it_in(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let call = fx.call().key("").doing([prepared(READ_LABELS)]);
    node.send(&call).await.executed();
    change_the_type_of_labels(&fx).await;
    let hiding = call.doing([swallow([prepared(READ_LABELS)]), fail_with(Code::NotFound)]);
    node.send(&hiding).await.failed(Code::NotFound);
    node.send(&call).await.executed();
}

async fn a_handlers_ordinary_errors_cost_no_connection(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.pool_size(1).start().await;
    let duplicate_row = sql("INSERT INTO counters VALUES (1, 0)");
    for failure in [duplicate_row, fail(Status::not_found("")), fail(Status::unavailable(""))] {
        node.send(&fx.call().doing([failure])).await.unwrap_err();
    }
    node.send(&fx.call()).await.executed();
    assert_eq!(proxy.connects(), 1 + spare(&fx));
}

async fn silent_connections_are_closed_and_logged(fx: Fixture) {
    let (log, _guard) = Log::capture();
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.pool_size(12).start().await;
    fill_pool(&fx, &node, 12).await;
    pool_is_idle(&node).await;

    proxy.black_hole();
    recovers(&node, &fx.call().deadline(BRIEF / 2)).await;
    assert!(log.lines_with("did not answer").iter().any(|line| line.contains("WARN")));
    // The application's own queries would hang on any that were left.
    tokio::time::timeout(RECOVERY, fill_pool(&fx, &node, 12)).await.expect("the whole pool should be sound");
}

async fn silent_connections_are_closed_by_a_pool_that_does_not_ping(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.pool_size(12).no_ping().start().await;
    fill_pool(&fx, &node, 12).await;
    pool_is_idle(&node).await;

    proxy.black_hole();
    recovers(&node, &fx.call()).await;
}

async fn a_bb8_pool_that_pings_is_warned_of(fx: Fixture) {
    let (log, _guard) = Log::capture();
    fx.probe().no_ping().start().await;
    assert_eq!(log.lines_with("test_on_check_out").len(), 0);
    fx.start().await;
    assert_eq!(log.lines_with("test_on_check_out").len(), 1);
}

async fn the_sweep_outlives_a_silent_connection(fx: Fixture) {
    let forgetful = fx.probe().ttl(Duration::from_millis(1)).start().await;
    for pings in [!fx.is_through(PoolKind::Bb8), false] {
        let (probe, proxy) = proxied(&fx).await;
        let probe = if pings { probe } else { probe.no_ping() };
        let sweeper = probe.pool_size(1).sweep_every(BRIEF).start().await;
        proxy.black_hole();

        forgetful.send(&fx.call()).await.executed();
        eventually("it is swept", async || fx.db().count("onceward_records").await == 0).await;
        soon("the pool has its connection back", sweeper.send(&fx.call().key(""))).await.executed();
        sweeper.runtime().shutdown(MAX_WAIT).await;
    }
}

async fn the_pool_refills_though_callers_wait_less_than_a_connect_takes(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.start().await;
    proxy.delay_connects(Duration::from_millis(600));
    proxy.cut();
    recovers(&node, &fx.call().deadline(Duration::from_millis(500))).await;
}

async fn the_pool_refills_though_a_connect_takes_longer_than_a_ping_may(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.start().await;
    proxy.delay_connects(Duration::from_secs(3));
    proxy.cut();
    recovers(&node, &fx.call().deadline(Duration::from_millis(500))).await;
}

async fn connects_that_were_black_holed_do_not_keep_their_places(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.start().await;
    proxy.black_hole_all();
    proxy.cut();
    let _stuck: Vec<_> = (0..4).map(|key| node.send(&fx.call().key([key]))).collect();
    eventually("each has begun to connect", async || proxy.connects() >= 5).await;

    proxy.resume();
    recovers(&node, &fx.call()).await;
}

/// bb8 tries to connect after 0.4 s, and doubles that pause: its try after 12.4 s is followed by one at 25.2 s.
/// r2d2 does the same. Each stops at half of its timeout, so only a shorter timeout can hurry them.
async fn a_long_outage_is_not_followed_by_a_long_wait(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let pauses = fx.is_through(PoolKind::R2d2) || fx.is_through(PoolKind::Bb8);
    let probe = if pauses { probe.checkout_timeout(BRIEF * 5) } else { probe };
    let node = probe.pool_size(1).start().await;
    proxy.go_down();
    node.send(&fx.call().deadline(BRIEF)).await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(12)).await;

    proxy.resume();
    recovers(&node, &fx.call()).await;
}

async fn a_busy_pool_is_not_taken_for_a_silent_one(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let node = probe.pool_size(1).start().await;
    let hog = node.send(&Call::to(READ).doing([gate("hog"), sleep(Duration::from_secs(3))]));
    fx.points.reached("hog").await;
    let waiting = node.send(&fx.call());
    in_flight(&node, 1).await;
    fx.points.open("hog");
    waiting.await.executed();
    hog.await.executed();
    assert_eq!(proxy.connects(), 1 + spare(&fx));
}

async fn a_replay_that_gives_up_on_a_lock_leaves_no_backend(fx: Fixture) {
    let node = fx.start().await;
    node.send(&fx.call()).await.executed();
    let mut maintenance = fx.db().connect().await;
    maintenance.execute("BEGIN; LOCK onceward_records").await.unwrap();
    node.send(&fx.call().deadline(BRIEF)).await.missed_its_deadline();
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("the read is cancelled", async || fx.db().count(waiting).await == 0).await;
}

async fn an_outage_of_the_database_spares_the_other_stores(fx: Fixture) {
    let (probe, proxy) = proxied(&fx).await;
    let (chosen, call) = (MemoryStore::default(), Call::to(RESERVE).key("key"));
    let store = chosen.clone();
    let probe =
        probe.sweep_every(BRIEF / 10).tune(|builder| builder.store(store).ttl(RESERVE_WAITING, BRIEF / 10));
    let node = probe.start().await;

    for outage in [Proxy::go_down, Proxy::black_hole_all] {
        proxy.resume();
        outage(&proxy);
        node.send(&Call::to(RESERVE_WAITING).key("key")).await.executed();
        eventually("the store is swept", async || chosen.bytes() == 0).await;

        node.send(&call).await.executed();
        // A lookup that has found the record waits one second for the other stores.
        assert!(within(Duration::from_secs(1), record(&node, &call)).await.is_some());
        // It cannot succeed, since the database may have a record too.
        let forgetting = node.runtime().forget(TENANT, RESERVE, b"key");
        assert!(!matches!(tokio::time::timeout(BRIEF, forgetting).await, Ok(Ok(_))));
        assert_eq!(chosen.bytes(), 0);
    }
}
