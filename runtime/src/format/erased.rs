//! What an erasure leaves of a call, which is just enough to keep its key used.

use bytes::Bytes;
use tonic::{Code, Status};

use super::Outcome;

/// It matches every request and every caller, since the record has nothing left to keep from them.
pub(crate) const FINGERPRINT: Bytes = Bytes::from_static(&[0]);

#[cfg(feature = "admin")]
pub(crate) const STEP_RESULT: Bytes = Bytes::from_static(&[0, 3]);

/// What takes the place of an outcome with this code. One in an unknown format has none, and stays unreadable.
pub(crate) fn outcome(code: Option<Code>) -> Bytes {
    match code {
        Some(Code::Ok) => Outcome::too_large(Code::Ok),
        Some(code) => Outcome::of_error(&Status::new(code, "the first call's error has been erased")),
        None => Bytes::from_static(&[0]),
    }
}
