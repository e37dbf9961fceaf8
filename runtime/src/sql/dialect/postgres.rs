//! PostgreSQL's SQL.

use std::{borrow::Cow, fmt::Write, sync::Arc, time::Duration};

use super::{OutboxSql, RequiredWriteSql, STANDARD_OUTBOX};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::sql::{
    Begin, Capabilities, Column, Command, Dialect, Driver, Exchange, Fields, Purpose, Statement, migrations,
    run_bare,
};

pub(crate) const DIALECT: Dialect = Dialect {
    migrations: migrations::POSTGRES,
    recovery_migrations: migrations::recovery::POSTGRES,
    single_writer: false,
    is_remote: true,
    keeps_stale_statements: true,
    key_lock: None,
    now: "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
    restore_lock_timeout: "RETURNING set_config('lock_timeout', '{limit}', true)",
    insert_or_skip: ("INSERT INTO", "ON CONFLICT DO NOTHING"),
    // FOR KEY SHARE lets the lease be renewed during a step. Only FOR UPDATE waits for it.
    id_after_steps: "(SELECT id FROM {records} WHERE id = $id FOR UPDATE)",
    step_lock: "FOR KEY SHARE",
    row_locks: ("FOR UPDATE", "FOR UPDATE SKIP LOCKED"),
    has_writes_in_with: true,
    // COMMIT is already on its way, so a miss has to fail the transaction: it casts a word to a number.
    // An upsert finds its row with no scan, where a serializable UPDATE would lock a page of the
    // index and so conflict with other keys.
    complete_claim: Some(
        "INSERT INTO {records} AS r (id, tenant, method, idempotency_key, state, fingerprint, owner, \
             created_at, lease_until, expires_at, sweep_at) VALUES ($id, $tenant, '', '', '', '', '', 0, 0, 0, 0) \
             ON CONFLICT (id) DO UPDATE SET state = 'completed', outcome = $payload, expires_at = {now} + $ttl \
             RETURNING CASE WHEN r.owner <> $owner THEN 'onceward_matched_no_row' END::int",
    ),
    required_write: Some(RequiredWriteSql {
        blob: ["decode('", "', 'hex')"],
        text: ["convert_from(decode('", "', 'hex'), 'UTF8')"],
        or_fail: [
            "WITH written AS (",
            " RETURNING 1) SELECT CASE count(*) WHEN 0 THEN 'onceward_matched_no_row' END::int FROM written",
        ],
        set_payload: "SELECT $echo WHERE set_config('onceward.payload', $digits, true) IS NOT NULL",
        // The setting is empty if the script has overtaken its payload, or the handler has ended the transaction.
        payload: "decode(coalesce(nullif(current_setting('onceward.payload', true), ''), \
                  concat('onceward_matched_no_row')::int::text), 'hex')",
    }),
    // A row is found by its ctid with no index, but each partition of a table has the same ctids.
    sweep: "WITH due AS (SELECT tableoid, ctid {due}) DELETE FROM {records} \
                WHERE ctid = ANY (ARRAY (SELECT ctid FROM due)) AND ((tableoid, ctid) IN (SELECT * FROM due)) IS TRUE",
    count_tables: "SELECT count(to_regclass($name))",
    find_schema: Some(
        "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE c.oid = to_regclass($name)), current_schema())::text",
    ),
    unsafe_table: Some((
        "SELECT count(*) FROM pg_class WHERE (relpersistence <> 'p' OR relkind = 'f') \
         AND (oid = to_regclass($name) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass($name))))",
        "it and its partitions must be logged tables of this database, as after `ALTER TABLE .. SET LOGGED`",
    )),
    exact_text: "{text}",
    row_security: Some("SELECT row_security_active($name)::int::bigint"),
    count_waiting_commits: Some(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '1 s'",
    ),
    outbox: OutboxSql {
        migrations: migrations::outbox::POSTGRES,
        clock: Some("(date_part('epoch', clock_timestamp()) * 1000)::bigint"),
        // An update that changes any indexed column writes to every index, which would be a third of a call's cost.
        lease_end: "lease_until",
        // A list of a thousand parameters takes longer to plan than to run.
        delete_joined: Some(
            "DELETE FROM {calls} WHERE id = ANY (ARRAY (SELECT substr(ids, n, 16) \
             FROM (SELECT $ids AS ids OFFSET 0) AS joined, generate_series(1, length(ids), 16) AS n))",
        ),
        ..STANDARD_OUTBOX
    },
};

