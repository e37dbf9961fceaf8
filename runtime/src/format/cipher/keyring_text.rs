//! Reading a keyring from its text. No error quotes that text, since any part of it may be a key.

use std::{fs, path::Path, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use zeroize::Zeroizing;

use super::Keyring;
use crate::base::InvalidSetting;

struct Entry<'a> {
    line: usize,
    name: &'a str,
    value: &'a str,
}

impl Keyring {
    /// Reads a file that holds a keyring's text.
    ///
    /// # Errors
    ///
    /// If the file cannot be read as UTF-8, or is not a whole keyring.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, InvalidSetting> {
        // The path is left out too, in case the keyring itself was given in its place.
        let unreadable = |error| InvalidSetting(format!("the keyring's file cannot be read: {error}"));
        Zeroizing::new(fs::read_to_string(path).map_err(unreadable)?).parse()
    }
}

impl FromStr for Keyring {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let mut entries = entries(text)?;
        let mut take = |word: &str| {
            let mut found = entries.extract_if(.., |entry| entry.name.eq_ignore_ascii_case(word));
            match (found.next(), found.next()) {
                (_, Some(again)) => Err(again.mistake(&format!("`{word}` is given twice"))),
                (first, None) => Ok(first),
            }
        };
        let (index, write) = (take("index")?, take("write")?);
        let index = index
            .ok_or_else(|| InvalidSetting("the keyring has no index key: add `index = KEY`".to_owned()))?;
        let mut keyring = Self::new(&index.key()?).map_err(|error| index.mistake(&error.0))?;
        for entry in entries {
            keyring = keyring.key(entry.name, &entry.key()?).map_err(|error| entry.mistake(&error.0))?;
        }
        match write {
            None => keyring.check().map(|()| keyring),
            Some(write) if write.value.eq_ignore_ascii_case("clear") => Ok(keyring.write_in_clear()),
            Some(write) => keyring.write_with(write.value).map_err(|error| write.mistake(&error.0)),
        }
    }
}

fn entries(text: &str) -> Result<Vec<Entry<'_>>, InvalidSetting> {
    let mut entries = Vec::new();
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let before_comment = text.split('#').next().unwrap_or_default();
        for entry in before_comment.split([',', ';']).filter(|entry| !bare(entry).is_empty()) {
            let (name, value) = entry.split_once('=').unwrap_or_default();
            let entry = Entry { line, name: bare(name), value: bare(value) };
            if entry.value.is_empty() {
                return Err(entry.mistake("each entry must be `index = KEY`, `NAME = KEY` or `write = NAME`"));
            }
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// An env file may leave the quotes that a shell would remove.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'')
}

impl Entry<'_> {
    fn key(&self) -> Result<Zeroizing<Vec<u8>>, InvalidSetting> {
        let not_base64 = |_| self.mistake("a key must be in base64, as `openssl rand -base64 32` prints one");
        STANDARD.decode(self.value).map(Zeroizing::new).map_err(not_base64)
    }

    fn mistake(&self, what: &str) -> InvalidSetting {
        InvalidSetting(format!("line {} of the keyring: {what}", self.line))
    }
}
