//! An upgrade that stops halfway is finished by the next, and no replica serves in between.

use onceward::BuildErrorKind;

use super::{Release, calls, tables, upgrade};
use crate::support::prelude::*;

on_each_engine!(an_upgrade_is_finished_from_wherever_it_stopped);
on_each_engine!([postgres mariadb mysql] an_upgrade_is_killed_in_each_script);
on_each_engine!([mariadb mysql] a_first_install_that_stopped_needs_no_permission_to_upgrade);

async fn no_replica_starts(db: &Database) {
    let error = Probe::on(db).no_migration().try_start().await.err().expect("the upgrade is not finished");
    assert_eq!(error.kind(), BuildErrorKind::TablesMissing, "{error}");
}

/// The scripts, cut wherever something can have committed. On MySQL that is after any statement that writes, since a user's
/// own tool may leave `autocommit` on.
fn commits(engine: Engine) -> Vec<String> {
    let scripts = tables::scripts(engine).map(|scripts| scripts[1]);
    if !engine.is_mysql() {
        return scripts.map(|script| format!("BEGIN; {script} COMMIT;")).to_vec();
    }
    let (mut commits, mut next) = (Vec::new(), String::new());
    for statement in scripts.iter().flat_map(|script| script.split_inclusive(";\n")) {
        next += statement;
        let start = statement.lines().find(|line| !line.is_empty() && !line.starts_with("--")).unwrap();
        if !["SET", "PREPARE", "DEALLOCATE"].iter().any(|word| start.starts_with(word)) {
            commits.push(std::mem::take(&mut next));
        }
    }
    commits
}

async fn an_upgrade_is_finished_from_wherever_it_stopped(engine: Engine) {
    let (whole, commits) = (Release::V0_1_1.load(engine).await, commits(engine));
    upgrade(&whole).await;
    let expected = tables::snapshot(&whole).await;
    for done in 1..=commits.len() {
        let db = Release::V0_1_1.load(engine).await;
        db.execute(&commits[..done].concat()).await;
        if done < commits.len() {
            no_replica_starts(&db).await;
        }
        upgrade(&db).await;
        assert_eq!(tables::snapshot(&db).await, expected, "it stopped after {}", commits[done - 1]);
    }
}

async fn a_first_install_that_stopped_needs_no_permission_to_upgrade(engine: Engine) {
    let db = Database::new(engine).await;
    let proxy = db.proxy().await;
    let _second_script = proxy.on(Direction::ToServer, b"RENAME COLUMN", Act::Cut);
    assert!(Probe::on(&db).url(db.url_through(&proxy)).try_start().await.is_err());
    assert_eq!(sets_upgraded(&db).await, 0, "it should have run the first script alone");
    no_replica_starts(&db).await;

    Probe::on(&db).recovery().start().await;
    assert_eq!(tables::shape(&db).await, tables::fresh_shape(engine).await);
}

/// Kills a server that is upgrading `db`, once `is_stuck`.
async fn kill_upgrade(db: &Database, is_stuck: impl AsyncFnMut() -> bool) {
    tokio::select! {
        _ = Probe::on(db).upgrade_tables().spawn() => panic!("the upgrade should be held up"),
        () = eventually("the upgrade is held up", is_stuck) => {}
    }
}

async fn an_upgrade_is_killed_in_each_script(engine: Engine) {
    let db = Release::V0_1_1.load_as_recent(engine).await;
    let waiters = if engine.is_postgres() {
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    } else if engine == Engine::Mysql {
        // MySQL's `processlist` fails to be read while any session, even another test's, runs a statement with binary values.
        "(SELECT processlist_id AS id FROM performance_schema.threads \
          WHERE processlist_db = DATABASE() AND processlist_state = 'Waiting for table metadata lock') AS waiters"
    } else {
        "information_schema.processlist WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'"
    };
    // The scripts lock these in this order, each after they have changed something else.
    let mut readers = Vec::new();
    for table in ["onceward_schema", "onceward_outbox_schema", "onceward_recovery_schema"] {
        let mut reader = db.connect().await;
        reader.execute(&format!("BEGIN; SELECT * FROM {table}")).await.unwrap();
        readers.push(reader);
    }
    for (sets_done, mut reader) in (0..).zip(readers) {
        kill_upgrade(&db, async || {
            (sets_done == 0 || sets_upgraded(&db).await == sets_done) && db.count(waiters).await > 0
        })
        .await;
        no_replica_starts(&db).await;
        end_sessions(&db, waiters).await;
        reader.execute("COMMIT").await.unwrap();
    }
    upgrade(&db).await;
    assert_eq!(tables::shape(&db).await, tables::fresh_shape(engine).await);
    calls::finish_all(&db, || Probe::on(&db)).await;
}

async fn sets_upgraded(db: &Database) -> i64 {
    db.count("onceward_schema WHERE version = 2").await
}

/// Waits until the killed server's session is no longer among `waiters`. MySQL may not notice that its client has gone.
async fn end_sessions(db: &Database, waiters: &str) {
    if db.engine().is_mysql() {
        for id in db.texts(&format!("SELECT CAST(id AS CHAR) AS v FROM {waiters}")).await {
            _ = db.connect().await.execute(&format!("KILL {id}")).await;
        }
    }
    eventually("its session stops waiting", async || db.count(waiters).await == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_upgrade_is_killed_within_a_transaction_on_sqlite() {
    let db = Release::V0_1_1.load_as_recent(Engine::Sqlite).await;
    // Only recovery's script updates records, and it has changed its own table by then.
    db.execute(
        "PRAGMA journal_mode = WAL; CREATE TRIGGER stall AFTER UPDATE ON onceward_records BEGIN \
         SELECT count(*) FROM (WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT x FROM c); END",
    )
    .await;
    kill_upgrade(&db, async || {
        let try_to_write = "PRAGMA busy_timeout = 200; BEGIN IMMEDIATE; COMMIT";
        sets_upgraded(&db).await == 2 && db.connect().await.execute(try_to_write).await.is_err()
    })
    .await;
    db.execute("DROP TRIGGER stall").await;
    no_replica_starts(&db).await;
    upgrade(&db).await;
    Box::pin(calls::finish_all(&db, || Probe::on(&db))).await;
}
