//! How each engine begins and ends a transaction, and what start-up asks of it. Nothing here knows a client library, so all
//! drivers of an engine share it.

pub(super) mod errors;
#[cfg(any(feature = "mysql", feature = "mariadb"))]
pub(super) mod mysql;
#[cfg(feature = "_postgres")]
pub(super) mod postgres;
pub(super) mod required_write;
#[cfg(feature = "_diesel-sqlite")]
pub(super) mod sqlite;

use std::time::Duration;

use super::Isolation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// Or MariaDB.
    Mysql,
    Sqlite,
}

impl Engine {
    /// Whether it is a server: it takes many writers at once, and a connection to it can go silent.
    pub(crate) fn is_remote(self) -> bool {
        self != Self::Sqlite
    }

    /// The time of the statement that it is in, in Unix milliseconds.
    pub(crate) fn now(self) -> &'static str {
        match self {
            Self::Postgres => "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
            Self::Mysql => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)",
            // `unixepoch('subsec')` would be NULL before 3.42, and a system's SQLite may be older.
            Self::Sqlite => "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
        }
    }

    /// Counts our user's commits that have waited for a standby for a second or more.
    pub(super) fn count_waiting_commits(self) -> Option<&'static str> {
        Some(match self {
            Self::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '1 s'"
            }
            // Each server reads only its own comment. MySQL's older table fails if any statement holds binary data.
            Self::Mysql => {
                "SELECT count(*) FROM /*!80022 performance_schema.processlist */ /*M! information_schema.processlist */ \
                 WHERE info LIKE 'COMMIT%' AND time >= 1"
            }
            Self::Sqlite => return None,
        })
    }
}

fn isolation_level(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
    }
}

/// What this particular server and its connections can do, as found at start-up by the dialect's `probe`.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Capabilities {
    /// Whether statements stay prepared on their PostgreSQL connection, which rules out a pooler in between.
    pub(crate) caches_statements: bool,
    /// Whether the driver sends a whole batch in one round trip.
    pub(super) pipelines: bool,
    /// Whether cancelling a statement could harm others, so that an abandoned one is left to run.
    pub(super) cancel_is_unsafe: bool,
    /// Whether MySQL's `GET_LOCK` is unavailable.
    pub(super) lacks_named_locks: bool,
    /// Whether the server can look for a vanished client in the middle of a statement.
    pub(super) checks_client: bool,
    /// Whether the server can give up on a client that has stopped reading.
    pub(super) limits_writes: bool,
    /// The limits that the connection has already. Ours never loosen them.
    pub(super) statement_limit: Option<Duration>,
    pub(super) idle_limit: Option<Duration>,
    pub(crate) lock_limit: Option<Duration>,
    pub(super) write_limit: Option<Duration>,
    /// The role that the pool's connections have, on PostgreSQL.
    pub(super) role: Option<String>,
    /// Whether the database's encoding lacks some characters, so that a text with one of them fails its statement.
    pub(super) lacks_unicode: bool,
    /// Whether a PostgreSQL session is its connection's alone, so that it can hold a write fence.
    pub(super) can_fence: bool,
    /// Whether our tables are on the workers of Citus, so that settings must follow BEGIN in a message of their own.
    #[cfg(feature = "citus")]
    pub(super) is_distributed: bool,
    /// Whether MariaDB may fail a statement that locks a row, because the row has changed since its transaction's snapshot.
    #[cfg(any(feature = "steps", feature = "mysql", feature = "mariadb"))]
    pub(crate) has_snapshot_isolation: bool,
    /// The most bytes that a statement or a row may have, where the server sets that.
    pub(crate) packet_limit: Option<usize>,
}

impl Capabilities {
    /// An error's text as the database can store it. Anyone may have chosen that text, and it must not fail the write.
    pub(crate) fn error_text(&self, text: &str) -> String {
        let escape = |c: char| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() };
        let stored = crate::base::stored_error(text);
        if self.lacks_unicode {
            crate::base::stored_error(&stored.chars().map(escape).collect::<String>())
        } else {
            stored
        }
    }
}
