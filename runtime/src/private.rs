//! What generated code calls. Nothing here is for people: it changes with `onceward-build`.

#![allow(missing_docs)]

pub use std::{future::Future, sync::Arc, time::Duration};

pub use async_trait::async_trait;
pub use futures_util::future::BoxFuture;
pub use onceward_macros::{
    expand_service, export_service, onceward_and_onceward_build_must_be_the_same_release,
};
pub use tonic::Code;

pub use crate::base::wire::Wire;
pub use crate::db::{Fits, Isolation};
pub use crate::dedup::{InFlight, Mode};
pub use crate::format::fingerprint::types::{Field, Kind, Label, MessageType, Shape};
#[cfg(feature = "resilience")]
pub use crate::grpc::client::{Wrap, call, call_idempotent, call_stream};
pub use crate::grpc::server::idempotent::{best_effort, reserve, transactional};
pub use crate::grpc::server::plain::{client_streaming, server_streaming, streaming, unary};
pub use crate::pipeline::spec::{DedupSpec, MethodSpec, ServiceSpec, method};

#[cfg(feature = "outbox")]
pub use crate::grpc::outbox::outgoing;

#[cfg(feature = "admin")]
pub use crate::format::LabelType;

#[cfg(feature = "recovery")]
pub use crate::grpc::server::recovering::{recoverable, wrapped};
#[cfg(feature = "recovery")]
pub use crate::runtime::recovery::Recover;

#[cfg(feature = "longrunning-client")]
pub use crate::grpc::client::operation::start_and_wait;
#[cfg(feature = "longrunning")]
pub use crate::grpc::longrunning::start::{OperationSpec, operation};

// Generated code that needs a feature begins with one of these, so that its first error names the fix.
#[cfg(feature = "admin")]
pub use onceward_macros::no_error as require_admin;
#[cfg(feature = "longrunning")]
pub use onceward_macros::no_error as require_longrunning;
#[cfg(feature = "longrunning-client")]
pub use onceward_macros::no_error as require_longrunning_client;
#[cfg(feature = "outbox")]
pub use onceward_macros::no_error as require_outbox;
#[cfg(feature = "recovery")]
pub use onceward_macros::no_error as require_recovery;
#[cfg(feature = "resilience")]
pub use onceward_macros::no_error as require_resilience;
#[cfg(not(feature = "admin"))]
pub use std::compile_error as require_admin;
#[cfg(not(feature = "longrunning"))]
pub use std::compile_error as require_longrunning;
#[cfg(not(feature = "longrunning-client"))]
pub use std::compile_error as require_longrunning_client;
#[cfg(not(feature = "outbox"))]
pub use std::compile_error as require_outbox;
#[cfg(not(feature = "recovery"))]
pub use std::compile_error as require_recovery;
#[cfg(not(feature = "resilience"))]
pub use std::compile_error as require_resilience;

// An attribute on each item of the retrying client.
#[cfg(not(feature = "resilience"))]
pub use onceward_macros::drop_item as if_resilience;
#[cfg(feature = "resilience")]
pub use onceward_macros::keep_item as if_resilience;

/// Gives every handler's future one type, whichever error it returns.
pub fn boxed<'a, R, E: Into<crate::Error>>(
    handler: impl Future<Output = Result<R, E>> + Send + 'a,
) -> BoxFuture<'a, crate::Result<R>> {
    Box::pin(futures_util::TryFutureExt::err_into(handler))
}

/// The same for the handler of an operation, whose result generated code knows by a trait that only one type has.
#[cfg(feature = "longrunning")]
pub fn boxed_as<'a, R: 'a, Res: 'a, E: Into<crate::Error> + 'a>(
    handler: impl Future<Output = Result<tonic::Response<R>, E>> + Send + 'a,
    convert: fn(R) -> Res,
) -> BoxFuture<'a, crate::Result<tonic::Response<Res>>> {
    boxed(futures_util::TryFutureExt::map_ok(handler, move |response| response.map(convert)))
}

/// Names the connection type in a reserve handler's parameter, however that is written.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a reservation")]
pub trait Reserved {
    type Connection;
}

impl<C> Reserved for crate::Reservation<C> {
    type Connection = C;
}

/// Called first in each reserve handler, so that a test's reservation knows where an attempt begins.
#[cfg_attr(not(feature = "steps"), expect(unused_variables))]
pub fn enter_handler<C>(reservation: &crate::Reservation<C>) -> impl Send + Sync + '_ {
    #[cfg(feature = "steps")]
    crate::testing::enter_handler(reservation)
}

/// The state machine of reserve mode, for the model that checks it.
#[cfg(feature = "recovery")]
pub mod machine {
    pub use crate::dedup::Versions;
    pub use crate::format::{RecordState, Time};
    pub use crate::reserve::machine::*;
}

/// The parsers of untrusted bytes, for the fuzzers and the benchmarks.
#[cfg(feature = "outbox")]
pub mod parsers {
    pub use crate::base::header::parse_timeout;
    pub use crate::format::Outcome;
    use crate::format::fingerprint::{Comparison, Fingerprint};
    pub use crate::format::fingerprint::{Fingerprinter, Rules, Schema, canonical, sorted};
    #[cfg(feature = "longrunning")]
    pub use crate::grpc::longrunning::parsers::{listing, operation_name};

    pub fn stored_result<T: crate::Storable>(stored: Vec<u8>) -> Option<T> {
        crate::format::storable::decode(&stored.into()).ok()
    }

    pub fn stored_fingerprint(payload: &[u8]) -> Vec<u8> {
        Fingerprint::of(payload).to_stored(&[0; 32]).into()
    }

    /// Whether a record with the fingerprint `stored` would be replayed to a call with `payload`.
    pub fn matches_fingerprint(payload: &[u8], stored: &[u8]) -> bool {
        Fingerprint::of(payload).compare(&[0; 32], stored) == Comparison::Same
    }

    pub fn trace_context(parent: &str, state: &str) -> Option<(String, String)> {
        crate::outbox::Trace::parse(parent, state).map(|trace| (trace.parent, trace.state))
    }
}
