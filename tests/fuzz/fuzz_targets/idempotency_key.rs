//! The HTTP header `Idempotency-Key`: any value gives a key within the limits or is refused, and a key means the same in quotes.

#![no_main]

use axum_core::extract::FromRequestParts;
use futures_util::FutureExt;
use libfuzzer_sys::fuzz_target;
use onceward::http::IdempotencyKey;

fn key_of(value: &[u8]) -> Option<String> {
    let (mut parts, ()) =
        http::Request::builder().header("idempotency-key", value).body(()).ok()?.into_parts();
    IdempotencyKey::from_request_parts(&mut parts, &()).now_or_never().unwrap().ok().map(String::from)
}

fuzz_target!(|value: &[u8]| {
    let Some(key) = key_of(value) else { return };
    assert!(
        (1..=255).contains(&key.len()) && key.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "{key:?}"
    );
    let quoted = format!("\"{}\"", key.replace('\\', r"\\").replace('"', "\\\""));
    assert_eq!(key_of(quoted.as_bytes()), Some(key));
});
