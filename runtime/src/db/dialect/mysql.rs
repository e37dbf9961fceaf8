//! The SQL of MySQL and MariaDB.
//!
//! InnoDB ends a transaction that loses a deadlock, and a handler that swallowed the error would go
//! on to commit each later write by itself. So autocommit is off for as long as we have the connection.
//!
//! A statement is stopped by `KILL QUERY` over a second connection. Behind a load balancer that may reach
//! another server, where our connection's id is someone else's. So each transaction holds a lock with a
//! random name, and the session to stop is the one that has that lock.
//!
//! Concurrent claims of a key meet at a named lock too. If one waited for the other's row, and that row was then
//! rolled back, InnoDB would give it a lock on the whole gap, which blocks other keys until its handler
//! ends. The named lock guarantees nothing: the row's primary key still decides.
//!
//! These settings are changed while we have a connection, and then restored:
//!
//! | Setting | Why |
//! |---|---|
//! | `autocommit` off | so that writes after a swallowed deadlock cannot commit by themselves |
//! | `wait_timeout` and `net_write_timeout` lower | so that a frozen process loses its locks |
//! | `innodb_lock_wait_timeout` lower, in the relay and in a migration | so that one locked row or table holds up no other call |
//! | `lc_messages` in English | the driver drops an error's number, and a lock timeout can be known only by its text |
//! | `sql_safe_updates` off, in the sweep, the relay, recovery's workers, a migration and an operator's change | some of their writes are joins, or name no key |
//! | MariaDB's `innodb_snapshot_isolation` off, to save a step alone | the lease may have been renewed since the step's snapshot |
//!
//! On a server with no `GET_LOCK`, no statement is killed and duplicates wait for the row. Commits that wait for a semi-synchronous replica keep
//! their connections. On MySQL, noticing those needs 8.0.22 and the Performance Schema.

use std::{borrow::Cow, fmt::Write};

use super::isolation_level;
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::{Begin, CancelToken, Capabilities, Command, Driver, Purpose, Query, run_bare};

/// The names of the locks start as empty strings. MariaDB would take a NULL for a number, and refuse it as a name.
const SAVE: &str = "SET @onceward_autocommit = @@SESSION.autocommit, @onceward_wait_timeout = @@SESSION.wait_timeout, \
                    @onceward_write_timeout = @@SESSION.net_write_timeout, \
                    @onceward_lock_timeout = @@SESSION.innodb_lock_wait_timeout, \
                    @onceward_lc_messages = @@SESSION.lc_messages, @onceward_safe_updates = @@SESSION.sql_safe_updates, \
                    @onceward_session = '', @onceward_key = '', @onceward_has_key = 1";

const RESTORE: &str = "SET SESSION autocommit = @onceward_autocommit, wait_timeout = @onceward_wait_timeout, \
                       net_write_timeout = @onceward_write_timeout, innodb_lock_wait_timeout = @onceward_lock_timeout, \
                       lc_messages = @onceward_lc_messages, sql_safe_updates = @onceward_safe_updates, \
                       @onceward_payload = '', \
                       @onceward_released = IF(@onceward_key = '', 0, RELEASE_LOCK(@onceward_key)), \
                       @onceward_released = IF(@onceward_session = '', 0, RELEASE_LOCK(@onceward_session))";

/// The SQL of a command that has no parameters.
pub(crate) fn script<'a>(
    command: &'a Command,
    capabilities: &Capabilities,
    token: &CancelToken,
) -> Option<Cow<'a, str>> {
    Some(match command {
        Command::Begin(begin) => begin_script(begin, capabilities, token).into(),
        Command::Script(script) => script.as_ref().into(),
        Command::Commit => format!("COMMIT; {RESTORE}").into(),
        Command::Rollback => format!("ROLLBACK; {RESTORE}").into(),
        Command::Query(_) | Command::MustMatch(_) | Command::Payload(_) => return None,
    })
}

