//! All that is particular to gRPC: what the proto says of a method, where a request's key and
//! fingerprint come from, and the server and the client that generated code calls.

pub(crate) mod client;
mod crash_test;
pub(crate) mod fingerprint;
pub(crate) mod header;
mod key;
#[cfg(feature = "outbox")]
pub(crate) mod outbox;
pub(crate) mod plan;
pub(crate) mod server;
pub(crate) mod spec;

/// Keeps users from implementing our extension traits.
pub trait Sealed {}

impl<T> Sealed for tonic::Request<T> {}
impl<T> Sealed for tonic::Response<T> {}
