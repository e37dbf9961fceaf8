//! Methods that are not idempotent, in all four call shapes.

#![allow(clippy::missing_errors_doc)]

use std::{pin::pin, sync::Arc};

use futures_util::{Stream, future::BoxFuture, stream::BoxStream};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::{admission::authorize, call::Call, observe::observed, stream::guard};
use crate::{
    base::{Refusal, Result, Undone, header},
    dedup::attempt::{Answer, Served},
    exec::{Deadline, SafeDrop, safe_drop, timed_out, until},
    grpc::spec::Method,
    policy::breaker::{BreakerGuard, PacedBy, catching},
    runtime::{Shared, Wrapped},
};

type Handler<T, Req, Res> = for<'a> fn(&'a Arc<T>, Request<Req>) -> BoxFuture<'a, Result<Response<Res>>>;

type Replies<Res> = BoxStream<'static, Result<Res, Status>>;

/// Defines the entry points of the two call shapes that take one request, or a stream of them.
macro_rules! entry_points {
    ($single:ident, $streamed:ident, streams_requests: $streams_requests:literal) => {
        /// Serves a call with a single reply.
        pub async fn $single<T: Shareable, C, Req: Shareable, Res: Send + 'static>(
            wrapped: &Wrapped<T, C>,
            method: Method,
            request: Request<Req>,
            handler: Handler<T, Req, Res>,
        ) -> Result<Response<Res>, Status> {
            let (shared, started) = (&*wrapped.runtime.shared, Instant::now());
            let shape = Shape { handler, streams_requests: $streams_requests, finish: |reply, _| reply };
            let is_retry = header::is_retry(request.metadata());
            let call = pin!(serve(shared, &wrapped.handlers, method, started, request, shape));
            observed(method, started, is_retry, call).await
        }

        /// Serves a call with a stream of replies. The breaker sees only whether the stream opens.
        pub async fn $streamed<T: Shareable, C, Req: Shareable, Res: Send + 'static>(
            wrapped: &Wrapped<T, C>,
            method: Method,
            request: Request<Req>,
            handler: Handler<T, Req, impl Stream<Item = Result<Res, Status>> + Send + 'static>,
        ) -> Result<Response<Replies<Res>>, Status> {
            let (shared, started) = (&*wrapped.runtime.shared, Instant::now());
            let shape = Shape { handler, streams_requests: $streams_requests, finish: guard };
            let is_retry = header::is_retry(request.metadata());
            let call = pin!(serve(shared, &wrapped.handlers, method, started, request, shape));
            observed(method, started, is_retry, call).await
        }
    };
}

entry_points!(unary, server_streaming, streams_requests: false);
entry_points!(client_streaming, streaming, streams_requests: true);

pub trait Shareable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shareable for T {}

struct Shape<T, Req, Res, Out> {
    handler: Handler<T, Req, Res>,
    streams_requests: bool,
    /// Makes what the handler returned into what tonic sends.
    finish: fn(Res, &Deadline) -> Out,
}

async fn serve<T: Shareable, Req: Shareable, Res: Send + 'static, Out>(
    shared: &Shared,
    handlers: &Arc<T>,
    method: Method,
    started: Instant,
    request: Request<Req>,
    Shape { handler, streams_requests, finish }: Shape<T, Req, Res, Out>,
) -> Result<Answer<Out>, Refusal> {
    let plan = shared.plans.of(method);
    let (mut call, mut message) = Call::new(method, request);
    let deadline = shared.hooks.admit(plan, &mut call, started).await?;
    if let Some(hook) = &shared.hooks.authorize {
        (call, message) = match Box::pin(authorize(hook, call, message, &deadline)).await? {
            Ok(allowed) => allowed,
            Err(status) => return Ok(Answer::rejected(status)),
        };
    }

    let pace = match (streams_requests, shared.hooks.may_wait(plan)) {
        (true, _) => PacedBy::Caller,
        (false, true) => PacedBy::Handler(Instant::now()),
        (false, false) => PacedBy::Handler(started),
    };
    let trial = BreakerGuard::begin(plan.breaker.as_ref(), &deadline, pace)?;
    let request = call.into_request(message, deadline.earliest());
    let result = if safe_drop::NEEDED {
        let handlers = handlers.clone();
        let running = SafeDrop::new(async move { handler(&handlers, request).await });
        until(deadline.earliest(), catching(running)).await
    } else {
        until(deadline.earliest(), catching(handler(handlers, request))).await
    };
    let result = result.ok_or_else(timed_out)?;
    trial.end(&result);
    let result = match result {
        Ok(response) => Ok(header::unmark(response).map(|reply| finish(reply, &deadline))),
        Err(error) => Err(error.into_answer(Undone::No)?),
    };
    Ok(Answer { served: Served::Unkeyed, result })
}
