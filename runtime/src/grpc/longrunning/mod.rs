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
//!
//! # Starting
//!
//! - A first step that calls `forbid_cancel`, or any first step on SQLite, delays that answer until it ends.
//! - A client fault before any step is the rpc's own error, and frees the key. If anyone has been shown the operation, it goes in `Operation.error`.
//! - **After a step or a wait, turn the work down with `Error::compensate`.** A plain client fault parks the operation, since part of it has been done.
//!   Any other error is resumed. A parked operation is not done.
//! - **The method's `timeout` bounds each attempt,** and is 30 s by default. An attempt that has stored a new step does not count towards
//!   `max_attempts`, but the next comes only after `recovery.after`, which is a minute. So raise the timeout for long work.
//! - A finished operation is kept for the retention period, which is 30 days by default.
//! - A dry run is done when it is answered, and has no name.
//! - A relay asks again until the operation is done, and makes a dead letter of one that has failed.
//!
//! # The service `Operations`
//!
//! Its calls meet the tenant, caller and authorize hooks. For a tonic client of it, write `tonic::include_proto!("google.longrunning")`.
//!
//! | Method | |
//! |---|---|
//! | Get | The name is `operations/` and 32 digits. Until the call has ended, `onceward calls show` takes those digits |
//! | Wait | answers when the operation is done, or after ten seconds at most |
//! | List | newest first, 100 at most. The filter is `done = true` or `done = false`. A page may be short, so go on until the token is empty |
//! | Cancel | cancels the call, at a wait, before a `remote`, or just after a step that has reported progress. It is `FAILED_PRECONDITION` if that is forbidden |
//! | Delete | hides the operation. It does not cancel it, and the key stays used |
//!
//! If Google adds a field to one of these messages, a later release may too. So build them with `..Default::default()`.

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
