//! A borrowed connection that goes back clean or not at all.
//!
//! A session can be dropped at any await: in a transaction, in a statement, in a COMMIT. Neither
//! pool does anything about that until the connection's next user comes, so the session does.
//!
//! Nor does either pool notice a connection that answers pings and fails everything else, such as one
//! to a primary that has been demoted. So the session closes a connection whose errors point that way.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Connection, DbError,
    checkout::WriteTurn,
    engine::{ANSWER_LIMIT, Cancel, Capabilities, Command, Depth, Interrupt, Reply, within},
    health::Health,
    pool::Borrowed,
    query::{Query, Row},
};
use crate::{
    base::{DbErrorKind, Error},
    exec::{SafeDrop, in_background},
};

/// How long clean-up may take before the connection is closed instead.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Session<C: Connection> {
    borrowed: Option<Borrowed<C>>,
    survey: Capabilities,
    interrupt: Interrupt,
    state: State,
    /// Whether the connection is closed at the end, even if it is clean.
    is_unfit: bool,
    turn: WriteTurn,
    health: Arc<Health<C>>,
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

impl<C: Connection> Session<C> {
    pub(super) fn new(
        mut borrowed: Borrowed<C>,
        turn: WriteTurn,
        survey: Capabilities,
        health: Arc<Health<C>>,
    ) -> Result<Self, DbError> {
        // Such as diesel's test transaction. Our COMMIT would commit it, and our ROLLBACK end it.
        if borrowed.connection().depth() != Depth::Idle {
            return Err(DbError::new(
                DbErrorKind::Other,
                "the pool's connection is already in a transaction",
            ));
        }
        Ok(Self {
            borrowed: Some(borrowed),
            survey,
            interrupt: Interrupt::default(),
            state: State::Clean,
            is_unfit: false,
            turn,
            health,
        })
    }

    pub(super) fn connection(&mut self) -> &mut C {
        self.borrowed.as_mut().expect("taken only by the destructor").connection()
    }

    /// The connection, and what to run a user's future under while that future has it.
    pub(super) fn lend(&mut self) -> (&mut C, Interrupt) {
        let interrupt = self.interrupt.clone();
        (self.connection(), interrupt)
    }

    pub(super) async fn survey(&mut self) -> Result<Capabilities, DbError> {
        self.state = State::Abandoned;
        let limit = C::DIALECT.is_remote.then_some(ANSWER_LIMIT * 6);
        let survey = within(limit, self.connection().survey()).await??;
        self.state = State::Clean;
        Ok(survey)
    }

    pub(super) async fn exchange(&mut self, commands: Vec<Command>) -> Result<Reply, DbError> {
        if let Some(Command::Begin(_)) = commands.first() {
            self.connection().set_depth(Depth::Open);
        }
        let commits = matches!(commands.last(), Some(Command::Commit));
        let ends = commits || matches!(commands.last(), Some(Command::Rollback));
        if self.state != State::Abandoned {
            self.state = if commits { State::Committing } else { State::Open };
        }
        let connection = self.borrowed.as_mut().expect("taken only by the destructor").connection();
        let exchange = connection.exchange(commands, &self.survey, &self.interrupt);
        let reply = self.interrupt.clone().during(exchange).await.inspect_err(|error| self.failed(error))?;
        if ends {
            self.connection().set_depth(Depth::Idle);
            self.state = State::Clean;
        }
        Ok(reply)
    }

    /// Runs a query with no transaction around it, where the survey allows that.
    pub(super) async fn read_alone(&mut self, query: Query) -> Result<Option<Row>, DbError> {
        let reply = within(Some(ANSWER_LIMIT), self.exchange(vec![Command::Query(query)])).await;
        // The query may be waiting for a lock on the table, so it is left to the clean-up to cancel it.
        let reply = reply.inspect_err(|error| self.health.connection_failed(error.fault, error))??;
        self.state = State::Clean;
        Ok(reply.row)
    }

    /// One of our own statements has failed. They are the same for every call, so unless a rival or this
    /// call's values were the cause, it would fail the next call on this connection too.
    fn failed(&mut self, error: &DbError) {
        match error.fault {
            DbErrorKind::Conflict | DbErrorKind::Data => {}
            // The handler may have swallowed an error that was the connection's doing.
            DbErrorKind::Broken => self.is_unfit |= self.health.may_close_suspect(),
            DbErrorKind::Unavailable | DbErrorKind::Other => {
                (self.state, self.is_unfit) = (State::Abandoned, true);
                self.health.connection_failed(error.fault, error);
            }
        }
    }

    /// The code that had the connection has failed with `error`.
    pub(super) fn borrower_failed(&mut self, error: &Error) {
        self.is_unfit |= error.may_be_from_connection() && self.health.may_close_suspect();
    }

    /// Ends the transaction, if there still is one. If that fails, closing the connection does.
    pub(super) async fn roll_back(mut self) {
        if self.is_unfit && self.state == State::Abandoned {
            return;
        }
        if let Err(error) = self.exchange(vec![Command::Rollback]).await {
            tracing::debug!(%error, "ROLLBACK failed, so the connection is closed");
            self.state = State::Abandoned;
        }
    }

    /// Finishes what a session left that was dropped in `state`, with `interrupt`.
    async fn clean_up(mut self, state: State, interrupt: Interrupt) {
        if interrupt.is_raised() {
            let health = self.health.clone();
            let is_unsafe = self.survey.cancel_is_unsafe || self.survey.lacks_named_locks;
            let may_cancel = state != State::Committing && !is_unsafe;
            let cancel = may_cancel.then_some(Cancel { pool: &*health.pool, interrupt: &interrupt });
            if timeout(CLEAN_UP_LIMIT, self.connection().interrupt(cancel)).await != Ok(true) {
                if state == State::Committing {
                    health.until_no_commit_waits().await;
                }
                return;
            }
        }
        _ = timeout(CLEAN_UP_LIMIT, SafeDrop::new(self.roll_back())).await;
    }
}

impl<C: Connection> Drop for Session<C> {
    fn drop(&mut self) {
        let Some(borrowed) = self.borrowed.take() else { return };
        match self.state {
            State::Clean if !self.is_unfit => {}
            State::Clean | State::Abandoned => borrowed.discard(),
            State::Open | State::Committing => {
                let abandoned = Self {
                    borrowed: Some(borrowed),
                    survey: self.survey.clone(),
                    interrupt: Interrupt::default(),
                    state: State::Abandoned,
                    is_unfit: self.is_unfit,
                    turn: self.turn.take(),
                    health: self.health.clone(),
                };
                in_background(abandoned.clean_up(self.state, self.interrupt.clone()));
            }
        }
    }
}
