//! What every other layer uses: errors, refusals, metrics and protobuf's wire format.

mod code_set;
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

pub(crate) use self::{
    code_set::CodeSet,
    db_error::DbErrorKind,
    error::{BoxError, Undone, panicked, refusal_for, store_unavailable},
    invalid_setting::MAX_DURATION,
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
