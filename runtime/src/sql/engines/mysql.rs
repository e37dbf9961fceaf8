//! MySQL and MariaDB, one command at a time.
//!
//! InnoDB ends a transaction that loses a deadlock, and a handler that swallowed the error would go
//! on to commit each later write by itself. So autocommit is off for as long as we have the connection.
//!
//! A statement is stopped by `KILL QUERY` over a second connection. Behind a load balancer that may reach
//! another server, where our connection's id is someone else's. So each transaction holds a lock with a
//! random name, and the session to stop is the one that has that lock.
//!
//! Rivals for a key meet at a named lock too. If one waited for the other's row, and that row was then
//! rolled back, InnoDB would give it a lock on the whole gap, which blocks other keys until its handler
//! ends. The named lock guarantees nothing: the row's primary key still decides.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock},
};

use diesel_async::SimpleAsyncConnection;

use crate::{
    base::{BoxError, DbErrorKind},
    sql::{
        Connection,
        begin::{Begin, Purpose},
        engine::{
            ANSWER_LIMIT, Cancel, Capabilities, Command, DbError, Depth, Dialect, Engine, Interrupt, KeyLock,
            Output, Reply, within,
        },
        migrations,
        query::{Column, Statement, Value},
    },
};

const DIALECT: Dialect = Dialect {
    migrations: migrations::MYSQL,
    single_writer: false,
    is_remote: true,
    key_lock: Some(KeyLock {
        is_held: "@onceward_has_key",
        wait: "SET @onceward_has_key = IF(@onceward_has_key, 1, GET_LOCK(@onceward_key, 10) <=> 1)",
    }),
    now: "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)",
    // ON DUPLICATE KEY UPDATE counts one row for a new key and an old one alike.
    insert_or_skip: ("INSERT IGNORE INTO", ""),
    id_after_steps: "$id",
    step_lock: "LOCK IN SHARE MODE",
    row_locks: ("FOR UPDATE", "FOR UPDATE SKIP LOCKED"),
    complete_claim: None,
    sweep: "DELETE r FROM (SELECT id {due}) AS due \
            STRAIGHT_JOIN {records} AS r ON r.id = due.id WHERE r.expires_at <= {now}",
    count_tables: "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = $name",
    row_security: None,
    // Each server reads only its own comment. MySQL's older table fails if any statement holds binary data.
    count_waiting_commits: Some(
        "SELECT count(*) FROM /*!80022 performance_schema.processlist */ /*M! information_schema.processlist */ \
         WHERE info LIKE 'COMMIT%' AND time >= 1",
    ),
};

/// The names of the locks start as empty strings. MariaDB would take a NULL for a number, and refuse it as a name.
const SAVE: &str = "SET @onceward_autocommit = @@SESSION.autocommit, @onceward_wait_timeout = @@SESSION.wait_timeout, \
                    @onceward_lc_messages = @@SESSION.lc_messages, @onceward_safe_updates = @@SESSION.sql_safe_updates, \
                    @onceward_session = '', @onceward_key = '', @onceward_has_key = 1";

const RESTORE: &str = "SET SESSION autocommit = @onceward_autocommit, wait_timeout = @onceward_wait_timeout, \
                       lc_messages = @onceward_lc_messages, sql_safe_updates = @onceward_safe_updates, \
                       @onceward_released = IF(@onceward_key = '', 0, RELEASE_LOCK(@onceward_key)), \
                       @onceward_released = IF(@onceward_session = '', 0, RELEASE_LOCK(@onceward_session))";

static ECHO: LazyLock<Arc<Statement>> =
    LazyLock::new(|| Statement::new("SELECT CAST($number AS SIGNED)", "", &[Column::Int]));

/// `wait_timeout` closes the connection of a frozen process, and so frees its locks. Errors are put
/// in English, because diesel-async drops their numbers and some can be told apart only by their text.
fn begin_script(begin: &Begin, survey: &Capabilities, interrupt: &Interrupt) -> String {
    let seconds = begin.idle_limit().as_secs().saturating_add(1).min(2_147_483);
    let mut script =
        format!("{SAVE}; SET SESSION autocommit = 0, wait_timeout = {seconds}, lc_messages = 'en_US'");
    if begin.purpose == Purpose::Sweep {
        script += ", sql_safe_updates = 0";
    }
    if !survey.lacks_named_locks {
        let name = lock_name(interrupt);
        _ = write!(script, ", @onceward_session = IF(GET_LOCK({name}, 0), {name}, '')");
        if let Some(claim) = begin.claim {
            // A name has up to 64 characters, and is shared by all the databases of a server.
            let id = u128::from_be_bytes(std::array::from_fn(|index| claim.id[index]));
            let name = format!("CONCAT('onceward-{id:032x}-', CRC32(DATABASE()))");
            _ = write!(script, ", @onceward_key = {name}, @onceward_has_key = GET_LOCK({name}, 0) <=> 1");
        }
    }
    if let Some(level) = begin.isolation_level() {
        _ = write!(script, "; SET TRANSACTION {level}");
    }
    script + "; START TRANSACTION"
}

