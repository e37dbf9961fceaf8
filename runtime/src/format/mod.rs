//! All that is stored, and so frozen: ids, states, outcomes, step results, fingerprints, and how each is encrypted.
//!
//! Every later release must read what this one writes. A change here is a new version beside the old.
//!
//! | Format | Version | Is |
//! |---|---|---|
//! | The tables of the records, the outbox and recovery | 2 each | the scripts in `migrations`. `onceward_schema` holds the version of each `table_set` |
//! | Outcome and step result | 1 | the version byte, the first 4 bytes of the payload's SHA-256, and a protobuf payload. A step's may begin with field 19000, which numbers its kind. The reply of `once` is a step's result. The intent of a `remote` is one zero byte |
//! | An outbox payload, and a saved request with its context | 0, or 1 if encrypted | the bytes as they were given. The row's `encoding` holds the version |
//! | An encrypted value | 16 | the version byte, a header that names its key, a nonce and the ciphertext, as in `cipher/layout.rs`. In a text column, all but the first byte is in base64 |
//! | Fingerprint | 2 | the version byte and the message in `fingerprint/stored.rs`, with hashes of the request and the caller, and digests of the rules and the schema. The hashes are salted with the record's `id`, so equal requests under different keys differ. Version 1 is still read. An erased one is one zero byte |
//! | Redis record | 1 | a hash, whose `format` field holds the version |
//!
//! - No format depends on the driver.
//! - A record in a newer format than a replica knows gets `OUTCOME_LOST` there. It never runs again.
//! - A replica never delivers or resumes a row whose `encoding` it does not know.
//! - A later version of any tables that only adds to them stays usable by this release. Its row in `onceward_schema` says so, in `oldest_reader`.
//!
//! These hashes never change. Each is a SHA-256 over parts, each part after its length as 8 big-endian bytes:
//!
//! | Hash | Parts |
//! |---|---|
//! | A record's `id` | `onceward.record.v1`, the tenant (empty if single), the method as `package.Service.Method`, the key |
//! | A label's `value_hash` | `onceward.label.v2`, the value. With encryption, the HMAC-SHA-256 of that under the index key |
//! | `key_for(label)` | `onceward.key_for.v1`, the record's `id`, the label. The first 16 bytes are marked as a version 4 UUID |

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
