//! Reading the tables' versions, and creating or upgrading them.
//!
//! Replicas may migrate at once. They take turns at a lock, and each reads the versions again once it has that.
//!
//! Each set of tables is migrated in a transaction of its own, since calls lock the sets in every order. A migration that is
//! killed can therefore leave one set upgraded and another not. No replica starts until the next has finished it.

use std::{sync::Arc, time::Duration};

use crate::base::{DbErrorKind, DbResult};
use crate::db::migrations::{ALL_SETS, TableSet};
use crate::db::{Begin, Command, Database, Engine, OWN_LIMIT, Permission, Purpose, Query, Session, query};
use crate::exec::within;
use crate::store::{StoreError, StoreErrorKind};

/// Calls queue behind a migration that waits for a table's lock. So its first tries wait this long, and then let them by. MySQL's
/// `ALTER` has no such limit: it takes its lock again at the end, and would lose a rebuild of the table to it.
const BRIEF_LOCK_WAIT: Duration = Duration::from_millis(250);
const BRIEF_TRIES: u32 = 12;

/// After those, the wait doubles up to two seconds, and calls get as long again between tries. A longer wait would get past longer
/// transactions, but behind a backup it would stop the service. These tries take about four minutes.
const MAX_TRIES: u32 = 72;

/// Which of our tables a database has, and at which versions.
pub(crate) struct Installed {
    /// Each table's name, with each of its columns.
    columns: Vec<(String, String)>,
    /// The name of a set, one of its versions, and the oldest version that a release must know to use that one.
    versions: Vec<(String, u32, u32)>,
}

impl Installed {
    pub async fn read(database: &Arc<Database>) -> DbResult<Self> {
        within(OWN_LIMIT, async {
            let mut session = database.session(Begin::own(Purpose::Read, "")).await?;
            let installed = Self::read_in(&mut session).await?;
            session.commit().await.map(|_| installed)
        })
        .await
    }

    async fn read_in(session: &mut Session) -> DbResult<Self> {
        let database = session.database().clone();
        let columns = query! { database.sql, {
            Postgres => "SELECT relname::text, attname::text FROM pg_class c JOIN pg_attribute ON attrelid = c.oid \
                JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {name} AND relname LIKE 'onceward%'",
            Mysql => "SELECT table_name, column_name FROM information_schema.columns \
                WHERE table_schema = DATABASE() AND table_name LIKE 'onceward%'",
            Sqlite => "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
                WHERE t.type = 'table' AND t.name LIKE 'onceward%'",
        }, name = database.schema.clone().unwrap_or_default() };
        let mut installed = Self { columns: session.fetch(columns).await?, versions: Vec::new() };
        if installed.names_sets() {
            let versions = query! { database.sql, "SELECT table_set, version, oldest_reader FROM {schema}onceward_schema" };
            installed.versions = session.fetch(versions).await?;
        }
        Ok(installed)
    }

    /// Whether the table of versions is past format 1, in which it had only the records' version.
    fn names_sets(&self) -> bool {
        self.columns.iter().any(|(table, column)| table == "onceward_schema" && column == "table_set")
    }

    /// Whether replicas of release 0.1 may be using the tables.
    fn may_serve_format_1(&self) -> bool {
        !self.names_sets() && !self.columns.iter().any(|(table, _)| table == "onceward_installing")
    }

    pub fn has(&self, set: &TableSet) -> bool {
        set.tables.iter().all(|wanted| self.columns.iter().any(|(table, _)| table == wanted))
    }

    /// The version of `set`, and the oldest that a release must know to use it. The former is zero if a table is missing.
    fn version(&self, set: &TableSet) -> (usize, usize) {
        let rows = self.versions.iter().filter(|row| row.0 == set.name);
        let (version, oldest) =
            rows.fold((1, 1), |highest, row| (row.1.max(highest.0), row.2.max(highest.1)));
        (if self.has(set) { version as usize } else { 0 }, oldest as usize)
    }

