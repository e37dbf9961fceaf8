//! What onceward needs of a client library: to send commands, to stop one, and to sort its errors into kinds.

#[cfg(any(feature = "deadpool", feature = "bb8", feature = "sqlx-postgres"))]
mod async_pool;
#[cfg(feature = "_blocking")]
pub(super) mod blocking;
#[cfg(feature = "_diesel")]
mod diesel;
#[cfg(feature = "_diesel-async")]
mod diesel_async;
#[cfg(feature = "sqlx-postgres")]
mod sqlx;

use std::time::Duration;

use super::{BatchOutput, CancelToken, Capabilities, Command, Dialect, PoolAdapter};
use crate::base::DbResult;

/// A database connection that onceward can keep its records on, and that handlers take as `tx`.
///
/// | Feature | Connection | Pool |
/// |---|---|---|
/// | `postgres` | `AsyncPgConnection` | diesel-async's, with the feature `deadpool` or `bb8` |
/// | `sqlite`, `sqlite-system` | `SyncConnectionWrapper<SqliteConnection>` | the same |
/// | `mysql` | `AsyncMysqlConnection` | the same |
/// | `mariadb` | `AsyncMariadbConnection` | the same |
/// | `blocking-postgres` | `onceward::Blocking<diesel::PgConnection>` | diesel's `r2d2::Pool` |
/// | `blocking-sqlite`, `blocking-sqlite-system` | `onceward::Blocking<diesel::SqliteConnection>` | the same |
/// | `sqlx-postgres` | `sqlx::PgConnection` | `sqlx::PgPool` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a database connection that onceward supports",
    note = "for a diesel-async connection, turn on its feature of onceward: `postgres`, `sqlite`, `mysql` or `mariadb`",
    note = "for synchronous diesel, take `&mut onceward::Blocking<_>` and turn on `blocking-postgres` or `blocking-sqlite`",
    note = "for sqlx, take `&mut sqlx::PgConnection` and turn on `sqlx-postgres`"
)]
pub trait Connection: Driver {}

/// A [`Connection`] to PostgreSQL, for which the runtime's builder has more settings.
#[diagnostic::on_unimplemented(
    message = "this setting is for PostgreSQL alone, and the runtime has `{Self}`"
)]
pub trait PostgresConnection: Connection {}

/// The part of [`Connection`] that users cannot name, and so cannot implement.
pub trait Driver: Sized + Send + 'static {
    const DIALECT: &'static Dialect;

    /// Calls the dialect's `probe`, once, as the runtime is built.
    fn probe_server(&mut self) -> impl Future<Output = DbResult<Capabilities>> + Send;

    /// Runs `commands` in order, in as few round trips as it can. After one that fails, none of the
    /// others has any effect but to end the transaction.
    fn run_batch(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
        token: &CancelToken,
    ) -> impl Future<Output = DbResult<BatchOutput>> + Send;

    /// Deals with a statement that nobody waits for any more, and tells whether the connection can
    /// still be rolled back and used. Without `cancel`, the statement is left to run.
    ///
    /// Most often none is running, or it is about to end. A driver that would lose the connection by cancelling first
    /// waits for `patience`.
    fn interrupt(
        &mut self,
        patience: Duration,
        cancel: Option<Cancel<'_, Self>>,
    ) -> impl Future<Output = bool> + Send;

    /// How deep in transactions the library takes the connection to be.
    fn depth(&mut self) -> Depth;

    /// Keeps the library in step with the BEGIN and COMMIT that we send, so that a handler's own
    /// transaction nests as a savepoint, and the pool knows a connection that is not fit to lend.
    fn set_depth(&mut self, depth: Depth);
}

/// What a driver may need to cancel a statement.
pub struct Cancel<'a, C> {
    /// Where to get a second connection.
    pub(super) pool: &'a dyn PoolAdapter<C>,
    /// What the statement's transaction was begun with.
    pub(super) token: &'a CancelToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Idle,
    /// In one transaction, and no savepoint of the library's.
    Open,
    /// Deeper, or in an error that the library cannot get out of.
    Unfit,
}

/// Runs `commands` outside any session, assuming nothing of the server.
pub(super) async fn run_bare(connection: &mut impl Driver, commands: Vec<Command>) -> DbResult<BatchOutput> {
    connection.run_batch(commands, &Capabilities::default(), &CancelToken::default()).await
}
