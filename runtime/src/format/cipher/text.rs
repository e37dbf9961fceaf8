//! Encrypted texts, for a text column and for the log. Each is an encrypted value in base64, with a prefix in place of its first byte.

use std::sync::{Arc, Weak};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD as BASE64};

use super::layout::{self, KEY_ID_BYTES, KeyId};
use super::{ENCRYPTED, Keyring, Place, Undecryptable};
use crate::base::private_text::{self, Encrypt};

/// How many of a stored text's first characters name its key.
pub(crate) const TEXT_HEADER_CHARS: usize = 1 + KEY_ID_BYTES / 3 * 4;

const LOG: Place<'_> = ("log", &[]);
const LOG_PREFIX: &str = "onceward-encrypted:";

/// The key that a text is encrypted with, from its first [`TEXT_HEADER_CHARS`].
pub(crate) fn key_of_text(head: &str) -> Option<KeyId> {
    layout::key_of(&decode(head.strip_prefix(char::from(ENCRYPTED))?)?)
}

fn decode(digits: &str) -> Option<Vec<u8>> {
    let mut stored = vec![ENCRYPTED];
    BASE64.decode_vec(digits, &mut stored).ok().map(|()| stored)
}

impl Keyring {
    /// `None` if it writes in clear.
    pub(crate) fn encrypt_text(&self, place: Place<'_>, text: &str) -> Option<String> {
        Some(format!("{}{}", char::from(ENCRYPTED), self.encrypt_to_digits(place, text)?))
    }

    pub(crate) fn decrypt_text(&self, place: Place<'_>, stored: &str) -> Result<String, Undecryptable> {
        self.decrypt_digits(place, stored.strip_prefix(char::from(ENCRYPTED)).ok_or(Undecryptable::Damaged)?)
    }

    fn encrypt_to_digits(&self, place: Place<'_>, text: &str) -> Option<String> {
        Some(BASE64.encode(&self.encrypt(place, text.as_bytes())?[1..]))
    }

    fn decrypt_digits(&self, place: Place<'_>, digits: &str) -> Result<String, Undecryptable> {
        let clear = self.decrypt(place, &decode(digits).ok_or(Undecryptable::Damaged)?)?;
        Ok(String::from_utf8_lossy(&clear).into_owned())
    }

    /// Has this process log errors' texts encrypted, for as long as a runtime has this keyring.
    pub(crate) fn encrypt_log(self: &Arc<Self>) {
        private_text::register(Arc::downgrade(self) as Weak<dyn Encrypt>);
    }

    /// Gives a part of a log with each `onceward-encrypted:…` in it decrypted, if this keyring has its key.
    ///
    /// While a runtime encrypts, that is how it logs the text of a handler's error or a receiver's, which may quote users' data.
    /// The text is given as within a JSON string, so that it cannot end its field or its line.
    pub fn decrypt_log(&self, log: &str) -> String {
        let mut parts = log.split(LOG_PREFIX);
        let mut decrypted = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '+' || c == '/');
            match self.decrypt_digits(LOG, &part[..part.len() - rest.len()]) {
                Ok(text) => decrypted.extend(text.chars().map(escaped).chain([rest.to_owned()])),
                Err(_) => decrypted.extend([LOG_PREFIX, part]),
            }
        }
        decrypted
    }
}

fn escaped(c: char) -> String {
    match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        c if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    }
}

impl Encrypt for Keyring {
    fn for_log(&self, text: &str) -> Option<String> {
        Some(format!("{LOG_PREFIX}{}", self.encrypt_to_digits(LOG, text)?))
    }
}
