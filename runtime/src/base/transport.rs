//! Telling the errors that tonic makes up from the answers of a service.
//!
//! When a reply is cut short, is too large, or is a proxy's error page, tonic reports a `Status` with
//! no source, which looks just like one that a handler sent. Only its text differs, so that is
//! matched here, with the codes that it comes under. The tests provoke each of these from tonic itself.

use tonic::{Code, Status};

/// Why no answer of the service's was read. Either way, the service may have acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransportError {
    /// A proxy says that it cannot reach the service just now: HTTP 429, 502, 503 or 504.
    Outage,
    /// The reply ended before its message or its status.
    Truncated,
    /// Another attempt would fare no better, as with a message that is too large, or HTTP 403.
    Lasting,
}

impl TransportError {
    pub fn of(status: &Status) -> Option<Self> {
        use Code::{
            Cancelled, Internal, OutOfRange, PermissionDenied, ResourceExhausted, Unauthenticated,
            Unavailable, Unimplemented, Unknown,
        };

        const TRUNCATED: &[(&str, &[Code])] = &[
            ("Unexpected EOF decoding stream", &[Internal]),
            ("Missing response message", &[Internal]),
            ("protocol error: missing grpc-status trailer", &[Unknown]),
        ];
        const UNREADABLE: &[(&str, &[Code])] = &[
            (
                "grpc-status header missing",
                &[Internal, Unauthenticated, PermissionDenied, Unimplemented, Unavailable, Unknown],
            ),
            ("protocol error: received message", &[Internal, Unavailable]),
            (
                "h2 protocol error",
                &[Internal, Unavailable, Cancelled, ResourceExhausted, PermissionDenied, Unknown],
            ),
            ("Error, decoded message length too large", &[OutOfRange]),
            ("Error, encoded message length too large", &[OutOfRange]),
            ("Error decompressing", &[Internal, ResourceExhausted]),
            // Any of prost's errors begins so, and a handler may quote one in an answer of its own.
            ("failed to decode Protobuf message", &[Internal]),
        ];
        let message = status.message();
        let is_among = |errors: &[(&str, &[Code])]| {
            errors.iter().any(|(start, codes)| message.starts_with(start) && codes.contains(&status.code()))
        };
        if is_among(TRUNCATED) {
            Some(Self::Truncated)
        } else if !is_among(UNREADABLE) {
            None
        } else if let Some("429" | "502" | "503" | "504") = http_status(message) {
            Some(Self::Outage)
        } else {
            Some(Self::Lasting)
        }
    }
}

/// tonic words it one way if the response had a body, and another if not.
fn http_status(message: &str) -> Option<&str> {
    let (_, rest) =
        message.split_once("response with status: ").or(message.split_once("HTTP status code "))?;
    rest.get(..3)
}
