//! All that is stored, and so frozen: ids, states, outcomes, step results and fingerprints.
//!
//! Every later release must read what this one writes. A change here is a new version beside the old, and
//! `docs/compatibility.md` lists them.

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

/// The `encoding` of an outbox call's payload, or of a saved request and its context, that is stored as it was given.
///
/// Those bytes are a user's and may begin with anything, so their marker is a column. A release that meets another
/// number leaves the row to one that knows it. Outcomes and step results begin with a marker of their own.
#[cfg(feature = "outbox")]
pub(crate) const PLAIN_ENCODING: i64 = 0;
