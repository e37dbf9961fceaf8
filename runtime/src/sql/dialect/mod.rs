//! The SQL of each engine. Nothing here knows a client library, so all drivers of an engine share it.

pub(super) mod errors;
pub(super) mod mysql;
pub(super) mod postgres;
pub(super) mod required_write;
pub(super) mod sqlite;

use std::time::Duration;

use self::required_write::RequiredWriteSql;
#[cfg(feature = "outbox")]
use super::Value;

/// The fragments of SQL in which engines differ. `records::statements` builds whole statements from them.
/// `{records}` stands for the table, and `{now}` for [`now`](Self::now).
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Dialect {
    pub(super) migrations: &'static [&'static str],
    pub(super) recovery_migrations: &'static [&'static str],
    /// Whether the whole database takes one write transaction at a time.
    pub(super) single_writer: bool,
    /// Whether there is a network between us and the database, so that a connection can go silent.
    pub(super) is_remote: bool,
    /// Whether a prepared statement that a change to a table has outdated fails from then on, and is not prepared again.
    pub(super) keeps_stale_statements: bool,
    /// Present if concurrent claims of a key wait for each other at a named lock, and not at its row.
    pub(super) key_lock: Option<NamedLockSql>,
    /// The time of this statement in Unix milliseconds.
    pub(super) now: &'static str,
    /// Ends a claim that BEGIN has kept from waiting, to give the handler the connection's own `{limit}` again.
    pub(super) restore_lock_timeout: &'static str,
    /// What goes around an INSERT's table and values for it to skip a key that is taken.
    pub(super) insert_or_skip: (&'static str, &'static str),
    /// `$id`, once every step that holds [`step_lock`](Self::step_lock) on that record has ended.
    pub(super) id_after_steps: &'static str,
    pub(super) step_lock: &'static str,
    /// What ends a SELECT for it to lock its rows: waiting for other locks, and skipping locked rows.
    pub(super) row_locks: (&'static str, &'static str),
    /// Whether a write can feed another statement, through WITH.
    pub(super) has_writes_in_with: bool,
    /// In place of the usual completion of a transactional claim, one that fails by itself if the claim is gone.
    pub(super) complete_claim: Option<&'static str>,
    /// Absent if there are no round trips to save.
    pub(super) required_write: Option<RequiredWriteSql>,
    /// Deletes the records that `{due}` selects and locks, and none that a call has reclaimed since.
    pub(super) sweep: &'static str,
    /// Counts the tables called `$name`.
    pub(super) count_tables: &'static str,
    /// Finds the schema of the table `$name`, or else the one that it would be created in.
    pub(super) find_schema: Option<&'static str>,
    /// Counts the table `$name` if it could lose a committed write or keep one that was rolled back; and the fix for that.
    pub(super) unsafe_table: Option<(&'static str, &'static str)>,
    /// `{text}` in a form that equals only the very same bytes.
    pub(super) exact_text: &'static str,
    /// Is 1 if row-level security applies to us on the table `$name`.
    pub(super) row_security: Option<&'static str>,
    /// Counts our user's commits that have waited for a standby for a second or more.
    pub(super) count_waiting_commits: Option<&'static str>,
    pub(super) outbox: OutboxSql,
}

impl Dialect {
    /// A text column, for a comparison that holds only for the very same bytes.
    pub(super) fn exact(&self, column: &str) -> String {
        self.exact_text.replace("{text}", column)
    }
}

/// The fragments for the outbox. `{calls}` and `{orders}` stand for its tables.
pub(super) struct OutboxSql {
    pub migrations: &'static [&'static str],
    /// The time at which it is evaluated, if a statement can wait for a lock after its `{now}` is fixed.
    pub clock: Option<&'static str>,
    /// The column that holds the end of a lease. Where that is `due_at`, a lease moves its call down the queue.
    pub lease_end: &'static str,
    /// Gives each destination and the milliseconds until its next call is due, without reading its backlog. `{unleased}`
    /// stands for the condition that no relay has a call.
    pub next_due: &'static str,
    /// Follows an INSERT into `{orders}`, to make `$id` the last call of a key that has calls.
    pub append_to_order: &'static str,
    /// In place of the usual DELETE of a list of calls, one that takes their ids joined into one blob.
    pub delete_joined: Option<&'static str>,
    /// Follows a table's name, to have a statement use `{index}`. A scan would wait for senders' rows.
    pub force_index: &'static str,
    /// Begins a DELETE from `{table}` by `{index}`.
    pub delete: &'static str,
}

