//! The span and the metrics of calls. The outbox and recovery have their own. No label holds a key, a tenant or a payload.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use tokio::time::Instant;
use tonic::Code;
use tracing::{Span, field::Empty};

use super::{Failure, Hex};

const CALL_SPAN: &str = "onceward.call";

/// Something that happened to a method's call, and that an operator wants counted.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    LeaseLost,
    CompletionFailed,
    StoreError,
    ResponseNotStored,
}

pub(crate) fn count(event: Event, method: &'static str) {
    #[cfg(feature = "metrics")]
    {
        let name = match event {
            Event::LeaseLost => "onceward_leases_lost_total",
            Event::CompletionFailed => "onceward_completions_failed_total",
            Event::StoreError => "onceward_store_errors_total",
            Event::ResponseNotStored => "onceward_responses_not_stored_total",
        };
        metrics::counter!(name, "method" => method).increment(1);
    }
}

/// One span and one count for a call, however it ends. Both are reported when this is dropped.
pub(crate) struct CallReport {
    pub span: Span,
    call: (&'static str, Instant),
    outcome: &'static str,
    code: Code,
}

impl CallReport {
    pub fn new(method: &'static str, started: Instant) -> Self {
        let span = tracing::info_span!(CALL_SPAN, method, record_id = Empty, outcome = Empty, code = Empty);
        Self { span, call: (method, started), outcome: "cancelled", code: Code::Cancelled }
    }

    /// A refusal's reason takes the place of `outcome`.
    pub fn end(&mut self, outcome: &'static str, failure: Option<&Failure>) {
        (self.outcome, self.code) = match failure {
            None => (outcome, Code::Ok),
            Some(Failure::Status(status)) => (outcome, status.code()),
            Some(Failure::Refused(refusal)) => (refusal.reason().as_str(), refusal.code()),
        };
    }
}

impl Drop for CallReport {
    fn drop(&mut self) {
        let (outcome, code) = (self.outcome, code_name(self.code));
        if !self.span.is_disabled() {
            self.span.record("outcome", outcome).record("code", code);
        }
        #[cfg(feature = "metrics")]
        {
            let (method, started) = self.call;
            metrics::counter!("onceward_calls_total", "method" => method, "outcome" => outcome, "code" => code).increment(1);
            metrics::histogram!("onceward_call_duration_seconds", "method" => method)
                .record(started.elapsed());
        }
    }
}

/// Puts the id by which an operator finds a call in that call's span.
pub(crate) fn name_record(id: &[u8]) {
    let span = Span::current();
    // If our span is filtered out, the current one is a user's.
    if span.metadata().is_some_and(|span| span.name() == CALL_SPAN) {
        span.record("record_id", tracing::field::display(Hex(id)));
    }
}

pub(crate) fn records_swept(count: u64) {
    #[cfg(feature = "metrics")]
    metrics::counter!("onceward_records_swept_total").increment(count);
}

pub(crate) fn unfinished_swept(method: &str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("onceward_unfinished_swept_total", "method" => method.to_owned()).increment(1);
}

#[cfg(feature = "resilience")]
pub(crate) fn circuit_changed(name: &'static str, state: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("onceward_circuit_changes_total", "circuit" => name, "state" => state).increment(1);
}

#[cfg(feature = "redis")]
pub(crate) fn redis_failed(purpose: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("onceward_redis_errors_total", "purpose" => purpose).increment(1);
}

/// The name that the gRPC specification gives a code.
pub(crate) fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}
