//! Encrypting users' data on its way to a database or a store, and decrypting it on its way back.
//!
//! That happens in the statements and in a wrapper around the store. So the layers above see values in clear, but for one that
//! this process has no key for. They tell such a value by its first byte, and refuse their call in a way that can be retried.
//!
//! A value is bound to a [`Place`], and does not decrypt in any other. There are three kinds of value:
//!
//! - One in a format of ours, such as an outcome, says with its first byte whether it is encrypted.
//! - So does a text, since a text in clear is stored without that character.
//! - Users' own bytes may begin with anything, so their row has a column that says it.

#[cfg(feature = "encryption")]
mod keyring;
#[cfg(feature = "encryption")]
mod keyring_text;
#[cfg(any(feature = "encryption", feature = "admin", feature = "redis"))]
pub(crate) mod layout;
#[cfg(feature = "outbox")]
mod raw;
#[cfg(all(test, feature = "encryption"))]
mod tests;
#[cfg(feature = "encryption")]
mod text;

use bytes::Bytes;

#[cfg(feature = "encryption")]
pub use self::keyring::Keyring;
#[cfg(all(feature = "encryption", any(feature = "admin", feature = "redis")))]
pub(crate) use self::keyring::name_of;
#[cfg(feature = "admin")]
pub(crate) use self::raw::{CLEAR_ENCODING, ENCRYPTED_ENCODING};
#[cfg(all(feature = "encryption", feature = "admin"))]
pub(crate) use self::text::{TEXT_HEADER_CHARS, key_of_text};

/// The first byte of an encrypted value. No format of ours has this version.
pub(crate) const ENCRYPTED: u8 = 0x10;

/// Where a value is stored: its column as `table.column`, and the parts of its row's primary key. Stored values are bound to these
/// very names, whatever the engine or the store.
pub(crate) type Place<'a> = (&'a str, &'a [&'a [u8]]);

/// Why a stored value cannot be decrypted.
#[cfg(any(feature = "encryption", feature = "outbox"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecryptable {
    /// Another replica may have the key, or be of a release that knows the encoding.
    KeyMissing,
    /// It has been changed, or moved from another place.
    Damaged,
}

/// A runtime's keyring, if it has one. Without one it changes nothing.
#[derive(Clone, Default)]
pub(crate) struct Cipher {
    #[cfg(feature = "encryption")]
    pub keyring: Option<std::sync::Arc<Keyring>>,
}

#[cfg_attr(not(feature = "encryption"), expect(unused_variables, clippy::unused_self))]
impl Cipher {
    /// For a value in a format of ours. It leaves one that is encrypted already, and a marker, which has the version zero.
    pub fn encrypt(&self, place: Place<'_>, value: &Bytes) -> Bytes {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = self.keyring.as_ref().filter(|_| layout::is_clear_payload(value)) {
            return keyring.encrypt(place, value).unwrap_or_else(|| value.clone());
        }
        value.clone()
    }

    /// A value whose key is missing stays as it is. A damaged one becomes empty, which no format of ours can read.
    pub fn decrypt(&self, place: Place<'_>, stored: Bytes) -> Bytes {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = self.keyring.as_ref().filter(|_| stored.starts_with(&[ENCRYPTED])) {
            return match keyring.decrypt(place, &stored) {
                Ok(clear) => clear,
                Err(Undecryptable::KeyMissing) => stored,
                Err(Undecryptable::Damaged) => Bytes::new(),
            };
        }
        stored
    }

    /// For a text that has been through [`stored_error`](crate::base::stored_error).
    pub fn encrypt_text(&self, place: Place<'_>, text: String) -> String {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = self.keyring.as_ref().filter(|_| !text.is_empty()) {
            return keyring.encrypt_text(place, &text).unwrap_or(text);
        }
        text
    }

    /// Texts are for operators alone, so one that cannot be decrypted gives way to a word on why.
    #[cfg(any(feature = "encryption", feature = "outbox"))]
    pub fn decrypt_text(&self, place: Place<'_>, stored: String) -> String {
        if !stored.as_bytes().starts_with(&[ENCRYPTED]) {
            return stored;
        }
        #[cfg(feature = "encryption")]
        if let Some(keyring) = &self.keyring {
            return keyring.decrypt_text(place, &stored).unwrap_or_else(|why| why.stand_in().to_owned());
        }
        Undecryptable::KeyMissing.stand_in().to_owned()
    }
}

#[cfg(any(feature = "encryption", feature = "outbox"))]
impl Undecryptable {
    /// What an operator is shown in place of the value.
    pub fn stand_in(self) -> &'static str {
        match self {
            Self::KeyMissing => "(encrypted)",
            Self::Damaged => "(damaged)",
        }
    }
}
