//! What a driver is asked to send, and what it brings back.

use std::{borrow::Cow, time::Duration};

use super::{Begin, Column, Purpose, Query, Row, Statement, Value};
use crate::base::{Commit, DbError, DbErrorKind, DbResult};

/// How long the database may take over a statement that cannot wait for anything, such as BEGIN. After
/// that, the connection is taken to be dead.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Command {
    Begin(Begin),
    /// One statement; or several, if it is alone in its batch.
    Script(Cow<'static, str>),
    Query(Query),
    /// A write that fails unless it finds its row.
    MustMatch(Query),
    Commit,
    Rollback,
}

impl From<Query> for Command {
    fn from(query: Query) -> Self {
        Self::Query(query)
    }
}

impl Command {
    pub(super) const fn script(sql: &'static str) -> Self {
        Self::Script(Cow::Borrowed(sql))
    }

    /// A query with no parameters.
    pub(super) fn select(sql: &str, columns: &'static [Column]) -> Self {
        Statement::new(sql, "", columns).unbound().into()
    }

    /// How long the database may take to answer it. BEGIN waits for nothing, unless it begins a migration.
    pub(super) fn answer_limit(&self) -> Option<Duration> {
        matches!(self, Self::Begin(begin) if begin.purpose != Purpose::Migrate).then_some(ANSWER_LIMIT)
    }

    /// Notes in `error`, which is the answer to this command, what became of the COMMIT.
    pub(super) fn failed_with(&self, mut error: DbError) -> DbError {
        error.commit = match (self, error.kind) {
            (Self::Commit, DbErrorKind::Unavailable | DbErrorKind::Other) => Commit::Unknown,
            (Self::Commit, DbErrorKind::Conflict | DbErrorKind::Data) => Commit::Rejected,
            _ => Commit::NotReached,
        };
        error
    }

    /// Notes in `error`, which answers an earlier command, that a COMMIT sent behind that one may still have run.
    pub(super) fn was_pipelined_behind(&self, mut error: DbError) -> DbError {
        if let (Self::Commit, DbErrorKind::Unavailable | DbErrorKind::Other) = (self, error.kind) {
            error.commit = Commit::Unknown;
        }
        error
    }
}

/// What one command brought back.
pub(super) enum Output {
    Nothing,
    Count(usize),
    Rows(Vec<Row>),
}

/// What a batch of commands brought back.
#[derive(Debug, Default)]
pub struct BatchOutput {
    /// How many rows its last write matched.
    pub(super) count: usize,
    /// The rows of its last read.
    pub(super) rows: Vec<Row>,
}

impl BatchOutput {
    pub(super) fn add(&mut self, command: &Command, output: Output) -> DbResult<()> {
        match (command, output) {
            (Command::MustMatch(_), Output::Count(0)) => {
                let why = "the claim is gone: its transaction was rolled back";
                return Err(DbError::new(DbErrorKind::Broken, why));
            }
            (_, Output::Count(count)) => self.count = count,
            (_, Output::Rows(rows)) => self.rows = rows,
            (_, Output::Nothing) => {}
        }
        Ok(())
    }

    pub(super) fn into_row(self) -> Option<Row> {
        self.rows.into_iter().next()
    }

    /// The number in the first column of the first row, or zero.
    pub(super) fn number(&self) -> i64 {
        match self.rows.first().and_then(|row| row.first()) {
            Some(Some(Value::Int(number))) => *number,
            _ => 0,
        }
    }
}

/// Fails if `work` takes longer than `limit`. It is then dropped, which on SQLite only a session can bear.
pub(super) async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> DbResult<T> {
    let Some(limit) = limit else { return Ok(work.await) };
    let silent =
        |_| DbError::new(DbErrorKind::Unavailable, format!("the database did not answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(silent)
}
