//! Finding out whether our tables are distributed, and whether every transaction then commits whole.
//!
//! Citus commits one worker's writes in one phase, and those of several nodes in two, so both are atomic. What it cannot include is a
//! table of the coordinator's that it has not been told of: a *plain* table.

use std::sync::Arc;

use super::{Citus, DISTRIBUTED_TABLES, TenantType};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::{Begin, Command, Database, Engine, Purpose, Query, Session, Sql, query, row};

/// Fails a transaction that has written to a plain table. Most write nothing on the coordinator, and so have no id there.
pub(in crate::db) const WROTE_NO_PLAIN_TABLE: Command = Command::script(
    "DO $$ DECLARE name text; BEGIN IF txid_current_if_assigned() IS NOT NULL THEN \
     FOR name IN SELECT c.oid::regclass::text FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_backend_pid() AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND c.relkind = 'r' AND c.relpersistence <> 't' \
        AND c.relnamespace <> 'pg_catalog'::regnamespace AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition) \
        AND NOT relation_is_a_known_shard(c.oid) LOOP \
     RAISE object_not_in_prerequisite_state USING MESSAGE = format('Citus does not manage the table `%s`, so a write to it would commit \
        apart from its record: distribute it, or call `citus_add_local_table_to_metadata`', name); \
     END LOOP; END IF; END $$",
);

row! {
    /// How a table is distributed by a hash of one column.
    pub(super) struct Distribution { table_id: i64, column: String, column_type: String, colocation: i64, }
}

pub(super) fn distribution_of(sql: &Sql, table: &str) -> Query<Distribution> {
    query! { sql,
        "SELECT logicalrelid::oid::bigint, attname::text, format_type(atttypid, NULL), colocationid::bigint \
         FROM pg_dist_partition JOIN pg_attribute ON attrelid = logicalrelid AND attname = column_to_column_name(logicalrelid, partkey) \
         WHERE logicalrelid = to_regclass({table}) AND partmethod = 'h'",
        table = table,
    }
}

pub(super) fn has_extension() -> Query<bool> {
    Query::plain("SELECT count(to_regclass('pg_catalog.pg_dist_partition'))")
}

pub(super) fn refusal(why: String) -> DbError {
    DbError::new(DbErrorKind::Other, why)
}

impl Database {
    /// Switches to the statements for Citus, if our records are distributed.
    pub(in crate::db) async fn look_for_distribution(mut self, session: &mut Session) -> DbResult<Self> {
        let begin = || Begin::own(Purpose::Read, "");
        if self.sql.engine != Engine::Postgres
            || session.begin(begin()).fetch_and_commit(has_extension()).await? != [true]
        {
            return Ok(self);
        }
        let records = distribution_of(&self.sql, &self.qualified("onceward_records"));
        let records = session.begin(begin()).fetch(records).await?.pop();
        let propagation = Query::<String>::plain("SELECT current_setting('citus.propagate_set_commands')");
        let propagation = session.fetch_and_commit(propagation).await?.concat();
        let tenant_type = records.and_then(|records| TenantType::parse(&records.column_type));
        self.sql.citus =
            tenant_type.map(|tenant_type| Citus { tenant_type, propagation, outage: None.into() });
        self.capabilities.is_distributed = self.sql.is_distributed();
        Ok(self)
    }
}

/// Fails unless our tables are all on their tenant's shard, and our role can write to no plain table.
pub(in crate::db) async fn check(database: &Arc<Database>) -> DbResult<()> {
    if !database.options.has_tenants {
        let fix = "onceward's tables are distributed by tenant: build the runtime with `.tenant(..)` or `.multi_tenant()`";
        return Err(refusal(fix.to_owned()));
    }
    let mut session = database.session(Begin::own(Purpose::Read, "")).await?;
    let mut colocation = None;
    for table in DISTRIBUTED_TABLES {
        let found = session.fetch(distribution_of(&database.sql, &database.qualified(table))).await?.pop();
        if !found.is_some_and(|it| {
            it.column == "tenant" && *colocation.get_or_insert(it.colocation) == it.colocation
        }) {
            return Err(refusal(format!(
                "`{table}` is not distributed by `tenant` and colocated with onceward's other tables, so a call could not commit on one \
                 shard: undo the changes that were made to their layout, and use `onceward migrate --distribute-with TABLE`"
            )));
        }
    }
    // An extension's own tables are written only by its functions.
    let plain = Query::<String>::plain(
        "SELECT c.oid::regclass::text FROM pg_class c WHERE relkind IN ('r', 'p') AND relpersistence <> 't' \
         AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) \
         AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition) AND NOT relation_is_a_known_shard(c.oid) \
         AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') \
         AND (has_table_privilege(c.oid, 'DELETE') OR has_any_column_privilege(c.oid, 'INSERT, UPDATE')) ORDER BY 1 LIMIT 10",
    );
    match &session.fetch_and_commit(plain).await?[..] {
        [] => Ok(()),
        tables => Err(refusal(format!(
            "Citus does not manage `{}`, so a write there would commit apart from its record: distribute each, or call \
             `citus_add_local_table_to_metadata` for it",
            tables.join("`, `")
        ))),
    }
}
