//! SQLite, with all the commands of a batch in one visit to a blocking thread.
//!
//! Another process's lock is waited out here, and not in SQLite, so that the wait can be cancelled.

use std::num::NonZeroU32;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use diesel::connection::{AnsiTransactionManager, LoadConnection, SimpleConnection, TransactionManager};
use diesel::sqlite::ProgressDecision;
use diesel::{Connection as _, QueryResult, SqliteConnection};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

use super::query::decode;
use crate::base::{DbErrorKind, DbResult};
use crate::sql::command::Output;
use crate::sql::dialect::sqlite;
use crate::sql::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Dialect, Driver,
};

/// How many of SQLite's instructions run between two looks at the cancel token.
const INSTRUCTIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

impl Connection for SyncConnectionWrapper<SqliteConnection> {}

impl Driver for SyncConnectionWrapper<SqliteConnection> {
    const DIALECT: &'static Dialect = &sqlite::DIALECT;

    async fn probe_server(&mut self) -> DbResult<Capabilities> {
        sqlite::probe(self).await
    }

    async fn run_batch(
        &mut self,
        commands: Vec<Command>,
        _: &Capabilities,
        token: &CancelToken,
    ) -> DbResult<BatchOutput> {
        // A handler that drops its own query on a current-thread runtime panics, and leaves the query
        // to a thread that shares the connection. Until that lets go, diesel-async panics when asked
        // for the depth, which in a destructor would abort the process. It has no gentler way to ask.
        while catch_unwind(AssertUnwindSafe(|| self.depth())).is_err() {
            self.spawn_blocking(|_| Ok(())).await?;
        }
        let commands = Arc::new(commands);
        loop {
            let (commands, token) = (commands.clone(), token.clone());
            match self.spawn_blocking(move |connection| Ok(run(connection, &commands, &token))).await? {
                Poll::Ready(result) => return result,
                Poll::Pending => tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=5))).await,
            }
        }
    }

    /// The progress handler has stopped the statement already.
    async fn interrupt(&mut self, _: Option<Cancel<'_, Self>>) -> bool {
        true
    }

    fn depth(&mut self) -> Depth {
        super::depth(self)
    }

    fn set_depth(&mut self, depth: Depth) {
        super::set_depth(self, depth);
    }
}

/// Pending if the database is locked by another connection, and nothing was done.
fn run(
    connection: &mut SqliteConnection,
    commands: &[Command],
    token: &CancelToken,
) -> Poll<DbResult<BatchOutput>> {
    let mut batch = BatchOutput::default();
    for (index, command) in commands.iter().enumerate() {
        let output = execute(connection, command, token).map_err(|error| command.failed_with(error.into()));
        let can_start_over = index == 0 && matches!(command, Command::Begin(_) | Command::Script(_));
        match output {
            Err(error) if error.kind == DbErrorKind::Conflict && can_start_over => return Poll::Pending,
            output => batch.add(command, output?)?,
        }
    }
    Poll::Ready(Ok(batch))
}

fn execute(connection: &mut SqliteConnection, command: &Command, token: &CancelToken) -> QueryResult<Output> {
    // After some errors diesel takes the transaction for rolled back, and runs nothing until told.
    let reopen = |connection: &mut SqliteConnection| {
        *AnsiTransactionManager::transaction_manager_status_mut(connection) = super::status(Depth::Open);
    };
    match command {
        Command::Begin(begin) => {
            reopen(connection);
            if begin.purpose.only_reads() {
                let locked = connection.batch_execute(sqlite::BEGIN_READ);
                locked.inspect_err(|_| _ = connection.batch_execute("ROLLBACK"))?;
            } else {
                connection.batch_execute(sqlite::BEGIN_WRITE)?;
            }
            let token = token.clone();
            connection.on_progress(INSTRUCTIONS, move || {
                if token.is_cancelled() { ProgressDecision::Interrupt } else { ProgressDecision::Continue }
            });
        }
        Command::Script(script) => connection.batch_execute(script)?,
        Command::Query(query) | Command::MustMatch(query) => {
            let columns = query.statement.columns;
            if columns.is_empty() {
                return connection.execute_returning_count(query).map(Output::Count);
            }
            let rows = connection.load(query)?.map(|row| decode(&row?, columns));
            return rows.collect::<QueryResult<_>>().map(Output::Rows);
        }
        Command::RestoreLockTimeout => {}
        Command::Commit => {
            connection.remove_progress_handler();
            connection.batch_execute("COMMIT")?;
        }
        Command::Rollback => {
            connection.remove_progress_handler();
            reopen(connection);
            connection.batch_execute(sqlite::ROLLBACK)?;
        }
    }
    Ok(Output::Nothing)
}
