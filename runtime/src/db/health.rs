//! Keeping the pool usable after a failure: closing stale connections, and holding those whose commits wait.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{ANSWER_LIMIT, Command, Depth, Engine, PoolAdapter, Query, run_bare};
use crate::base::{BoxError, DbError, DbErrorKind, Throttle};

/// How often the database is asked whether commits are still waiting.
const COMMIT_POLL: Duration = Duration::from_millis(500);

/// How old a commit must be for the database to count it as waiting, and a little more.
const COMMIT_AGE: Duration = Duration::from_millis(1100);

/// How many polls in a row may fail before the commits that were waiting are given up.
const FAILED_POLLS: u8 = 2;

pub(super) struct Health {
    pub pool: Arc<dyn PoolAdapter>,
    closing_idle: Throttle,
    closing_suspects: Throttle,
    closing_stale: Throttle,
    looking_behind_statuses: Throttle,
    #[cfg(feature = "citus")]
    logging_workers: Throttle,
    last_poll: Mutex<Option<CommitPoll>>,
}

/// What the database last said of waiting commits.
#[derive(Clone, Copy)]
struct CommitPoll {
    asked: Instant,
    waiting: bool,
    /// How many polls have failed since it said so.
    failures: u8,
}

impl Health {
    pub fn new(pool: Arc<dyn PoolAdapter>) -> Self {
        Self {
            pool,
            closing_idle: Throttle::new(Duration::from_secs(1)),
            closing_suspects: Throttle::new(Duration::from_millis(100)),
            closing_stale: Throttle::new(Duration::from_secs(1)),
            looking_behind_statuses: Throttle::new(Duration::from_secs(1)),
            #[cfg(feature = "citus")]
            logging_workers: Throttle::new(Duration::from_secs(30)),
            last_poll: Mutex::default(),
        }
    }

    /// Reports a connection that is being closed after `error`. If it was cut, silent or read-only,
    /// the idle ones to the same server are likely so too, and each would fail a call to show it.
    pub fn connection_failed(&self, error: &DbError) {
        if error.kind == DbErrorKind::Stale {
            self.statement_is_stale();
        } else if error.kind == DbErrorKind::Unavailable && self.closing_idle.allows() {
            tracing::warn!(
                error = error.to_string(),
                "a connection has failed, so it is closed with the pool's idle ones"
            );
            self.pool.close_idle();
        } else {
            tracing::debug!(error = error.to_string(), "a connection has failed, so it is closed");
        }
    }

    #[cfg(feature = "citus")]
    pub fn worker_failed(&self, error: &DbError) {
        if self.logging_workers.allows() {
            tracing::warn!(
                error = error.to_string(),
                "a read of all shards has failed, so background work goes on with the workers that answer"
            );
        }
    }

    /// Reports a connection whose prepared statement no longer fits the tables. The idle ones have likely prepared it too.
    pub fn statement_is_stale(&self) {
        if self.closing_stale.allows() {
            tracing::warn!(
                "a prepared statement is stale, so its connection is closed with the pool's idle ones"
            );
            self.pool.close_idle();
        }
    }

    /// Whether to ask if a handler's own status hides a failed statement, which may have been a stale one. Most such
    /// statuses are ordinary, as `ALREADY_EXISTS` for a duplicate row is, so we ask once a second at most. Only PostgreSQL
    /// keeps a stale statement: the others prepare it again.
    pub fn may_look_behind_status(&self) -> bool {
        self.pool.engine() == Engine::Postgres && self.looking_behind_statuses.allows()
    }

    /// Whether to close a connection after an error that may or may not be the connection's doing.
    /// Callers can provoke such errors, so only a few connections a second are closed for them.
    /// SQLite's never are: a connection to `:memory:` would take the database with it.
    pub fn may_close_suspect(&self) -> bool {
        self.pool.engine().is_remote() && self.closing_suspects.allows()
    }

    /// Returns once no commit is waiting for a standby, or the database cannot say.
    ///
    /// A server process that is waiting for a standby does not notice that its client has gone. If we
    /// closed its connection, the pool would open another, and so on up to the server's limit. If we
    /// cancelled the wait, others would see a commit that a failover can lose. So the connection keeps
    /// its place in the pool until this returns.
    pub async fn until_no_commit_waits(&self) {
        sleep(COMMIT_AGE).await;
        while self.commits_wait_after(Instant::now()).await {
            sleep(COMMIT_POLL).await;
        }
    }

    /// Asks the database, unless another has done so since `since` or has lately heard that they do.
    async fn commits_wait_after(&self, since: Instant) -> bool {
        let Some(sql) = self.pool.engine().count_waiting_commits() else { return false };
        let mut last = self.last_poll.lock().await;
        let is_recent =
            |poll: &CommitPoll| poll.asked >= since || poll.waiting && poll.asked.elapsed() < COMMIT_POLL;
        if let Some(poll) = last.filter(is_recent) {
            return poll.waiting;
        }
        let (asked, waited) = (Instant::now(), last.filter(|poll| poll.waiting));
        let poll = match (timeout(ANSWER_LIMIT, self.count_on_new_connection(sql)).await, waited) {
            (Ok(Ok(count)), _) => CommitPoll { asked, waiting: count > 0, failures: 0 },
            (_, Some(CommitPoll { failures: failures @ ..FAILED_POLLS, .. })) => {
                CommitPoll { asked, waiting: true, failures: failures + 1 }
            }
            _ => CommitPoll { asked, waiting: false, failures: 0 },
        };
        if poll.waiting && waited.is_none() {
            tracing::warn!(
                "commits are waiting for a synchronous standby, and keep their connections until it answers"
            );
        }
        last.insert(poll).waiting
    }

    /// The pool's connections may all be among those that wait.
    async fn count_on_new_connection(&self, sql: &str) -> Result<i64, BoxError> {
        // In a transaction, so that a pooler prepares and runs the query on one server connection.
        let commands =
            vec![Command::script("BEGIN"), Query::<i64>::plain(sql).into(), Command::script("ROLLBACK")];
        let mut connection = self.pool.connect().await?;
        let output = run_bare(&mut *connection, commands).await;
        // It may be one that goes back to a pool, and is still in the transaction.
        Ok(output.inspect_err(|_| connection.set_depth(Depth::Unfit))?.into_rows().pop().unwrap_or(0))
    }
}
