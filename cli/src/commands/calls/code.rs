//! gRPC's status codes by their canonical names, which tonic does not have.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tonic::Code;

/// In the order of their numbers.
const NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub fn name(code: Code) -> &'static str {
    NAMES[code as usize]
}

/// Takes the name of any code but `OK`.
pub fn error_parser() -> impl TypedValueParser<Value = Code> {
    PossibleValuesParser::new(&NAMES[1..]).map(|given| {
        let found = (0..).zip(NAMES).find(|(_, name)| name.eq_ignore_ascii_case(&given));
        found.map_or(Code::Unknown, |(number, _)| Code::from_i32(number))
    })
}
