//! Long-running operations, as [AIP-151](https://google.aip.dev/151) describes them: the messages of `google.longrunning`, and its server.
//!
//! A method with the option `operation` is a reserve method with `recovery` whose caller need not wait. Its handler returns the
//! method's `response_type`, and the caller gets an [`Operation`] when the call ends or first waits, or after a second. One
//! `OperationsServer`, from `Runtime::operations`, lets callers poll, list, cancel and delete the operations of every service.
//!
//! ```proto
//! rpc CreateBooking(CreateBookingRequest) returns (google.longrunning.Operation) {
//!   option (google.longrunning.operation_info) = { response_type: "Booking" metadata_type: "BookingProgress" };
//!   option (onceward.v1.method).operation = {};
//! }
//! ```
//!
//! Generated code uses the messages here, unless your include paths have a `google/longrunning/operations.proto` of their own.

#[cfg(feature = "longrunning")]
mod listing;
mod messages;
#[cfg(feature = "longrunning")]
pub mod methods;
#[cfg(feature = "longrunning")]
mod server;
#[cfg(feature = "longrunning")]
mod service;
#[cfg(feature = "longrunning")]
pub(crate) mod start;
#[cfg(feature = "longrunning")]
mod view;

pub use tonic_types::pb::Status;

pub use self::messages::{
    CancelOperationRequest, DeleteOperationRequest, GetOperationRequest, ListOperationsRequest,
    ListOperationsResponse, Operation, WaitOperationRequest, operation,
};
#[cfg(feature = "longrunning")]
pub use self::server::OperationsServer;

/// For the fuzzers.
#[cfg(feature = "longrunning")]
pub(crate) mod parsers {
    use super::{ListOperationsRequest, listing::Listing, view};

    /// The name as the server would write it.
    pub fn operation_name(name: &str) -> Option<String> {
        view::parse_name(name).ok().map(view::name_of)
    }

    /// The request's filter on `done`, and the id that its page begins below.
    pub fn listing(request: &ListOperationsRequest) -> Option<(Option<bool>, [u8; 16])> {
        Listing::parse(request, [0; 32]).ok().map(|listing| (listing.done, listing.before))
    }
}