/// For the engines that follow the standard most closely.
const STANDARD_OUTBOX: OutboxSql = OutboxSql {
    migrations: &[],
    clock: None,
    lease_end: "due_at",
    // One look-up in the index for each destination, where GROUP BY would read all of it.
    next_due: "WITH RECURSIVE d (name) AS (SELECT min(destination) FROM {calls} WHERE due_at IS NOT NULL UNION ALL \
               SELECT (SELECT min(destination) FROM {calls} WHERE due_at IS NOT NULL AND destination > d.name) \
               FROM d WHERE d.name IS NOT NULL) \
               SELECT name, (SELECT due_at FROM {calls} WHERE due_at IS NOT NULL AND destination = d.name \
               AND {unleased} ORDER BY due_at LIMIT 1) - {now} FROM d WHERE name IS NOT NULL",
    append_to_order: "ON CONFLICT (id) DO UPDATE SET previous_id = onceward_outbox_orders.last_id, last_id = $id",
    delete_joined: None,
    force_index: "",
    delete: "DELETE FROM {table}",
};

/// SQL for a lock that is named after a key, and that BEGIN tries to take.
pub(super) struct NamedLockSql {
    /// A condition that is false if this transaction tried for its key's lock and did not get it.
    pub is_held: &'static str,
    /// Waits for that lock for a while.
    pub wait: &'static str,
}

/// What this particular server and its connections can do, as found at start-up by the dialect's `probe`.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Capabilities {
    /// Whether statements stay prepared on their PostgreSQL connection, which rules out a pooler in between.
    pub(super) caches_statements: bool,
    /// Whether the driver sends a whole batch in one round trip.
    pub(super) pipelines: bool,
    /// Whether cancelling a statement could harm others, so that an abandoned one is left to run.
    pub(super) cancel_is_unsafe: bool,
    /// Whether the driver can stop only a statement that is within one of our transactions.
    pub(super) cancels_only_in_transaction: bool,
    /// Whether MySQL's `GET_LOCK` is unavailable.
    pub(super) lacks_named_locks: bool,
    /// Whether the server can look for a vanished client in the middle of a statement.
    pub(super) checks_client: bool,
    /// Whether the server can give up on a client that has stopped reading.
    pub(super) limits_writes: bool,
    /// The limits that the connection has already. Ours never loosen them.
    pub(super) statement_limit: Option<Duration>,
    pub(super) idle_limit: Option<Duration>,
    pub(super) lock_limit: Option<Duration>,
    pub(super) write_limit: Option<Duration>,
    /// The role that the pool's connections have, on PostgreSQL.
    pub(super) role: Option<String>,
    /// Whether the database's encoding lacks some characters, so that a text with one of them fails its statement.
    pub(super) lacks_unicode: bool,
    /// Whether a commit waits for a standby.
    pub(super) replicates_synchronously: bool,
    /// Goes before a statement that locks a record, if it would otherwise fail because the record has
    /// changed since its transaction's snapshot.
    pub(super) ignore_snapshot: &'static str,
    /// The most bytes that a statement or a row may have, where the server sets that.
    pub(super) packet_limit: Option<usize>,
}

impl Capabilities {
    /// An error's text as the database can store it. Anyone may have chosen that text, and it must not fail the write.
    #[cfg(feature = "outbox")]
    pub(super) fn error_text(&self, text: &str) -> Value {
        if !self.lacks_unicode {
            return Value::text(text);
        }
        let escape = |c: char| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() };
        Value::Text(crate::base::stored_error(&text.chars().map(escape).collect::<String>()))
    }
}
