//! The ids and cursors that users store or paste: any text parses or is refused, and what parses prints as itself.

#![no_main]

use std::{fmt::Debug, str::FromStr};

use libfuzzer_sys::fuzz_target;
use onceward::OutgoingId;
use onceward::admin::{CallId, Cursor, Seen};

fn printed<T: FromStr<Err: Debug> + ToString + PartialEq + Debug>(text: &str) -> Option<String> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value.to_string())
}

fuzz_target!(|text: &str| {
    let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let expected = |lengths: &[usize]| (is_hex && lengths.contains(&text.len())).then(|| text.to_lowercase());
    assert_eq!(printed::<CallId>(text), expected(&[32, 64]));
    assert_eq!(printed::<Cursor>(text), expected(&[80]));
    printed::<OutgoingId>(text);
    printed::<Seen>(text);
});