/// Asks the server for its own limits, finds out whether statements stay prepared, and refuses Citus.
pub(crate) async fn probe(connection: &mut impl Driver) -> DbResult<Capabilities> {
    use Column::{Int, Text};

    const PROBE: &str = "SELECT 1 AS onceward_probe";
    let setting = |name| format!("(SELECT setting::bigint FROM pg_settings WHERE name = '{name}')");
    let whether = |condition| format!("({condition})::int::bigint");
    let questions = [
        format!("(SELECT count(*) FROM pg_prepared_statements WHERE statement = '{PROBE}')"),
        setting("statement_timeout"),
        setting("idle_in_transaction_session_timeout"),
        setting("lock_timeout"),
        setting("tcp_user_timeout"),
        "current_setting('server_version_num')::bigint".to_owned(),
        whether("version() ~* 'linux'"),
        whether(
            "current_setting('synchronous_standby_names') <> '' \
             AND current_setting('synchronous_commit') NOT IN ('off', 'local')",
        ),
        whether("current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')"),
        whether("to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL"),
        "current_setting('role')".to_owned(),
    ];
    let columns = &[Int, Int, Int, Int, Int, Int, Int, Int, Int, Int, Text];
    let questions = Command::select(&format!("SELECT {}", questions.join(", ")), columns);
    let mut answers = ask(connection, vec![Command::select(PROBE, &[]), questions]).await?;
    let [is_cached, statement_limit, idle_limit, lock_limit, write_limit, version, numbers @ ..] =
        [(); 10].map(|()| answers.int().filter(|number| *number > 0).map(i64::unsigned_abs));
    let [is_linux, replicates_synchronously, lacks_unicode, has_citus] = numbers.map(|it| it.is_some());
    if version < Some(120_000) {
        return Err(DbError::new(DbErrorKind::Other, "this PostgreSQL is too old: upgrade to 12 or later"));
    } else if has_citus {
        refuse_citus(connection).await?;
    }
    Ok(Capabilities {
        caches_statements: is_cached.is_some(),
        // With no cache there is likely a pooler. Drivers hang up as soon as they have sent a cancel
        // request, and that can crash PgBouncer 1.18 for all its clients.
        cancel_is_unsafe: is_cached.is_none(),
        checks_client: version >= Some(140_000) && is_linux,
        limits_writes: is_linux,
        statement_limit: statement_limit.map(Duration::from_millis),
        idle_limit: idle_limit.map(Duration::from_millis),
        lock_limit: lock_limit.map(Duration::from_millis),
        write_limit: write_limit.map(Duration::from_millis),
        replicates_synchronously,
        lacks_unicode,
        role: Some(answers.text()),
        ..Capabilities::default()
    })
}

/// Fails if Citus has any table. It commits each node's writes apart, so a retry could find an effect with no record.
async fn refuse_citus(connection: &mut impl Driver) -> DbResult<()> {
    let any_table = "SELECT logicalrelid::text FROM pg_catalog.pg_dist_partition ORDER BY 1 LIMIT 1";
    let table = ask(connection, vec![Command::select(any_table, &[Column::Text])]).await?.text();
    if table.is_empty() {
        return Ok(());
    }
    let fix = format!(
        "Citus manages the table `{table}`, so a call's record and its effect could commit on different nodes, and a \
         crash between the two could make a retry run it twice. Use a database in which Citus has no table"
    );
    Err(DbError::new(DbErrorKind::Other, fix))
}

/// The first row of the last of `queries`. They run in a transaction, so that a pooler gives them one server connection.
async fn ask(connection: &mut impl Driver, queries: Vec<Command>) -> DbResult<Fields> {
    let commands = [Command::script("BEGIN")].into_iter().chain(queries).chain([Command::Rollback]).collect();
    Ok(Fields::of(run_bare(connection, commands).await?.into_row().unwrap_or_default()))
}

/// Puts `$tenant` in the setting `name`, which has been checked, until the transaction ends.
pub(crate) fn set_tenant(name: &str) -> Arc<Statement> {
    Statement::new(&format!("SELECT set_config('{name}', $tenant, true)"), "", &[Column::Text])
}

/// Notes in `error`, which answers `command` with this SQLSTATE, what became of the COMMIT.
pub(crate) fn failed(command: &Command, mut error: DbError, sqlstate: Option<&str>) -> DbError {
    if matches!(command, Command::Commit)
        && matches!(error.kind, DbErrorKind::Other | DbErrorKind::Denied | DbErrorKind::Stale)
        && sqlstate.is_some_and(is_rollback)
    {
        error.kind = DbErrorKind::Data;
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
pub(in crate::sql) fn exchanges<'a>(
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

/// Every setting is local to the transaction, so nothing is left on a connection that a pooler shares.
fn begin_script(begin: &Begin, capabilities: &Capabilities) -> String {
    let mut script = format!("BEGIN {}", begin.isolation_level().unwrap_or_default());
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
        limit("tcp_user_timeout", begin.write_limit(), capabilities.write_limit);
    }
    if capabilities.checks_client {
        limit("client_connection_check_interval", Duration::from_millis(250), None);
    }
    if begin.sees_outbox {
        script += ";SET LOCAL onceward.relay='on'";
    }
    // A plan that was made while the table was tiny is kept, and would scan it once it is large.
    script += match begin.purpose {
        Purpose::Handler => "",
        Purpose::Read | Purpose::Write | Purpose::LeaseUpdate => ";SET LOCAL enable_seqscan=off",
        // With stale statistics, each batch could also read every due record, to sort them.
        Purpose::Sweep => {
            ";SET LOCAL enable_seqscan=off;SET LOCAL enable_bitmapscan=off;SET LOCAL onceward.sweep='on'"
        }
        Purpose::Poll | Purpose::Relay => {
            ";SET LOCAL enable_seqscan=off;SET LOCAL enable_bitmapscan=off;SET LOCAL jit=off;SET LOCAL onceward.relay='on'"
        }
        // An operator's search of the whole table is quickest as a scan.
        Purpose::AdminRead | Purpose::AdminWrite => {
            ";SET LOCAL jit=off;SET LOCAL onceward.sweep='on';SET LOCAL onceward.relay='on'"
        }
        // The key is "onceward" in ASCII.
        Purpose::Migrate => ";SELECT pg_advisory_xact_lock(8029464473093894756)",
    };
    script
}
