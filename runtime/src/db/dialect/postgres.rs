//! PostgreSQL's transactions, and what start-up asks of it.
//!
//! A driver that cannot pipeline could save a round trip by sending the claim in BEGIN's message. But neither sqlx nor diesel reports what such a
//! message has inserted. A lost claim would have to raise an error, and every replay would be an error in the server's log.

use std::{borrow::Cow, fmt::Write, time::Duration};

use super::isolation_level;
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::command::Exchange;
use crate::db::{Begin, Capabilities, Command, Driver, FromRow, Purpose, Query, row, run_bare};

/// Follows the BEGIN of a transaction that is lent to a user's code. If that code rolls it back, as sqlx does by itself when a
/// nested `begin` fails, each later write would commit alone. So the session is made read-only, the transaction starts again as
/// it was, and in there the setting is reset. A COMMIT keeps that reset. Any rollback undoes it, and so stops all writes until
/// our own rollback lifts the fence.
const FENCE: &str = ";SET default_transaction_read_only=on;END AND CHAIN;RESET default_transaction_read_only";

row! {
    /// What the server says of itself. A limit that is off is NULL.
    struct Server {
        has_prepared: bool,
        statement_limit: Option<Duration>,
        idle_limit: Option<Duration>,
        lock_limit: Option<Duration>,
        write_limit: Option<Duration>,
        version: i64,
        is_linux: bool,
        can_fence: bool,
        lacks_unicode: bool,
        role: String,
    }
}

/// Asks the server for its own limits, and finds out whether statements stay prepared.
///
/// A pooler that shares sessions loses a prepared statement, or renames it. So the session is ours alone if the statement has the
/// name that the driver gave it. A fence is also no use where lifting it would undo the application's own `SET`.
pub(crate) async fn probe(connection: &mut dyn Driver) -> DbResult<Capabilities> {
    let prepare = Query::<()>::plain("SELECT 1 AS onceward_probe");
    let questions = "SELECT (SELECT count(*) FROM pg_prepared_statements WHERE statement = 'SELECT 1 AS onceward_probe'), \
        (SELECT nullif(setting::bigint, 0) FROM pg_settings WHERE name = 'statement_timeout'), \
        (SELECT nullif(setting::bigint, 0) FROM pg_settings WHERE name = 'idle_in_transaction_session_timeout'), \
        (SELECT nullif(setting::bigint, 0) FROM pg_settings WHERE name = 'lock_timeout'), \
        (SELECT nullif(setting::bigint, 0) FROM pg_settings WHERE name = 'tcp_user_timeout'), \
        current_setting('server_version_num')::bigint, (version() ~* 'linux')::int::bigint, \
        (SELECT count(*) FROM pg_prepared_statements, pg_settings s WHERE statement = 'SELECT 1 AS onceward_probe' \
         AND pg_prepared_statements.name ~ '^(s|sqlx_s_|__diesel_stmt_)[0-9]+$' \
         AND s.name = 'default_transaction_read_only' AND s.source <> 'session'), \
        (current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII'))::int::bigint, \
        current_setting('role')";
    if ask::<String>(connection, None, "SELECT version()").await?.starts_with("CockroachDB") {
        let why = "this server is CockroachDB, where a shared row lock does not hold, so a step could run twice: use PostgreSQL";
        return Err(DbError::new(DbErrorKind::Other, why));
    }
    let server: Server = ask(connection, Some(prepare.into()), questions).await?;
    if server.version < 120_000 {
        return Err(DbError::new(DbErrorKind::Other, "this PostgreSQL is too old: upgrade to 12 or later"));
    }
    Ok(Capabilities {
        caches_statements: server.has_prepared,
        // With no cache there is likely a pooler. Drivers hang up as soon as they have sent a cancel
        // request, and that can crash PgBouncer 1.18 for all its clients.
        cancel_is_unsafe: !server.has_prepared,
        checks_client: server.version >= 140_000 && server.is_linux,
        limits_writes: server.is_linux,
        statement_limit: server.statement_limit,
        idle_limit: server.idle_limit,
        lock_limit: server.lock_limit,
        write_limit: server.write_limit,
        can_fence: server.can_fence,
        lacks_unicode: server.lacks_unicode,
        role: Some(server.role),
        ..Capabilities::default()
    })
}

/// The first row of `query`. It runs in a transaction, so that a pooler gives it and `first` one server connection.
async fn ask<R: FromRow + Default>(
    connection: &mut dyn Driver,
    first: Option<Command>,
    query: &str,
) -> DbResult<R> {
    let commands = [Command::script("BEGIN")]
        .into_iter()
        .chain(first)
        .chain([Query::<R>::plain(query).into(), Command::Rollback]);
    Ok(run_bare(connection, commands.collect()).await?.into_rows().pop().unwrap_or_default())
}

/// Notes in `error`, which answers `command` with this SQLSTATE, what became of the COMMIT.
pub(crate) fn failed(command: &Command, mut error: DbError, sqlstate: Option<&str>) -> DbError {
    if matches!(command, Command::Commit)
        && matches!(error.kind, DbErrorKind::Other | DbErrorKind::Denied | DbErrorKind::Stale)
        && sqlstate.is_some_and(is_rollback)
    {
        error.kind = DbErrorKind::Data;
    } else if matches!(command, Command::MustMatch(_)) && sqlstate == Some("25006") {
        // A handler's transaction could write when it began, so this is the fence.
        error.kind = DbErrorKind::Broken;
    }
    command.failed_with(error)
}

