//! All that is stored, and so frozen: ids, states, outcomes, step results, fingerprints, and how each is encrypted.
//!
//! Every later release must read what this one writes. A change here is a new version beside the old, and
//! `docs/compatibility.md` lists them.

pub(crate) mod cipher;
#[cfg(any(feature = "admin", feature = "redis"))]
pub(crate) mod erased;
pub(crate) mod fingerprint;
#[cfg(feature = "serde")]
mod json;
mod key;
#[cfg(feature = "admin")]
mod label;
pub(crate) mod outcome;
mod state;
pub(crate) mod storable;

pub(crate) use self::fingerprint::{Comparison, Fingerprint};
#[cfg(feature = "serde")]
pub use self::json::Json;
pub use self::key::RecordKey;
pub(crate) use self::key::{MAX_KEY_BYTES, ONCE, RecoveryId, hash_parts, is_name};
#[cfg(feature = "admin")]
pub(crate) use self::label::Label;
#[cfg(feature = "admin")]
pub use self::label::{LabelField, LabelType};
pub use self::outcome::{Outcome, Reply};
pub use self::state::{RecordState, Time};
pub use self::storable::Storable;
