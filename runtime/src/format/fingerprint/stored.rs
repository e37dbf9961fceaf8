//! A fingerprint as its record holds it, and comparing a request with one.
//!
//! Format 2 is that version byte and a [`Stored`]. Each hash in it is salted with the record's id, so equal requests under
//! different keys leave different fingerprints.
//!
//! During a deploy, two replicas can give the very same bytes different canonical forms, if one knows a field that the other
//! copies unread. That takes a request in an unusual encoding. So for such a request the hash of its sorted form, on which
//! they do agree, is stored too.

use bytes::Bytes;
use prost::Message;

use super::Fingerprint;
use crate::format::{cipher::ENCRYPTED, hash_parts};

const VERSION: u8 = 2;
const HASH_BYTES: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Same,
    Different,
    /// Unequal, but taken under different rules, or of bytes that could not be read.
    Unverifiable,
    /// Someone else made the first call with the key, whatever the request was.
    OtherCaller,
    /// The stored one is corrupt, or in a newer format.
    Unreadable,
    /// The stored one is encrypted with a key that we lack.
    KeyMissing,
}

#[derive(Message)]
struct Stored {
    #[prost(bytes = "vec", tag = "1")]
    canonical: Vec<u8>,
    /// Empty if the sorted form is the canonical one, and says all that the request means.
    #[prost(bytes = "vec", tag = "2")]
    sorted: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    rules_digest: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    schema_digest: Vec<u8>,
    /// Empty if the key is anyone's.
    #[prost(bytes = "vec", tag = "5")]
    caller: Vec<u8>,
}

impl Fingerprint {
    pub(crate) fn to_stored(&self, record_id: &[u8; 32]) -> Bytes {
        let mut bytes = vec![VERSION];
        self.salted(record_id).encode_raw(&mut bytes);
        bytes.into()
    }

    fn salted(&self, record_id: &[u8; 32]) -> Stored {
        let salt = |domain, value: &[u8]| hash_parts(domain, &[record_id, value])[..HASH_BYTES].to_vec();
        let sorted = self.sorted.or(self.proto.hides_members.then_some(self.canonical));
        Stored {
            canonical: salt("onceward.request.v2", &self.canonical),
            sorted: sorted.map(|hash| salt("onceward.request.v2", &hash)).unwrap_or_default(),
            rules_digest: self.proto.rules_digest[..4].to_vec(),
            schema_digest: self.proto.schema_digest.to_vec(),
            caller: self.caller.iter().flat_map(|name| salt("onceward.caller.v2", name.as_bytes())).collect(),
        }
    }

    pub(crate) fn compare(&self, record_id: &[u8; 32], stored: &[u8]) -> Comparison {
        let theirs = match stored {
            // It has been erased, and so has all that another caller or request could learn from the record.
            [0] => return Comparison::Same,
            [ENCRYPTED, ..] => return Comparison::KeyMissing,
            [1, rest @ ..] if rest.len() == 40 => return self.compare_format_1(rest),
            [VERSION, rest @ ..] => Stored::decode(rest).ok().filter(|it| it.canonical.len() == HASH_BYTES),
            _ => None,
        };
        let Some(theirs) = theirs else { return Comparison::Unreadable };
        let ours = self.salted(record_id);
        let is_either_form = |hash: &[u8]| hash == ours.canonical || hash == ours.sorted;
        let is_same = theirs.canonical == ours.canonical;
        if !theirs.caller.is_empty() && !ours.caller.is_empty() && theirs.caller != ours.caller {
            Comparison::OtherCaller
        } else if theirs.sorted.is_empty() {
            self.conclude(is_either_form(&theirs.canonical), theirs.rules_digest == ours.rules_digest)
        } else if theirs.schema_digest == ours.schema_digest {
            self.conclude(is_same, true)
        } else {
            self.conclude(is_same || is_either_form(&theirs.sorted) && !self.proto.hides_members, false)
        }
    }

    /// Format 1 has no salt and no caller. It is the SHA-256 of the sorted form, and eight bytes. Those are the digest of the
    /// rules; or, after an unusual encoding, a marker, 2 bytes of the schema's digest and 5 of the canonical form's SHA-256.
    fn compare_format_1(&self, stored: &[u8]) -> Comparison {
        const MARKER: u8 = 0xc5;
        let (hash, end) = stored.split_at(32);
        let is_either_form = hash == self.canonical || self.sorted.is_some_and(|sorted| hash == sorted);
        let is_same = end[3..] == self.canonical[..5];
        if end[0] != MARKER || end == self.proto.rules_digest {
            self.conclude(is_either_form, end == self.proto.rules_digest)
        } else if end[1..3] == self.proto.schema_digest[..2] {
            self.conclude(is_same, true)
        } else {
            self.conclude(is_same || is_either_form && !self.proto.hides_members, false)
        }
    }

    fn conclude(&self, is_same: bool, has_same_rules: bool) -> Comparison {
        match (is_same, has_same_rules && !self.is_opaque) {
            (true, _) => Comparison::Same,
            (false, true) => Comparison::Different,
            (false, false) => Comparison::Unverifiable,
        }
    }
}
