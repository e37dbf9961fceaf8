//! Whatever a handler does to its transaction, the caller hears OK only if its writes committed, and
//! a keyed call's writes commit only with their record.

use crate::support::prelude::*;

on_every_driver!(
    an_error_or_a_panic_undoes_the_writes,
    a_timeout_undoes_the_writes,
    a_swallowed_failure_never_yields_ok_without_the_writes,
    an_abandoned_savepoint_commits_none_of_its_writes,
    an_error_recorded_over_an_abandoned_savepoint_commits_no_write,
    a_raw_rollback_fails_the_call,
    a_step_whose_transaction_is_gone_is_not_recorded,
    a_raw_commit_never_lets_the_handler_run_again,
    a_dropped_statement_never_yields_ok_without_the_writes,
    a_handlers_own_transaction_nests_as_a_savepoint,
    a_caller_that_leaves_mid_statement_leaves_a_clean_connection,
);
run_on!([all_sqlite sqlite_bb8_one_thread] writes_after_a_swallowed_rollback_do_not_commit_alone);
run_on!([all_sqlite all_postgres mariadb mysql] writes_after_a_raw_rollback_do_not_commit_alone);
run_on!([all_sqlite all_postgres pgbouncer] a_raw_commit_in_a_step_commits_nothing);
run_on!([all_postgres] a_failed_commit_leaves_a_connection_that_can_write);
run_on!([all_sqlite] many_writers_in_two_processes_all_get_their_turn);
run_on!([sqlite sqlite_bb8_one_thread] a_plain_handler_can_be_stopped_mid_statement);
on_every_engine!(the_writes_and_the_record_appear_together);
on_network_drivers!(the_connection_goes_back_with_its_settings_as_they_were);

/// Runs `script` with a key and without, on a pool of one, and has `check` say whether its writes
/// should have committed. The next call must find a clean connection, and a free key if they did not.
async fn survive(
    fx: &Fixture,
    probe: Probe,
    script: &[Action],
    check: impl Fn(Answer) -> &'static [&'static str],
) {
    let node = probe.pool_size(1).start().await;
    for key in ["key", ""] {
        let call = fx.call().key(key);
        let committed = check(node.send(&call.doing(script)).await);
        // The application's own code is the connection's next user, and commits by itself.
        node.send(&Call::to(READ).doing([write("next")])).await.executed();
        assert_eq!(fx.db().effects().await, [committed, &["next"]].concat(), "key {key:?}");

        if committed.is_empty() || key.is_empty() {
            retry_past(&[Reason::Timeout], &node, &call).await.executed();
        } else {
            node.send(&call).await.replayed();
        }
        fx.db().execute("DELETE FROM effects; DELETE FROM onceward_records").await;
    }
}

fn refused(reason: Reason) -> impl Fn(Answer) -> &'static [&'static str] {
    move |answer| {
        answer.refused(reason);
        &[]
    }
}

async fn an_error_or_a_panic_undoes_the_writes(fx: Fixture) {
    survive(&fx, fx.probe(), &[write("a"), panic("oops")], refused(Reason::HandlerFailed)).await;
    survive(&fx, fx.probe(), &[savepoint([write("a"), panic("oops")])], refused(Reason::HandlerFailed)).await;
    survive(&fx, fx.probe(), &[write("a"), sql("SELECT 1 FROM nowhere")], refused(Reason::HandlerFailed))
        .await;
    survive(&fx, fx.probe(), &[write("a"), fail(Status::not_found(""))], |answer| {
        answer.failed(Code::NotFound);
        &[]
    })
    .await;
}

async fn a_timeout_undoes_the_writes(fx: Fixture) {
    let probe = fx.probe().tune(|builder| builder.timeout(TRANSACT, BRIEF / 2));
    survive(&fx, probe, &[write("a"), savepoint([write("b"), gate("g")])], refused(Reason::Timeout)).await;
}

/// PostgreSQL aborts the transaction, and then reports success for its COMMIT. The others carry on.
async fn a_swallowed_failure_never_yields_ok_without_the_writes(fx: Fixture) {
    let script = [write("a"), swallow([sql("INSERT INTO counters VALUES (1, 0)")])];
    survive(&fx, fx.probe(), &script, |answer| {
        if fx.engine().is_postgres() {
            return refused(Reason::HandlerFailed)(answer);
        }
        answer.executed();
        &["a"]
    })
    .await;
}

/// SQLite ends the whole transaction on some failures, and commits each later statement by itself.
async fn writes_after_a_swallowed_rollback_do_not_commit_alone(fx: Fixture) {
    let script = [write("a"), swallow([sql("INSERT OR ROLLBACK INTO counters VALUES (1, 0)")]), write("b")];
    survive(&fx, fx.probe(), &script, refused(Reason::HandlerFailed)).await;
}

