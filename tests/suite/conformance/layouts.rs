//! Tables in which a record could commit apart from its effect, or be lost without it, are refused at start-up.

use onceward::BuildErrorKind;

use super::startup::build_error;
use crate::support::prelude::*;

run_on!([postgres] partitioning_drops_no_record_that_a_policy_hides);
run_on!([postgres] a_database_with_tables_in_citus_is_refused, an_unlogged_table_is_refused);
run_on!([mariadb mysql] a_table_with_no_transactions_is_refused);

/// The catalog here is a stand-in, with the name and the rights that Citus gives its own.
async fn a_database_with_tables_in_citus_is_refused(fx: Fixture) {
    let catalog = "SET allow_system_table_mods = on; CREATE TABLE pg_catalog.pg_dist_partition (logicalrelid regclass); \
                   GRANT SELECT ON pg_dist_partition TO public";
    fx.db().execute_as_admin(catalog).await;
    fx.start().await.send(&fx.call()).await.executed();

    fx.db().execute_as_admin("INSERT INTO pg_dist_partition VALUES ('effects')").await;
    let error = build_error(fx.probe(), BuildErrorKind::Other).await;
    assert!(error.contains("Citus") && error.contains("`effects`"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL with Citus"]
async fn citus_itself_is_refused_once_it_has_any_table() {
    let db = Database::on(
        Engine::Postgres,
        Server::postgres_with("-c shared_preload_libraries=citus -c citus.local_hostname=127.0.0.1").await,
    )
    .await;
    db.execute_as_admin("CREATE EXTENSION citus").await;
    Probe::on(&db).start().await.send(&Call::to(TRANSACT).key("key")).await.executed();
    for (table, layout) in [
        ("effects", "create_distributed_table('effects', 'label')"),
        ("counters", "create_reference_table('counters')"),
        ("counters", "citus_add_local_table_to_metadata('counters')"),
    ] {
        db.execute_as_admin(&format!("SELECT {layout}")).await;
        let error = build_error(Probe::on(&db), BuildErrorKind::Other).await;
        assert!(error.contains("Citus") && error.contains(table), "{error}");
        db.execute_as_admin(&format!("SELECT undistribute_table('{table}')")).await;
    }
}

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
    let section = include_str!("../../../docs/databases.md").split_once("### Partitioning").unwrap().1;
    let script = section.split_once("```sql").unwrap().1.split_once("```").unwrap().0;
    let refusal = fx.db().connect().await.execute(script).await.unwrap_err().to_string();
    assert!(refusal.contains("row-level security"), "{refusal}");

    fx.db().execute("ALTER TABLE onceward_records NO FORCE ROW LEVEL SECURITY").await;
    fx.db().execute(script).await;
    assert_eq!(fx.db().count("onceward_records").await, 1);
}
