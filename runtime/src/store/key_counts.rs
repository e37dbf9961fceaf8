//! Counting stored payloads by their key, and moving them to another, in the database or in Redis.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::format::cipher::layout::{self, KeyId};
use crate::format::cipher::{ENCRYPTED, Keyring, name_of};

/// How many stored payloads are under one key, or in clear.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyCount {
    /// The key's name, or `None` for what is in clear.
    pub key: Option<String>,
    /// Each reply, fingerprint, step result, text and so on is one, even if it has expired.
    pub payloads: u64,
    /// Whether they can be read with the keyring. A key of the same name and other bytes does not do.
    pub is_readable: bool,
    /// Whether the keyring writes new payloads so.
    pub is_current: bool,
}

/// What a rekey has done. An old key can be retired once a count shows no payload under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rekeyed {
    /// The payloads that it has moved to the key that the keyring writes with.
    pub moved: u64,
    /// Those that a call was changing just then. Another run moves any that are still there.
    pub busy: u64,
    /// Those that it could not decrypt: the keyring lacks their key, or they are damaged.
    pub unreadable: u64,
}

impl AddAssign for Rekeyed {
    fn add_assign(&mut self, other: Self) {
        self.moved += other.moved;
        self.busy += other.busy;
        self.unreadable += other.unreadable;
    }
}

/// How one payload is stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    Clear,
    Key(KeyId),
}

impl Protection {
    /// For a payload that should be encrypted, and has no header that names a key.
    pub const UNKNOWN: Self = Self::Key(*b"?              ");

    /// From the start of a value in a format of ours. `None` if it holds no data.
    pub fn of(head: &[u8]) -> Option<Self> {
        if head.starts_with(&[ENCRYPTED]) {
            Some(Self::under(layout::key_of(head)))
        } else {
            layout::is_clear_payload(head).then_some(Self::Clear)
        }
    }

    pub fn under(key: Option<KeyId>) -> Self {
        key.map_or(Self::UNKNOWN, Self::Key)
    }

    /// How `keyring` writes.
    pub fn current(keyring: Option<&Keyring>) -> Self {
        keyring.and_then(Keyring::write_key).map_or(Self::Clear, Self::Key)
    }
}

#[derive(Default)]
pub(crate) struct Counter(BTreeMap<Protection, u64>);

impl Counter {
    pub fn add(&mut self, payloads: impl IntoIterator<Item = Protection>) {
        for protection in payloads {
            *self.0.entry(protection).or_default() += 1;
        }
    }

    /// What is in clear comes first, and then the keys by name. Each of the keyring's is there, even with no payload.
    pub fn into_counts(mut self, keyring: Option<&Keyring>) -> Vec<KeyCount> {
        let keys = keyring.into_iter().flat_map(Keyring::key_ids).map(Protection::Key);
        let readable: Vec<_> = keys.chain([Protection::Clear]).collect();
        for protection in &readable {
            self.0.entry(*protection).or_default();
        }
        let count = |(protection, payloads)| KeyCount {
            key: if let Protection::Key(id) = &protection { Some(name_of(id)) } else { None },
            payloads,
            is_readable: readable.contains(&protection),
            is_current: keyring.is_some() && protection == Protection::current(keyring),
        };
        self.0.into_iter().map(count).collect()
    }
}
