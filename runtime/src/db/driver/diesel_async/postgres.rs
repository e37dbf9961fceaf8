//! PostgreSQL, with all the commands of a batch in one round trip.
//!
//! diesel-async sends a script when it is first polled, and a prepared query as soon as it has had
//! its turn at the statement cache, whose lock is fair. So scripts that come first, and prepared
//! queries after them, arrive in the order in which they are polled. A later script could overtake
//! a query that is still being prepared, so it is sent as a prepared query too.
//!
//! The guarantee does not rest on that order: a claim that commits without its outcome is spent, and a step whose script
//! overtakes its payload fails.

use std::time::Duration;

use async_trait::async_trait;
use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join};
use tokio::{task::unconstrained, time::timeout};

use super::query::send;
use crate::base::DbResult;
use crate::db::command::{Exchange, Message, Output};
use crate::db::dialect::postgres::{self, script};
use crate::db::driver::diesel::errors::{of_postgres as failed, sqlstate};
use crate::db::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Driver, Engine,
    PostgresConnection, Query,
};
use crate::exec::within;

impl Connection for AsyncPgConnection {
    const ENGINE: Engine = Engine::Postgres;
}

impl PostgresConnection for AsyncPgConnection {}

#[async_trait]
impl Driver for AsyncPgConnection {
    async fn probe_server(&mut self) -> DbResult<Capabilities> {
        let found = postgres::probe(self).await?;
        // With no cache there is likely a pooler, where a prepared COMMIT would be left behind on a
        // server connection that is no longer ours.
        Ok(Capabilities { pipelines: found.caches_statements, ..found })
    }

    async fn run_batch(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
        _: &CancelToken,
    ) -> DbResult<BatchOutput> {
        match &*commands {
            _ if !capabilities.pipelines => one_by_one(self, &commands, capabilities).await,
            #[cfg(feature = "steps")]
            [Command::Payload(payload), scripts @ ..] => {
                behind_payload(self, payload, scripts, capabilities).await
            }
            _ => pipelined(self, &commands, capabilities).await,
        }
    }

    async fn interrupt(&mut self, wait_limit: Duration, cancel: Option<Cancel<'_>>) -> bool {
        if let Ok(answer) = timeout(wait_limit, self.batch_execute("")).await {
            return answer.is_ok();
        }
        // This fails where TLS is required. The server then notices that the connection has closed.
        if cancel.is_some()
            && let Err(error) = self.cancel_token().cancel_query(tokio_postgres::NoTls).await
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

async fn pipelined(
    connection: &AsyncPgConnection,
    commands: &[Command],
    capabilities: &Capabilities,
) -> DbResult<BatchOutput> {
    let scripts: Vec<_> = commands.iter().map_while(|command| script(command, capabilities)).collect();
    let (scripted, queries) = commands.split_at(scripts.len());
    let scripts = async {
        if scripts.is_empty() { Ok(()) } else { { connection }.batch_execute(&scripts.join(";")).await }
    };
    let outputs = join_all(queries.iter().map(|command| async move {
        if let Command::Query(query) | Command::MustMatch(query) = command {
            return send(&mut { connection }, query).await;
        }
        let prepared = Query::<()>::plain(script(command, capabilities).unwrap_or_default());
        send(&mut { connection }, &prepared.statement).await.map(|_| Output::Nothing)
    }));
    let scripts =
        within(commands.first().map_or(Duration::MAX, Command::answer_limit), scripts.map(DbResult::Ok));
    // Unconstrained, because a task whose budget ran out halfway would poll them out of order.
    let answers = unconstrained(try_join(scripts, outputs.map(Ok))).await;

    let may_have_committed =
        |error| commands.last().into_iter().fold(error, |error, last| last.was_pipelined_behind(error));
    let (scripts, outputs) = answers.map_err(may_have_committed)?;
    if let (Err(error), Some(last)) = (scripts, scripted.last()) {
        return Err(may_have_committed(failed(error, last)));
    }
    let mut batch = BatchOutput::default();
    for (command, output) in queries.iter().zip(outputs) {
        let output = output.map_err(|error| {
            let is_definite = sqlstate(&error).is_some_and(|state| postgres::fails_transaction(&state));
            let error = failed(error, command);
            if is_definite { error } else { may_have_committed(error) }
        });
        batch.add(command, output?)?;
    }
    Ok(batch)
}

/// Sends `scripts` behind the query that gives them their payload. The connection must have prepared that query already, so
/// that it is sent when it is first polled. If the query fails, so do the scripts.
#[cfg(feature = "steps")]
async fn behind_payload(
    connection: &AsyncPgConnection,
    payload: &crate::db::Statement,
    scripts: &[Command],
    capabilities: &Capabilities,
) -> DbResult<BatchOutput> {
    let text: Vec<_> = scripts.iter().filter_map(|command| script(command, capabilities)).collect();
    let payload = async { send(&mut { connection }, payload).await };
    let sent = async { { connection }.batch_execute(&text.join(";")).await };
    match (unconstrained(futures_util::future::join(payload, sent)).await, scripts.last()) {
        ((_, Err(error)), Some(last)) => Err(failed(error, last)),
        _ => Ok(BatchOutput::default()),
    }
}

async fn one_by_one(
    connection: &mut AsyncPgConnection,
    commands: &[Command],
    capabilities: &Capabilities,
) -> DbResult<BatchOutput> {
    let mut batch = BatchOutput::default();
    for Exchange { message, last, .. } in postgres::exchanges(commands, capabilities) {
        let output = match message {
            Message::Query(query) => send(connection, query).await,
            Message::Script(script) => connection.batch_execute(&script).await.map(|()| Output::Nothing),
        };
        batch.add(last, output.map_err(|error| failed(error, last))?)?;
    }
    Ok(batch)
}
