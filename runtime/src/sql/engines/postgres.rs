//! PostgreSQL, with all the commands of an exchange in one round trip.
//!
//! diesel-async sends a script when it is first polled, and a prepared query as soon as it has had
//! its turn at the statement cache, whose lock is fair. So scripts that come first, and prepared
//! queries after them, arrive in the order in which they are polled. A later script could overtake
//! a query that is still being prepared, so it is sent as a prepared query too.
//!
//! The guarantee does not rest on that order: a claim that commits without its outcome is spent.

use std::{
    borrow::Cow,
    fmt::Write,
    sync::{Arc, LazyLock},
    time::Duration,
};

use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
use futures_util::{
    FutureExt,
    future::{join_all, try_join},
};
use tokio::{task::unconstrained, time::timeout};

use super::send;
use crate::{
    base::DbErrorKind,
    sql::{
        Connection,
        begin::{Begin, Purpose},
        engine::{
            ANSWER_LIMIT, Cancel, Capabilities, Command, DbError, Depth, Dialect, Engine, Interrupt, Output,
            Reply, within,
        },
        migrations,
        query::{Column, Statement, Value},
    },
};

impl Connection for AsyncPgConnection {}

impl Engine for AsyncPgConnection {
    const DIALECT: &'static Dialect = &Dialect {
        migrations: migrations::POSTGRES,
        single_writer: false,
        is_remote: true,
        key_lock: None,
        now: "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
        insert_or_skip: ("INSERT INTO", "ON CONFLICT DO NOTHING"),
        // FOR KEY SHARE lets the lease be renewed during a step. Only FOR UPDATE waits for it.
        id_after_steps: "(SELECT id FROM {records} WHERE id = $id FOR UPDATE)",
        step_lock: "FOR KEY SHARE",
        row_locks: ("FOR UPDATE", "FOR UPDATE SKIP LOCKED"),
        // COMMIT is already on its way, so a miss has to fail the transaction: it divides by zero.
        // An upsert finds its row with no scan, where a serializable UPDATE would lock a page of the
        // index and so conflict with other keys.
        complete_claim: Some(
            "INSERT INTO {records} AS r (id, tenant, method, idempotency_key, state, fingerprint, owner, \
             created_at, lease_until, expires_at, sweep_at) VALUES ($id, $tenant, '', '', '', '', '', 0, 0, 0, 0) \
             ON CONFLICT (id) DO UPDATE SET state = 'completed', outcome = $outcome, expires_at = {now} + $ttl \
             RETURNING 1 / (r.owner = $owner)::int",
        ),
        // A row is found by its ctid with no index, but each partition of a table has the same ctids.
        sweep: "WITH due AS (SELECT tableoid, ctid {due}) DELETE FROM {records} \
                WHERE ctid = ANY (ARRAY (SELECT ctid FROM due)) AND ((tableoid, ctid) IN (SELECT * FROM due)) IS TRUE",
        count_tables: "SELECT count(to_regclass($name))",
        row_security: Some("SELECT row_security_active($name)::int::bigint"),
        count_waiting_commits: Some(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '1 s'",
        ),
    };

    async fn survey(&mut self) -> Result<Capabilities, DbError> {
        const PROBE: &str = "SELECT 1 AS onceward_probe";
        let setting = |name| format!("(SELECT setting::bigint FROM pg_settings WHERE name = '{name}')");
        let questions = format!(
            "SELECT (SELECT count(*) FROM pg_prepared_statements WHERE statement = '{PROBE}'), {}, {}, \
             (current_setting('server_version_num')::int >= 140000 AND version() ~* 'linux')::int::bigint, {}, \
             (current_setting('synchronous_standby_names') <> '' \
              AND current_setting('synchronous_commit') NOT IN ('off', 'local'))::int::bigint",
            setting("statement_timeout"),
            setting("idle_in_transaction_session_timeout"),
            setting("lock_timeout"),
        );
        let queries = [Statement::new(PROBE, "", &[]), Statement::new(&questions, "", &[Column::Int; 6])];
        // In a transaction, so that a pooler gives both queries to one server connection.
        let mut commands = vec![Command::Script("BEGIN".into())];
        commands.extend(queries.map(|statement| Command::Query(statement.unbound())));
        commands.push(Command::Rollback);
        let row = one_by_one(self, &commands, &Capabilities::default()).await?.row.unwrap_or_default();
        let positive = |index| match row.get(index) {
            Some(Some(Value::Int(number @ 1..))) => Some(number.unsigned_abs()),
            _ => None,
        };
        Ok(Capabilities {
            caches_statements: positive(0).is_some(),
            // A pooler could prepare the query on one server connection, and run it on another.
            reads_alone: positive(0).is_some(),
            cancel_is_unsafe: positive(0).is_none(),
            statement_limit: positive(1).map(Duration::from_millis),
            idle_limit: positive(2).map(Duration::from_millis),
            checks_client: positive(3).is_some(),
            lock_limit: positive(4).map(Duration::from_millis),
            replicates_synchronously: positive(5).is_some(),
            ..Capabilities::default()
        })
    }

    async fn exchange(
        &mut self,
        commands: Vec<Command>,
        survey: &Capabilities,
        _: &Interrupt,
    ) -> Result<Reply, DbError> {
        // With no cache there is likely a pooler, where a prepared COMMIT would be left behind on a
        // server connection that is no longer ours.
        if survey.caches_statements {
            pipelined(self, &commands, survey).await
        } else {
            one_by_one(self, &commands, survey).await
        }
    }

    async fn interrupt(&mut self, cancel: Option<Cancel<'_, Self>>) -> bool {
        // Most often no statement was running, and the connection need not be lost.
        if let Ok(answer) = timeout(Duration::from_millis(25), self.batch_execute("")).await {
            return answer.is_ok();
        }
        // This fails where TLS is required. The server then notices that the connection has closed.
        if cancel.is_some()
            && let Err(error) = self.cancel_token().cancel_query(tokio_postgres::NoTls).await
        {
            tracing::debug!(%error, "the statement could not be cancelled");
        }
        false
    }

    fn depth(&mut self) -> Depth {
        super::depth(self)
    }

    fn set_depth(&mut self, depth: Depth) {
        super::set_depth(self, depth);
    }
}

