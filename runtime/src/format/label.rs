//! A label as it is stored: a name and a value by which operators find a call.

use bytes::Bytes;

use super::cipher::{CLEAR_ENCODING, Cipher, ENCRYPTED_ENCODING};
use super::hash_parts;

/// How much of a value is kept for operators to read. All of it is hashed, so a longer one is still found, and only by itself.
const SHOWN_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: String,
    pub hash: [u8; 32],
    pub shown: Bytes,
}

impl Label {
    pub fn new(name: &str, value: &str) -> Self {
        let shown = &value.as_bytes()[..value.len().min(SHOWN_BYTES)];
        Self { name: name.to_owned(), hash: Self::hash(value), shown: Bytes::copy_from_slice(shown) }
    }

    /// The name is left out, so that a value can be found under any.
    fn hash(value: &str) -> [u8; 32] {
        hash_parts("onceward.label.v2", &[value.as_bytes()])
    }

    /// The label as the record with this id stores it, and what goes in its row's `index_key`.
    #[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
    pub fn to_stored(&self, cipher: &Cipher, record_id: &[u8; 32]) -> (Self, i64) {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = &cipher.keyring {
            let hash = keyring.index_hash(&self.hash);
            if let Some(shown) =
                keyring.encrypt(("labels.value", &[record_id, self.name.as_bytes(), &hash]), &self.shown)
            {
                return (Self { name: self.name.clone(), hash, shown }, keyring.index_check());
            }
        }
        (self.clone(), 0)
    }

    /// The value of a stored label, for an operator to read.
    pub fn value(self, cipher: &Cipher, record_id: &[u8; 32], index_key: i64) -> String {
        let encoding = if index_key == 0 { CLEAR_ENCODING } else { ENCRYPTED_ENCODING };
        match cipher.decrypt_raw(
            encoding,
            ("labels.value", &[record_id, self.name.as_bytes(), &self.hash]),
            self.shown,
        ) {
            Ok(value) => String::from_utf8_lossy(&value).into_owned(),
            Err(why) => why.stand_in().to_owned(),
        }
    }

    /// Each hash that `value` may be stored under, with its `index_key`. The last is the keyring's, if there is one.
    #[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
    pub fn stored_hashes(cipher: &Cipher, value: &str) -> Vec<([u8; 32], i64)> {
        let hash = Self::hash(value);
        #[cfg(feature = "encryption")]
        if let Some(keyring) = &cipher.keyring {
            return vec![(hash, 0), (keyring.index_hash(&hash), keyring.index_check())];
        }
        vec![(hash, 0)]
    }

    /// A name has no `=`, so that `name=value` reads in only one way.
    pub fn is_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    }
}

/// A label's name, the field numbers from the request down to its field, and that field's type.
pub type LabelField = (&'static str, &'static [u32], LabelType);

#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "these are protobuf's types")]
pub enum LabelType {
    String,
    Int32,
    Int64,
    Uint32,
    Uint64,
}
