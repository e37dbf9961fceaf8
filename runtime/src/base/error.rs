//! A handler's error, and what the caller hears of it.

use std::{error::Error as _, sync::Arc};

use tonic::{Code, Status};

use super::{Commit, DbError, DbErrorKind, Effect, Mark, Refusal, refusal::strip_downstream_refusal};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler may return in place of `Result<T, Status>`.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A handler's error. `?` makes one from a [`Status`], a diesel error or a pool's error.
///
/// A status reaches the caller as it is. Anything else goes to the log, and the caller hears a
/// [`Refusal`] with none of its text.
///
/// ```
/// fn parse(amount: &str) -> onceward::Result<u64> {
///     Ok(amount.parse().map_err(|_| tonic::Status::invalid_argument("not an amount"))?)
/// }
/// assert_eq!(parse("ten").unwrap_err().code(), tonic::Code::InvalidArgument);
/// ```
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Kind>);

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Kind {
    Status(Status),
    /// An error whose text is for the log alone. One that is not the database's has the kind `Other`.
    Internal(DbError),
    Refused(Refusal),
}

/// Why a call has no reply.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The user's code, a handler or a hook, answered with this error.
    Status(Status),
    Refused(Refusal),
}

impl Failure {
    /// See [`Refusal::after_earlier_run`].
    pub fn after_earlier_run(self, known: bool) -> Self {
        if let Self::Refused(refusal) = self { refusal.after_earlier_run(known).into() } else { self }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// What is left of the work of a handler that has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandlerWrites {
    /// Nothing: it was all in one transaction.
    RolledBack,
    MayRemain,
}

impl Error {
    /// An error that the caller should not read: it is logged, and answered with `HANDLER_FAILED`.
    pub fn internal(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::database(DbErrorKind::Other, error)
    }

    /// Turns a reserve call down for good: this status becomes its outcome, whatever its code.
    ///
    /// In a method with `recovery`, the compensations of its steps are then sent. In any other reserve method, it says that the
    /// handler has undone its steps itself. That holds even if the error becomes a [`Status`] on its way out of the handler. In a
    /// transactional method it is just its status.
    ///
    /// ```
    /// let declined = onceward::Error::compensate(tonic::Status::failed_precondition("declined"));
    /// assert!(onceward::Error::from(tonic::Status::from(declined)).compensates());
    /// ```
    pub fn compensate(status: Status) -> Self {
        Mark::Compensate.set(strip_downstream_refusal(status)).into()
    }

    /// Whether this error came from [`compensate`](Self::compensate).
    pub fn compensates(&self) -> bool {
        self.status().is_some_and(|status| Mark::Compensate.is_on(status))
    }

    pub(crate) fn database(kind: DbErrorKind, error: impl Into<BoxError>) -> Self {
        Self(Box::new(Kind::Internal(DbError::new(kind, error))))
    }

    /// For an error of ours that is given to a user's code, such as that of a send.
    #[cfg(feature = "outbox")]
    pub(crate) fn of_database(error: DbError) -> Self {
        Self::database(error.kind, error)
    }

    /// For an error of our own statements in a transaction that a handler or step works in. What the
    /// handler did in it can cause a conflict, a broken transaction or a violated constraint.
    pub(crate) fn of_transaction(error: DbError, operation: &'static str) -> Self {
        match error.kind {
            DbErrorKind::Conflict | DbErrorKind::Data | DbErrorKind::Broken => {
                Self(Box::new(Kind::Internal(error)))
            }
            _ => Self::refused(error.report_as_store_failure(operation)),
        }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        Self(Box::new(Kind::Refused(refusal)))
    }

    /// The code that this error is answered with, outside a transaction.
    pub fn code(&self) -> Code {
        match &*self.0 {
            Kind::Status(status) => status.code(),
            Kind::Internal(error) => error.refusal(HandlerWrites::MayRemain).code(),
            Kind::Refused(refusal) => refusal.code(),
        }
    }

    /// The status that this error was made from, if it was made from one.
    pub fn status(&self) -> Option<&Status> {
        if let Kind::Status(status) = &*self.0 { Some(status) } else { None }
    }

    pub(crate) fn database_kind(&self) -> Option<DbErrorKind> {
        if let Kind::Internal(error) = &*self.0 { Some(error.kind) } else { None }
    }

