//! Sorting the errors that the engines raise into kinds.

use crate::base::DbErrorKind::{self, Broken, Conflict, Data, Denied, Stale, Unavailable};

pub(crate) fn of_sqlstate(state: &str, message: &str) -> Option<DbErrorKind> {
    Some(match state.as_bytes() {
        b"40001" | b"40P01" | b"55P03" => Conflict,
        // Data exceptions, integrity constraints, a value too large to index, RAISE and SIGNAL.
        [b'2', b'2' | b'3', ..] | [b'5', b'4', ..] | [b'P', b'0', ..] | [b'4', b'5', ..] => Data,
        b"25P01" | b"25P02" | b"3B001" => Broken,
        // The cursor that marks a step's transaction is gone.
        #[cfg(feature = "steps")]
        b"34000" if message.contains("onceward") => Broken,
        [b'0', b'8', ..] | [b'5', b'3', ..] | [b'5', b'7', b'P', ..] | b"25P03" | b"25006" => Unavailable,
        b"42501" => Denied,
        // The code alone stands for any feature that is not supported.
        b"0A000" if message.starts_with("cached plan must not change result type") => Stale,
        b"26000" => Stale,
        _ => return None,
    })
}

/// For SQLite's errors, and those that MySQL files under one general SQLSTATE. MySQL's are in English
/// within our transactions.
#[cfg(any(feature = "_diesel-sqlite", feature = "mysql", feature = "mariadb"))]
pub(crate) const MESSAGES: &[(&str, DbErrorKind)] = &[
    // SQLite
    ("database is locked", Conflict),
    ("attempt to write a readonly database", Unavailable),
    ("database or disk is full", Unavailable),
    ("disk I/O error", Unavailable),
    ("no such savepoint", Broken),
    // Our commit hook has refused. The message of a table's constraint begins with its kind.
    ("constraint failed", Broken),
    ("too many SQL variables", Data),
    ("too many terms in compound SELECT", Data),
    ("Expression tree is too large", Data),
    ("string or blob too big", Data),
    ("integer overflow", Data),
    ("malformed JSON", Data),
    // MySQL and MariaDB
    ("Lock wait timeout exceeded", Conflict),
    ("Record has changed since last read", Conflict),
    ("SAVEPOINT", Broken),
    ("The MySQL server is running with the", Unavailable),
    ("The MariaDB server is running with the", Unavailable),
    ("Running in read-only mode", Unavailable),
    ("Connection was killed", Unavailable),
    // What follows is its name, and "is full".
    ("The table '", Unavailable),
    ("Prepared statement contains too many placeholders", Data),
    ("Got a packet bigger than", Data),
    ("Parameter of prepared statement which is set through", Data),
    ("Incorrect string value", Data),
    ("Unknown locale: 'onceward", Data),
];
