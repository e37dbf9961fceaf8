//! Methods that are not idempotent, in all four call shapes.

use std::{pin::pin, sync::Arc};

use futures_util::{Stream, future::BoxFuture, stream::BoxStream};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::{call::Call, entry::authorize, observe::observed, runtime::Shared, stream::guard};
use crate::{
    Method, Refusal, Result, Wrapped,
    deadline::{Deadline, timed_out, until},
    dedup::attempt::{Answer, Served},
    dispose::{self, Disposable},
    error::Undone,
    header,
    trial::{Trial, catching},
};

type Handler<T, Req, Res> = for<'a> fn(&'a Arc<T>, Request<Req>) -> BoxFuture<'a, Result<Response<Res>>>;

/// Serves a call with a single reply.
pub fn unary<T, C, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Req>,
    handler: Handler<T, Req, Res>,
) -> impl Future<Output = Result<Response<Res>, Status>> + Send
where
    T: Send + Sync + 'static,
    Req: Send + Sync + 'static,
    Res: Send + 'static,
{
    let (shared, started) = (&*wrapped.runtime.shared, Instant::now());
    observed(
        method,
        started,
        serve(shared, &wrapped.handlers, method, started, request, handler, |reply, _| reply),
    )
}

/// Serves a call with a stream of replies. The breaker sees only whether the stream opens.
pub fn server_streaming<T, C, Req, Res, S>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Req>,
    handler: Handler<T, Req, S>,
) -> impl Future<Output = Result<Response<BoxStream<'static, Result<Res, Status>>>, Status>> + Send
where
    T: Send + Sync + 'static,
    Req: Send + Sync + 'static,
    Res: Send + 'static,
    S: Stream<Item = Result<Res, Status>> + Send + 'static,
{
    let (shared, started) = (&*wrapped.runtime.shared, Instant::now());
    observed(method, started, serve(shared, &wrapped.handlers, method, started, request, handler, guard))
}

async fn serve<T, Req, Res, Out>(
    shared: &Shared,
    handlers: &Arc<T>,
    method: Method,
    started: Instant,
    request: Request<Req>,
    handler: Handler<T, Req, Res>,
    finish: fn(Res, &Deadline) -> Out,
) -> Result<Answer<Out>, Refusal>
where
    T: Send + Sync + 'static,
    Req: Send + Sync + 'static,
    Res: Send + 'static,
{
    let plan = shared.plans.of(method);
    let (mut call, mut message) = Call::new(method, request);
    let deadline = shared.hooks.admit(plan, &mut call, started).await?;
    if let Some(hook) = &shared.hooks.authorize {
        (call, message) = match Box::pin(authorize(hook, call, message, &deadline)).await? {
            Ok(allowed) => allowed,
            Err(status) => return Ok(Answer::rejected(status)),
        };
    }

    let trial = Trial::begin(plan.breaker.as_ref(), &deadline)?;
    let request = call.into_request(message, deadline.earliest());
    let result = if dispose::NEEDED {
        let handlers = handlers.clone();
        let running = Disposable::new(async move { catching(handler(&handlers, request)).await });
        until(deadline.earliest(), running).await
    } else {
        until(deadline.earliest(), pin!(catching(handler(handlers, request)))).await
    };
    let result = result.ok_or_else(timed_out)?;
    trial.end(&result);
    let result = match result {
        Ok(response) => Ok(header::disown(response).map(|reply| finish(reply, &deadline))),
        Err(error) => Err(error.into_answer(Undone::No)?),
    };
    Ok(Answer { served: Served::Unkeyed, result })
}
