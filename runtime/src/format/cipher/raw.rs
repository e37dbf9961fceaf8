//! Users' own bytes: an outbox call's payload, and a saved request and its context. Their row's `encoding` says how they are stored.

use bytes::Bytes;

use super::{Cipher, Place, Undecryptable};

/// A release that meets any other number leaves the row to one that knows it.
pub(crate) const CLEAR_ENCODING: i64 = 0;
pub(crate) const ENCRYPTED_ENCODING: i64 = 1;

#[cfg_attr(not(feature = "encryption"), expect(unused_variables, clippy::unused_self))]
impl Cipher {
    #[cfg(feature = "recovery")]
    pub fn has_keyring(&self) -> bool {
        #[cfg(feature = "encryption")]
        return self.keyring.is_some();
        #[cfg(not(feature = "encryption"))]
        false
    }

    /// Whether what this process stores is encrypted.
    pub fn encrypts(&self) -> bool {
        #[cfg(feature = "encryption")]
        return self.keyring.as_ref().is_some_and(|keyring| keyring.write_key().is_some());
        #[cfg(not(feature = "encryption"))]
        false
    }

    /// The `encoding` of what [`encrypt_raw`](Self::encrypt_raw) gives.
    pub fn encoding(&self) -> i64 {
        if self.encrypts() { ENCRYPTED_ENCODING } else { CLEAR_ENCODING }
    }

    pub fn encrypt_raw(&self, place: Place<'_>, value: &Bytes) -> Bytes {
        #[cfg(feature = "encryption")]
        if let Some(encrypted) = self.keyring.as_ref().and_then(|keyring| keyring.encrypt(place, value)) {
            return encrypted;
        }
        value.clone()
    }

    pub fn decrypt_raw(
        &self,
        encoding: i64,
        place: Place<'_>,
        stored: Bytes,
    ) -> Result<Bytes, Undecryptable> {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = self.keyring.as_ref().filter(|_| encoding == ENCRYPTED_ENCODING) {
            return keyring.decrypt(place, &stored);
        }
        if encoding == CLEAR_ENCODING { Ok(stored) } else { Err(Undecryptable::KeyMissing) }
    }
}
