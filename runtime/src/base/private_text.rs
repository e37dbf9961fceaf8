//! Keeping errors' texts, which may quote users' data, out of the log of a process that encrypts.
//!
//! An error is logged wherever a user's code turns it into a status, on any thread, and nothing there leads to a runtime. The log
//! is the whole process's, so the keyrings for it are too.

use std::sync::{Mutex, Weak};

use super::lock;

pub(crate) trait Encrypt: Send + Sync {
    /// `None` if it writes in clear.
    fn for_log(&self, text: &str) -> Option<String>;
}

static KEYRINGS: Mutex<Vec<Weak<dyn Encrypt>>> = Mutex::new(Vec::new());

pub(crate) fn register(keyring: Weak<dyn Encrypt>) {
    let mut keyrings = lock(&KEYRINGS);
    keyrings.retain(|keyring| keyring.strong_count() > 0);
    keyrings.push(keyring);
}

/// `text` under the newest keyring that is in use and has a key to write with, if there is one.
pub(super) fn encrypt(text: &str) -> Option<String> {
    let keyrings: Vec<_> = lock(&KEYRINGS).iter().filter_map(Weak::upgrade).collect();
    keyrings.iter().rev().find_map(|keyring| keyring.for_log(text))
}
