//! Telling a retry from another request under the same key.
//!
//! Two requests match when their [`canonical`] forms are equal, which is when they mean the same. But a
//! replica of 0.1.0 knows only the [`sorted`] form, and must go on replaying what we store. So the 41
//! bytes of format 1 hold a hash of each:
//!
//! | Bytes | Hold |
//! |---|---|
//! | 1 | the version |
//! | 32 | the SHA-256 of the sorted form |
//! | 8 | if that form says all that the request means, as it nearly always does: a digest of its rules |
//! | | if not: [`MARKER`], 2 bytes of a digest of the schema, and 5 of the canonical form's SHA-256 |
//!
//! The digests tell a different request from one that a replica with another proto has read differently.

mod canonical;
mod occurrence;
mod scalar;
mod schema;
mod sorted;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub use self::canonical::canonical;
pub use self::schema::Schema;
pub use self::sorted::{Rules, sorted};
use crate::base::wire::Malformed;
use crate::dedup::{Comparison, Fingerprint};

const VERSION: u8 = 1;

/// Begins the last eight bytes when they hold a hash of the canonical form.
const MARKER: u8 = 0xc5;

/// Takes the fingerprints of one method's requests.
pub struct Fingerprinter {
    rules: Rules,
    schema: Schema,
    rules_digest: [u8; 8],
    schema_digest: [u8; 2],
    /// Whether the sorted form can lose which member of a oneof is set.
    hides_members: bool,
}

impl Fingerprinter {
    /// For requests of `schema`'s root type, less what `rules` exclude.
    pub fn new(rules: Rules, schema: Schema) -> Self {
        let rules_digest = rules.digest();
        let schema_digest = schema.digest(rules_digest);
        Self { rules, schema, rules_digest, schema_digest, hides_members: schema.hides_members(rules) }
    }

    /// # Errors
    ///
    /// If `request` is not protobuf.
    pub fn fingerprint(&self, request: &[u8]) -> Result<RequestFingerprint, Malformed> {
        let sorted = sorted(self.rules, request)?;
        let sorted_hash: [u8; 32] = Sha256::digest(&sorted).into();
        // A request that the handler's own type decodes may not fit the schema, under `extern_path`.
        let canonical = canonical(self.rules, self.schema, request).ok();
        let differs = canonical.as_ref().filter(|canonical| canonical.form != sorted);
        let canonical_hash = differs.map_or(sorted_hash, |canonical| Sha256::digest(&canonical.form).into());
        let ([s0, s1], [c0, c1, c2, c3, c4, ..]) = (self.schema_digest, canonical_hash);
        Ok(RequestFingerprint {
            sorted_hash,
            canonical_hash,
            rules_digest: self.rules_digest,
            marked: [MARKER, s0, s1, c0, c1, c2, c3, c4],
            hides_members: self.hides_members,
            is_opaque: canonical.is_none_or(|canonical| canonical.is_opaque),
        })
    }
}

/// All that is needed to store a request's fingerprint, and to compare it with a stored one.
pub struct RequestFingerprint {
    sorted_hash: [u8; 32],
    canonical_hash: [u8; 32],
    /// The two ways in which a stored fingerprint can end.
    rules_digest: [u8; 8],
    marked: [u8; 8],
    hides_members: bool,
    /// Whether part of the request could not be read, and so counts as the bytes that it came in.
    is_opaque: bool,
}

impl Fingerprint for RequestFingerprint {
    fn to_stored(&self) -> Bytes {
        let sorted_says_all = self.sorted_hash == self.canonical_hash && !self.hides_members;
        let end = if sorted_says_all { self.rules_digest } else { self.marked };
        [&[VERSION][..], &self.sorted_hash, &end].concat().into()
    }

    fn compare(&self, stored: &[u8]) -> Comparison {
        let Ok([VERSION, rest @ ..]) = <[u8; 41]>::try_from(stored) else {
            return Comparison::Unreadable;
        };
        let (hash, end) = rest.split_at(32);
        let same_hash = hash == self.sorted_hash || hash == self.canonical_hash;
        let (same, same_rules) = if end[0] != MARKER || end == self.rules_digest {
            (same_hash, end == self.rules_digest)
        } else if end[..3] == self.marked[..3] {
            (end == self.marked, true)
        } else {
            // Another schema can give the very same bytes another canonical form.
            (end[3..] == self.marked[3..] || same_hash && !self.hides_members, false)
        };
        match (same, same_rules && !self.is_opaque) {
            (true, _) => Comparison::Same,
            (false, true) => Comparison::Different,
            (false, false) => Comparison::Unverifiable,
        }
    }
}
