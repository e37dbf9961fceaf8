//! What a driver is asked to send, and what it brings back.

use std::{borrow::Cow, time::Duration};

use futures_util::{FutureExt, TryFutureExt};

use super::dialect::required_write::NO_ROW;
use super::{Begin, Column, Purpose, Query, Row, Statement, Value};
use crate::base::{Commit, DbError, DbErrorKind, DbResult};

/// How long the database may take over a statement that cannot wait for anything, such as BEGIN. After
/// that, the connection is taken to be dead.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Command {
    Begin(Begin),
    /// One statement; or several, if no query comes before it in its batch.
    Script(Cow<'static, str>),
    Query(Query),
    /// A write that fails unless it finds its row.
    MustMatch(Query),
    /// Gives the server the payload of a [required write](super::dialect::required_write). It is first in its batch, and
    /// the rest of the batch has no parameters.
    Payload(Query),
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
        if error.kind == DbErrorKind::Data && error.to_string().contains(NO_ROW) {
            return no_row();
        }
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

fn no_row() -> DbError {
    DbError::new(DbErrorKind::NoRow, "a write that had to match a row has matched none")
}

/// What a driver that cannot pipeline sends in one round trip.
pub(super) struct Exchange<'a> {
    pub message: Message<'a>,
    pub first: &'a Command,
    /// An error is taken to answer this one.
    pub last: &'a Command,
}

pub(super) enum Message<'a> {
    Script(String),
    Query(&'a Query),
}

impl<'a> Exchange<'a> {
    /// Joins each run of commands that have no parameters into one script. `sql` gives the text of such a command.
    pub fn all_of(commands: &'a [Command], sql: impl Fn(&'a Command) -> Option<Cow<'a, str>>) -> Vec<Self> {
        let mut exchanges = Vec::with_capacity(commands.len());
        for command in commands {
            let (sql, alone) =
                (sql(command).unwrap_or_default(), |message| Self { message, first: command, last: command });
            match (command, exchanges.last_mut()) {
                (Command::Query(query) | Command::MustMatch(query) | Command::Payload(query), _) => {
                    exchanges.push(alone(Message::Query(query)));
                }
                (_, Some(Self { message: Message::Script(script), last, .. })) => {
                    script.extend([";", &sql]);
                    *last = command;
                }
                _ => exchanges.push(alone(Message::Script(sql.into_owned()))),
            }
        }
        exchanges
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
            (Command::MustMatch(_), Output::Count(0)) => return Err(no_row()),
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
///
/// It is no `async fn`, whose future would hold `work` twice over. Every waiting call would be that much larger.
pub(super) fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = T>,
) -> impl Future<Output = DbResult<T>> {
    let Some(limit) = limit else { return work.map(Ok).left_future() };
    let silent =
        move |_| DbError::new(DbErrorKind::Unavailable, format!("the database did not answer in {limit:?}"));
    tokio::time::timeout(limit, work).map_err(silent).right_future()
}
