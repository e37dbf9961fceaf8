//! SQLite, with all the commands of a batch in one visit to a blocking thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use diesel::SqliteConnection;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;

use crate::base::DbResult;
use crate::db::dialect::sqlite;
use crate::db::driver::diesel::{LOCKED_PAUSE, sqlite::run};
use crate::db::{BatchOutput, Cancel, CancelToken, Capabilities, Command, Connection, Depth, Driver, Engine};

impl Connection for SyncConnectionWrapper<SqliteConnection> {
    const ENGINE: Engine = Engine::Sqlite;
}

#[async_trait]
impl Driver for SyncConnectionWrapper<SqliteConnection> {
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
                None => tokio::time::sleep(LOCKED_PAUSE.mul_f64(0.2 + fastrand::f64())).await,
            }
        }
    }

    /// The progress handler has stopped the statement already.
    async fn interrupt(&mut self, _: Duration, _: Option<Cancel<'_>>) -> bool {
        true
    }

    fn depth(&mut self) -> Depth {
        super::depth(self)
    }

    fn set_depth(&mut self, depth: Depth) {
        super::set_depth(self, depth);
    }
}
