//! A database's error, whichever engine and driver raised it, and the refusal that it becomes.

use std::time::Duration;

use super::refusal::handler_failed;
use super::telemetry::Event;
use super::{BoxError, Effect, HandlerWrites, Reason, Refusal, overloaded, telemetry};

pub(crate) type DbResult<T> = Result<T, DbError>;

#[derive(Debug, thiserror::Error)]
#[error("{source}")]
pub struct DbError {
    pub(crate) kind: DbErrorKind,
    pub(crate) commit: Commit,
    /// Whether another attempt with the key was seen to have run, or to be running, before the error.
    follows_earlier_run: bool,
    source: BoxError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DbErrorKind {
    /// The transaction lost to a concurrent one. Running it again may work.
    Conflict,
    /// The database turned down these values. A caller can provoke that at will.
    Data,
    /// The transaction was ended or aborted by something other than our own COMMIT or ROLLBACK.
    Broken,
    /// A write that COMMIT depended on has matched no row.
    NoRow,
    /// The connection is gone, or the server cannot take work.
    Unavailable,
    /// A statement that the connection has prepared no longer fits the tables. A new connection would run it.
    Stale,
    /// The transaction's role lacks a privilege, or row-level security refused a row.
    Denied,
    /// More calls are waiting for a connection than the database can serve in time.
    PoolBusy,
    Other,
}

/// What became of the COMMIT of a transaction that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commit {
    /// None was sent, or a command before it had failed the transaction.
    NotReached,
    /// The database answered it with an error, and rolled back.
    Rejected,
    /// It was sent, and may have taken effect.
    Unknown,
}

/// A wait for a database or a store has reached this limit.
pub(crate) struct TimedOut(pub Duration);

impl From<TimedOut> for DbError {
    fn from(TimedOut(limit): TimedOut) -> Self {
        Self::new(DbErrorKind::Unavailable, format!("the database did not answer in {limit:?}"))
    }
}

impl DbError {
    pub(crate) fn new(kind: DbErrorKind, source: impl Into<BoxError>) -> Self {
        Self { kind, commit: Commit::NotReached, follows_earlier_run: false, source: source.into() }
    }

    pub(crate) fn after_earlier_run(self, known: bool) -> Self {
        Self { follows_earlier_run: self.follows_earlier_run || known, ..self }
    }

    /// For a transaction that holds none of a handler's writes, whose COMMIT tells the caller nothing.
    pub(crate) fn ignoring_commit(self) -> Self {
        Self { commit: Commit::NotReached, ..self }
    }

    /// Logs and counts the failure of one of our own statements, for which the handler is not to blame.
    pub(crate) fn report_as_store_failure(mut self, operation: &'static str) -> Refusal {
        if self.kind != DbErrorKind::PoolBusy {
            telemetry::count(Event::StoreError, operation);
            tracing::error!(error = self.to_string(), "the store failed");
            self.kind = DbErrorKind::Unavailable;
        }
        self.refusal(HandlerWrites::RolledBack)
    }

    /// What the caller hears. It holds none of the database's words.
    pub(super) fn refusal(&self, effects: HandlerWrites) -> Refusal {
        let refusal = match (self.kind, self.commit) {
            (_, Commit::Unknown) => Refusal::new(
                Reason::CommitUnknown,
                "the database did not answer COMMIT, so the call may have had its effect",
            ),
            (DbErrorKind::PoolBusy, _) => overloaded("too many calls are waiting for the database"),
            // The wait is random, because transactions that all waited equally long would conflict again.
            (DbErrorKind::Conflict, _) => {
                Refusal::new(Reason::TransactionConflict, "the transaction lost to a concurrent one")
                    .with_wait(Duration::from_millis(fastrand::u64(5..=50)))
            }
            (DbErrorKind::Unavailable | DbErrorKind::Stale, _) if effects == HandlerWrites::RolledBack => {
                Refusal::new(Reason::StoreUnavailable, "the server cannot use its database or store")
            }
            (DbErrorKind::Data, Commit::Rejected) => handler_failed().with_effect(Effect::None),
            _ => handler_failed(),
        };
        refusal.after_earlier_run(self.follows_earlier_run)
    }
}