    /// Whether the database turned down the request's values, which says nothing of its health.
    #[cfg(feature = "resilience")]
    pub(crate) fn is_bad_data(&self) -> bool {
        self.database_kind() == Some(DbErrorKind::Data)
    }

    /// Whether the state of the handler's connection could be the cause. Handlers often hide a database's
    /// error in an `INTERNAL` of their own.
    pub(crate) fn may_be_from_connection(&self) -> bool {
        match &*self.0 {
            Kind::Status(status) => matches!(status.code(), Code::Internal | Code::Unknown),
            Kind::Internal(error) => !matches!(error.kind, DbErrorKind::Conflict | DbErrorKind::Data),
            Kind::Refused(_) => false,
        }
    }

    /// The handler's own status, or our refusal in its place. What the caller may not read is logged.
    pub(crate) fn into_failure(self, effects: HandlerWrites) -> Failure {
        let refusal = match *self.0 {
            Kind::Status(status) => return Failure::Status(strip_downstream_refusal(status)),
            Kind::Refused(refusal) => refusal,
            Kind::Internal(error) => {
                log(&error);
                error.refusal(effects)
            }
        };
        Failure::Refused(match effects {
            HandlerWrites::RolledBack => refusal,
            HandlerWrites::MayRemain => refusal.with_effect(Effect::Unknown),
        })
    }
}

fn log(error: &DbError) {
    let (kind, commit) = (error.kind, error.commit);
    // A database's error can quote a caller's value. As a string, its line breaks are escaped.
    let error = super::logged_error(&error.to_string());
    match (kind, commit) {
        (DbErrorKind::Conflict, _) => tracing::debug!(error, "the handler's transaction met a conflict"),
        (DbErrorKind::Data, Commit::Rejected) => {
            tracing::error!(error, "a deferred constraint or trigger rolled the handler's transaction back");
        }
        (DbErrorKind::Broken, _) => tracing::error!(error, "the handler's transaction had failed or ended"),
        _ => tracing::error!(error, "the handler failed"),
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.source().and_then(|source| source.downcast_ref()) {
            Some(Converted { kind: Some(kind), .. }) => Self::database(*kind, "as logged before"),
            Some(Converted { kind: None, refusal }) => Self::refused(refusal.clone()),
            None if status.code() == Code::Ok => {
                Self::internal("the handler returned an error with the code OK")
            }
            None => Self(Box::new(Kind::Status(status))),
        }
    }
}

/// A refusal that a handler met is not the verdict on the handler's own call, so only its code and
/// message are passed on.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Status::from(refusal).into()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let kind = error.database_kind();
        match error.into_failure(HandlerWrites::MayRemain) {
            Failure::Status(status) => status,
            Failure::Refused(refusal) => {
                let mut status = Self::from(refusal.clone());
                status.set_source(Arc::new(Converted { kind, refusal }));
                status
            }
        }
    }
}

/// Remembers the [`Error`] that a status was made from, so that `?` in a handler that returns
/// `Result<_, Status>` loses nothing. A status has no other place for it than its source.
#[derive(Debug, thiserror::Error)]
#[error("{refusal}")]
struct Converted {
    kind: Option<DbErrorKind>,
    refusal: Refusal,
}

#[cfg(test)]
mod tests {
    use super::{super::Reason, *};

    #[test]
    fn an_error_that_passes_through_a_status_keeps_its_meaning() {
        let through = |error| Error::from(Status::from(error));
        let refusal = |error: Error, effects| match through(error).into_failure(effects) {
            Failure::Refused(refusal) => refusal,
            Failure::Status(status) => panic!("{status}"),
        };
        assert!(through(Error::database(DbErrorKind::Data, "no such row")).is_bad_data());
        let conflict = refusal(Error::database(DbErrorKind::Conflict, "deadlock"), HandlerWrites::RolledBack);
        assert_eq!((conflict.reason(), conflict.effect()), (Reason::TransactionConflict, Effect::None));
        let lost = Refusal::new(Reason::LeaseLost, "lost");
        assert_eq!(refusal(Error::refused(lost.clone()), HandlerWrites::MayRemain), lost);
    }
}
