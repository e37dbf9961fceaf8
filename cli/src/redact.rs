//! Keeping a password or a key out of error messages when a URL or a keyring was typed where some other argument belongs.

use std::path::Path;

use clap::error::{ContextKind, ContextValue};
use onceward_console::views::text::escape;

const HIDDEN: &str = "<hidden>";

/// Whether `text` looks like a connection string, or like the part of one that has the password.
pub fn may_hold_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("://")
        || (text.contains(':') && text.contains('@'))
        || (text.contains('=') && (text.contains("pass") || text.contains("pwd")))
}

/// Whether `text` has what looks like 32 bytes in base64, as a part of a keyring does.
fn may_hold_key(text: &str) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    text.as_bytes().windows(44).any(|run| run[43] == b'=' && run[..43].iter().all(is_digit))
}

/// An argument as an error may quote it.
pub fn argument(text: &str) -> String {
    if may_hold_password(text) || may_hold_key(text) { HIDDEN.to_owned() } else { escape(text) }
}

/// A path as an error may quote it.
pub fn path(path: &Path) -> String {
    argument(&path.to_string_lossy())
}

/// Hides the arguments that clap would quote, if they may hold a password.
pub fn usage_error(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && argument(text) != *text
        {
            error.insert(kind, ContextValue::String(argument(text)));
            // A tip would quote it again.
            error.insert(ContextKind::Suggested, ContextValue::None);
        }
    }
    error
}