/// Whether a COMMIT that fails with this SQLSTATE has certainly rolled back. A deferred trigger runs within
/// COMMIT, and can raise any code. Only the classes that tell of a failing connection or server leave it open.
fn is_rollback(sqlstate: &str) -> bool {
    !["08", "40003", "53", "57", "58", "XX"].iter().any(|class| sqlstate.starts_with(class))
}

/// Whether a statement that fails with this SQLSTATE has certainly failed its transaction, so that a COMMIT behind it rolls
/// back. A pooler that loses its server makes up a code, but not that of a cancelled statement.
pub(crate) fn fails_transaction(sqlstate: &str) -> bool {
    is_rollback(sqlstate) || sqlstate == "57014"
}

/// The round trips of a driver that cannot pipeline.
pub(in crate::db) fn exchanges<'a>(
    commands: &'a [Command],
    capabilities: &Capabilities,
) -> Vec<Exchange<'a>> {
    Exchange::all_of(commands, |command| script(command, capabilities))
}

/// The SQL of a command that has no parameters.
pub(crate) fn script<'a>(command: &'a Command, capabilities: &Capabilities) -> Option<Cow<'a, str>> {
    Some(match command {
        Command::Begin(begin) => begin_script(begin, capabilities).into(),
        Command::Script(script) => script.as_ref().into(),
        Command::Commit => "COMMIT".into(),
        Command::Rollback => "ROLLBACK".into(),
        Command::Query(_) | Command::MustMatch(_) | Command::Payload(_) => return None,
    })
}

/// Every setting but the [`FENCE`] is local to the transaction, so nothing is left on a connection that a pooler shares.
fn begin_script(begin: &Begin, capabilities: &Capabilities) -> String {
    let mut script = format!("BEGIN {}", begin.isolation.map(isolation_level).unwrap_or_default());
    if capabilities.can_fence && begin.purpose.is_for_user() {
        script += FENCE;
    }
    script = add_settings(script, begin, capabilities);
    #[cfg(feature = "citus")]
    if capabilities.is_distributed {
        crate::db::citus::settings::keep_on_coordinator(&mut script);
    }
    script
}

/// Adds a `SET LOCAL` to `script` for each limit and setting of the transaction.
pub(in crate::db) fn add_settings(mut script: String, begin: &Begin, capabilities: &Capabilities) -> String {
    let mut limit = |name: &str, ours: Duration, theirs: Option<Duration>| {
        if theirs.is_none_or(|theirs| ours < theirs) {
            _ = write!(script, ";SET LOCAL {name}={}", ours.as_millis().clamp(1, i32::MAX as u128));
        }
    };
    limit("idle_in_transaction_session_timeout", begin.idle_limit(), capabilities.idle_limit);
    if let Some(ours) = begin.statement_limit() {
        limit("statement_timeout", ours, capabilities.statement_limit);
    }
    if begin.claim.is_some_and(|claim| !claim.may_wait) {
        limit("lock_timeout", Duration::from_millis(5), capabilities.lock_limit);
    } else if let Some(ours) = begin.lock_limit {
        limit("lock_timeout", ours, capabilities.lock_limit);
    }
    if capabilities.limits_writes {
        // No other limit applies while the server is blocked writing. A second leaves TCP the time to send a lost packet again.
        limit("tcp_user_timeout", begin.idle_limit().max(Duration::from_secs(1)), capabilities.write_limit);
    }
    if capabilities.checks_client {
        limit("client_connection_check_interval", Duration::from_millis(250), None);
    }
    #[cfg(feature = "outbox")]
    if begin.sees_outbox {
        script += ";SET LOCAL onceward.relay='on'";
    }
    // A plan that was made while the table was tiny is kept, and would scan it once it is large.
    script += match begin.purpose {
        Purpose::Handler | Purpose::Step | Purpose::Migrate => "",
        Purpose::Write | Purpose::LeaseUpdate => ";SET LOCAL enable_seqscan=off",
        // A scan that cannot be avoided, as of a catalog, then seems so costly that JIT would spend most of a second on it.
        Purpose::Read => ";SET LOCAL enable_seqscan=off;SET LOCAL jit=off",
        // With stale statistics, each batch could also read every due record, to sort them.
        Purpose::Sweep => {
            ";SET LOCAL enable_seqscan=off;SET LOCAL enable_bitmapscan=off;SET LOCAL jit=off;SET LOCAL onceward.sweep='on'"
        }
        #[cfg(feature = "outbox")]
        Purpose::Poll | Purpose::Relay => {
            ";SET LOCAL enable_seqscan=off;SET LOCAL enable_bitmapscan=off;SET LOCAL jit=off;SET LOCAL onceward.relay='on'"
        }
        // An operator's search of the whole table is quickest as a scan.
        #[cfg(feature = "outbox")]
        Purpose::AdminRead | Purpose::AdminWrite => {
            ";SET LOCAL jit=off;SET LOCAL onceward.sweep='on';SET LOCAL onceward.relay='on'"
        }
    };
    script
}
