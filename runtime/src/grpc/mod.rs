//! The gRPC server and client that generated code calls.

pub(crate) mod client;
#[cfg(feature = "crash-test")]
mod crash_test;
#[cfg(feature = "outbox")]
pub(crate) mod outbox;
pub(crate) mod server;
