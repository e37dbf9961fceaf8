//! The last thing that happens to a call: it is reported, and its failure becomes a status.

use std::{future::poll_fn, panic::AssertUnwindSafe, pin::Pin};

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::{Response, Status};

use crate::base::{Effect, Failure, panicked, telemetry::CallReport};
use crate::pipeline::spec::Method;

/// The result of a call that has got past its checks.
pub(super) struct Observed<T> {
    /// For logs and metrics: `executed` for a key, `replayed`, or `unkeyed`.
    pub label: &'static str,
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
    call: Pin<&mut impl Future<Output = Result<Observed<T>, Failure>>>,
) -> Result<Response<T>, Status> {
    let mut report = CallReport::new(method.name(), started);
    let mut call = AssertUnwindSafe(call).catch_unwind();
    let answer = poll_fn(|cx| report.span.in_scope(|| call.poll_unpin(cx))).await;
    // A status from before dedup and the handler means that the hook said no, or the request did not decode.
    let rejected = |failure| Observed { label: "rejected", result: Err(failure) };
    let Observed { label, result } =
        answer.unwrap_or_else(|_| Err(panicked().into())).unwrap_or_else(rejected);
    report.end(label, result.as_ref().err());
    result.map_err(|failure| match failure {
        Failure::Status(status) => status,
        Failure::Refused(refusal) if is_retry && refusal.effect() == Effect::None => {
            refusal.with_effect(Effect::Unknown).into()
        }
        Failure::Refused(refusal) => refusal.into(),
    })
}
