//! One span and one count for each call, however it ends.

use std::{future::poll_fn, panic::AssertUnwindSafe, pin::Pin};

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::{Code, Response, Status};
use tracing::{Span, field::Empty};

use crate::base::{Effect, Failure, panicked, telemetry};
use crate::grpc::spec::Method;

/// The result of a call that has got past its checks.
pub(super) struct Answer<T> {
    /// For logs and metrics: `executed` for a key, `replayed`, or `unkeyed`.
    pub outcome: &'static str,
    pub result: Result<Response<T>, Failure>,
}

/// Runs `call`, and turns its refusal or a panic in a user's hook into a status. It takes the call
/// pinned, so that a large future is not copied into this one.
///
/// A gRPC library that retries shows its caller only the last attempt's status. So if this call
/// `is_retry`, no refusal says that nothing happened.
pub(super) async fn observed<T>(
    method: Method,
    started: Instant,
    is_retry: bool,
    call: Pin<&mut impl Future<Output = Result<Answer<T>, Failure>>>,
) -> Result<Response<T>, Status> {
    let span = tracing::info_span!("onceward.call", method = method.name(), outcome = Empty, code = Empty);
    let mut report = ReportOnDrop { method, started, outcome: "cancelled", code: Code::Cancelled, span };
    let mut call = AssertUnwindSafe(call).catch_unwind();
    let answer = poll_fn(|cx| report.span.in_scope(|| call.poll_unpin(cx))).await;
    // A status in place of an answer is the authorize hook's, or tells of a request that does not decode.
    let rejected = |failure| Answer { outcome: "rejected", result: Err(failure) };
    let Answer { outcome, result } =
        answer.unwrap_or_else(|_| Err(panicked().into())).unwrap_or_else(rejected);
    report.outcome =
        if let Err(Failure::Refused(refusal)) = &result { refusal.reason().as_str() } else { outcome };
    let result = result.map_err(|failure| match failure {
        Failure::Status(status) => status,
        Failure::Refused(refusal) if is_retry && refusal.effect() == Effect::None => {
            refusal.with_effect(Effect::Unknown).into()
        }
        Failure::Refused(refusal) => refusal.into(),
    });
    report.code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
    result
}

struct ReportOnDrop {
    method: Method,
    started: Instant,
    outcome: &'static str,
    code: Code,
    span: Span,
}

impl Drop for ReportOnDrop {
    fn drop(&mut self) {
        if !self.span.is_disabled() {
            self.span.record("outcome", self.outcome).record("code", telemetry::code_name(self.code));
        }
        telemetry::call_ended(self.method.name(), self.outcome, self.code, self.started);
    }
}
