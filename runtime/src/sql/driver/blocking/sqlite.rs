//! SQLite, whose statements stop when they see that their session's token is cancelled.

use std::time::Duration;

use diesel::SqliteConnection;

use super::{BlockingConnection, Engine};
use crate::base::DbResult;
use crate::sql::dialect::sqlite;
use crate::sql::driver::diesel::sqlite::run;
use crate::sql::{BatchOutput, Cancel, CancelToken, Capabilities, Command, Dialect, Driver};

impl BlockingConnection for SqliteConnection {}

impl Engine for SqliteConnection {
    const DIALECT: &'static Dialect = &sqlite::DIALECT;

    async fn probe(connection: &mut impl Driver) -> DbResult<Capabilities> {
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

    async fn interrupt<D: Driver>(
        finished: impl Future<Output = ()> + Send,
        _: Duration,
        _: Option<Cancel<'_, D>>,
    ) -> bool {
        finished.await;
        true
    }
}
