//! The stored result of a step or of `once` reads only as the kind that it was stored as, and damage makes it unreadable.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::{__private::parsers::stored_result, Json};
use prost::Message;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The tag of the field that gives the kind, and three of the kinds. The runtime's copies cannot vouch for themselves.
const KIND_TAG: [u8; 3] = [0xc0, 0xa3, 0x09];
const I64: u8 = 5;
const STRING: u8 = 10;
const JSON: u8 = 12;

fn read(stored: &[u8]) -> (Option<i64>, Option<String>, Option<Value>) {
    let json = stored_result(stored.to_vec()).map(|Json(value)| value);
    (stored_result(stored.to_vec()), stored_result(stored.to_vec()), json)
}

/// A fuzzer cannot guess a checksum.
fn seal(payload: &[u8]) -> Vec<u8> {
    [&[1], &Sha256::digest(payload)[..4], payload].concat()
}

fuzz_target!(|bytes: &[u8]| {
    drop((read(bytes), read(&seal(bytes))));

    let Some((&[kind, place, damage], value)) = bytes.split_first_chunk() else { return };
    let mut stored = seal(&[&KIND_TAG[..], &[kind], value].concat());
    let text = Vec::<u8>::decode(value).ok().filter(|_| kind == JSON);
    let expected = (
        i64::decode(value).ok().filter(|_| kind == I64),
        String::decode(value).ok().filter(|_| kind == STRING),
        text.and_then(|text| serde_json::from_slice(&text).ok()),
    );
    assert_eq!(read(&stored), expected);

    let place = usize::from(place) % stored.len();
    stored[place] ^= damage.max(1);
    assert_eq!(read(&stored), (None, None, None), "damage at byte {place} went unnoticed");
});
