//! Creating the tables, and refusing to start without them.

use onceward::{BuildErrorKind, Runtime, migrations};

use crate::support::prelude::*;

on_every_engine!(
    missing_tables_fail_the_build_with_the_fix,
    the_plain_sql_makes_tables_that_work,
    newer_tables_fail_the_build_with_the_fix,
);
run_on!([all_postgres postgres_bb8 mariadb mysql] a_database_that_is_down_fails_the_build);
on_every_driver!(replicas_can_migrate_at_once);

/// The message of the error, which must be of this kind.
pub async fn build_error(probe: Probe, kind: BuildErrorKind) -> String {
    let error = soon("the build ends", probe.try_start()).await.err().expect("the build should fail");
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

async fn missing_tables_fail_the_build_with_the_fix(fx: Fixture) {
    let error = build_error(fx.probe().no_migration(), BuildErrorKind::TablesMissing).await;
    assert!(error.contains(".migrate()") && error.contains("onceward::migrations"), "{error}");

    fx.start().await;
    fx.db().execute("DROP TABLE onceward_steps").await;
    assert_eq!(build_error(fx.probe().no_migration(), BuildErrorKind::TablesMissing).await, error);
}

async fn the_plain_sql_makes_tables_that_work(fx: Fixture) {
    let scripts = match fx.engine() {
        Engine::Sqlite => migrations::SQLITE,
        Engine::Postgres | Engine::PgBouncer => migrations::POSTGRES,
        Engine::Mariadb | Engine::Mysql => migrations::MYSQL,
    };
    for script in scripts {
        fx.db().execute(script).await;
    }
    let call = Call::to(STEPS).key("key").doing([step("s", [])]);
    let first = fx.probe().no_migration().start().await.send(&call).await.executed();
    assert_eq!(fx.start().await.send(&call).await.replayed(), first, "migrating again keeps the records");
}

async fn newer_tables_fail_the_build_with_the_fix(fx: Fixture) {
    fx.start().await;
    fx.db()
        .execute(
            "INSERT INTO onceward_schema (table_set, version, oldest_reader) VALUES ('records', 999, 999)",
        )
        .await;
    for probe in [fx.probe(), fx.probe().no_migration()] {
        let error = build_error(probe, BuildErrorKind::TablesTooNew).await;
        assert!(error.contains("999") && error.contains("upgrade"), "{error}");
    }
    // A later release may have dropped a table, which this one must not create again.
    fx.db().execute("DROP TABLE onceward_steps").await;
    build_error(fx.probe(), BuildErrorKind::TablesTooNew).await;
}

async fn replicas_can_migrate_at_once(fx: Fixture) {
    for _ in 0..3 {
        let nodes = join_all((0..8).map(|_| fx.start())).await;
        one_run(join_all(nodes.iter().map(|node| node.send(&fx.call()))).await);
        fx.db()
            .execute("DROP TABLE onceward_steps; DROP TABLE onceward_records; DROP TABLE onceward_schema")
            .await;
    }
}

async fn a_database_that_is_down_fails_the_build(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    proxy.go_down();
    let error = build_error(probe, BuildErrorKind::Unavailable).await;
    assert!(error.contains("cannot use the database"), "{error}");
}

#[tokio::test]
async fn the_builder_demands_a_word_on_tenants() {
    let error = Runtime::builder().build().await.unwrap_err().to_string();
    assert!(error.contains(".tenant(") && error.contains(".single_tenant()"), "{error}");
}
