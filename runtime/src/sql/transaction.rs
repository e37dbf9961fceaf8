//! A transaction that is lent to a handler or a step, and committed only if it comes back whole.
//!
//! A handler can break it and still return `Ok`: swallow a failed statement, send its own ROLLBACK,
//! or drop a nested transaction halfway. A bare COMMIT would report success after each of those.
//! So something that the break destroys is checked just before COMMIT: the claim, or a savepoint.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Connection, DbError,
    engine::{Command, Depth, Interrupt},
    query::Value,
    session::Session,
    statements::Statements,
};
use crate::{
    base::{DbErrorKind, Error},
    store::Claim,
};

/// Marks where the handler's own work begins.
pub(super) const MARK: Command = script("SAVEPOINT onceward");
const CHECK_MARK: Command = script("RELEASE SAVEPOINT onceward");
const BACK_TO_MARK: Command = script("ROLLBACK TO SAVEPOINT onceward");

const fn script(sql: &'static str) -> Command {
    Command::Script(std::borrow::Cow::Borrowed(sql))
}

/// Dropping it rolls it back.
pub(crate) struct Transaction<C: Connection> {
    session: Session<C>,
    statements: Arc<Statements>,
    /// Whether a saved step has shown that the transaction is whole.
    checked: bool,
}

impl<C: Connection> Transaction<C> {
    pub(super) fn new(session: Session<C>, statements: Arc<Statements>) -> Self {
        Self { session, statements, checked: false }
    }

    pub(crate) fn lend(&mut self) -> (&mut C, Interrupt) {
        self.session.lend()
    }

    pub(crate) fn check_depth(&mut self) -> Result<(), Error> {
        match self.session.connection().depth() {
            Depth::Open => Ok(()),
            Depth::Idle | Depth::Unfit => Err(Error::fault(
                DbErrorKind::Broken,
                "the handler ended its transaction, or left a nested one open",
            )),
        }
    }

    /// Tells of the error that the handler or step has ended in, which may be the connection's doing.
    pub(crate) fn borrower_failed(&mut self, error: &Error) {
        self.session.borrower_failed(error);
    }

    pub(crate) async fn roll_back(self) {
        self.session.roll_back().await;
    }

    /// Undoes the handler's writes, and keeps the claim.
    pub(crate) async fn undo_work(&mut self) -> Result<(), DbError> {
        self.session.exchange(vec![BACK_TO_MARK]).await.map(drop)
    }

    /// Stores the outcome in the claim, and commits.
    pub(crate) async fn complete(mut self, claim: &Claim, outcome: Bytes) -> Result<(), DbError> {
        let complete = self.statements.complete_claim.of(claim, &[("outcome", Value::Blob(outcome))]);
        self.session.exchange(vec![Command::MustMatch(complete), Command::Commit]).await.map(drop)
    }

    /// Commits a transaction that holds no claim.
    pub(crate) async fn commit(mut self) -> Result<(), DbError> {
        let commands = if self.checked { vec![Command::Commit] } else { vec![CHECK_MARK, Command::Commit] };
        self.session.exchange(commands).await.map(drop)
    }

    /// Whether the reservation is still `claim`'s. COMMIT depends on the answer, so it is sent apart.
    pub(crate) async fn save_step(
        &mut self,
        claim: &Claim,
        name: &str,
        result: Bytes,
    ) -> Result<bool, DbError> {
        // Apart too: outside a transaction, the result would commit without the step's writes.
        self.session.exchange(vec![CHECK_MARK]).await?;
        self.checked = true;
        let values = [("name", Value::text(name)), ("result", Value::Blob(result))];
        let save = self.statements.save_step.of(claim, &values);
        Ok(self.session.exchange(vec![Command::Query(save)]).await?.count == 1)
    }
}
