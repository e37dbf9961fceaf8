//! PostgreSQL through libpq, with a round trip for each query and for each run of scripts.
//!
//! diesel gives no way to cancel a statement, or to close a connection that a thread is using. So each transaction takes
//! an advisory lock with a random key, by which another connection can find its session and end it. That also stops a
//! closure that is between two statements, and it works through a pooler.

use std::time::Duration;

use diesel::PgConnection;
use diesel::connection::SimpleConnection;

use super::{Blocking, BlockingConnection, BlockingDriver};
use crate::base::{BoxError, DbResult};
use crate::db::command::{Exchange, Message, Output};
use crate::db::dialect::postgres;
use crate::db::driver::diesel::{errors::of_postgres, query};
use crate::db::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Driver, Engine, PostgresConnection, run_bare,
};

impl BlockingConnection for PgConnection {}

impl PostgresConnection for Blocking<PgConnection> {}

impl BlockingDriver for PgConnection {
    const ENGINE: Engine = Engine::Postgres;

    async fn probe(connection: &mut dyn Driver) -> DbResult<Capabilities> {
        Ok(Capabilities { cancel_is_unsafe: false, ..postgres::probe(connection).await? })
    }

    fn run_batch(
        &mut self,
        commands: &[Command],
        capabilities: &Capabilities,
        token: &CancelToken,
    ) -> Option<DbResult<BatchOutput>> {
        let mut batch = BatchOutput::default();
        let sent = postgres::exchanges(commands, capabilities).into_iter().try_for_each(
            |Exchange { message, first, last }| {
                let output = match message {
                    Message::Query(query) => query::run(self, query),
                    Message::Script(mut script) => {
                        if matches!(first, Command::Begin(_)) {
                            let (high, low) = lock_key(token);
                            script = format!("{script};SELECT pg_advisory_xact_lock_shared({high}, {low})");
                        }
                        self.batch_execute(&script).map(|()| Output::Nothing)
                    }
                };
                batch.add(last, output.map_err(|error| of_postgres(error, last))?)
            },
        );
        Some(sent.map(|()| batch))
    }

    async fn interrupt(
        finished: impl Future<Output = ()> + Send,
        wait_limit: Duration,
        cancel: Option<Cancel<'_>>,
    ) -> bool {
        if tokio::time::timeout(wait_limit, finished).await.is_ok() {
            return true;
        }
        if let Some(cancel) = cancel
            && let Err(error) = end_session(cancel).await
        {
            tracing::warn!(
                error = error.to_string(),
                "an abandoned statement could not be stopped, and is left to the database's timeouts"
            );
        }
        false
    }
}

async fn end_session(Cancel { pool, token }: Cancel<'_>) -> Result<(), BoxError> {
    let (high, low) = lock_key(token);
    let end = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_locks \
         WHERE locktype = 'advisory' AND classid = {high} AND objid = {low} AND objsubid = 2"
    );
    run_bare(&mut *pool.connect().await?, vec![Command::Script(end.into())]).await?;
    Ok(())
}

/// Two positive 32-bit integers.
fn lock_key(token: &CancelToken) -> (u64, u64) {
    let (high, low) = token.session_id().as_u64_pair();
    (high >> 33, low & 0x7fff_ffff)
}
