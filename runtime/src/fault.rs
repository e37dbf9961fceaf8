//! What a database error means for a call, whichever engine raised it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "_diesel"), allow(dead_code))]
pub enum Fault {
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
impl Fault {
    pub(crate) fn of(error: &diesel::result::Error) -> Self {
        use diesel::result::{DatabaseErrorKind as Kind, Error};

        match error {
            Error::NotFound => Self::Data,
            Error::QueryBuilderError(cause) if cause.is::<diesel::result::EmptyChangeset>() => Self::Data,
            Error::BrokenTransactionManager
            | Error::NotInTransaction
            | Error::TransactionRolledBackByDatabase => Self::Broken,
            Error::RollbackErrorOnCommit { commit_error, .. } => Self::of(commit_error),
            Error::DatabaseError(kind, info) => match kind {
                Kind::SerializationFailure => Self::Conflict,
                Kind::ClosedConnection | Kind::UnableToSendCommand | Kind::ReadOnlyTransaction => {
                    Self::Unavailable
                }
                Kind::UniqueViolation
                | Kind::ForeignKeyViolation
                | Kind::NotNullViolation
                | Kind::CheckViolation
                | Kind::RestrictViolation
                | Kind::ExclusionViolation => Self::Data,
                _ => info
                    .sqlstate()
                    .and_then(|state| Self::of_sqlstate(state.as_str()))
                    .unwrap_or_else(|| Self::of_message(info.message())),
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
            [b'0', b'8', ..] | [b'5', b'3', ..] | [b'5', b'7', b'P', ..] | b"25P03" => Self::Unavailable,
            _ => return None,
        })
    }

    /// diesel passes on no code for these errors of SQLite and MySQL, only their text.
    fn of_message(message: &str) -> Self {
        [
            ("database is locked", Self::Conflict),
            ("Lock wait timeout exceeded", Self::Conflict),
            ("Record has changed since last read", Self::Conflict),
            ("no such savepoint", Self::Broken),
            ("SAVEPOINT", Self::Broken),
            ("Input/output error", Self::Unavailable),
            ("Connection to the server is closed", Self::Unavailable),
            ("Connection was killed", Self::Unavailable),
        ]
        .into_iter()
        .find_map(|(text, fault)| message.contains(text).then_some(fault))
        .unwrap_or(Self::Other)
    }
}
