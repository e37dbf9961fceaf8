//! What a failure on one connection means for the rest of the pool.

use std::{fmt::Display, sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{
    Connection,
    engine::{Command, Interrupt, Survey},
    pool::{PING_LIMIT, Source},
    query::{Column, Statement},
};
use crate::{error::BoxError, fault::Fault, throttle::Throttle};

/// How often the database is asked whether commits are still waiting.
const COMMIT_POLL: Duration = Duration::from_millis(500);

pub(super) struct Health<C> {
    pub(super) pool: Arc<dyn Source<C>>,
    closing_idle: Throttle,
    closing_suspects: Throttle,
    /// Whether commits were waiting, and when the database said so.
    commits_waiting: Mutex<Option<(bool, Instant)>>,
}

impl<C: Connection> Health<C> {
    pub(super) fn new(pool: Arc<dyn Source<C>>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            closing_idle: Throttle::new(Duration::from_secs(1)),
            closing_suspects: Throttle::new(Duration::from_millis(100)),
            commits_waiting: Mutex::default(),
        })
    }

    /// Reports a connection that is being closed after `error`. If it was cut, silent or read-only,
    /// the idle ones to the same server are likely so too, and each would fail a call to show it.
    pub(super) fn connection_failed(&self, fault: Fault, error: &dyn Display) {
        if fault == Fault::Unavailable && self.closing_idle.allows() {
            tracing::warn!(%error, "a connection has failed, so it is closed with the pool's idle ones");
            self.pool.close_idle();
        } else {
            tracing::debug!(%error, "a connection has failed, so it is closed");
        }
    }

    /// Whether to close a connection after an error that may or may not be the connection's doing.
    /// Callers can provoke such errors, so only a few connections a second are closed for them.
    /// SQLite's never are: a connection to `:memory:` would take the database with it.
    pub(super) fn may_close_suspect(&self) -> bool {
        C::DIALECT.is_remote && self.closing_suspects.allows()
    }

    /// Returns once no commit is waiting for a standby, or the database cannot say.
    ///
    /// A server process that is waiting for a standby does not notice that its client has gone. If we
    /// closed its connection, the pool would open another, and so on up to the server's limit. If we
    /// cancelled the wait, others would see a commit that a failover can lose. So the connection keeps
    /// its place in the pool until this returns.
    pub(super) async fn until_no_commit_waits(&self) {
        while self.commits_are_waiting().await {
            sleep(COMMIT_POLL).await;
        }
    }

    async fn commits_are_waiting(&self) -> bool {
        let Some(sql) = C::DIALECT.count_waiting_commits else { return false };
        let mut last = self.commits_waiting.lock().await;
        if let Some((waiting, _)) = last.filter(|(_, asked)| asked.elapsed() < COMMIT_POLL) {
            return waiting;
        }
        let count = timeout(PING_LIMIT, self.count_on_new_connection(sql)).await;
        let waiting = matches!(count, Ok(Ok(1..)));
        if waiting && !matches!(*last, Some((true, _))) {
            tracing::warn!(
                "commits are waiting for a synchronous standby, and keep their connections until it answers"
            );
        }
        *last = Some((waiting, Instant::now()));
        waiting
    }

    /// The pool's connections may all be among those that wait.
    async fn count_on_new_connection(&self, sql: &str) -> Result<i64, BoxError> {
        let count = Command::Query(Statement::new(sql, "", &[Column::Int]).unbound());
        // In a transaction, so that a pooler prepares and runs the query on one server connection.
        let commands = vec![Command::Script("BEGIN".into()), count, Command::Script("ROLLBACK".into())];
        let mut connection = self.pool.connect().await?;
        Ok(connection.exchange(commands, &Survey::default(), &Interrupt::default()).await?.number())
    }
}
