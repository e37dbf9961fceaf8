//! One span and one count for each call, however it ends.

use std::{future::poll_fn, panic::AssertUnwindSafe, pin::Pin};

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::{Code, Response, Status};
use tracing::{Span, field::Empty};

use crate::{
    base::{Effect, Refusal, panicked, telemetry},
    dedup::attempt::{Answer, Served},
    grpc::spec::Method,
};

/// Runs `call`, and turns its refusal or a panic in a user's hook into a status. It takes the call
/// pinned, so that a large future is not copied into this one.
///
/// A gRPC library that retries shows its caller only the last attempt's status. So if this call
/// `is_retry`, no refusal says that nothing happened.
pub(super) async fn observed<T>(
    method: Method,
    started: Instant,
    is_retry: bool,
    call: Pin<&mut impl Future<Output = Result<Answer<T>, Refusal>>>,
) -> Result<Response<T>, Status> {
    let span = tracing::info_span!("onceward.call", method = method.name(), outcome = Empty, code = Empty);
    let mut end = End { method, started, outcome: "cancelled", code: Code::Cancelled, span };
    let mut call = AssertUnwindSafe(call).catch_unwind();
    let answer = poll_fn(|cx| end.span.in_scope(|| call.poll_unpin(cx))).await;
    let result;
    (end.outcome, result) = match answer.unwrap_or_else(|_| Err(panicked())) {
        Ok(Answer { served: Served::Executed, result }) => ("executed", result),
        Ok(Answer { served: Served::Replayed, result }) => ("replayed", result),
        Ok(Answer { served: Served::Unkeyed, result }) => ("unkeyed", result),
        Ok(Answer { served: Served::Rejected, result }) => ("rejected", result),
        Err(refusal) if is_retry && refusal.effect() == Effect::None => {
            (refusal.reason().as_str(), Err(refusal.with_effect(Effect::Unknown).into()))
        }
        Err(refusal) => (refusal.reason().as_str(), Err(refusal.into())),
    };
    end.code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
    result
}

struct End {
    method: Method,
    started: Instant,
    outcome: &'static str,
    code: Code,
    span: Span,
}

impl Drop for End {
    fn drop(&mut self) {
        if !self.span.is_disabled() {
            self.span.record("outcome", self.outcome).record("code", telemetry::code_name(self.code));
        }
        telemetry::call_ended(self.method.name(), self.outcome, self.code, self.started);
    }
}
