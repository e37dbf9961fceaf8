//! The keys, and the one place where they are used.

use std::fmt;

use bytes::Bytes;
use chacha20poly1305::aead::{AeadInOut, Generate};
use chacha20poly1305::{KeyInit, Tag, XChaCha20Poly1305, XNonce};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::layout::{self, HEADER_BYTES, KEY_ID_BYTES, KeyId, NAME_BYTES, OVERHEAD};
use super::{ENCRYPTED, Place, Undecryptable};
use crate::base::InvalidSetting;
use crate::format::hash_parts;

/// The words that a keyring's text has in the place of a key's name.
const RESERVED: [&str; 3] = ["index", "write", "clear"];

/// The keys with which a runtime [encrypts](crate::RuntimeBuilder::encrypt) what it stores. It writes with one key and reads with
/// all, so that every replica can have a new key before any uses it.
///
/// Each key is 32 random bytes. One more, the *index key*, hashes labels' values so that they can be searched, and never changes.
///
/// A keyring is usually a text, from [a file](Self::from_file) or from the environment. Its entries are on lines of their own or
/// between commas, and each key is in base64, as `openssl rand -base64 32` prints one:
///
/// ```
/// let keyring: onceward::Keyring = "
///     index   = l2Z7nDc0PPlJ1dE1S7uMx0yXqkq3o8m5T6f9HhVbW4A=
///     2027-01 = 8Jq0m3xW1vYb5nT2cR7kLp9sD4fG6hZaE0uI3oQwNyM=
///     write   = 2027-01
/// ".parse()?;
/// # Ok::<_, onceward::InvalidSetting>(())
/// ```
///
/// Neither `Debug` nor any error shows a key, and the keys are overwritten when it is dropped.
#[derive(Clone)]
#[must_use]
pub struct Keyring {
    index: Secret,
    keys: Vec<(KeyId, Secret)>,
    writes: Writes,
}

/// It is boxed, so that moving a keyring leaves no copy behind.
type Secret = Box<Zeroizing<[u8; 32]>>;

#[derive(Clone, Copy)]
enum Writes {
    Undecided,
    InClear,
    /// The key at this place in the list.
    With(usize),
}

impl Keyring {
    /// A keyring with only its index key. It needs a [`key`](Self::key), and [`write_with`](Self::write_with).
    ///
    /// # Errors
    ///
    /// Unless `index_key` has 32 bytes.
    pub fn new(index_key: &[u8]) -> Result<Self, InvalidSetting> {
        Ok(Self { index: secret("the index key", index_key)?, keys: Vec::new(), writes: Writes::Undecided })
    }

    /// Adds a key to read with. Its name is stored with each payload, so it cannot change while any is under the key.
    ///
    /// # Errors
    ///
    /// Unless `key` has 32 bytes, and `name` is 1 to 12 ASCII letters, digits, `_`, `.` and `-`. Or if the keyring has either already.
    pub fn key(mut self, name: &str, key: &[u8]) -> Result<Self, InvalidSetting> {
        check_name(name)?;
        let key = secret(&format!("the key `{name}`"), key)?;
        if self.position(name).is_some() {
            return Err(InvalidSetting(format!("the keyring has two keys named `{name}`")));
        } else if key == self.index || self.keys.iter().any(|(_, other)| *other == key) {
            return Err(InvalidSetting(format!(
                "the key `{name}` is a copy of another in the keyring: make a new one"
            )));
        }
        let mut id = [b' '; KEY_ID_BYTES];
        id[..name.len()].copy_from_slice(name.as_bytes());
        // A key's check value is, as usual, the start of what it makes of a fixed input.
        let check = encrypt_in_place(&key, &XNonce::default(), &[], &mut []);
        id[NAME_BYTES..].copy_from_slice(&check[..KEY_ID_BYTES - NAME_BYTES]);
        self.keys.push((id, key));
        Ok(self)
    }

    /// Encrypts with the key of this name. Deploy that only once every replica can read with it.
    ///
    /// # Errors
    ///
    /// If the keyring has no such key.
    pub fn write_with(self, name: &str) -> Result<Self, InvalidSetting> {
        check_name(name)?;
        let missing =
            || InvalidSetting(format!("the keyring is to write with `{name}`, and has no key of that name"));
        Ok(Self { writes: Writes::With(self.position(name).ok_or_else(missing)?), ..self })
    }

