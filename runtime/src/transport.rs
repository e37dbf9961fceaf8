//! Telling the errors that tonic makes up from the answers of a service.
//!
//! When a reply is cut short, is too large, or is a proxy's error page, tonic reports a `Status` with
//! no source, which looks just like one that a handler sent. Only its text differs, so that is what is
//! matched here. The tests provoke each of these from tonic itself.

use tonic::Status;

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
    pub(crate) fn of(status: &Status) -> Option<Self> {
        const TRUNCATED: [&str; 3] = [
            "Unexpected EOF decoding stream",
            "Missing response message",
            "protocol error: missing grpc-status trailer",
        ];
        const UNREADABLE: [&str; 7] = [
            "grpc-status header missing",
            "protocol error: received message",
            "h2 protocol error",
            "Error, decoded message length too large",
            "Error, encoded message length too large",
            "Error decompressing",
            "failed to decode Protobuf message",
        ];
        let message = status.message();
        let starts_with = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
        if starts_with(&TRUNCATED) {
            Some(Self::Truncated)
        } else if !starts_with(&UNREADABLE) {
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
