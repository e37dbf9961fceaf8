//! What onceward needs of a client library: to send commands, to stop one, and to sort its errors into kinds.

#[cfg(any(feature = "deadpool", feature = "sqlx-postgres"))]
mod async_pool;
#[cfg(feature = "_blocking")]
pub(super) mod blocking;
#[cfg(feature = "_diesel")]
mod diesel;
#[cfg(feature = "_diesel-async")]
mod diesel_async;
#[cfg(feature = "sqlx-postgres")]
mod sqlx;

use std::{any::Any, time::Duration};

use async_trait::async_trait;

use super::{BatchOutput, CancelToken, Capabilities, Command, PoolAdapter};
use crate::base::DbResult;

/// The part of [`Connection`](super::Connection) that users cannot name, and so cannot implement.
#[async_trait]
pub trait Driver: Any + Send {
    /// Calls the dialect's `probe`, once, as the runtime is built.
    async fn probe_server(&mut self) -> DbResult<Capabilities>;

    /// Runs `commands` in order, in as few round trips as it can. After one that fails, none of the
    /// others has any effect but to end the transaction.
    async fn run_batch(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
        token: &CancelToken,
    ) -> DbResult<BatchOutput>;

    /// Deals with a statement that nobody waits for any more, and tells whether the connection can
    /// still be rolled back and used. Without `cancel`, the statement is left to run.
    ///
    /// Most often none is running, or it is about to end. A driver that would lose the connection by cancelling first
    /// waits for `wait_limit`.
    async fn interrupt(&mut self, wait_limit: Duration, cancel: Option<Cancel<'_>>) -> bool;

    /// How deep in transactions the library takes the connection to be.
    fn depth(&mut self) -> Depth;

    /// Keeps the library in step with the BEGIN and COMMIT that we send, so that a handler's own
    /// transaction nests as a savepoint, and the pool knows a connection that is not fit to lend.
    fn set_depth(&mut self, depth: Depth);
}

/// What a driver may need to cancel a statement.
pub struct Cancel<'a> {
    /// Where to get a second connection.
    pub(super) pool: &'a dyn PoolAdapter,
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
pub(super) async fn run_bare(connection: &mut dyn Driver, commands: Vec<Command>) -> DbResult<BatchOutput> {
    connection.run_batch(commands, &Capabilities::default(), &CancelToken::default()).await
}