    /// The scripts that `set` has yet to run, if it may.
    fn scripts_left(
        &self,
        set: &'static TableSet,
        engine: Engine,
        permission: Permission,
    ) -> Result<&'static [&'static str], StoreError> {
        let ((version, oldest_reader), scripts) = (self.version(set), set.scripts(engine));
        let TableSet { description, scripts_path, .. } = set;
        let (kind, fix) = if oldest_reader > scripts.len() {
            let known = scripts.len();
            let fix = format!(
                "{description} are at version {version}, and this release knows versions up to {known}: upgrade onceward to the release that migrated them"
            );
            (StoreErrorKind::TablesTooNew, fix)
        } else if version == 1 && self.may_serve_format_1() && permission != Permission::Upgrade {
            let fix = "onceward's tables are in format 1, of release 0.1. Upgrading them stops every replica of that release, and \
                       cannot be undone: run `onceward migrate`, or call `.upgrade_tables()` on the builder";
            (StoreErrorKind::TablesMissing, fix.to_owned())
        } else if version < scripts.len() && permission == Permission::Check {
            let fix = format!(
                "{description} are missing or out of date: call `.migrate()` on the builder, or run the SQL in `{scripts_path}` with your own tool"
            );
            (StoreErrorKind::TablesMissing, fix)
        } else {
            return Ok(scripts.get(version..).unwrap_or_default());
        };
        Err(StoreError::new(fix).with_kind(kind))
    }
}

/// Brings `wanted` up to date, and with it any other set that is still in format 1. Until recovery's tables are upgraded, the
/// records do not say which calls it owns, and a replica without recovery would run those.
pub(super) async fn bring_up_to_date(
    database: &Arc<Database>,
    wanted: &TableSet,
    permission: Permission,
) -> Result<(), StoreError> {
    let installed = Installed::read(database).await?;
    for set in ALL_SETS.into_iter().filter(|set| set.name == wanted.name || installed.version(set).0 == 1) {
        // An error is not final if we may migrate. Another replica may be halfway through, on an engine whose DDL shows at once.
        match installed.scripts_left(set, database.sql.engine, permission) {
            Ok([]) => {}
            Err(error) if permission == Permission::Check => return Err(error),
            _ => migrate(database, set, permission).await?,
        }
    }
    Ok(())
}

async fn migrate(
    database: &Arc<Database>,
    set: &'static TableSet,
    permission: Permission,
) -> Result<(), StoreError> {
    let mut tries = 0;
    loop {
        tries += 1;
        let lock_wait = BRIEF_LOCK_WAIT * (1 << u32::saturating_sub(tries, BRIEF_TRIES).min(3));
        let begin = Begin { lock_limit: Some(lock_wait), ..Begin::own(Purpose::Migrate, "") };
        match try_migrate(database, set, permission, begin).await {
            Err(error) if error.kind == DbErrorKind::Conflict && tries < MAX_TRIES => {
                tracing::warn!(tries, "the migration is waiting for another transaction to end");
                tokio::time::sleep(lock_wait).await;
            }
            result => return result?,
        }
    }
}

/// The inner error says why `set` may not be migrated.
async fn try_migrate(
    database: &Arc<Database>,
    set: &'static TableSet,
    permission: Permission,
    begin: Begin,
) -> DbResult<Result<(), StoreError>> {
    let mut session = database.session(begin).await?;
    session.flush().await?;
    let take_turn = match database.sql.engine {
        Engine::Postgres => Some(super::TAKE_TURN),
        // The end of the session's transaction releases the lock that `@onceward_key` names.
        Engine::Mysql if !database.capabilities.lacks_named_locks => Some(
            "SET @onceward_key = CONCAT('onceward-migrate-', CRC32(DATABASE())); DO GET_LOCK(@onceward_key, 3600)",
        ),
        Engine::Mysql | Engine::Sqlite => None,
    };
    session.queue_all(take_turn.map(Command::script));
    let installed = Installed::read_in(&mut session).await?;
    let scripts = match installed.scripts_left(set, database.sql.engine, permission) {
        Ok(scripts) => scripts,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if let Some((name, quoted)) = database.schema.as_deref().zip(database.sql.schema.strip_suffix('.')) {
        // Even with IF NOT EXISTS, creating it takes a right that the owner of a schema may lack.
        let exists: Query<bool> =
            query! { database.sql, "SELECT count(*) FROM pg_namespace WHERE nspname = {name}", name = name };
        let create = (session.fetch(exists).await? == [false]).then(|| format!("CREATE SCHEMA {quoted};"));
        session.queue(Command::Script(
            format!("{} SET LOCAL search_path = {quoted}", create.unwrap_or_default()).into(),
        ));
    }
    // On MySQL each statement commits by itself, so a first install that is killed leaves tables of format 1. This marks them as ours.
    let is_mysql = database.sql.engine == Engine::Mysql;
    let mark = (is_mysql && installed.columns.is_empty())
        .then_some("CREATE TABLE onceward_installing (id INT PRIMARY KEY)");
    let unmark = is_mysql.then_some("DROP TABLE IF EXISTS onceward_installing");
    for script in mark.iter().chain(scripts).chain(&unmark) {
        session.queue(Command::script(script)).flush().await?;
    }
    session.commit().await.map(|_| Ok(()))
}
