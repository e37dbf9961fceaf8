//! What a database error means for a call, whichever engine raised it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "_diesel"), allow(dead_code))]
pub enum DbErrorKind {
    /// The transaction lost to a rival. Running it again may work.
    Conflict,
    /// The database turned down these values. A caller can provoke that at will.
    Data,
    /// The transaction was ended or aborted behind our back.
    Broken,
    /// The connection is gone, or the server cannot take work.
    Unavailable,
    Other,
}

#[cfg(feature = "_diesel")]
impl DbErrorKind {
    pub(crate) fn of(error: &diesel::result::Error) -> Self {
        use diesel::result::{DatabaseErrorKind as Kind, Error};

        match error {
            Error::NotFound | Error::SerializationError(_) => Self::Data,
            Error::QueryBuilderError(cause) if cause.is::<diesel::result::EmptyChangeset>() => Self::Data,
            Error::BrokenTransactionManager
            | Error::NotInTransaction
            | Error::TransactionRolledBackByDatabase => Self::Broken,
            Error::RollbackErrorOnCommit { commit_error, .. } => Self::of(commit_error),
            Error::DatabaseError(kind, info) => match kind {
                Kind::SerializationFailure => Self::Conflict,
                Kind::ClosedConnection | Kind::ReadOnlyTransaction => Self::Unavailable,
                // diesel-async gives this kind to every error of tokio-postgres's own.
                Kind::UnableToSendCommand => Self::of_message(info.message()).unwrap_or(Self::Unavailable),
                Kind::UniqueViolation
                | Kind::ForeignKeyViolation
                | Kind::NotNullViolation
                | Kind::CheckViolation
                | Kind::RestrictViolation
                | Kind::ExclusionViolation => Self::Data,
                _ => {
                    let state = info.sqlstate();
                    let by_code = state.as_ref().and_then(|state| Self::of_sqlstate(state.as_str()));
                    match (by_code, Self::of_message(info.message())) {
                        // MySQL files a packet that is too large among the failures of a connection.
                        (Some(Self::Unavailable), Some(Self::Data)) => Self::Data,
                        (by_code, by_message) => by_code.or(by_message).unwrap_or(Self::Other),
                    }
                }
            },
            _ => Self::Other,
        }
    }

    fn of_sqlstate(state: &str) -> Option<Self> {
        Some(match state.as_bytes() {
            b"40001" | b"40P01" | b"55P03" => Self::Conflict,
            // Data exceptions, integrity constraints, a value too large to index, RAISE and SIGNAL.
            [b'2', b'2' | b'3', ..] | [b'5', b'4', ..] | [b'P', b'0', ..] | [b'4', b'5', ..] => Self::Data,
            b"25P01" | b"25P02" | b"3B001" => Self::Broken,
            [b'0', b'8', ..] | [b'5', b'3', ..] | [b'5', b'7', b'P', ..] | b"25P03" | b"25006" => {
                Self::Unavailable
            }
            _ => return None,
        })
    }

    /// For the errors whose code diesel does not pass on: the drivers' own, SQLite's, and those that
    /// MySQL files under one general SQLSTATE. MySQL's are in English within our transactions.
    ///
    /// Only the start of a message is matched, because the rest can quote a caller's values.
    fn of_message(message: &str) -> Option<Self> {
        const STARTS: &[(&str, DbErrorKind)] = &[
            // tokio-postgres
            ("error encoding message to server", DbErrorKind::Data),
            ("error serializing parameter", DbErrorKind::Data),
            ("error deserializing column", DbErrorKind::Other),
            ("expected ", DbErrorKind::Other),
            // SQLite
            ("database is locked", DbErrorKind::Conflict),
            ("attempt to write a readonly database", DbErrorKind::Unavailable),
            ("no such savepoint", DbErrorKind::Broken),
            ("too many SQL variables", DbErrorKind::Data),
            ("too many terms in compound SELECT", DbErrorKind::Data),
            ("Expression tree is too large", DbErrorKind::Data),
            ("string or blob too big", DbErrorKind::Data),
            ("integer overflow", DbErrorKind::Data),
            ("malformed JSON", DbErrorKind::Data),
            // MySQL and MariaDB
            ("Lock wait timeout exceeded", DbErrorKind::Conflict),
            ("Record has changed since last read", DbErrorKind::Conflict),
            ("SAVEPOINT", DbErrorKind::Broken),
            ("The MySQL server is running with the", DbErrorKind::Unavailable),
            ("The MariaDB server is running with the", DbErrorKind::Unavailable),
            ("Running in read-only mode", DbErrorKind::Unavailable),
            ("Connection was killed", DbErrorKind::Unavailable),
            ("Prepared statement contains too many placeholders", DbErrorKind::Data),
            ("Got a packet bigger than", DbErrorKind::Data),
            ("Parameter of prepared statement which is set through", DbErrorKind::Data),
            ("Incorrect string value", DbErrorKind::Data),
            // mysql_async
            ("Driver error: `Packet too large", DbErrorKind::Data),
            ("Driver error: `MySQL supports up to", DbErrorKind::Data),
            ("Input/output error: Input/output error: Packet is larger than", DbErrorKind::Data),
            ("Input/output error", DbErrorKind::Unavailable),
            ("Driver error: `Connection to the server is closed", DbErrorKind::Unavailable),
        ];
        STARTS.iter().find_map(|&(start, fault)| message.starts_with(start).then_some(fault))
    }
}
