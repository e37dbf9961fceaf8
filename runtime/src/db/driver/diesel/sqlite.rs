//! Running a batch of commands on SQLite, on the thread that has the connection.
//!
//! Another process's lock is waited out by the caller, and not in SQLite, so that the wait can be cancelled.

use std::num::NonZeroU32;

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::sqlite::{CommitDecision, ProgressDecision};
use diesel::{QueryResult, SqliteConnection};

use crate::base::{DbErrorKind, DbResult};
use crate::db::command::Output;
use crate::db::dialect::sqlite;
use crate::db::{BatchOutput, CancelToken, Command, Depth};

/// How many of SQLite's instructions run between two looks at the cancel token.
const INSTRUCTIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

/// `None` if the database is locked by another connection, and nothing was done.
pub(in crate::db::driver) fn run(
    connection: &mut SqliteConnection,
    commands: &[Command],
    token: &CancelToken,
) -> Option<DbResult<BatchOutput>> {
    let mut batch = BatchOutput::default();
    for (index, command) in commands.iter().enumerate() {
        let output = execute(connection, command, token).map_err(|error| command.failed_with(error.into()));
        let can_start_over = index == 0 && matches!(command, Command::Begin(_) | Command::Script(_));
        match output.and_then(|output| batch.add(command, output)) {
            Ok(()) => {}
            Err(error) if error.kind == DbErrorKind::Conflict && can_start_over => return None,
            Err(error) => return Some(Err(error)),
        }
    }
    Some(Ok(batch))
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
            if begin.purpose.is_for_user() {
                // Fails a handler's own COMMIT, and each write that would commit alone after its ROLLBACK.
                connection.on_commit(|| CommitDecision::Rollback);
            }
            let token = token.clone();
            connection.on_progress(INSTRUCTIONS, move || {
                if token.is_cancelled() { ProgressDecision::Interrupt } else { ProgressDecision::Continue }
            });
        }
        Command::Script(script) => connection.batch_execute(script)?,
        Command::Query(query) | Command::MustMatch(query) | Command::Payload(query) => {
            return super::query::run(connection, query);
        }
        Command::Commit => {
            connection.remove_progress_handler();
            connection.remove_commit_hook();
            connection.batch_execute("COMMIT")?;
        }
        Command::Rollback => {
            connection.remove_progress_handler();
            connection.remove_commit_hook();
            reopen(connection);
            connection.batch_execute(sqlite::ROLLBACK)?;
        }
    }
    Ok(Output::Nothing)
}
