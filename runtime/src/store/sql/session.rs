//! A borrowed connection that goes back clean or not at all.
//!
//! A session can be dropped at any await: in a transaction, in a statement, in a COMMIT. Neither
//! pool does anything about that until the connection's next user comes, so the session does.

use std::time::Duration;

use super::{
    Connection, SqlError,
    checkout::WriteTurn,
    engine::{Command, Depth, Interrupt, Reply, Survey},
    pool::Borrowed,
    query::{Query, Row},
};
use crate::{
    dispose::{Disposable, in_background},
    fault::Fault,
};

/// How long clean-up may take before the connection is closed instead.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Session<C: Connection> {
    borrowed: Option<Borrowed<C>>,
    survey: Survey,
    interrupt: Interrupt,
    state: State,
    turn: WriteTurn,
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
    pub(super) fn new(mut borrowed: Borrowed<C>, turn: WriteTurn, survey: Survey) -> Result<Self, SqlError> {
        // Such as diesel's test transaction. Our COMMIT would commit it, and our ROLLBACK end it.
        if borrowed.connection().depth() != Depth::Idle {
            return Err(SqlError::new(Fault::Other, "the pool's connection is already in a transaction"));
        }
        Ok(Self {
            borrowed: Some(borrowed),
            survey,
            interrupt: Interrupt::default(),
            state: State::Clean,
            turn,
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

    pub(super) async fn survey(&mut self) -> Result<Survey, SqlError> {
        self.state = State::Abandoned;
        let survey = self.connection().survey().await?;
        self.state = State::Clean;
        Ok(survey)
    }

    pub(super) async fn exchange(&mut self, commands: Vec<Command>) -> Result<Reply, SqlError> {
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
        let reply = self.interrupt.clone().during(exchange).await?;
        if ends {
            self.connection().set_depth(Depth::Idle);
            self.state = State::Clean;
        }
        Ok(reply)
    }

    /// Runs a query with no transaction around it, where the survey allows that.
    pub(super) async fn read_alone(&mut self, query: Query) -> Result<Option<Row>, SqlError> {
        let reply = self.exchange(vec![Command::Query(query)]).await?;
        self.state = State::Clean;
        Ok(reply.row)
    }

    /// Ends the transaction, if there still is one. If that fails, closing the connection does.
    pub(super) async fn roll_back(mut self) {
        if let Err(error) = self.exchange(vec![Command::Rollback]).await {
            tracing::debug!(%error, "ROLLBACK failed, so the connection is closed");
            self.state = State::Abandoned;
        }
    }

    async fn clean_up(mut self, interrupted: bool, committing: bool) {
        let may_cancel = !committing && !self.survey.shuns_cancels;
        if !interrupted || self.connection().interrupt(may_cancel).await {
            self.roll_back().await;
        }
    }
}

impl<C: Connection> Drop for Session<C> {
    fn drop(&mut self) {
        let Some(borrowed) = self.borrowed.take() else { return };
        match self.state {
            State::Clean => {}
            State::Abandoned => borrowed.discard(),
            State::Open | State::Committing => {
                let abandoned = Self {
                    borrowed: Some(borrowed),
                    survey: self.survey.clone(),
                    interrupt: Interrupt::default(),
                    state: State::Abandoned,
                    turn: self.turn.take(),
                };
                let clean_up =
                    abandoned.clean_up(self.interrupt.is_raised(), self.state == State::Committing);
                let clean_up = Disposable::new(clean_up);
                in_background(async { _ = tokio::time::timeout(CLEAN_UP_LIMIT, clean_up).await });
            }
        }
    }
}
