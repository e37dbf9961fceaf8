//! MySQL and MariaDB, with a round trip for each query and for each run of scripts.

use std::time::Duration;

use async_trait::async_trait;
use diesel_async::SimpleAsyncConnection;
use futures_util::FutureExt;

use super::query::send;
use crate::base::{BoxError, DbError, DbErrorKind, DbResult};
use crate::db::command::{Exchange, Message, Output};
use crate::db::dialect::mysql;
use crate::db::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Driver, Engine, Query,
    Statement, Value, run_bare,
};
use crate::exec::within;

/// Gives its first parameter back.
fn echo() -> Statement {
    Query::<i64>::new(
        Engine::Mysql,
        "SELECT CAST(\0 AS SIGNED)".to_owned(),
        vec![Value::Int(fastrand::i64(..))],
    )
    .statement
}

async fn kill_query(Cancel { pool, token }: Cancel<'_>) -> Result<(), BoxError> {
    run_bare(&mut *pool.connect().await?, vec![Command::Script(mysql::kill_query(token).into())]).await?;
    Ok(())
}

/// The two connection types share their code, but no trait that we could name.
macro_rules! driver {
    ($connection:ty) => {
        impl Connection for $connection {
            const ENGINE: Engine = Engine::Mysql;
        }

        #[async_trait]
        impl Driver for $connection {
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
                let (mut payload, commands) = match &*commands {
                    [Command::Payload(query), rest @ ..] => (Some(query.clone()), rest),
                    all => (None, all),
                };
                for Exchange { message, first, last } in Exchange::all_of(commands, script) {
                    if let Command::Commit | Command::Rollback = last {
                        let echo = payload.take().unwrap_or_else(echo);
                        let answer = send(self, &echo).await?;
                        if !matches!(answer, Output::Rows(rows) if rows == [[echo.values.first().cloned()]]) {
                            let why = "a statement was dropped before its answer came";
                            return Err(DbError::new(DbErrorKind::Broken, why));
                        }
                    }
                    match message {
                        Message::Query(query) => batch.add(last, send(self, query).await?)?,
                        Message::Script(script) => {
                            let answer = self.batch_execute(&script).map(DbResult::Ok);
                            let answer = within(first.answer_limit(), answer).await?;
                            answer.map_err(|error| last.failed_with(error.into()))?;
                        }
                    }
                }
                Ok(batch)
            }

            async fn interrupt(&mut self, _: Duration, cancel: Option<Cancel<'_>>) -> bool {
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
