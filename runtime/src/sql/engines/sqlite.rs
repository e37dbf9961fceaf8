//! SQLite, with all the commands of an exchange in one visit to a blocking thread.
//!
//! A write transaction begins with BEGIN IMMEDIATE: a deferred one that later finds another writer
//! fails at once. Another process's lock is waited out here, where the wait can be cancelled.

use std::{
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use diesel::{
    Connection as _, QueryResult, SqliteConnection,
    connection::{AnsiTransactionManager, LoadConnection, SimpleConnection, TransactionManager},
    sqlite::ProgressDecision,
};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

use crate::{
    base::DbErrorKind,
    sql::{
        Connection,
        begin::Purpose,
        engine::{Cancel, Capabilities, Command, DbError, Depth, Dialect, Engine, Interrupt, Output, Reply},
        migrations,
        query::{Column, Statement, Value},
    },
};

/// How many of SQLite's instructions run between two looks at the interrupt.
const INSTRUCTIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

impl Connection for SyncConnectionWrapper<SqliteConnection> {}

impl Engine for SyncConnectionWrapper<SqliteConnection> {
    const DIALECT: &'static Dialect = &Dialect {
        migrations: migrations::SQLITE,
        single_writer: true,
        is_remote: false,
        key_lock: None,
        // `unixepoch('subsec')` would be NULL before 3.42, and a system's SQLite may be older.
        now: "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
        insert_or_skip: ("INSERT INTO", "ON CONFLICT DO NOTHING"),
        id_after_steps: "$id",
        step_lock: "",
        row_locks: ("", ""),
        complete_claim: None,
        sweep: "DELETE FROM {records} WHERE id IN (SELECT id {due})",
        count_tables: "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = $name",
        row_security: None,
        count_waiting_commits: None,
    };

    /// Turns on the write-ahead log, so that readers and the writer do not wait for each other.
    async fn survey(&mut self) -> Result<Capabilities, DbError> {
        let wal = vec![Command::Script("PRAGMA journal_mode = WAL".into())];
        self.exchange(wal, &Capabilities::default(), &Interrupt::default()).await?;
        let version =
            vec![Command::Query(Statement::new("SELECT sqlite_version()", "", &[Column::Text]).unbound())];
        let row = self.exchange(version, &Capabilities::default(), &Interrupt::default()).await?.row;
        // Not an error, because a distribution may have mended its SQLite and kept the number.
        if let Some([Some(Value::Text(version))]) = row.as_deref()
            && has_wal_reset_bug(version)
        {
            tracing::warn!(
                version,
                "this SQLite can lose a commit when two connections write and checkpoint at once (the WAL-reset \
                 bug): use 3.51.3 or later, as the `sqlite` feature bundles"
            );
        }
        Ok(Capabilities::default())
    }

    async fn exchange(
        &mut self,
        commands: Vec<Command>,
        _: &Capabilities,
        interrupt: &Interrupt,
    ) -> Result<Reply, DbError> {
        // A handler that drops its own query on a current-thread runtime panics, and leaves the query
        // to a thread that shares the connection. Until that lets go, diesel-async panics when asked
        // for the depth, which in a destructor would abort the process. It has no gentler way to ask.
        while catch_unwind(AssertUnwindSafe(|| self.depth())).is_err() {
            self.spawn_blocking(|_| Ok(())).await?;
        }
        let commands = Arc::new(commands);
        loop {
            let (commands, interrupt) = (commands.clone(), interrupt.clone());
            match self.spawn_blocking(move |connection| Ok(run(connection, &commands, &interrupt))).await? {
                Some(result) => return result,
                None => tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=5))).await,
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

/// The fix is in 3.51.3, and was carried back to 3.44.6 and 3.50.7.
fn has_wal_reset_bug(version: &str) -> bool {
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    !matches!(*numbers, [3, 44, (6..)] | [3, 50, (7..)]) && *numbers < [3, 51, 3][..]
}

/// `None` if the database is locked by another connection, and nothing was done.
fn run(
    connection: &mut SqliteConnection,
    commands: &[Command],
    interrupt: &Interrupt,
) -> Option<Result<Reply, DbError>> {
    let mut reply = Reply::default();
    for (index, command) in commands.iter().enumerate() {
        let output =
            execute(connection, command, interrupt).map_err(|error| DbError::from(error).at(command));
        match output.and_then(|output| reply.add(command, output)) {
            Ok(()) => {}
            Err(error) if error.fault != DbErrorKind::Conflict => return Some(Err(error)),
            Err(_) if index == 0 && matches!(command, Command::Begin(_) | Command::Script(_)) => return None,
            Err(error) => return Some(Err(error)),
        }
    }
    Some(Ok(reply))
}

fn execute(
    connection: &mut SqliteConnection,
    command: &Command,
    interrupt: &Interrupt,
) -> QueryResult<Output> {
    // After some errors diesel takes the transaction for rolled back, and runs nothing until told.
    let reopen = |connection: &mut SqliteConnection| {
        *AnsiTransactionManager::transaction_manager_status_mut(connection) = super::status(Depth::Open);
    };
    match command {
        Command::Begin(begin) => {
            reopen(connection);
            if begin.purpose == Purpose::Read {
                // Takes the read lock now, while a wait for it can still start over.
                let locked = connection.batch_execute("BEGIN; PRAGMA schema_version");
                locked.inspect_err(|_| _ = connection.batch_execute("ROLLBACK"))?;
            } else {
                connection.batch_execute("BEGIN IMMEDIATE")?;
            }
            let interrupt = interrupt.clone();
            connection.on_progress(INSTRUCTIONS, move || {
                if interrupt.is_raised() { ProgressDecision::Interrupt } else { ProgressDecision::Continue }
            });
        }
        Command::Script(script) => connection.batch_execute(script)?,
        Command::Query(query) | Command::MustMatch(query) => {
            let columns = query.statement.columns;
            if columns.is_empty() {
                return connection.execute_returning_count(query).map(Output::Count);
            }
            let first = connection.load(query)?.next();
            return first.map(|row| super::decode(&row?, columns)).transpose().map(Output::Row);
        }
        Command::RestoreLockTimeout => {}
        Command::Commit => {
            connection.remove_progress_handler();
            connection.batch_execute("COMMIT")?;
        }
        Command::Rollback => {
            connection.remove_progress_handler();
            reopen(connection);
            // SQLite rolls back by itself after an interrupt, and then ROLLBACK alone is an error.
            connection.batch_execute("SAVEPOINT onceward_end; ROLLBACK")?;
        }
    }
    Ok(Output::Nothing)
}

#[cfg(test)]
mod tests {
    #[test]
    fn knows_which_releases_can_lose_a_commit() {
        for version in ["3.7.0", "3.40.1", "3.44.5", "3.45.7", "3.50.6", "3.51.2"] {
            assert!(super::has_wal_reset_bug(version), "{version}");
        }
        for version in ["3.44.6", "3.50.7", "3.51.3", "3.51.10", "3.53.0"] {
            assert!(!super::has_wal_reset_bug(version), "{version}");
        }
    }
}
