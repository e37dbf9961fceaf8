//! A connection that we have checked out: every transaction runs, and commits, through one.
//!
//! Commands are queued, and then sent as one batch, so that BEGIN and COMMIT cost no round trip of their own.
//!
//! The connection goes back to its pool clean or not at all. A session can be dropped at any await: in a
//! transaction, in a statement, in a COMMIT. Pools do nothing about that until the connection's next user
//! comes, so the session does. Nor do they notice a connection that answers pings and fails everything else,
//! such as one to a demoted primary. So the session closes a connection whose errors point that way.

use std::{mem, pin::pin, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::checkout::Permits;
use super::{
    ANSWER_LIMIT, BatchOutput, Begin, Borrowed, Cancel, CancelToken, Capabilities, Command, Database, Depth,
    Driver, FromRow, Pooled, Query, query,
};
use crate::base::{DbError, DbErrorKind, DbResult, Error};
use crate::exec::{SafeDrop, in_background, within};

/// How long clean-up may take before the connection is closed instead.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Session {
    database: Arc<Database>,
    borrowed: Option<Borrowed>,
    permits: Permits,
    queued: Vec<Command>,
    token: CancelToken,
    state: State,
    /// Whether the connection is closed at the end, even if it is clean.
    is_unfit: bool,
    /// Whether a rollback leaves the PostgreSQL session read-only, so that no later write of a handler's commits alone.
    is_fenced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Clean,
    /// A transaction may be open.
    Open,
    /// A COMMIT may be on its way.
    Committing,
    /// If the session is dropped now, the connection is closed.
    Abandoned,
}

impl Session {
    pub(super) fn new(database: Arc<Database>, mut borrowed: Borrowed, permits: Permits) -> DbResult<Self> {
        // Such as diesel's test transaction. Our COMMIT would commit it, and our ROLLBACK end it.
        if borrowed.connection().depth() != Depth::Idle {
            let mistake = "the pool's connection is already in a transaction";
            return Err(DbError::new(DbErrorKind::Other, mistake));
        }
        let (borrowed, queued, token) = (Some(borrowed), Vec::new(), CancelToken::default());
        let state = State::Clean;
        Ok(Self { database, borrowed, permits, queued, token, state, is_unfit: false, is_fenced: false })
    }

    pub fn connection(&mut self) -> &mut dyn Driver {
        self.lend().0
    }

    /// The connection, and the token to run a user's future under while that future has it.
    pub fn lend(&mut self) -> (&mut dyn Driver, &CancelToken) {
        (self.borrowed.as_mut().expect("taken only by the destructor").connection(), &self.token)
    }

    pub async fn probe_server(&mut self) -> DbResult<Capabilities> {
        self.state = State::Abandoned;
        // SQLite cannot go silent, and its statement must not be dropped here.
        let limit = if self.database.sql.engine.is_remote() { ANSWER_LIMIT * 6 } else { Duration::MAX };
        let capabilities = within(limit, self.connection().probe_server()).await?;
        self.state = State::Clean;
        Ok(capabilities)
    }

    pub fn queue(&mut self, command: impl Into<Command>) -> &mut Self {
        self.queued.push(command.into());
        self
    }

    pub fn queue_all(&mut self, commands: impl IntoIterator<Item = Command>) -> &mut Self {
        self.queued.extend(commands);
        self
    }

    pub fn database(&self) -> &Arc<Database> {
        &self.database
    }

    /// Queues the commands that begin a transaction.
    pub fn begin(&mut self, begin: Begin) -> &mut Self {
        let tenant = begin.tenant.clone();
        self.is_fenced = self.database.capabilities.can_fence && begin.purpose.is_for_user();
        #[cfg(feature = "citus")]
        if let Some(citus) = &self.database.sql.citus {
            let begin = Begin { timeout: citus.timeout_of(&begin), ..begin };
            let settings = citus.settings_of(&begin, &self.database);
            return self.queue(Command::Begin(begin)).queue(settings);
        }
        self.queue(Command::Begin(begin)).set_tenant(&tenant)
    }

    /// Queues the command that names the tenant for the rest of the transaction, if there is a `tenant_setting`.
    pub fn set_tenant(&mut self, tenant: &str) -> &mut Self {
        let Some(name) = &self.database.options.tenant_setting else { return self };
        #[cfg(feature = "citus")]
        if let Some(citus) = &self.database.sql.citus {
            return self.queue(citus.on_workers_too(&citus.set_tenant(name, tenant)));
        }
        let set: Query<String> = query! { self.database.sql, "SELECT set_config({name}, {value}, true)", name = *name, value = tenant };
        self.queue(set)
    }

    /// Sends what is queued and `query`, and leaves the transaction open.
    pub async fn fetch<R: FromRow>(&mut self, query: Query<R>) -> DbResult<Vec<R>> {
        self.queue(query).flush().await.map(BatchOutput::into_rows)
    }

    /// Sends what is queued, `query` and COMMIT.
    pub async fn fetch_and_commit<R: FromRow>(&mut self, query: Query<R>) -> DbResult<Vec<R>> {
        self.queue(query).commit().await.map(BatchOutput::into_rows)
    }

    /// Sends what is queued, and leaves the transaction open.
    pub async fn flush(&mut self) -> DbResult<BatchOutput> {
        self.send(State::Open).await
    }

    /// Sends what is queued, and COMMIT. An error says what became of the COMMIT.
    pub async fn commit(&mut self) -> DbResult<BatchOutput> {
        self.queue(Command::Commit).send(State::Committing).await.inspect(|_| self.ended())
    }