/// `wait_timeout` and `net_write_timeout` close the connection of a frozen process, and so free its locks. Errors are put
/// in English, because a driver may drop their numbers, and some can be told apart only by their text.
fn begin_script(begin: &Begin, capabilities: &Capabilities, token: &CancelToken) -> String {
    let seconds = begin.idle_limit().as_secs().saturating_add(1).min(2_147_483);
    let mut script = format!(
        "{SAVE}; SET SESSION autocommit = 0, wait_timeout = {seconds}, \
         net_write_timeout = CAST(LEAST({seconds}, @@SESSION.net_write_timeout) AS UNSIGNED), lc_messages = 'en_US'"
    );
    if let Some(limit) = begin.lock_limit {
        _ = write!(script, ", innodb_lock_wait_timeout = {}", limit.as_secs().max(1));
    }
    // Only the statements about one call are certain to name its key.
    if !matches!(
        begin.purpose,
        Purpose::Handler | Purpose::Step | Purpose::Read | Purpose::Write | Purpose::LeaseUpdate
    ) {
        script += ", sql_safe_updates = 0";
    }
    if !capabilities.lacks_named_locks {
        let name = lock_name(token);
        _ = write!(script, ", @onceward_session = IF(GET_LOCK({name}, 0), {name}, '')");
        if let Some(claim) = begin.claim {
            // A name has up to 64 characters, and is shared by all the databases of a server.
            let id = u128::from_be_bytes(std::array::from_fn(|index| claim.id[index]));
            let name = format!("CONCAT('onceward-{id:032x}-', CRC32(DATABASE()))");
            _ = write!(script, ", @onceward_key = {name}, @onceward_has_key = GET_LOCK({name}, 0) <=> 1");
        }
    }
    if let Some(level) = begin.isolation.map(isolation_level) {
        _ = write!(script, "; SET TRANSACTION {level}");
    }
    script + "; START TRANSACTION"
}

/// The name of the lock that a transaction holds, as a literal.
fn lock_name(token: &CancelToken) -> String {
    format!("'onceward-{}'", token.session_id())
}

/// Stops the statement of the transaction that began with `token`. On another server, it fails.
pub(crate) fn kill_query(token: &CancelToken) -> String {
    format!("KILL QUERY IS_USED_LOCK({})", lock_name(token))
}

/// Finds the server's limits and features, and refuses a setting that cannot work.
pub(crate) async fn probe(connection: &mut dyn Driver) -> DbResult<Capabilities> {
    // `None` if this server has no such variable or function.
    let mut ask = async |expression: &str| {
        let query = Query::<i64>::plain(format!("SELECT CAST({expression} AS SIGNED)")).into();
        match run_bare(connection, vec![query]).await {
            Err(error) if error.kind == DbErrorKind::Unavailable => Err(error),
            answer => Ok(answer.ok().map(|output| output.into_rows::<i64>().pop().unwrap_or(0))),
        }
    };
    for (name, why) in [("TiDB", "ignores `LOCK IN SHARE MODE`"), ("Vitess", "commits each shard apart")] {
        if ask(&format!("INSTR(VERSION(), '{name}')")).await?.is_some_and(|place| place > 0) {
            let fix = format!(
                "this server is {name}, which {why}, so a call could run twice: use MySQL or MariaDB"
            );
            return Err(DbError::new(DbErrorKind::Other, fix));
        }
    }
    if ask("@@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT'").await? == Some(1) {
        let fix = "with `binlog_format = STATEMENT`, InnoDB refuses the writes that onceward makes at READ COMMITTED. \
                   Run `SET GLOBAL binlog_format = 'MIXED'`, and put that or ROW in the server's settings";
        return Err(DbError::new(DbErrorKind::Other, fix));
    }
    if ask("(SELECT 1 FOR UPDATE SKIP LOCKED)").await?.is_none() {
        let fix = "the server has no `SKIP LOCKED`, which the sweep and the relay need: upgrade to MySQL 8 or MariaDB 10.6";
        return Err(DbError::new(DbErrorKind::Other, fix));
    }
    let name = lock_name(&CancelToken::default());
    let has_snapshot_isolation = ask("@@innodb_snapshot_isolation").await?.is_some();
    // Galera has no named locks.
    let lacks_named_locks = ask(&format!("GET_LOCK({name}, 0) AND RELEASE_LOCK({name})")).await? != Some(1);
    Ok(Capabilities {
        packet_limit: ask("@@max_allowed_packet").await?.and_then(|limit| limit.try_into().ok()),
        lacks_named_locks,
        cancel_is_unsafe: lacks_named_locks,
        has_snapshot_isolation,
        ..Capabilities::default()
    })
}
