//! SQLite's SQL.

use crate::base::DbResult;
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
    let version = Query::<String>::plain("SELECT sqlite_version()");
    let version: Option<String> = run_bare(connection, vec![version.into()]).await?.into_rows().pop();
    // Not an error, because a distribution may have mended its SQLite and kept the number.
    if let Some(version) = version.filter(|version| has_wal_reset_bug(version)) {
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