async fn pipelined(
    connection: &AsyncPgConnection,
    commands: &[Command],
    survey: &Capabilities,
) -> Result<Reply, DbError> {
    static COMMIT: LazyLock<Arc<Statement>> = LazyLock::new(|| Statement::new("COMMIT", "", &[]));

    let scripts: Vec<_> = commands.iter().map_while(|command| script(command, survey)).collect();
    let (scripted, queries) = commands.split_at(scripts.len());
    let scripts = async {
        if scripts.is_empty() { Ok(()) } else { { connection }.batch_execute(&scripts.join(";")).await }
    };
    let outputs = join_all(queries.iter().map(|command| async move {
        let statement = match command {
            Command::Query(query) | Command::MustMatch(query) => {
                return send(&mut { connection }, query).await;
            }
            Command::Commit => COMMIT.clone(),
            _ => Statement::new(&script(command, survey).unwrap_or_default(), "", &[]),
        };
        send(&mut { connection }, &statement.unbound()).await.map(|_| Output::Nothing)
    }));
    // BEGIN is answered by itself, and waits for nothing unless it begins a migration.
    let begins = matches!(commands.first(), Some(Command::Begin(begin)) if begin.purpose != Purpose::Migrate);
    let scripts = within(begins.then_some(ANSWER_LIMIT), scripts);
    // Unconstrained, because a task whose budget ran out halfway would poll them out of order.
    let answers = unconstrained(try_join(scripts, outputs.map(Ok))).await;

    let collect = || {
        let (scripts, outputs) = answers?;
        if let (Err(error), Some(last)) = (scripts, scripted.last()) {
            return Err(failed(error, last));
        }
        let mut reply = Reply::default();
        for (command, output) in queries.iter().zip(outputs) {
            reply.add(command, output.map_err(|error| failed(error, command))?)?;
        }
        Ok(reply)
    };
    collect().map_err(|error: DbError| commands.last().into_iter().fold(error, DbError::ahead_of))
}