/// sqlx rolls it back as it is dropped. diesel leaves it open, so the call fails.
async fn an_abandoned_savepoint_commits_none_of_its_writes(fx: Fixture) {
    survive(&fx, fx.probe(), &[write("a"), abandon([write("b")])], |answer| {
        if !fx.is_through(PoolKind::Sqlx) {
            return refused(Reason::HandlerFailed)(answer);
        }
        answer.executed();
        &["a"]
    })
    .await;
}

async fn a_raw_rollback_fails_the_call(fx: Fixture) {
    survive(&fx, fx.probe(), &[write("a"), sql("ROLLBACK")], refused(Reason::HandlerFailed)).await;
    let script = [write("a"), sql("ROLLBACK; BEGIN"), swallow([write("b")])];
    survive(&fx, fx.probe(), &script, refused(Reason::HandlerFailed)).await;
}

/// A step that gives `()` commits by other statements than one with a result.
async fn a_step_whose_transaction_is_gone_is_not_recorded(fx: Fixture) {
    let (node, call) = (fx.probe().pool_size(1).start().await, Call::to(STEPS).key("key"));
    for step in [step, unit_step] {
        for ending in ["ROLLBACK", "ROLLBACK; BEGIN"] {
            let script = vec![write("a"), sql(ending)];
            node.send(&call.doing([step("s", script)])).await.refused(Reason::HandlerFailed);
        }
    }
    assert_eq!(fx.db().count("onceward_steps").await, 0);
    node.send(&call.doing([unit_step("s", [write("a")])])).await.executed();
    assert_eq!(fx.db().effects().await, ["a"]);
}

async fn writes_after_a_raw_rollback_do_not_commit_alone(fx: Fixture) {
    let later = [swallow([write("b")]), swallow([savepoint([write("c")])]), swallow([write("d")])];
    let script = [&[write("a"), sql("ROLLBACK")][..], &later].concat();
    let node = fx.start().await;
    node.send(&Call::to(STEPS).key("key").doing([step("s", script.clone())])).await.unwrap_err();
    assert_eq!(fx.effects().await, 0);
    survive(&fx, fx.probe(), &script, refused(Reason::HandlerFailed)).await;
}

/// A step has no claim in its transaction, so nothing would tell a retry that those writes had committed.
async fn a_raw_commit_in_a_step_commits_nothing(fx: Fixture) {
    let (node, call) = (fx.probe().pool_size(1).start().await, Call::to(STEPS).key("key"));
    for step in [step, unit_step] {
        node.send(&call.doing([step("s", [write("a"), sql("COMMIT")])])).await.refused(Reason::HandlerFailed);
    }
    node.send(&call.doing([step("s", [write("a")])])).await.executed();
    assert_eq!(fx.db().effects().await, ["a"]);
}