    /// Sends what is queued, and ROLLBACK.
    pub async fn roll_back(&mut self) -> DbResult<BatchOutput> {
        let lift_fence = self.is_fenced.then_some(Command::script("RESET default_transaction_read_only"));
        self.queue(Command::Rollback).queue_all(lift_fence).send(State::Open).await.inspect(|_| self.ended())
    }

    /// Ends the transaction, if there still is one. If that fails, closing the connection does.
    pub async fn roll_back_or_close(mut self) {
        if self.is_unfit && self.state == State::Abandoned {
            return;
        }
        if let Err(error) = self.roll_back().await {
            tracing::debug!(error = error.to_string(), "ROLLBACK failed, so the connection is closed");
            self.state = State::Abandoned;
        }
    }

    /// Sends the queued commands, during which the session is in `state`.
    async fn send(&mut self, state: State) -> DbResult<BatchOutput> {
        // Dropping a SQLite statement waits for it, so the session goes along to where that is safe.
        #[cfg(feature = "_diesel-sqlite")]
        if !self.database.sql.engine.is_remote() {
            let mut session = self.take();
            let sending = SafeDrop::new(async move { (session.send_in_place(state).await, session) });
            let result;
            (result, *self) = sending.await;
            return result;
        }
        self.send_in_place(state).await
    }

    async fn send_in_place(&mut self, state: State) -> DbResult<BatchOutput> {
        let commands = mem::take(&mut self.queued);
        if self.state != State::Abandoned {
            self.state = state;
        }
        let connection = self.borrowed.as_mut().expect("taken only by the destructor").connection();
        if let Some(Command::Begin(_)) = commands.first() {
            connection.set_depth(Depth::Open);
        }
        #[cfg(feature = "citus")]
        let batch =
            super::citus::settings::run_batch(connection, commands, &self.database.capabilities, &self.token);
        #[cfg(not(feature = "citus"))]
        let batch = connection.run_batch(commands, &self.database.capabilities, &self.token);
        let output = self.token.cancel_on_drop(pin!(batch)).await;
        output.inspect_err(|error| self.failed(error))
    }

    /// Moves the connection to a new session, and leaves this one with nothing to clean up.
    fn take(&mut self) -> Self {
        Self {
            database: self.database.clone(),
            borrowed: self.borrowed.take(),
            permits: mem::take(&mut self.permits),
            queued: mem::take(&mut self.queued),
            token: self.token.clone(),
            ..*self
        }
    }

    fn ended(&mut self) {
        self.connection().set_depth(Depth::Idle);
        self.state = State::Clean;
    }

    /// One of our own statements has failed. They are the same for every call, so unless another transaction
    /// or this call's values were the cause, it would fail the next call on this connection too.
    fn failed(&mut self, error: &DbError) {
        #[cfg(feature = "citus")]
        if super::citus::is_of_worker(error) {
            return;
        }
        match error.kind {
            DbErrorKind::Conflict | DbErrorKind::Data | DbErrorKind::NoRow => {}
            // The handler may have swallowed an error that was the connection's doing.
            DbErrorKind::Broken => self.is_unfit |= self.database.health.may_close_suspect(),
            DbErrorKind::Unavailable
            | DbErrorKind::Stale
            | DbErrorKind::Denied
            | DbErrorKind::PoolBusy
            | DbErrorKind::Other => {
                (self.state, self.is_unfit) = (State::Abandoned, true);
                self.database.health.connection_failed(error);
            }
        }
    }

    /// The user's code that had the connection has failed with `error`.
    pub async fn borrower_failed(&mut self, error: &Error) {
        let health = &self.database.health;
        if error.database_kind() == Some(DbErrorKind::Stale) {
            self.is_unfit = true;
            health.statement_is_stale();
        } else if error.may_be_from_connection() {
            self.is_unfit |= health.may_close_suspect();
        } else if error.status().is_some() && health.may_look_behind_status() {
            // If the status hides a statement that failed, this fails too, which makes the connection a suspect.
            _ = self.queue(Command::script("SELECT 1")).flush().await;
        }
    }

    /// Stops the statement and ends the transaction of a session that was dropped in `state`, with `token`.
    async fn clean_up(mut self, state: State, token: CancelToken) {
        if token.is_cancelled() {
            let database = self.database.clone();
            let may_cancel = state != State::Committing && !database.capabilities.cancel_is_unsafe;
            let cancel = may_cancel.then_some(Cancel { pool: &*database.health.pool, token: &token });
            // A statement may hold locks that others wait for. A COMMIT is about to free them, and only needs time.
            let wait_limit =
                if state == State::Committing { CLEAN_UP_LIMIT / 2 } else { Duration::from_millis(25) };
            if timeout(CLEAN_UP_LIMIT, self.connection().interrupt(wait_limit, cancel)).await != Ok(true) {
                if state == State::Committing {
                    database.health.until_no_commit_waits().await;
                }
                return;
            }
        }
        _ = timeout(CLEAN_UP_LIMIT, SafeDrop::new(self.roll_back_or_close())).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.state {
            State::Clean if !self.is_unfit => {}
            State::Open | State::Committing if self.borrowed.is_some() => {
                let mut abandoned = self.take();
                (abandoned.state, abandoned.token) = (State::Abandoned, CancelToken::default());
                in_background(abandoned.clean_up(self.state, self.token.clone()));
            }
            _ => self.borrowed.take().into_iter().for_each(Pooled::discard),
        }
    }
}
