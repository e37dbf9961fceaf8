//! `grpc-timeout` is read as gRPC defines it, and what tonic writes is read back.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use onceward::__private::parsers::parse_timeout;

const UNITS: [(u8, u128); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

/// One to eight digits and a unit. tonic also takes a plus sign for a digit, and its timer must
/// never run without ours.
fn nanoseconds(value: &[u8]) -> Option<u128> {
    let (unit, number) = value.split_last()?;
    let (_, scale) = UNITS.into_iter().find(|(name, _)| name == unit)?;
    let digits = number.strip_prefix(b"+").unwrap_or(number);
    (number.len() <= 8 && !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| scale * digits.iter().fold(0, |count, digit| count * 10 + u128::from(digit - b'0')))
}

fuzz_target!(|value: &[u8]| {
    let timeout = parse_timeout(value);
    assert_eq!(timeout.as_ref().map(Duration::as_nanos), nanoseconds(value));

    if let Some(timeout) = timeout {
        let mut request = tonic::Request::new(());
        request.set_timeout(timeout);
        assert_eq!(parse_timeout(request.metadata().get("grpc-timeout").unwrap().as_bytes()), Some(timeout));
    }
});
