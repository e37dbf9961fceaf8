//! PostgreSQL as it is deployed: in a schema, under row-level security, with its own limits.

use super::startup::build_error;
use crate::support::prelude::*;

run_on!([postgres pgbouncer]
    the_tables_can_live_in_any_schema,
    row_security_applies_to_our_tables_and_the_handlers,
    under_row_security_the_sweep_works_or_says_why_not,
    every_mode_works_when_the_default_is_serializable,
    the_database_holds_the_methods_timeout_too,
    a_slow_commit_outlasts_the_timeout_and_the_caller,
    a_takeover_waits_for_a_step_that_is_committing,
    a_transactional_takeover_sees_the_step_that_it_waited_for,
    a_step_cannot_commit_after_a_transactional_takeover,
    the_sweep_takes_only_expired_records_from_a_partitioned_table,
    a_table_in_use_can_be_partitioned,
    a_handler_has_the_lock_timeout_of_its_connection,
);
run_on!([pgbouncer] stopping_many_statements_leaves_the_pooler_running);
run_on!([all_postgres postgres_bb8] a_commit_never_overtakes_its_completion_on_a_cold_connection);
run_on!([any_postgres] an_old_snapshot_does_not_make_the_sweep_quadratic);
run_on!([all_postgres] a_step_does_not_scan_a_table_that_was_once_tiny);

/// The sessions that are running [`Fixture::slow_statement`].
const SLEEPERS: &str = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";

/// One keyed call of each kind that writes to the database.
fn calls(key: &str) -> [Call; 3] {
    [
        Call::to(TRANSACT).key(key).doing([write("tx")]),
        Call::to(STEPS).key(key).doing([step("s", [write("step")])]),
        Call::to(RESERVE_WAITING).key(key),
    ]
}

