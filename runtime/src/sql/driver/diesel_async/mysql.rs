//! MySQL and MariaDB, with a round trip for each query and for each run of scripts.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use diesel_async::SimpleAsyncConnection;

use super::query::send;
use crate::base::{BoxError, DbError, DbErrorKind, DbResult};
use crate::sql::command::{Exchange, Message, Output};
use crate::sql::dialect::mysql;
use crate::sql::{
    ANSWER_LIMIT, BatchOutput, Cancel, CancelToken, Capabilities, Column, Command, Connection, Depth,
    Dialect, Driver, Statement, Value, within,
};

static ECHO: LazyLock<Arc<Statement>> =
    LazyLock::new(|| Statement::new("SELECT CAST($echo AS SIGNED)", "", &[Column::Int]));

async fn kill_query<C: SimpleAsyncConnection + 'static>(cancel: Cancel<'_, C>) -> Result<(), BoxError> {
    Ok(cancel.pool.connect().await?.batch_execute(&mysql::kill_query(cancel.token)).await?)
}

/// The two connection types share their code, but no trait that we could name.
macro_rules! driver {
    ($connection:ty) => {
        impl Connection for $connection {}

        impl Driver for $connection {
            const DIALECT: &'static Dialect = &mysql::DIALECT;

            async fn probe_server(&mut self) -> DbResult<Capabilities> {
                mysql::probe(self).await
            }

            async fn run_batch(
                &mut self,
                commands: Vec<Command>,
                capabilities: &Capabilities,
                token: &CancelToken,
            ) -> DbResult<BatchOutput> {
                let mut batch = BatchOutput::default();
                let script = |command| mysql::script(command, capabilities, token);
                // Once anyone drops a statement halfway, each answer belongs to the statement before. Nothing that a
                // transaction heard is trusted until an echo comes back. A payload's query is one.
                let (mut echo, commands) = match &*commands {
                    [Command::Payload(query), rest @ ..] => (Some(query.clone()), rest),
                    all => (None, all),
                };
                for Exchange { message, first, last } in Exchange::all_of(commands, script) {
                    if let Command::Commit | Command::Rollback = last {
                        let echo = echo.take().unwrap_or_else(|| ECHO.bind(|_| Value::Int(fastrand::i64(..))));
                        let answer = send(self, &echo).await?;
                        if !matches!(answer, Output::Rows(rows) if rows == [[echo.value("echo").cloned()]]) {
                            let why = "a statement was dropped before its answer came";
                            return Err(DbError::new(DbErrorKind::Broken, why));
                        }
                    }
                    match message {
                        Message::Query(query) => batch.add(last, send(self, query).await?)?,
                        Message::Script(script) => {
                            let limit = matches!(first, Command::Begin(_)).then_some(ANSWER_LIMIT);
                            let answer = within(limit, self.batch_execute(&script)).await?;
                            answer.map_err(|error| last.failed_with(error.into()))?;
                        }
                    }
                }
                Ok(batch)
            }

            async fn interrupt(&mut self, _: Duration, cancel: Option<Cancel<'_, Self>>) -> bool {
                if let Some(cancel) = cancel
                    && let Err(error) = kill_query(cancel).await
                {
                    tracing::debug!(error = error.to_string(), "the statement could not be cancelled");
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
driver!(diesel_async::AsyncMysqlConnection);
#[cfg(feature = "mariadb")]
driver!(diesel_async::AsyncMariadbConnection);
