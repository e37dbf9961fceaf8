//! SQLite, with all the commands of a batch in one visit to a blocking thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{sync::Arc, time::Duration};

use diesel::SqliteConnection;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

use crate::base::DbResult;
use crate::sql::dialect::sqlite;
use crate::sql::driver::diesel::sqlite::run;
use crate::sql::{
    BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Dialect, Driver,
};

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
                Some(result) => return result,
                None => tokio::time::sleep(sqlite::pause()).await,
            }
        }
    }

    /// The progress handler has stopped the statement already.
    async fn interrupt(&mut self, _: Duration, _: Option<Cancel<'_, Self>>) -> bool {
        true
    }

    fn depth(&mut self) -> Depth {
        super::depth(self)
    }

    fn set_depth(&mut self, depth: Depth) {
        super::set_depth(self, depth);
    }
}