async fn the_tables_can_live_in_any_schema(fx: Fixture) {
    for (name, quoted) in
        [("billing", "billing"), (r#"Odd "name"; $id {records}"#, r#""Odd ""name""; $id {records}""#)]
    {
        let nodes = join_all((0..8).map(|_| fx.probe().schema(name).start())).await;
        for call in calls("key") {
            one_run(join_all(nodes.iter().map(|node| retry(node, &call))).await);
        }
        assert_eq!(fx.db().count(&format!("{quoted}.onceward_records")).await, 3);
        assert_eq!(fx.db().count(&format!("{quoted}.onceward_steps")).await, 1);

        fx.db().execute(&format!("UPDATE {quoted}.onceward_records SET keep_until = 0, sweep_at = 0")).await;
        assert_eq!(nodes[0].runtime().sweep().await.unwrap(), 3);
    }
    assert_eq!(fx.db().count("effects").await, 4, "the handlers' search path is their own");
    assert_eq!(
        fx.db().count("pg_tables WHERE schemaname = 'public' AND tablename LIKE 'onceward%'").await,
        0
    );
}

/// Lets a transaction see only the rows of the tenant in `app.tenant`.
pub async fn secure_rows(fx: &Fixture) {
    fx.start().await;
    let mut tables = vec!["onceward_records", "onceward_steps"];
    // On Citus it has a tenant already, whose default cannot be changed.
    if !fx.db().is_on_citus() {
        fx.db()
            .execute("ALTER TABLE effects ADD tenant TEXT DEFAULT current_setting('app.tenant', true)")
            .await;
        tables.push("effects");
    }
    for table in tables {
        fx.db()
            .execute(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"))
            .await;
        let policy = "USING (tenant = current_setting('app.tenant', true))";
        fx.db().execute(&format!("CREATE POLICY tenants ON {table} {policy}")).await;
    }
}

async fn row_security_applies_to_our_tables_and_the_handlers(fx: Fixture) {
    secure_rows(&fx).await;
    let node = fx.probe().tenant_setting("app.tenant").pool_size(1).start().await;
    let read = query("SELECT label AS v FROM effects ORDER BY label");
    for tenant in [TENANT, r"o'brien\'; --"] {
        for call in calls("key").map(|call| call.tenant(tenant)) {
            assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
            assert!(record(&node, &call).await.is_some());
        }
        let unkeyed = Call::to(TRANSACT).tenant(tenant).doing([read.clone()]);
        assert_eq!(node.send(&unkeyed).await.executed().notes, ["step", "tx"]);
    }
    let next_user = Call::to(READ).doing([savepoint([read])]);
    assert!(node.send(&next_user).await.executed().notes.is_empty(), "the setting ends with its transaction");
    node.send(&Call::to(TRANSACT).tenant("")).await.refused(Reason::TenantRequired);

    let [_, steps, _] = calls("resumed");
    node.send(&steps.doing([step("s", []), fail(Status::unavailable(""))])).await.failed(Code::Unavailable);
    node.send(&steps.doing([step("s", [panic("it ran again")])])).await.executed();
    assert!(forget(&node, &steps).await);
}

async fn under_row_security_the_sweep_works_or_says_why_not(fx: Fixture) {
    secure_rows(&fx).await;
    let secured = || fx.probe().tenant_setting("app.tenant").ttl(Duration::from_millis(50));
    let sweeping = || secured().sweep_every(Duration::from_secs(1_000_000));
    let node = secured().start().await;
    for call in [calls("key"), calls("key").map(|call| call.tenant("other"))].concat() {
        node.send(&call).await.executed();
        expired(&node, &call).await;
    }
    node.runtime().sweep().await.unwrap_err();

    let error = build_error(sweeping(), onceward::BuildErrorKind::RowLevelSecurity).await;
    let fix = error.split('`').find(|part| part.starts_with("CREATE POLICY")).expect(&error);
    fx.db().execute(fix).await;
    assert_eq!(sweeping().start().await.runtime().sweep().await.unwrap(), 6);
    fx.db().execute("ALTER TABLE onceward_steps DISABLE ROW LEVEL SECURITY").await;
    assert_eq!(fx.db().count("onceward_steps").await, 0);
}

async fn every_mode_works_when_the_default_is_serializable(fx: Fixture) {
    let name = fx.db().name();
    fx.db().execute(&format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable")).await;
    let nodes = join_all((0..3).map(|_| fx.start())).await;
    let level = Call::to(TRANSACT).doing([query("SELECT current_setting('transaction_isolation') AS v")]);
    assert_eq!(nodes[0].send(&level).await.executed().notes, ["serializable"]);

    let races = (0..10).flat_map(|key| calls(&key.to_string())).map(async |call| {
        let passing = [Reason::InFlight, Reason::TransactionConflict];
        one_run(join_all(nodes.iter().map(|node| retry_past(&passing, node, &call))).await)
    });
    join_all(races).await;
    assert_eq!(fx.db().count("effects").await, 20);

    // The lease is renewed after this step's snapshot is taken, while the step waits for a lock.
    let mut holder = fx.db().connect().await;
    holder.execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let held = step("s", [write("slow"), sql("SELECT pg_advisory_xact_lock(1)")]);
    let slow = nodes[0].send(&Call::to(STEPS_BRIEF).key("slow").doing([held]));
    fx.blocked(1).await;
    let lease = "SELECT lease_until AS v FROM onceward_records WHERE state = 'reserved'";
    let before = fx.db().number(lease).await;
    eventually("the lease is renewed", async || fx.db().number(lease).await > before).await;
    drop(holder);
    slow.await.executed();
}

async fn the_database_holds_the_methods_timeout_too(fx: Fixture) {
    let limits = fx.call().doing([query(
        "SELECT setting AS v FROM pg_settings \
         WHERE name IN ('idle_in_transaction_session_timeout', 'statement_timeout') ORDER BY name",
    )]);
    fx.db().execute(&format!("ALTER DATABASE {} SET statement_timeout = 15000", fx.db().name())).await;
    let notes = fx.start().await.send(&limits).await.executed().notes;
    assert!((20_000..31_000).contains(&notes[0].parse().unwrap()), "{notes:?}");
    assert_eq!(notes[1], "15000", "a stricter limit of the user's own stands");
}

/// With one connection, every claim has a short lock timeout of its own.
async fn a_handler_has_the_lock_timeout_of_its_connection(fx: Fixture) {
    fx.db().execute(&format!("ALTER DATABASE {} SET lock_timeout = '17s'", fx.db().name())).await;
    let call = fx.call().doing([query("SELECT current_setting('lock_timeout') AS v")]);
    assert_eq!(fx.probe().pool_size(1).start().await.send(&call).await.executed().notes, ["17s"]);
}

/// While a snapshot can see the deleted rows, their index entries stay, and a scan must step over each.
async fn an_old_snapshot_does_not_make_the_sweep_quadratic(fx: Fixture) {
    let few = entries_read_by_sweep(&Fixture::new(fx.mode, fx.backend).await, 3_000).await;
    let many = entries_read_by_sweep(&fx, 30_000).await;
    println!("the sweep read {few} entries for 3,000 rows, and {many} for 30,000");
    assert!(few >= 3_000 && many < 15 * few, "{few} and {many}");
}

async fn entries_read_by_sweep(fx: &Fixture, rows: i64) -> i64 {
    let node = fx.start().await;
    fx.db()
        .execute(&format!(
            "INSERT INTO onceward_records SELECT 0, 0, n, n, sha256(int8send(n)), '', '', '', \
             CASE WHEN n % 300 = 0 THEN 'reserved' ELSE 'spent' END, '', '' FROM generate_series(1::int8, {rows}) n"
        ))
        .await;
    let mut old = fx.db().connect().await;
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    assert_eq!(node.runtime().sweep().await.unwrap(), rows.unsigned_abs());

    await_counts(fx, "n_tup_del", rows).await;
    sum(fx, "idx_tup_read", "pg_stat_user_indexes").await
        + sum(fx, "seq_tup_read", "pg_stat_user_tables").await
}

/// Waits until a `column` of the records' statistics is at `wanted`. A backend reports its counts at the latest when it ends.
async fn await_counts(fx: &Fixture, column: &str, wanted: i64) {
    let others =
        "pg_stat_activity WHERE datname = current_database() AND usename = 'app' AND pid <> pg_backend_pid()";
    for pid in fx.db().texts(&format!("SELECT pid::text AS v FROM {others}")).await {
        let backend = format!("pg_stat_activity WHERE pid = {pid}");
        fx.db().execute(&format!("SELECT pg_terminate_backend(pid) FROM {backend}")).await;
        eventually("the backend has ended", async || fx.db().count(&backend).await == 0).await;
    }
    eventually("the counts are in", async || sum(fx, column, "pg_stat_user_tables").await == wanted).await;
}

async fn sum(fx: &Fixture, column: &str, view: &str) -> i64 {
    fx.db()
        .number(&format!("SELECT sum({column})::int8 AS v FROM {view} WHERE relname ~ 'onceward_records'"))
        .await
}

/// A connection keeps the plan by which it checks a step's foreign key, until the table is next analysed.
async fn a_step_does_not_scan_a_table_that_was_once_tiny(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let steps = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| step(name, [write(name)]));
    // The later half have results that are too large for a script.
    let call = |key| Call::to(STEPS).key(key).doing([&steps[..4], &[pad(10_000)], &steps[4..]].concat());
    node.send(&call("first")).await.executed();
    fx.db().analyze("onceward_records").await;
    node.send(&call("makes the plan")).await.executed();

    fx.db()
        .execute(
            "INSERT INTO onceward_records SELECT 0, 0, 1e15, 1e15, sha256(int8send(n)), '', '', '', 'spent', '', '' \
             FROM generate_series(1::int8, 5000) n",
        )
        .await;
    node.send(&call("uses it")).await.executed();
    await_counts(&fx, "n_tup_ins", 5003).await;
    let scanned = sum(&fx, "seq_tup_read", "pg_stat_user_tables").await;
    assert!(scanned < 1000, "{scanned} records were scanned");
}

/// A COMMIT that is pipelined behind a statement can overtake it while that is being prepared.
async fn a_commit_never_overtakes_its_completion_on_a_cold_connection(fx: Fixture) {
    let node = fx.probe().pool_size(16).start().await;
    let calls: Vec<_> = (0..300).map(|key| fx.call().key(key.to_string())).collect();
    for answer in join_all(calls.iter().map(|call| node.send(call))).await {
        answer.executed();
    }
    assert_eq!(fx.db().count("onceward_records WHERE state = 'completed'").await, 300);
}

async fn a_slow_commit_outlasts_the_timeout_and_the_caller(fx: Fixture) {
    let node = fx.probe().timeout(BRIEF).start().await;
    let holder = fx.hold_commits().await;
    let (keyed, unkeyed) = (fx.call().doing([fx.effect()]), fx.call().key("").doing([fx.effect()]));
    let (waiting, leaving) = (node.send(&keyed), node.send(&unkeyed));
    fx.blocked(2).await;
    drop(leaving);
    waiting.await.refused(Reason::Timeout);

    // A statement that begins later under the same timeout is cancelled. Any cancellation of the
    // commits, ours or the database's own, would have landed before that one.
    let control = Call::to(TRANSACT).doing([mark("control"), fx.slow_statement()]);
    eventually("the control gets to its statement in time", async || {
        node.send(&control).await.refused(Reason::Timeout);
        fx.points.visits("control") > 0
    })
    .await;
    eventually("the control is cancelled", async || fx.db().count(SLEEPERS).await == 0).await;
    fx.blocked(2).await;

    drop(holder);
    in_flight(&node, 0).await;
    assert_eq!(fx.effects().await, 2);
    fx.start().await.send(&keyed).await.replayed();
}

/// The step has checked its token, and its result is not yet there for a successor to see.
async fn a_takeover_waits_for_a_step_that_is_committing(fx: Fixture) {
    let node = fx.start().await;
    let holder = fx.hold_commits().await;
    let call = Call::to(STEPS).key("key");
    let stale = node.send(&call.doing([step("s", [write("old")]), gate("g")]));
    fx.blocked(1).await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    let successor = node.send(&call.doing([step("s", [write("new")])]));
    fx.blocked(2).await;

    drop(holder);
    successor.await.executed();
    fx.points.open("g");
    stale.await.refused(Reason::LeaseLost);
    assert_eq!(fx.db().effects().await, ["old"]);
}

async fn default_to_repeatable_read(fx: &Fixture) {
    let level = "default_transaction_isolation = 'repeatable read'";
    fx.db().execute(&format!("ALTER DATABASE {} SET {level}", fx.db().name())).await;
}

/// A snapshot that was taken before the wait would show no step.
async fn a_transactional_takeover_sees_the_step_that_it_waited_for(fx: Fixture) {
    default_to_repeatable_read(&fx).await;
    let (reserving, transactional) = (fx.start().await, fx.probe().next_release().start().await);
    let holder = fx.hold_commits().await;
    let call = Call::to(STEPS).key("key");
    let _stale = reserving.send(&call.doing([step("s", [write("step")]), gate("never")]));
    fx.blocked(1).await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    let successor = transactional.send(&call.doing([write("whole")]));
    fx.blocked(2).await;

    drop(holder);
    successor.await.refused(Reason::OutcomeLost);
    assert_eq!(fx.db().effects().await, ["step"]);
}

/// In the step's snapshot, the record is still its own.
async fn a_step_cannot_commit_after_a_transactional_takeover(fx: Fixture) {
    default_to_repeatable_read(&fx).await;
    let (reserving, transactional) = (fx.start().await, fx.probe().next_release().start().await);
    let call = Call::to(STEPS).key("key");
    let stale = reserving.send(&call.doing([step("s", [write("step"), gate("g")])]));
    fx.points.reached("g").await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 0").await;
    let successor = transactional.send(&call.doing([write("whole"), gate("g")]));
    fx.points.reached_by("g", 2).await;

    fx.points.open("g");
    successor.await.executed();
    stale.await.unwrap_err();
    assert_eq!(fx.db().effects().await, ["whole"]);
}

/// A row's `ctid` is unique only within its partition.
async fn the_sweep_takes_only_expired_records_from_a_partitioned_table(fx: Fixture) {
    fx.db().partition().await;
    let node = fx.start().await;
    let call = |key: u32| fx.call().key(key.to_string());
    for key in 0..200 {
        node.send(&call(key)).await.executed();
    }
    fx.db().execute("UPDATE onceward_records SET keep_until = 0 WHERE idempotency_key::int % 5 = 0").await;
    fx.db().execute("UPDATE onceward_records SET sweep_at = 0").await;

    assert_eq!(node.runtime().sweep().await.unwrap(), 40);
    assert_eq!(fx.db().count("onceward_records WHERE keep_until > 0").await, 160);
}

async fn a_table_in_use_can_be_partitioned(fx: Fixture) {
    let node = fx.start().await;
    for call in calls("before") {
        node.send(&call).await.executed();
    }
    fx.db().partition().await;
    for (before, after) in calls("before").iter().zip(calls("after")) {
        node.send(before).await.replayed();
        node.send(&after).await.executed();
        assert!(forget(&node, before).await);
    }
    assert_eq!(fx.db().count("onceward_steps").await, 1, "steps still go with their record");
}

/// `PgBouncer` 1.18 can exit when the sender of a cancel request hangs up without waiting.
async fn stopping_many_statements_leaves_the_pooler_running(fx: Fixture) {
    let node = fx.probe().pool_size(10).start().await;
    let call = Call::to(TRANSACT).doing([fx.slow_statement()]);
    for _ in 0..4 {
        let pending: Vec<_> = (0..10).map(|_| node.send(&call)).collect();
        eventually("the statements run", async || fx.db().count(SLEEPERS).await == 10).await;
        drop(pending);
        eventually("the statements end", async || fx.db().count(SLEEPERS).await == 0).await;
    }
    node.send(&fx.call()).await.executed();
}
