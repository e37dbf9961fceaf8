//! Sorting sqlx's errors into kinds, and letting `?` take them in a handler.

use sqlx::Error;

use crate::base::DbErrorKind::{self, Broken, Data, Other, Unavailable};
use crate::base::{self, DbError};
use crate::db::Command;
use crate::db::dialect::{errors::of_sqlstate, postgres};

fn kind_of(error: &Error) -> DbErrorKind {
    match error {
        Error::Database(error) => {
            error.code().and_then(|state| of_sqlstate(&state, error.message())).unwrap_or(Other)
        }
        Error::RowNotFound | Error::Encode(_) => Data,
        Error::Protocol(message) if message.starts_with("PgConnection::run(): too many arguments") => Data,
        Error::BeginFailed => Broken,
        Error::Io(_) | Error::Tls(_) | Error::PoolTimedOut | Error::PoolClosed => Unavailable,
        _ => Other,
    }
}

/// The error with which PostgreSQL has answered `command`.
pub(super) fn failed(error: Error, command: &Command) -> DbError {
    let state = error.as_database_error().and_then(|error| Some(error.code()?.into_owned()));
    postgres::failed(command, DbError::new(kind_of(&error), error), state.as_deref())
}

impl From<Error> for base::Error {
    fn from(error: Error) -> Self {
        Self::database(kind_of(&error), error)
    }
}
