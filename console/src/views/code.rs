//! gRPC's status codes by their canonical names, which tonic does not have.

use tonic::Code;

/// In the order of their numbers.
pub const NAMES: [&str; 17] = [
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

/// Takes the name of any code but `OK`, in any case.
pub fn parse_error(text: &str) -> Option<Code> {
    (0..)
        .zip(NAMES)
        .skip(1)
        .find(|(_, name)| name.eq_ignore_ascii_case(text))
        .map(|(number, _)| Code::from_i32(number))
}
