//! How a store fails.

use std::{error::Error, fmt};

use crate::base::{BoxError, DbError, DbErrorKind, TimedOut};

/// A store could not do as asked, or cannot tell whether it did. The text is logged, never sent.
///
/// ```
/// use onceward::store::{StoreError, StoreErrorKind};
///
/// let error = StoreError::new("the cluster has no leader").with_kind(StoreErrorKind::Unavailable);
/// assert_eq!(error.kind(), StoreErrorKind::Unavailable);
/// ```
#[derive(Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    cause: BoxError,
}

/// What a [`StoreError`] calls for. A later release may move an error out of `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store cannot be reached, is too busy or took too long. Trying again may work.
    Unavailable,
    /// Tables are missing or out of date, and need a migration.
    TablesMissing,
    /// A later release has migrated the tables, and this one cannot use them.
    TablesTooNew,
    /// Row-level security would hide rows that the work needs. The message gives the policy.
    RowLevelSecurity,
    /// A key was not forgotten, because recovery has yet to finish or compensate its call.
    HeldByRecovery,
    /// [`Store::complete`](super::Store::complete) was given an outcome of over 32 KiB that the store will never take. The
    /// call is then recorded as not stored. State a lower limit in [`max_outcome_bytes`](super::Store::max_outcome_bytes).
    TooLarge,
    /// Anything else, such as a missing privilege.
    Other,
}

impl StoreError {
    /// Wraps an error or a message, of the kind `Other`.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { kind: StoreErrorKind::Other, cause: error.into() }
    }

    /// Says what kind of error it is, for a [`Store`](super::Store) of your own.
    #[must_use]
    pub fn with_kind(self, kind: StoreErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// What kind of error it is.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// For a failed write of an outcome. Its size is all that a database can find wrong with those bytes.
    pub(crate) fn of_outcome(error: DbError) -> Self {
        let is_too_large = error.kind == DbErrorKind::Data;
        let error = Self::from(error);
        if is_too_large { error.with_kind(StoreErrorKind::TooLarge) } else { error }
    }

    pub(crate) fn unavailable(error: impl Into<BoxError>) -> Self {
        Self::new(error).with_kind(StoreErrorKind::Unavailable)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the database: {0}")]
struct DatabaseFailed(#[source] DbError);

impl From<DbError> for StoreError {
    fn from(error: DbError) -> Self {
        use DbErrorKind::{Broken, Conflict, Data, Denied, NoRow, Other, PoolBusy, Stale, Unavailable};

        let kind = match error.kind {
            Unavailable | Stale | PoolBusy | Conflict => StoreErrorKind::Unavailable,
            Data | Broken | NoRow | Denied | Other => StoreErrorKind::Other,
        };
        Self::new(DatabaseFailed(error)).with_kind(kind)
    }
}

impl From<TimedOut> for StoreError {
    fn from(TimedOut(limit): TimedOut) -> Self {
        Self::unavailable(format!("the store did not finish in {limit:?}"))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
