//! PostgreSQL's tables as the manual of 0.1.1 had users partition and secure them.

use super::{Release, calls, tables};
use crate::support::prelude::*;

on_each_engine!([postgres] partitions_policies_and_grants_are_kept);

/// What users have set up, and where each record lies that recovery has no part in.
async fn untouched(db: &Database) -> Vec<String> {
    let query = "SELECT concat_ws(' ', relname, relfilenode, relrowsecurity, relforcerowsecurity, relacl, \
            pg_get_expr(relpartbound, oid)) AS v \
        FROM pg_class WHERE relkind IN ('r', 'p') AND relname LIKE 'onceward%' AND relname NOT LIKE '%schema' \
        AND relname NOT IN ('onceward_labels', 'onceward_history', 'onceward_events', 'onceward_operations', 'onceward_schedules') \
        UNION ALL SELECT concat_ws(' ', tablename, policyname, qual) FROM pg_policies \
        WHERE tablename NOT IN ('onceward_labels', 'onceward_history', 'onceward_events', 'onceward_operations') \
        UNION ALL SELECT concat_ws(' ', 'record', tableoid, ctid, xmin) FROM onceward_records \
        WHERE method LIKE '%Transact%' OR idempotency_key IN ('replied', 'died') ORDER BY 1";
    tables::unrestricted(db).await.texts(query).await.unwrap()
}

/// A table's grants, and then its row-level security if it has that, and each of its policies.
async fn access(db: &Database, table: &str) -> Vec<String> {
    let query = format!(
        "SELECT 'a ' || relacl::text AS v FROM pg_class WHERE relname = 'onceward_{table}' \
         UNION ALL SELECT 'b ' || relforcerowsecurity FROM pg_class WHERE relname = 'onceward_{table}' AND relrowsecurity \
         UNION ALL SELECT concat_ws(' ', 'c', policyname, permissive, roles, cmd, qual, with_check) FROM pg_policies \
         WHERE tablename = 'onceward_{table}' ORDER BY 1"
    );
    db.texts(&query).await
}

async fn partitions_policies_and_grants_are_kept(engine: Engine) {
    let db = Release::V0_1_1.load_as_recent(engine).await;
    db.execute(include_str!("../../fixtures/0.1.1/partitioned.sql")).await;
    db.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC").await;
    assert_eq!(db.count("onceward_records").await, 0, "the policies bind the owner, who upgrades");
    let before = untouched(&db).await;
    assert!(before.iter().any(|line| line.starts_with("record ")));

    let probe = || Probe::on(&db).tenant_setting("app.tenant");
    probe().upgrade_tables().start().await;
    assert_eq!(untouched(&db).await, before);
    for (new, old) in [("events", "recovery"), ("operations", "recovery"), ("schedules", "outbox")] {
        let (new, old) = (access(&db, new).await, access(&db, old).await);
        // The schedules are no tenant's, so they get only the grants.
        assert!(new == old || new.len() == 1 && new[0] == old[0], "{new:?} {old:?}");
    }
    for table in ["labels", "history", "events", "operations"] {
        assert_eq!(access(&db, table).await.len(), 4, "{table}");
    }
    calls::finish_all(&db, probe).await;
}
