//! What a driver is asked to send, and what it brings back.

use std::{borrow::Cow, time::Duration};

use super::dialect::required_write::NO_ROW;
use super::{Begin, FromRow, Query, Row, Statement};
use crate::base::{Commit, DbError, DbErrorKind, DbResult};

/// How long the database may take over a statement that cannot wait for anything, such as BEGIN. After
/// that, the connection is taken to be dead.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Command {
    Begin(Begin),
    /// One statement; or several, if no query comes before it in its batch.
    Script(Cow<'static, str>),
    Query(Statement),
    /// A write that fails unless it finds its row.
    MustMatch(Statement),
    /// Gives the server the payload of a [required write](super::dialect::required_write). It is first in its batch, and
    /// the rest of the batch has no parameters.
    Payload(Statement),
    Commit,
    Rollback,
}

impl<R> From<Query<R>> for Command {
    fn from(query: Query<R>) -> Self {
        Self::Query(query.statement)
    }
}

#[cfg(feature = "steps")]
impl Query {
    pub fn must_match(self) -> Command {
        Command::MustMatch(self.statement)
    }
}

impl Command {
    pub(crate) const fn script(sql: &'static str) -> Self {
        Self::Script(Cow::Borrowed(sql))
    }

    /// How long the database may take to answer it. BEGIN waits for nothing.
    pub(super) fn answer_limit(&self) -> Duration {
        if let Self::Begin(_) = self { ANSWER_LIMIT } else { Duration::MAX }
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
    Query(&'a Statement),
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
    pub(crate) count: usize,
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

    /// `R` must be the type of the last read's rows.
    pub(crate) fn into_rows<R: FromRow>(self) -> Vec<R> {
        self.rows.into_iter().map(|row| R::read(&mut row.into_iter())).collect()
    }
}
