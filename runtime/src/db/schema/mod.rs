//! onceward's tables, as start-up finds them: in which schema, at which version ([`migrate`]), whether they are safe to commit
//! in ([`layout`]), and what [`row_security`] hides in them.

mod layout;
mod migrate;
pub(crate) mod row_security;

use std::sync::Arc;

#[cfg(feature = "admin")]
pub(crate) use self::migrate::Installed;
use super::Permission;
use super::migrations::TableSet;
use super::{Begin, Database, Engine, Purpose, Query, Session, query};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::store::StoreError;

/// The longest that checking or migrating tables may take.
pub(crate) const SET_UP_LIMIT: std::time::Duration = std::time::Duration::from_secs(60 * 60);

/// On PostgreSQL, waits until no one else is changing our tables. The key is "onceward" in ASCII.
/// Citus could otherwise be set to adopt each table as it is made, which it cannot do in a script of several statements.
pub(super) const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(8029464473093894756), set_config('citus.use_citus_managed_tables', 'off', true)";

/// On PostgreSQL: the schema that the builder names, or else the one in which the `search_path` finds our tables or would
/// create them.
pub(super) async fn find(session: &mut Session) -> DbResult<Option<String>> {
    let database = session.database().clone();
    if database.sql.engine != Engine::Postgres || database.options.schema.is_some() {
        return Ok(database.options.schema.clone());
    }
    let schemas = Query::plain(
        "SELECT DISTINCT coalesce(nspname, current_schema())::text FROM (SELECT) AS one \
         LEFT JOIN pg_class c ON relname IN ('onceward_records', 'onceward_outbox', 'onceward_recovery') \
         AND pg_table_is_visible(c.oid) LEFT JOIN pg_namespace n ON n.oid = relnamespace",
    );
    let mut found: Vec<Option<String>> =
        session.begin(Begin::own(Purpose::Read, "")).fetch_and_commit(schemas).await?;
    if found.len() > 1 {
        let fix = "onceward's tables are in more than one schema: move them to one, with `ALTER TABLE .. SET SCHEMA`";
        return Err(DbError::new(DbErrorKind::Other, fix));
    }
    Ok(found.pop().flatten())
}

impl Database {
    /// Fails unless this release can use the tables of `set`, or has `permission` to make them so.
    pub async fn open_tables(
        self: &Arc<Self>,
        set: &'static TableSet,
        permission: Permission,
    ) -> Result<(), StoreError> {
        migrate::bring_up_to_date(self, set, permission).await?;
        for table in set.tables {
            self.check_that_writes_last(table).await?;
        }
        Ok(())
    }

    pub async fn check_that_writes_last(self: &Arc<Self>, table: &str) -> Result<(), StoreError> {
        if !self.is_true(self.could_lose_writes(table)).await? {
            return Ok(());
        }
        let fix = match self.sql.engine {
            Engine::Postgres => {
                "it and its partitions must be logged tables of this database, as after `ALTER TABLE .. SET LOGGED`"
            }
            Engine::Mysql | Engine::Sqlite => "it must use InnoDB, as after `ALTER TABLE .. ENGINE = InnoDB`",
        };
        Err(StoreError::new(format!(
            "a write to `{table}` could be lost or kept apart from its transaction, and a call then run twice: {fix}"
        )))
    }

    /// Has our writes in a handler's transaction take the pool's role, if our login can take another that has rights to
    /// some table of this database, and lacks them for `table`.
    pub async fn look_for_lesser_roles(self: &Arc<Self>, table: &str) -> DbResult<()> {
        let Some(role) = &self.own_role else { return Ok(()) };
        let count = query! { self.sql,
            "SELECT count(*) FROM (SELECT DISTINCT refobjid AS role FROM pg_shdepend \
             WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) \
             AND classid = 'pg_class'::regclass AND refclassid = 'pg_authid'::regclass OFFSET 0) AS roles \
             WHERE pg_has_role(session_user, role, 'MEMBER') AND NOT has_table_privilege(role, {name}, 'UPDATE')",
            name = self.qualified(table),
        };
        if self.is_true(count).await? {
            role.note_risk();
        }
        Ok(())
    }

    /// Whether `table` could lose a committed write, or keep one that was rolled back.
    fn could_lose_writes(&self, table: &str) -> Query<bool> {
        query! { self.sql, {
            Postgres => "SELECT count(*) FROM pg_class WHERE (relpersistence <> 'p' OR relkind = 'f') \
                AND oid = ANY (to_regclass({name})::oid || ARRAY (SELECT relid::oid FROM pg_partition_tree(to_regclass({name}))))",
            Mysql => "SELECT count(*) FROM information_schema.tables \
                WHERE table_schema = DATABASE() AND table_name = {name} AND engine <> 'InnoDB'",
            Sqlite => "SELECT 0",
        }, name = self.qualified(table) }
    }

    pub(super) fn qualified(&self, table: &str) -> String {
        format!("{}{table}", self.sql.schema)
    }

    pub(super) async fn is_true(self: &Arc<Self>, question: Query<bool>) -> DbResult<bool> {
        Ok(self.fetch(Begin::own(Purpose::Read, ""), question).await? == [true])
    }
}
