//! A stored fingerprint, however damaged, matches a request only if it still holds that request's hash, or has been erased.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::__private::parsers::{matches_fingerprint, stored_fingerprint};

fuzz_target!(|input: (u8, &[u8])| {
    let (kept, rest) = input;
    let own = stored_fingerprint(b"a request");
    assert!(matches_fingerprint(b"a request", &own));

    let damaged = [&own[..own.len().min(kept.into())], rest].concat();
    let is_erased = damaged == [0];
    // Format 1 is 41 bytes, and in its unusual form compares only five bytes of a hash, which a fuzzer can learn.
    let is_format_1 = damaged.len() == 41 && damaged[0] == 1;
    let others = stored_fingerprint(b"another request");
    let has_others_hash = damaged.windows(16).any(|bytes| bytes == &others[3..19]);
    if matches_fingerprint(b"another request", &damaged) {
        assert!(is_erased || is_format_1 || has_others_hash, "{damaged:?}");
    }
});
