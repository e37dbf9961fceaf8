//! What every other layer uses: errors, refusals, metrics and protobuf's wire format.

#[cfg(feature = "resilience")]
mod code_set;
mod db_error;
mod error;
mod fault;
pub(crate) mod header;
mod invalid_setting;
mod mark;
#[cfg(feature = "encryption")]
pub(crate) mod private_text;
mod reason;
pub(crate) mod refusal;
pub(crate) mod send_fn;
pub(crate) mod telemetry;
mod throttle;
mod transport;
pub(crate) mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "resilience")]
pub(crate) use self::code_set::CodeSet;
pub(crate) use self::db_error::{Commit, DbError, DbErrorKind, DbResult, TimedOut};
pub(crate) use self::error::{BoxError, Failure, HandlerWrites};
pub use self::error::{Error, Result};
pub(crate) use self::fault::{is_client_fault, is_permanent};
pub use self::invalid_setting::InvalidSetting;
pub(crate) use self::invalid_setting::MAX_DURATION;
pub(crate) use self::mark::Mark;
#[cfg(feature = "resilience")]
pub(crate) use self::mark::own_source;
pub use self::reason::{Effect, Reason};
pub use self::refusal::Refusal;
pub(crate) use self::refusal::{
    handler_failed, key_missing, outcome_lost, overloaded, panicked, parked, timed_out,
};
pub(crate) use self::send_fn::SendFnOnce;
pub(crate) use self::throttle::Throttle;
pub(crate) use self::transport::TransportError;

onceward_macros::defaults!();

/// Why a runtime with a single tenant has refused one. If it ignored the name, one customer could get another's result.
pub(crate) const NO_TENANTS: &str = "this runtime is `.single_tenant()`, and was given a tenant: build it with `.tenant(..)` or `.multi_tenant()`, or give none";

/// Locks a mutex even if it is poisoned. No user's code runs under ours, and each update leaves them valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints bytes as lower-case hexadecimal.
pub(crate) struct Hex<'a>(pub &'a [u8]);

impl std::fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// As much of an error's text as is stored for operators, without the NULs that a text column may refuse, or the character that marks
/// a text as encrypted.
pub(crate) fn stored_error(text: &str) -> String {
    text.chars().filter(|c| !['\0', '\x10'].contains(c)).take(1000).collect()
}

/// The text of a handler's error or a receiver's, as it may be logged. It can quote users' data.
pub(crate) fn logged_error(text: &str) -> String {
    #[cfg(feature = "encryption")]
    if let Some(encrypted) = private_text::encrypt(text) {
        return encrypted;
    }
    text.to_owned()
}

/// What operators group and search errors by: the first gRPC code or refusal's reason that `text` names. An error that names
/// none, such as the database's, is `UNKNOWN`. With no error it is empty.
pub(crate) fn error_code(text: &str) -> &str {
    let is_code = |word: &str| (1..=16).any(|code| telemetry::code_name(code.into()) == word);
    let mut words = text.split([' ', ':']).filter(|word| is_code(word) || Reason::parse(word).is_some());
    words.next().unwrap_or(if text.is_empty() { "" } else { "UNKNOWN" })
}

/// Defines `const` setters, each of which gives one field a value.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty)?) => $($field:ident).+ = $value:expr;)*) => {$(
        $(#[$doc])*
        pub const fn $name(mut self, $($argument: $type)?) -> Self {
            self.$($field).+ = $value;
            self
        }
    )*};
}
pub(crate) use setters;

/// Implements `Debug` with the type's name alone, for a public type that holds connections, closures or users' data.
macro_rules! opaque_debug {
    ($name:ident $(<$parameter:ident>)?) => {
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