async fn a_failed_commit_leaves_a_connection_that_can_write(fx: Fixture) {
    fx.db().execute("CREATE TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let script = [write("a"), sql("INSERT INTO seats VALUES (1), (1)")];
    survive(&fx, fx.probe(), &script, refused(Reason::HandlerFailed)).await;
}

async fn a_raw_commit_never_lets_the_handler_run_again(fx: Fixture) {
    if fx.is_on(Engine::Sqlite) {
        return survive(&fx, fx.probe(), &[write("a"), sql("COMMIT")], refused(Reason::HandlerFailed)).await;
    }
    let node = fx.probe().pool_size(1).start().await;
    let call = fx.call().doing([fx.effect(), sql("COMMIT"), fail(Status::unavailable(""))]);
    node.send(&call).await.failed(Code::Unavailable);
    node.send(&call).await.refused(Reason::OutcomeLost);
    assert_eq!(record(&node, &call).await.unwrap().state, State::Spent);
    assert_eq!(fx.effects().await, 1);

    let call = fx.call().key("succeeds").doing([fx.effect(), sql("COMMIT")]);
    for _ in 0..2 {
        _ = node.send(&call).await;
    }
    assert_eq!((fx.points.runs(), fx.effects().await), (2, 2));
}

async fn an_error_recorded_over_an_abandoned_savepoint_commits_no_write(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let call = fx.strict_call().doing([write("a"), abandon([write("b")]), fail(Status::not_found(""))]);
    node.send(&call).await.failed(Code::NotFound);
    node.send(&call).await.replayed_error(Code::NotFound);
    node.send(&Call::to(READ).doing([savepoint([write("next")])])).await.executed();
    assert_eq!(fx.db().effects().await, ["next"]);
}

async fn a_dropped_statement_never_yields_ok_without_the_writes(fx: Fixture) {
    let lingering = sql(match fx.engine() {
        Engine::Sqlite => {
            "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 200000) SELECT count(*) FROM c"
        }
        Engine::Postgres | Engine::PgBouncer => "SELECT pg_sleep(0.2)",
        Engine::Mariadb | Engine::Mysql => "SELECT SLEEP(0.2)",
    });
    survive(&fx, fx.probe(), &[write("a"), cut_short([lingering])], |answer| match answer {
        Ok(_) => &["a"],
        Err(_) => &[],
    })
    .await;
}

async fn a_handlers_own_transaction_nests_as_a_savepoint(fx: Fixture) {
    let failing = savepoint([write("undone"), sql("INSERT INTO counters VALUES (1, 0)")]);
    let script = [write("a"), savepoint([write("b"), swallow([failing])]), write("c")];
    survive(&fx, fx.probe(), &script, |answer| {
        answer.executed();
        &["a", "b", "c"]
    })
    .await;
    survive(&fx, fx.probe(), &[savepoint([write("a")]), panic("oops")], refused(Reason::HandlerFailed)).await;
}

async fn the_writes_and_the_record_appear_together(fx: Fixture) {
    let node = fx.start().await;
    let pending = node.send(&fx.call().doing([fx.effect(), gate("g")]));
    fx.points.reached("g").await;
    assert_eq!((fx.effects().await, fx.db().count("onceward_records").await), (0, 0));
    fx.points.open("g");
    pending.await.executed();
    assert_eq!((fx.effects().await, fx.db().count("onceward_records").await), (1, 1));
}

/// Neither pool frees such a connection's locks before its next checkout, nor stops its statement.
async fn a_caller_that_leaves_mid_statement_leaves_a_clean_connection(fx: Fixture) {
    let (node, replica) = (fx.probe().pool_size(1).start().await, fx.start().await);
    let pending = node.send(&fx.call().key("").doing([bump(1), mark("locked"), fx.slow_statement()]));
    fx.points.reached("locked").await;
    drop(pending);

    soon("its lock is free", replica.send(&fx.call().doing([bump(1)]))).await.executed();
    soon("the pool serves again", node.send(&Call::to(READ).doing([bump(1)]))).await.executed();
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 2);
}

/// A deferred BEGIN would fail most of these, since each reads before it writes.
async fn many_writers_in_two_processes_all_get_their_turn(fx: Fixture) {
    let servers = [fx.probe().pool_size(8).spawn().await, fx.probe().pool_size(8).spawn().await];
    let call = fx.call().doing([query("SELECT label AS v FROM effects"), bump(1)]);
    let keys = (0..128).map(|index| if index % 4 < 2 { index.to_string() } else { String::new() });
    for answer in
        join_all(keys.zip(servers.iter().cycle()).map(|(key, it)| it.send(&call.clone().key(key)))).await
    {
        answer.executed();
    }
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 128);
}

/// diesel-async blocks when a running query's future is dropped, and on one thread it panics.
async fn a_plain_handler_can_be_stopped_mid_statement(fx: Fixture) {
    let node = fx.start().await;
    let mut rival = fx.db().connect().await;
    rival.execute("BEGIN IMMEDIATE").await.unwrap();
    let stuck = Call::to(READ).deadline(BRIEF / 2).doing([sql("PRAGMA busy_timeout = 30000"), bump(1)]);
    soon("it times out", node.send(&stuck)).await.missed_its_deadline();
    soon("the server goes on", node.send(&Call::to(READ))).await.executed();
    rival.execute("ROLLBACK").await.unwrap();
}

async fn the_connection_goes_back_with_its_settings_as_they_were(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let settings = Call::to(READ).doing([savepoint([query(if fx.engine().is_postgres() {
        "SELECT current_setting('statement_timeout') || current_setting('idle_in_transaction_session_timeout') \
         || current_setting('transaction_isolation') || current_setting('enable_seqscan') \
         || current_setting('default_transaction_read_only') AS v"
    } else {
        "SELECT CONCAT(@@autocommit = 1, ' ', @@wait_timeout) AS v"
    })])]);
    let expected = if fx.engine().is_postgres() { "00read committedonoff" } else { "1 28800" };
    for call in [
        Call::to(SERIALIZABLE).key("commits"),
        Call::to(SERIALIZABLE).key("commits"),
        Call::to(SERIALIZABLE).key("panics").doing([panic("oops")]),
        Call::to(STEPS).key("steps").doing([step("s", [])]),
    ] {
        _ = node.send(&call).await;
        assert_eq!(node.send(&settings).await.executed().notes, [expected], "{call:?}");
    }
}