    /// **Encrypts nothing**, and only reads with its keys. That is the first of the two deploys which switch encryption on for a
    /// service that is running. In a keyring's text it is `write = clear`.
    pub fn write_in_clear(self) -> Self {
        Self { writes: Writes::InClear, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        let fix = "the keyring has no key to write with: name one, with `write = NAME` in its text or with `.write_with(..)`";
        if matches!(self.writes, Writes::Undecided) { Err(InvalidSetting(fix.to_owned())) } else { Ok(()) }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.keys.iter().position(|(id, _)| name_of(id) == name)
    }

    pub(crate) fn key_ids(&self) -> impl Iterator<Item = KeyId> {
        self.keys.iter().map(|(id, _)| *id)
    }

    /// `None` if it writes in clear.
    pub(crate) fn write_key(&self) -> Option<KeyId> {
        self.writer().map(|(id, _)| *id)
    }

    fn writer(&self) -> Option<&(KeyId, Secret)> {
        if let Writes::With(position) = self.writes { self.keys.get(position) } else { None }
    }

    /// `None` if it writes in clear.
    pub(crate) fn encrypt(&self, place: Place<'_>, clear: &[u8]) -> Option<Bytes> {
        let ((id, key), nonce) = (self.writer()?, XNonce::generate());
        let code = layout::code_of_outcome(clear).filter(|_| place.0 == "records.outcome");
        let mut stored = Vec::with_capacity(clear.len() + OVERHEAD);
        for part in [&[ENCRYPTED][..], id, &[code.map_or(0, |code| code as u8)], &nonce, clear] {
            stored.extend_from_slice(part);
        }
        let associated = associated_data(&stored[..HEADER_BYTES], place);
        let tag = encrypt_in_place(key, &nonce, &associated, &mut stored[HEADER_BYTES + nonce.len()..]);
        stored.extend_from_slice(&tag);
        Some(stored.into())
    }

    pub(crate) fn decrypt(&self, place: Place<'_>, stored: &[u8]) -> Result<Bytes, Undecryptable> {
        let parts = || {
            let (header, rest) = stored.split_first_chunk::<HEADER_BYTES>()?;
            let (nonce, rest) = rest.split_first_chunk::<24>()?;
            let (ciphertext, tag) = rest.split_last_chunk::<16>()?;
            Some((layout::key_of(header)?, header, nonce, ciphertext, tag))
        };
        let (id, header, nonce, ciphertext, tag) = parts().ok_or(Undecryptable::Damaged)?;
        let (_, key) = self.keys.iter().find(|(known, _)| *known == id).ok_or(Undecryptable::KeyMissing)?;
        let (mut clear, associated) = (ciphertext.to_vec(), associated_data(header, place));
        aead(key)
            .decrypt_inout_detached(nonce.into(), &associated, clear.as_mut_slice().into(), tag.into())
            .map_or(Err(Undecryptable::Damaged), |()| Ok(clear.into()))
    }

    /// The HMAC-SHA-256 of `hash` under the index key. Without that key, no guess can be checked against it.
    pub(crate) fn index_hash(&self, hash: &[u8]) -> [u8; 32] {
        let hmac = Hmac::<Sha256>::new_from_slice(&self.index[..]).expect("HMAC takes a key of any size");
        hmac.chain_update(hash).finalize().into_bytes().into()
    }

    /// The index key's check value, which is never zero.
    pub(crate) fn index_check(&self) -> i64 {
        let [a, b, c, d, ..] = self.index_hash(&[]);
        i64::from(u32::from_be_bytes([a, b, c, d])) + 1
    }
}

/// The id may be a damaged value's.
pub(crate) fn name_of(id: &KeyId) -> String {
    id[..NAME_BYTES].trim_ascii_end().escape_ascii().to_string()
}

/// The error does not quote what is not a name, since that may be a key in the wrong place.
fn check_name(name: &str) -> Result<(), InvalidSetting> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    let is_reserved = RESERVED.iter().any(|word| name.eq_ignore_ascii_case(word));
    if (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) && !is_reserved {
        return Ok(());
    }
    let rule = "a key's name must be 1 to 12 ASCII letters, digits, `_`, `.` and `-`, and not `index`, `write` or `clear`";
    Err(InvalidSetting(rule.to_owned()))
}

fn secret(what: &str, bytes: &[u8]) -> Result<Secret, InvalidSetting> {
    let mut secret = Secret::default();
    if bytes.len() != secret.len() {
        let size = bytes.len();
        return Err(InvalidSetting(format!(
            "{what} has {size} bytes, and must have 32: make one with `openssl rand -base64 32`"
        )));
    }
    secret.copy_from_slice(bytes);
    Ok(secret)
}

fn aead(key: &[u8; 32]) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(key.into())
}

fn encrypt_in_place(key: &[u8; 32], nonce: &XNonce, associated: &[u8], buffer: &mut [u8]) -> Tag {
    aead(key).encrypt_inout_detached(nonce, associated, buffer.into()).expect("no value has 256 GiB")
}

fn associated_data(header: &[u8], (column, row): Place<'_>) -> Vec<u8> {
    [header, &hash_parts(column, row)].concat()
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring")
            .field("keys", &self.key_ids().map(|id| name_of(&id)).collect::<Vec<_>>())
            .field("writes_with", &self.write_key().map(|id| name_of(&id)))
            .finish_non_exhaustive()
    }
}