/// The name of the lock that a transaction holds, as a literal.
fn lock_name(interrupt: &Interrupt) -> String {
    format!("'onceward-{}'", interrupt.id())
}

/// On a server where nobody has the lock, this fails.
async fn kill_query<C: SimpleAsyncConnection + 'static>(cancel: Cancel<'_, C>) -> Result<(), BoxError> {
    let kill = format!("KILL QUERY IS_USED_LOCK({})", lock_name(cancel.interrupt));
    Ok(cancel.pool.connect().await?.batch_execute(&kill).await?)
}

async fn survey(connection: &mut impl Engine) -> Result<Capabilities, DbError> {
    // `None` if this server has no such variable or function.
    let mut ask = async |expression: &str| {
        let query =
            Statement::new(&format!("SELECT CAST({expression} AS SIGNED)"), "", &[Column::Int]).unbound();
        match connection
            .exchange(vec![Command::Query(query)], &Capabilities::default(), &Interrupt::default())
            .await
        {
            Err(error) if error.fault == DbErrorKind::Unavailable => Err(error),
            answer => Ok(answer.ok().map(|reply| reply.number())),
        }
    };
    if ask("@@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT'").await? == Some(1) {
        let fix = "with `binlog_format = STATEMENT`, InnoDB refuses the writes that onceward makes at READ COMMITTED. \
                   Run `SET GLOBAL binlog_format = 'MIXED'`, and put that or ROW in the server's settings";
        return Err(DbError::new(DbErrorKind::Other, fix));
    }
    let name = lock_name(&Interrupt::default());
    let has_snapshot_isolation = ask("@@innodb_snapshot_isolation").await?.is_some();
    Ok(Capabilities {
        packet_limit: ask("@@max_allowed_packet").await?.and_then(|limit| limit.try_into().ok()),
        // Galera has no named locks.
        lacks_named_locks: ask(&format!("GET_LOCK({name}, 0) AND RELEASE_LOCK({name})")).await? != Some(1),
        ignore_snapshot: if has_snapshot_isolation {
            "SET STATEMENT innodb_snapshot_isolation = OFF FOR "
        } else {
            ""
        },
        ..Capabilities::default()
    })
}

/// The two connection types share their code, but no trait that we could name.
macro_rules! engine {
    ($connection:ty) => {
        impl Connection for $connection {}

        impl Engine for $connection {
            const DIALECT: &'static Dialect = &DIALECT;

            async fn survey(&mut self) -> Result<Capabilities, DbError> {
                survey(self).await
            }

            async fn exchange(
                &mut self,
                commands: Vec<Command>,
                survey: &Capabilities,
                interrupt: &Interrupt,
            ) -> Result<Reply, DbError> {
                let mut reply = Reply::default();
                for command in &commands {
                    let script = match command {
                        Command::Query(query) | Command::MustMatch(query) => {
                            reply.add(command, super::send(self, query).await?)?;
                            continue;
                        }
                        Command::Begin(begin) => begin_script(begin, survey, interrupt),
                        Command::RestoreLockTimeout => continue,
                        Command::Script(script) => script.to_string(),
                        Command::Commit => format!("COMMIT; {RESTORE}"),
                        Command::Rollback => format!("ROLLBACK; {RESTORE}"),
                    };
                    // Once anyone drops a statement halfway, each answer belongs to the statement
                    // before. Nothing that a transaction heard is trusted until an echo comes back.
                    if let Command::Commit | Command::Rollback = command {
                        let number = Value::Int(fastrand::i64(..));
                        let echo = super::send(self, &ECHO.bind(|_| number.clone())).await?;
                        if !matches!(echo, Output::Row(Some(row)) if row == [Some(number)]) {
                            return Err(DbError::new(DbErrorKind::Broken, "a statement was dropped before its answer came"));
                        }
                    }
                    let limit = matches!(command, Command::Begin(_)).then_some(ANSWER_LIMIT);
                    let answer = within(limit, self.batch_execute(&script)).await?;
                    answer.map_err(|error| DbError::from(error).at(command))?;
                }
                Ok(reply)
            }

            async fn interrupt(&mut self, cancel: Option<Cancel<'_, Self>>) -> bool {
                if let Some(cancel) = cancel
                    && let Err(error) = kill_query(cancel).await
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
    };
}

#[cfg(feature = "mysql")]
engine!(diesel_async::AsyncMysqlConnection);
#[cfg(feature = "mariadb")]
engine!(diesel_async::AsyncMariadbConnection);
