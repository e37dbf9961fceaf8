//! MySQL and MariaDB, one command at a time.
//!
//! InnoDB ends a transaction that loses a deadlock, and a handler that swallowed the error would go
//! on to commit each later write by itself. So autocommit is off for as long as we have the connection.

use std::sync::{Arc, LazyLock};

use crate::{
    fault::Fault,
    store::sql::{
        Begin, Connection, SqlError,
        engine::{Command, Depth, Dialect, Engine, Interrupt, Output, Reply, Survey},
        migrations,
        query::{Column, Statement, Value},
    },
};

const DIALECT: Dialect = Dialect {
    migrations: migrations::MYSQL,
    single_writer: false,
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
};

const RESTORE: &str = "SET SESSION autocommit = @onceward_autocommit, wait_timeout = @onceward_wait_timeout, \
                       lc_messages = @onceward_lc_messages";

static ECHO: LazyLock<Arc<Statement>> =
    LazyLock::new(|| Statement::new("SELECT CAST($number AS SIGNED)", "", &[Column::Int]));

/// `wait_timeout` closes the connection of a frozen process, and so frees its locks. Errors are put
/// in English, because diesel-async drops their numbers and some can be told apart only by their text.
fn begin_script(begin: &Begin) -> String {
    let seconds = begin.idle_limit().as_secs().saturating_add(1).min(2_147_483);
    let isolation =
        begin.isolation_level().map(|level| format!("SET TRANSACTION {level};")).unwrap_or_default();
    format!(
        "SET @onceward_autocommit = @@SESSION.autocommit, @onceward_wait_timeout = @@SESSION.wait_timeout, \
         @onceward_lc_messages = @@SESSION.lc_messages;\
         SET SESSION autocommit = 0, wait_timeout = {seconds}, lc_messages = 'en_US'; {isolation} START TRANSACTION"
    )
}

/// The two connection types share their code, but no trait that we could name.
macro_rules! engine {
    ($connection:ty) => {
        impl Connection for $connection {}

        impl Engine for $connection {
            const DIALECT: &'static Dialect = &DIALECT;

            async fn survey(&mut self) -> Result<Survey, SqlError> {
                let limit = Statement::new("SELECT CAST(@@max_allowed_packet AS SIGNED)", "", &[Column::Int]);
                let commands = vec![Command::Query(limit.unbound())];
                let reply = self.exchange(commands, &Survey::default(), &Interrupt::default()).await?;
                Ok(Survey { packet_limit: reply.number().try_into().ok(), ..Survey::default() })
            }

            async fn exchange(&mut self, commands: Vec<Command>, _: &Survey, _: &Interrupt) -> Result<Reply, SqlError> {
                use diesel_async::SimpleAsyncConnection;

                let mut reply = Reply::default();
                for command in &commands {
                    let script = match command {
                        Command::Query(query) | Command::MustMatch(query) => {
                            reply.add(command, super::send(self, query).await?)?;
                            continue;
                        }
                        Command::Begin(begin) => begin_script(begin),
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
                            return Err(SqlError::new(Fault::Broken, "a statement was dropped before its answer came"));
                        }
                    }
                    self.batch_execute(&script).await.map_err(|error| SqlError::from(error).at(command))?;
                }
                Ok(reply)
            }

            async fn interrupt(&mut self, may_cancel: bool) -> bool {
                if may_cancel && let Err(error) = self.cancel_token().cancel_query().await {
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
