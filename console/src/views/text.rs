//! Text as operators may safely be shown it.
//!
//! Callers choose keys, tenants, labels and much of the text of errors. Shown as they are, those could move a terminal's cursor, or
//! reorder a line there or on a page. So everything but printable characters is escaped.

use std::{fmt::Write, time::Duration};

/// Goes by Rust's own table, which leaves out the C0 and C1 controls, and format characters such as bidi overrides.
fn is_printable(c: char) -> bool {
    matches!(c, '\\' | '\'' | '"') || c.escape_debug().len() == 1
}

/// `text` on one line, with Rust's escapes for what is not printable.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_printable(c) { escaped.push(c) } else { escaped.extend(c.escape_debug()) }
    }
    escaped
}

/// Indented JSON, with JSON's escapes for what is not printable. `serde_json` escapes only the C0 controls.
pub fn escape_json(value: &serde_json::Value) -> String {
    let mut escaped = String::new();
    for c in format!("{value:#}").chars() {
        if c == '\n' || is_printable(c) {
            escaped.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    escaped
}

/// The two largest units of `duration`, such as `3h 20m`.
pub fn rounded(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, s) => format!("{s}s"),
        (0, 0, m, s) => format!("{m}m {s}s"),
        (0, h, m, _) => format!("{h}h {m}m"),
        (d, h, ..) => format!("{d}d {h}h"),
    }
}

/// `count` with its thousands set apart, as in `12,500`.
pub fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// `1 call` or `12,500 calls`.
pub fn calls(count: u64) -> String {
    format!("{} call{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Reads a duration such as `1h 30m`. The limits keep `humantime` from the end of its range, where it can panic.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.len() > 64 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 9) {
        return Err("it is too long".into());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}
