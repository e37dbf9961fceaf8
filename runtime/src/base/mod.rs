//! What every other layer uses: errors, refusals, metrics and protobuf's wire format.

mod code_set;
#[cfg_attr(not(feature = "_diesel"), allow(dead_code))]
mod db_error;
mod error;
pub(crate) mod header;
mod invalid_setting;
mod reason;
pub(crate) mod refusal;
pub(crate) mod send_fn;
pub(crate) mod telemetry;
mod throttle;
mod transport;
pub(crate) mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::{
    code_set::CodeSet,
    db_error::{Commit, DbError, DbErrorKind},
    error::{BoxError, Effects, Failure},
    invalid_setting::MAX_DURATION,
    refusal::{overloaded, panicked, timed_out},
    send_fn::SendFnOnce,
    throttle::Throttle,
    transport::TransportError,
};
pub use self::{
    error::{Error, Result},
    invalid_setting::InvalidSetting,
    reason::{Effect, Reason},
    refusal::Refusal,
};

onceward_macros::defaults!();

/// Locks a mutex even if it is poisoned. No user's code runs under ours, and each update leaves them valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
