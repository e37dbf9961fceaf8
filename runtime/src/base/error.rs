//! A handler's error, and what the caller hears of it.

use std::{error::Error as _, fmt, sync::Arc, time::Duration};

use tonic::{Code, Status};

use super::{DbErrorKind, Effect, Reason, Refusal, refusal::strip_downstream_refusal};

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
#[derive(Debug)]
pub struct Error(Box<Kind>);

#[derive(Debug)]
enum Kind {
    Status(Status),
    DbErrorKind(DbErrorKind, BoxError),
    Refused(Refusal),
}

/// Whether a handler's effects are all in a transaction that is now rolled back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Undone {
    Yes,
    No,
}

impl Error {
    /// An error that the caller should not read: it is logged, and answered with `HANDLER_FAILED`.
    pub fn internal(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::fault(DbErrorKind::Other, error)
    }

    pub(crate) fn fault(fault: DbErrorKind, error: impl Into<BoxError>) -> Self {
        Self(Box::new(Kind::DbErrorKind(fault, error.into())))
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        Self(Box::new(Kind::Refused(refusal)))
    }

    /// The code that this error is answered with, outside a transaction.
    pub fn code(&self) -> Code {
        match &*self.0 {
            Kind::Status(status) => status.code(),
            Kind::DbErrorKind(fault, _) => refusal_for(*fault, Undone::No).code(),
            Kind::Refused(refusal) => refusal.code(),
        }
    }

    /// The status that this error was made from, if it was made from one.
    pub fn status(&self) -> Option<&Status> {
        match &*self.0 {
            Kind::Status(status) => Some(status),
            Kind::DbErrorKind(..) | Kind::Refused(_) => None,
        }
    }

    /// Whether the database turned down the request's values, which says nothing of its health.
    pub(crate) fn is_bad_data(&self) -> bool {
        matches!(*self.0, Kind::DbErrorKind(DbErrorKind::Data, _))
    }

    /// Whether the state of the handler's connection could be the cause. Handlers often hide a database's
    /// error in an `INTERNAL` of their own.
    pub(crate) fn may_be_from_connection(&self) -> bool {
        match &*self.0 {
            Kind::Status(status) => matches!(status.code(), Code::Internal | Code::Unknown),
            Kind::DbErrorKind(fault, _) => !matches!(fault, DbErrorKind::Conflict | DbErrorKind::Data),
            Kind::Refused(_) => false,
        }
    }

    /// The handler's own status, or our refusal in its place.
    pub(crate) fn into_answer(self, undone: Undone) -> Result<Status, Refusal> {
        match *self.0 {
            Kind::Status(status) => Ok(strip_downstream_refusal(status)),
            Kind::Refused(refusal) if undone == Undone::Yes => Err(refusal),
            Kind::Refused(refusal) => Err(refusal.with_effect(Effect::Unknown)),
            Kind::DbErrorKind(DbErrorKind::Conflict, error) => {
                tracing::debug!(%error, "the handler's transaction met a conflict");
                Err(refusal_for(DbErrorKind::Conflict, undone))
            }
            Kind::DbErrorKind(fault, error) => {
                tracing::error!(%error, "the handler failed");
                Err(refusal_for(fault, undone))
            }
        }
    }
}

pub(crate) fn refusal_for(fault: DbErrorKind, undone: Undone) -> Refusal {
    let refusal = match (fault, undone) {
        (DbErrorKind::Conflict, _) => {
            // Rivals that all waited equally long would meet again.
            let wait = Duration::from_millis(fastrand::u64(5..=50));
            Refusal::new(Reason::TransactionConflict, "the transaction lost to a concurrent one")
                .with_wait(wait)
        }
        (DbErrorKind::Unavailable, Undone::Yes) => store_unavailable(),
        _ => Refusal::new(Reason::HandlerFailed, "the handler failed; the server's log has the cause"),
    };
    if undone == Undone::Yes { refusal } else { refusal.with_effect(Effect::Unknown) }
}

pub(crate) fn store_unavailable() -> Refusal {
    Refusal::new(Reason::StoreUnavailable, "the server cannot use its database or store")
}

/// The payload is left out: it may quote the request, and the panic hook has had it already.
pub(crate) fn panicked() -> Refusal {
    tracing::error!("the call panicked");
    refusal_for(DbErrorKind::Other, Undone::No)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Status(status) => status.fmt(f),
            Kind::DbErrorKind(_, error) => error.fmt(f),
            Kind::Refused(refusal) => refusal.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &*self.0 {
            Kind::Status(status) => status.source(),
            Kind::DbErrorKind(_, error) => Some(&**error),
            Kind::Refused(_) => None,
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let Some(Converted { fault, refusal }) = status.source().and_then(|source| source.downcast_ref())
        else {
            if status.code() == Code::Ok {
                return Self::internal("the handler returned an error with the code OK");
            }
            return Self(Box::new(Kind::Status(status)));
        };
        fault.map_or_else(|| Self::refused(refusal.clone()), |fault| Self::fault(fault, "as logged before"))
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
        let fault = if let Kind::DbErrorKind(fault, _) = *error.0 { Some(fault) } else { None };
        error.into_answer(Undone::No).unwrap_or_else(|refusal| {
            let mut status = Self::from(refusal.clone());
            status.set_source(Arc::new(Converted { fault, refusal }));
            status
        })
    }
}

/// The source of a status that was an [`Error`], so that `?` in a handler that returns
/// `Result<_, Status>` loses nothing.
#[derive(Debug, thiserror::Error)]
#[error("{refusal}")]
struct Converted {
    fault: Option<DbErrorKind>,
    refusal: Refusal,
}

#[cfg(feature = "_diesel")]
impl From<diesel::result::Error> for Error {
    fn from(error: diesel::result::Error) -> Self {
        Self::fault(DbErrorKind::of(&error), error)
    }
}

#[cfg(feature = "deadpool")]
impl From<diesel_async::pooled_connection::deadpool::PoolError> for Error {
    fn from(error: diesel_async::pooled_connection::deadpool::PoolError) -> Self {
        Self::fault(DbErrorKind::Unavailable, error)
    }
}

#[cfg(feature = "bb8")]
impl From<diesel_async::pooled_connection::bb8::RunError> for Error {
    fn from(error: diesel_async::pooled_connection::bb8::RunError) -> Self {
        Self::fault(DbErrorKind::Unavailable, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_passes_through_a_status_keeps_its_meaning() {
        let through = |error| Error::from(Status::from(error));
        assert!(through(Error::fault(DbErrorKind::Data, "no such row")).is_bad_data());
        let conflict =
            through(Error::fault(DbErrorKind::Conflict, "deadlock")).into_answer(Undone::Yes).unwrap_err();
        assert_eq!((conflict.reason(), conflict.effect()), (Reason::TransactionConflict, Effect::None));
        let lost = Refusal::new(Reason::LeaseLost, "lost");
        assert_eq!(through(Error::refused(lost.clone())).into_answer(Undone::No).unwrap_err(), lost);
    }
}
