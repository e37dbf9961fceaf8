//! Upgrading a database from format 1, of releases 0.1.0 and 0.1.1.
//!
//! The tests start from [`dumps`] of what those releases wrote, with [`calls`] in every state. Only those in [`slow`] need a
//! released server. [`format_2`] pins what release 0.2.0 stores in the same way.

/// Makes a `#[test]` on each engine, or on those that are named, from each function of an [`Engine`].
macro_rules! on_each_engine {
    ($($test:ident),+ $(,)?) => { on_each_engine!([sqlite postgres mariadb mysql] $($test),+); };
    ($engines:tt $($test:ident),+ $(,)?) => { $(on_each_engine!(@all $test $engines);)+ };
    (@all $test:ident [$($engine:ident)+]) => { mod $test { $(on_each_engine!(@ $engine $test);)+ } };
    (@ sqlite $test:ident) => { on_each_engine!(@ sqlite $test Sqlite); };
    (@ sqlite_released $test:ident) => { on_each_engine!(@ sqlite $test Sqlite "needs ONCEWARD_RELEASED_SERVER"); };
    (@ postgres $test:ident) => { on_each_engine!(@ postgres $test Postgres "needs PostgreSQL"); };
    (@ mariadb $test:ident) => { on_each_engine!(@ mariadb $test Mariadb "needs MariaDB"); };
    (@ mysql $test:ident) => { on_each_engine!(@ mysql $test Mysql "needs MySQL, in ONCEWARD_MYSQLD"); };
    (@ $name:ident $test:ident $engine:ident $($needs:literal)?) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[ignore = $needs])?
        async fn $name() {
            Box::pin(super::$test(onceward_tests::Engine::$engine)).await;
        }
    };
}

mod calls;
mod dumps;
mod format_2;
mod interrupted;
mod partitioned;
mod slow;
mod tables;

use onceward::BuildErrorKind;

use self::dumps::Release;
use crate::support::prelude::*;

on_each_engine!(
    the_calls_of_0_1_0_are_finished,
    the_calls_of_0_1_1_are_finished,
    replicas_upgrade_at_once,
    migrate_alone_refuses_and_changes_nothing,
    a_second_run_of_the_scripts_changes_nothing,
);
on_each_engine!([postgres] calls_get_by_while_the_upgrade_waits_for_a_backup);

/// Upgrades the tables, and starts nothing that would change their rows.
async fn upgrade(db: &Database) {
    Probe::on(db).upgrade_tables().start().await;
}

async fn the_calls_of_0_1_0_are_finished(engine: Engine) {
    let db = Release::V0_1_0.load_as_recent(engine).await;
    upgrade(&db).await;
    calls::records::finish(&db, Probe::on(&db).no_migration()).await;

    Probe::on(&db).recovery().start().await;
    assert_eq!(tables::shape(&db).await, tables::fresh_shape(engine).await);
}

async fn the_calls_of_0_1_1_are_finished(engine: Engine) {
    let db = Release::V0_1_1.load_as_recent(engine).await;
    upgrade(&db).await;
    assert_eq!(tables::shape(&db).await, tables::fresh_shape(engine).await);
    calls::finish_all(&db, || Probe::on(&db)).await;
}

async fn replicas_upgrade_at_once(engine: Engine) {
    let (alone, raced) = (Release::V0_1_1.load(engine).await, Release::V0_1_1.load(engine).await);
    upgrade(&alone).await;
    join_all([(); 3].map(|()| upgrade(&raced))).await;
    assert_eq!(tables::snapshot(&raced).await, tables::snapshot(&alone).await);
}

async fn migrate_alone_refuses_and_changes_nothing(engine: Engine) {
    for release in [Release::V0_1_0, Release::V0_1_1] {
        let db = release.load(engine).await;
        let before = tables::snapshot(&db).await;
        for probe in [Probe::on(&db), Probe::on(&db).no_migration()] {
            let error = probe.recovery().try_start().await.err().expect("format 1 is refused");
            assert_eq!(error.kind(), BuildErrorKind::TablesMissing, "{error}");
            let names = |fix| error.to_string().contains(fix);
            assert!(names("`onceward migrate`") && names("`.upgrade_tables()`"), "{error}");
        }
        assert_eq!(tables::snapshot(&db).await, before);
    }
}

async fn a_second_run_of_the_scripts_changes_nothing(engine: Engine) {
    let db = Release::V0_1_1.load(engine).await;
    upgrade(&db).await;
    let before = tables::snapshot(&db).await;
    upgrade(&db).await;
    for scripts in tables::scripts(engine) {
        let script = format!("BEGIN; {} COMMIT", scripts[1]);
        assert_eq!(db.connect().await.execute(&script).await.is_ok(), engine != Engine::Sqlite);
    }
    assert_eq!(tables::snapshot(&db).await, before);
}

async fn calls_get_by_while_the_upgrade_waits_for_a_backup(engine: Engine) {
    let db = Release::V0_1_1.load(engine).await;
    let (mut backup, mut caller) = (db.connect().await, db.connect().await);
    backup.execute("BEGIN; SELECT count(*) FROM onceward_records").await.unwrap();
    caller.execute("SET lock_timeout = '3500ms'").await.unwrap();
    let calls = async {
        // Long enough for the upgrade's wait to have reached four seconds, if it only ever doubled.
        for _ in 0..100 {
            caller.execute("SELECT pg_sleep(0.1)").await.unwrap();
            caller
                .execute("SELECT count(*) FROM onceward_records")
                .await
                .expect("it does not queue for long");
        }
        backup.execute("COMMIT").await.unwrap();
    };
    tokio::join!(upgrade(&db), calls);
    assert_eq!(db.count("onceward_schema WHERE version = 2").await, 3);
}
