//! Tables and servers in which a record could commit apart from its effect, or be lost without it, are refused at start-up.

use onceward::BuildErrorKind;

use super::startup::build_error;
use crate::support::prelude::*;

run_on!([postgres] partitioning_drops_no_record_that_a_policy_hides);
run_on!([postgres] an_unlogged_table_is_refused, a_server_that_only_speaks_postgresql_is_refused);
run_on!([mariadb] a_server_that_only_speaks_mysql_is_refused);
run_on!([mariadb mysql] a_table_with_no_transactions_is_refused);

async fn an_unlogged_table_is_refused(fx: Fixture) {
    fx.probe().recovery().start().await;
    for table in ["onceward_steps", "onceward_outbox", "onceward_recovery"] {
        fx.db().execute(&format!("ALTER TABLE {table} SET UNLOGGED")).await;
        let error = build_error(fx.probe().recovery(), BuildErrorKind::Other).await;
        assert!(error.contains(&format!("`{table}`")) && error.contains("SET LOGGED"), "{error}");
        fx.db().execute(&format!("ALTER TABLE {table} SET LOGGED")).await;
    }
    fx.probe().recovery().start().await;
}

async fn a_table_with_no_transactions_is_refused(fx: Fixture) {
    fx.probe().outbox().start().await;
    fx.db().execute("ALTER TABLE onceward_outbox ENGINE = MyISAM").await;
    let error = build_error(fx.probe().outbox(), BuildErrorKind::Other).await;
    assert!(error.contains("`onceward_outbox`") && error.contains("InnoDB"), "{error}");
}

async fn partitioning_drops_no_record_that_a_policy_hides(fx: Fixture) {
    fx.start().await.send(&fx.call()).await.executed();
    fx.db().execute("ALTER TABLE onceward_records ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    let script = include_str!("../../../docs/partition.sql");
    let refusal = fx.db().connect().await.execute(script).await.unwrap_err().to_string();
    assert!(refusal.contains("row-level security"), "{refusal}");

    fx.db().execute("ALTER TABLE onceward_records NO FORCE ROW LEVEL SECURITY").await;
    fx.db().execute(script).await;
    assert_eq!(fx.db().count("onceward_records").await, 1);
}

/// The server is PostgreSQL, and gives the version that CockroachDB does.
async fn a_server_that_only_speaks_postgresql_is_refused(fx: Fixture) {
    fx.db()
        .execute(
            "CREATE FUNCTION version() RETURNS text LANGUAGE sql AS $$ SELECT 'CockroachDB CCL v25.2.0' $$",
        )
        .await;
    fx.db().execute(&format!("ALTER DATABASE {} SET search_path = public, pg_catalog", fx.db().name())).await;
    let error = build_error(fx.probe(), BuildErrorKind::Other).await;
    assert!(error.contains("this server is CockroachDB"), "{error}");
}

/// The server is MariaDB, and gives the versions that the others do.
async fn a_server_that_only_speaks_mysql_is_refused(mut fx: Fixture) {
    for (name, version) in [("TiDB", "8.0.11-TiDB-v8.5.0"), ("Vitess", "8.0.40-Vitess")] {
        fx = fx.on(Server::mariadb_with(&format!("--version={version}")).await).await;
        let error = build_error(fx.probe(), BuildErrorKind::Other).await;
        assert!(error.contains(&format!("this server is {name}")), "{error}");
    }
}
