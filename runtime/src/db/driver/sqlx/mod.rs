//! sqlx on PostgreSQL, with a round trip for each query and for each run of scripts.
//!
//! sqlx counts how deep in transactions a connection is, and only its own BEGIN, COMMIT and ROLLBACK change that count.
//! So ours go through its transaction manager, and a handler's `tx.begin()` is then a savepoint.

mod errors;
mod pool;
mod query;

use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use sqlx::postgres::PgTransactionManager as Manager;
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgConnection, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use crate::base::DbResult;
use crate::db::command::{Exchange, Message, Output};
use crate::db::dialect::postgres;
use crate::db::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Driver, Engine,
    PostgresConnection,
};
use crate::exec::within;

impl Connection for PgConnection {
    const ENGINE: Engine = Engine::Postgres;
}

impl PostgresConnection for PgConnection {}

#[async_trait]
impl Driver for PgConnection {
    async fn probe_server(&mut self) -> DbResult<Capabilities> {
        postgres::probe(self).await
    }

    async fn run_batch(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
        _: &CancelToken,
    ) -> DbResult<BatchOutput> {
        let mut batch = BatchOutput::default();
        for Exchange { message, first, last } in postgres::exchanges(&commands, capabilities) {
            let output = match message {
                Message::Query(query) => query::send(self, query).await,
                Message::Script(script) => {
                    within(first.answer_limit(), run_script(self, script, first, last).map(DbResult::Ok))
                        .await?
                        .map(|()| Output::Nothing)
                }
            };
            batch.add(last, output.map_err(|error| errors::failed(error, last))?)?;
        }
        Ok(batch)
    }

    /// sqlx cannot cancel a statement. The server stops it when it notices that the connection has closed.
    async fn interrupt(&mut self, wait_limit: Duration, _: Option<Cancel<'_>>) -> bool {
        matches!(tokio::time::timeout(wait_limit, self.ping()).await, Ok(Ok(())))
    }

    fn depth(&mut self) -> Depth {
        match Manager::get_transaction_depth(self) {
            0 => Depth::Idle,
            1 => Depth::Open,
            _ => Depth::Unfit,
        }
    }

    /// [`run_script`] has kept sqlx in step already.
    fn set_depth(&mut self, _: Depth) {}
}

/// Sends the `script` of the commands from `first` to `last`.
async fn run_script(
    connection: &mut PgConnection,
    script: String,
    first: &Command,
    last: &Command,
) -> sqlx::Result<()> {
    // No user's text is in it but a quoted schema, and values that are escaped.
    let sql = |script: String| AssertSqlSafe(script).into_sql_str();
    match (first, last, Manager::get_transaction_depth(connection)) {
        (Command::Begin(_), Command::Commit | Command::Rollback, _) => {
            connection.execute(sql(script)).await.map(drop)
        }
        (Command::Begin(_), ..) => Manager::begin(connection, Some(sql(script))).await,
        (Command::Commit, _, 1) => Manager::commit(connection).await,
        (Command::Rollback, Command::Rollback, depth @ 1..) => {
            (1..depth).for_each(|_| Manager::start_rollback(connection));
            Manager::rollback(connection).await
        }
        // The manager sends its COMMIT alone, which would cost a round trip. It can also queue a ROLLBACK, which goes
        // with the pool's next ping. So we send the COMMIT, and leave it an empty transaction to roll back.
        (_, Command::Commit, 1) => {
            connection.execute(sql(script + ";BEGIN")).await?;
            Manager::start_rollback(connection);
            Ok(())
        }
        // The same for a ROLLBACK that shares its script. A BEGIN takes in the statements before it, such as the one that lifts
        // the write fence, so that one must commit.
        (Command::Rollback, _, depth @ 1..) | (_, Command::Rollback, depth @ 1..) => {
            (1..depth).for_each(|_| Manager::start_rollback(connection));
            connection.execute(sql(script + ";BEGIN;END AND CHAIN")).await?;
            Manager::start_rollback(connection);
            Ok(())
        }
        _ => connection.execute(sql(script)).await.map(drop),
    }
}
