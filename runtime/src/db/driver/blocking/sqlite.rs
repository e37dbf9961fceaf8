//! SQLite, whose statements stop when they see that their session's token is cancelled.

use std::time::Duration;

use diesel::SqliteConnection;

use super::{BlockingConnection, BlockingDriver};
use crate::base::DbResult;
use crate::db::dialect::sqlite;
use crate::db::driver::diesel::sqlite::run;
use crate::db::{BatchOutput, Cancel, CancelToken, Capabilities, Command, Driver, Engine};

impl BlockingConnection for SqliteConnection {}

impl BlockingDriver for SqliteConnection {
    const ENGINE: Engine = Engine::Sqlite;

    async fn probe(connection: &mut dyn Driver) -> DbResult<Capabilities> {
        sqlite::probe(connection).await
    }

    fn run_batch(
        &mut self,
        commands: &[Command],
        _: &Capabilities,
        token: &CancelToken,
    ) -> Option<DbResult<BatchOutput>> {
        run(self, commands, token)
    }

    async fn interrupt(
        finished: impl Future<Output = ()> + Send,
        _: Duration,
        _: Option<Cancel<'_>>,
    ) -> bool {
        finished.await;
        true
    }
}
