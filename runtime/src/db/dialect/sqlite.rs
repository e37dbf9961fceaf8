//! SQLite's SQL.

use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::{Capabilities, Command, Driver, Query, run_bare};

/// Takes the read lock at once, while a wait for it can still start over.
pub(crate) const BEGIN_READ: &str = "BEGIN; PRAGMA schema_version";

/// A deferred transaction that later found another writer would fail at once.
pub(crate) const BEGIN_WRITE: &str = "BEGIN IMMEDIATE";

/// SQLite rolls back by itself after an interrupt, and then ROLLBACK alone is an error.
pub(crate) const ROLLBACK: &str = "SAVEPOINT onceward_end; ROLLBACK";

/// Turns on the write-ahead log, so that readers and the writer do not wait for each other.
pub(crate) async fn probe(connection: &mut dyn Driver) -> DbResult<Capabilities> {
    run_bare(connection, vec![Command::script("PRAGMA journal_mode = WAL")]).await?;
    Ok(Capabilities::default())
}

/// Fails if this release can lose a commit. It goes before [`probe`], since only a database with a write-ahead log has the bug.
pub(crate) async fn refuse_wal_reset_bug(connection: &mut dyn Driver) -> DbResult<()> {
    // A connection's first query reads the schema, and only a script waits for another process's lock.
    let read_schema = Command::script("SELECT 1 FROM sqlite_master LIMIT 1");
    let commands = vec![read_schema, Query::<String>::plain("SELECT sqlite_version()").into()];
    let version: Option<String> = run_bare(connection, commands).await?.into_rows().pop();
    let Some(version) = version.filter(|version| has_wal_reset_bug(version)) else { return Ok(()) };
    let fix = format!(
        "SQLite {version} can lose a commit when two connections write and checkpoint at once (the WAL-reset bug). Use 3.51.3 \
         or later, which the features `sqlite` and `blocking-sqlite` bundle. If your distribution has mended it, or you accept \
         the risk, call `.allow_sqlite_wal_reset_bug()` on the builder"
    );
    Err(DbError::new(DbErrorKind::Other, fix))
}

/// The fix is in 3.51.3, and was carried back to 3.44.6 and 3.50.7.
fn has_wal_reset_bug(version: &str) -> bool {
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    !matches!(*numbers, [3, 44, (6..)] | [3, 50, (7..)]) && *numbers < [3, 51, 3][..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn knows_which_releases_can_lose_a_commit() {
        for version in ["3.7.0", "3.40.1", "3.44.5", "3.45.7", "3.50.6", "3.51.2"] {
            assert!(super::has_wal_reset_bug(version), "{version}");
        }
        for version in ["3.44.6", "3.50.7", "3.51.3", "3.51.10", "3.53.0"] {
            assert!(!super::has_wal_reset_bug(version), "{version}");
        }
    }
}