/// A deferred trigger runs within COMMIT, and can raise any SQLSTATE. Such an error has rolled the
/// transaction back. Only the classes that tell of a failing connection or server leave that open.
fn failed(error: diesel::result::Error, command: &Command) -> DbError {
    const UNCERTAIN: [&str; 6] = ["08", "40003", "53", "57", "58", "XX"];
    let is_definite = matches!(&error, diesel::result::Error::DatabaseError(_, info)
        if info.sqlstate().is_some_and(|state| !UNCERTAIN.iter().any(|class| state.as_str().starts_with(class))));
    match (command, DbErrorKind::of(&error)) {
        (Command::Commit, DbErrorKind::Other) if is_definite => {
            DbError::new(DbErrorKind::Data, error).at(command)
        }
        (_, fault) => DbError::new(fault, error).at(command),
    }
}

async fn one_by_one(
    connection: &mut AsyncPgConnection,
    commands: &[Command],
    survey: &Capabilities,
) -> Result<Reply, DbError> {
    let mut reply = Reply::default();
    for command in commands {
        let output = match (command, script(command, survey)) {
            (Command::Query(query) | Command::MustMatch(query), _) => send(connection, query).await,
            (_, script) => {
                connection.batch_execute(&script.unwrap_or_default()).await.map(|()| Output::Nothing)
            }
        };
        reply.add(command, output.map_err(|error| failed(error, command))?)?;
    }
    Ok(reply)
}

fn script<'a>(command: &'a Command, survey: &Capabilities) -> Option<Cow<'a, str>> {
    Some(match command {
        Command::Begin(begin) => begin_script(begin, survey).into(),
        Command::Script(script) => script.as_ref().into(),
        Command::RestoreLockTimeout => {
            format!("SET LOCAL lock_timeout={}", survey.lock_limit.unwrap_or_default().as_millis()).into()
        }
        Command::Commit => "COMMIT".into(),
        Command::Rollback => "ROLLBACK".into(),
        Command::Query(_) | Command::MustMatch(_) => return None,
    })
}

/// Every setting is local to the transaction, so nothing is left on a connection that a pooler shares.
fn begin_script(begin: &Begin, survey: &Capabilities) -> String {
    let mut script = format!("BEGIN {}", begin.isolation_level().unwrap_or_default());
    let mut limit = |name: &str, ours: Duration, theirs: Option<Duration>| {
        if theirs.is_none_or(|theirs| ours < theirs) {
            _ = write!(script, ";SET LOCAL {name}={}", ours.as_millis().clamp(1, i32::MAX as u128));
        }
    };
    limit("idle_in_transaction_session_timeout", begin.idle_limit(), survey.idle_limit);
    if let Some(ours) = begin.statement_limit() {
        limit("statement_timeout", ours, survey.statement_limit);
    }
    if begin.claim.is_some_and(|claim| !claim.may_wait) {
        limit("lock_timeout", Duration::from_millis(5), survey.lock_limit);
    }
    if survey.checks_client {
        limit("client_connection_check_interval", Duration::from_millis(250), None);
    }
    // A plan that was made while the table was tiny is kept, and would scan it once it is large.
    script += match begin.purpose {
        Purpose::Handler => "",
        Purpose::Read | Purpose::Write | Purpose::Upkeep => ";SET LOCAL enable_seqscan=off",
        // With stale statistics, each batch could also read every due record, to sort them.
        Purpose::Sweep => {
            ";SET LOCAL enable_seqscan=off;SET LOCAL enable_bitmapscan=off;SET LOCAL onceward.sweep='on'"
        }
        // The key is "onceward" in ASCII.
        Purpose::Migrate => ";SELECT pg_advisory_xact_lock(8029464473093894756)",
    };
    script
}
