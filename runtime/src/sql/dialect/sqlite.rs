//! SQLite's SQL.

use std::time::Duration;

use super::{OutboxSql, STANDARD_OUTBOX};
use crate::base::DbResult;
use crate::sql::{Capabilities, Column, Command, Dialect, Driver, Value, migrations, run_bare};

pub(crate) const DIALECT: Dialect = Dialect {
    migrations: migrations::SQLITE,
    recovery_migrations: migrations::recovery::SQLITE,
    single_writer: true,
    is_remote: false,
    keeps_stale_statements: false,
    key_lock: None,
    // `unixepoch('subsec')` would be NULL before 3.42, and a system's SQLite may be older.
    now: "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    restore_lock_timeout: "",
    insert_or_skip: ("INSERT INTO", "ON CONFLICT DO NOTHING"),
    id_after_steps: "$id",
    step_lock: "",
    row_locks: ("", ""),
    has_writes_in_with: false,
    complete_claim: None,
    required_write: None,
    sweep: "DELETE FROM {records} WHERE id IN (SELECT id {due})",
    count_tables: "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = $name",
    find_schema: None,
    unsafe_table: None,
    exact_text: "{text}",
    row_security: None,
    count_waiting_commits: None,
    outbox: OutboxSql { migrations: migrations::outbox::SQLITE, ..STANDARD_OUTBOX },
};

/// Takes the read lock at once, while a wait for it can still start over.
pub(crate) const BEGIN_READ: &str = "BEGIN; PRAGMA schema_version";

/// A deferred transaction that later found another writer would fail at once.
pub(crate) const BEGIN_WRITE: &str = "BEGIN IMMEDIATE";

/// SQLite rolls back by itself after an interrupt, and then ROLLBACK alone is an error.
pub(crate) const ROLLBACK: &str = "SAVEPOINT onceward_end; ROLLBACK";

/// How long to wait before trying again for a database that another process has locked.
pub(crate) fn pause() -> Duration {
    Duration::from_millis(fastrand::u64(1..=5))
}

/// Turns on the write-ahead log, so that readers and the writer do not wait for each other.
pub(crate) async fn probe(connection: &mut impl Driver) -> DbResult<Capabilities> {
    run_bare(connection, vec![Command::script("PRAGMA journal_mode = WAL")]).await?;
    let version = Command::select("SELECT sqlite_version()", &[Column::Text]);
    let row = run_bare(connection, vec![version]).await?.into_row();
    // Not an error, because a distribution may have mended its SQLite and kept the number.
    if let Some([Some(Value::Text(version))]) = row.as_deref()
        && has_wal_reset_bug(version)
    {
        tracing::warn!(
            version,
            "this SQLite can lose a commit when two connections write and checkpoint at once (the WAL-reset \
             bug): use 3.51.3 or later, as the `sqlite` feature bundles"
        );
    }
    Ok(Capabilities::default())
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
