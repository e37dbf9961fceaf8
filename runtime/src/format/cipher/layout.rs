//! The bytes of an encrypted value, and what they tell without a key.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 1 | [`ENCRYPTED`] |
//! | 12 | the key's name, padded with spaces |
//! | 3 | the key's check value, which tells two keys of one name apart |
//! | 1 | for an outcome its gRPC code, so that it can be erased without the key; otherwise zero |
//! | 24 | a random nonce |
//! | the rest | the XChaCha20-Poly1305 ciphertext, and its tag of 16 bytes |
//!
//! The associated data is the first 17 bytes, and a SHA-256 of the value's [`Place`](super::Place).

use tonic::Code;

use super::ENCRYPTED;

pub(crate) const NAME_BYTES: usize = 12;
pub(crate) const KEY_ID_BYTES: usize = NAME_BYTES + 3;
pub(crate) const HEADER_BYTES: usize = 1 + KEY_ID_BYTES + 1;

/// How much longer a value is once it is encrypted.
#[cfg(feature = "encryption")]
pub(crate) const OVERHEAD: usize = HEADER_BYTES + 24 + 16;

/// A key's name and its check value.
#[cfg(feature = "encryption")]
pub(crate) type KeyId = [u8; KEY_ID_BYTES];

/// Whether a value in a format of ours holds data in clear. A marker holds none.
#[cfg(feature = "encryption")]
pub(crate) fn is_clear_payload(value: &[u8]) -> bool {
    !matches!(value, [] | [0 | ENCRYPTED, ..])
}

/// The key that a value is encrypted with, from its header. `None` if it has no such header.
#[cfg(feature = "encryption")]
pub(crate) fn key_of(stored: &[u8]) -> Option<KeyId> {
    stored.strip_prefix(&[ENCRYPTED])?.first_chunk().copied()
}

/// How a call ended, from the first [`HEADER_BYTES`] of its outcome, encrypted or not. `None` for a format that is not ours.
pub(crate) fn code_of_outcome(head: &[u8]) -> Option<Code> {
    let number = match head {
        [ENCRYPTED, ..] => *head.get(HEADER_BYTES - 1)?,
        // After the version and the checksum, only an error has field 1.
        [1, _, _, _, _, 0x08, code, ..] => *code,
        [1, _, _, _, _, ..] => 0,
        _ => return None,
    };
    Some(Code::from(i32::from(number)))
}
