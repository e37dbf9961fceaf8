//! Sorting diesel's errors into kinds, and letting `?` take them in a handler.

use diesel::result::{DatabaseErrorKind as Kind, Error};

use crate::base;
use crate::base::{
    DbError,
    DbErrorKind::{self, Broken, Conflict, Data, Other, Unavailable},
};
use crate::db::dialect::errors;

/// The errors of the libraries under diesel, which have no code.
const DRIVER_MESSAGES: &[(&str, DbErrorKind)] = &[
    // tokio-postgres
    ("error encoding message to server", Data),
    ("error serializing parameter", Data),
    ("error deserializing column", Other),
    ("expected ", Other),
    // libpq
    ("number of parameters must be between", Data),
    // mysql_async
    ("Driver error: `Packet too large", Data),
    ("Driver error: `MySQL supports up to", Data),
    ("Input/output error: Input/output error: Packet is larger than", Data),
    ("Input/output error", Unavailable),
    ("Driver error: `Connection to the server is closed", Unavailable),
];

fn kind_of(error: &Error) -> DbErrorKind {
    match error {
        Error::NotFound | Error::SerializationError(_) => Data,
        Error::QueryBuilderError(cause) if cause.is::<diesel::result::EmptyChangeset>() => Data,
        Error::BrokenTransactionManager
        | Error::NotInTransaction
        | Error::TransactionRolledBackByDatabase => Broken,
        Error::RollbackErrorOnCommit { commit_error, .. } => kind_of(commit_error),
        Error::DatabaseError(kind, info) => match kind {
            Kind::SerializationFailure => Conflict,
            Kind::ClosedConnection | Kind::ReadOnlyTransaction => Unavailable,
            // diesel-async gives this kind to every error of tokio-postgres's own.
            Kind::UnableToSendCommand => of_message(info.message()).unwrap_or(Unavailable),
            Kind::UniqueViolation
            | Kind::ForeignKeyViolation
            | Kind::NotNullViolation
            | Kind::CheckViolation
            | Kind::RestrictViolation
            | Kind::ExclusionViolation => Data,
            _ => {
                let state = info.sqlstate();
                let by_code =
                    state.as_ref().and_then(|state| errors::of_sqlstate(state.as_str(), info.message()));
                match (by_code, of_message(info.message())) {
                    // MySQL files a packet that is too large among the failures of a connection.
                    (Some(Unavailable), Some(Data)) => Data,
                    (by_code, by_message) => by_code.or(by_message).unwrap_or(Other),
                }
            }
        },
        _ => Other,
    }
}

/// Only the start of a message is matched, because the rest can quote a caller's values.
fn of_message(message: &str) -> Option<DbErrorKind> {
    let known = DRIVER_MESSAGES.iter();
    #[cfg(any(feature = "_diesel-sqlite", feature = "mysql", feature = "mariadb"))]
    let known = known.chain(errors::MESSAGES);
    known.copied().find_map(|(start, kind)| message.starts_with(start).then_some(kind))
}

/// The error with which PostgreSQL has answered `command`.
#[cfg(any(feature = "postgres", feature = "blocking-postgres"))]
pub(in crate::db::driver) fn of_postgres(error: Error, command: &crate::db::Command) -> DbError {
    let state = sqlstate(&error);
    crate::db::dialect::postgres::failed(command, error.into(), state.as_deref())
}

/// The server's code for `error`, if the server raised it.
#[cfg(any(feature = "postgres", feature = "blocking-postgres"))]
pub(in crate::db::driver) fn sqlstate(error: &Error) -> Option<String> {
    let Error::DatabaseError(_, info) = error else { return None };
    info.sqlstate().map(|state| state.as_str().to_owned())
}

impl From<Error> for DbError {
    fn from(error: Error) -> Self {
        Self::new(kind_of(&error), error)
    }
}

impl From<Error> for base::Error {
    fn from(error: Error) -> Self {
        Self::database(kind_of(&error), error)
    }
}
