//! Methods that are not idempotent, in all four call shapes.

#![allow(clippy::missing_errors_doc)]

use std::{pin::pin, sync::Arc};

use futures_util::{Stream, future::BoxFuture};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::Wrapped;
use super::observe::{Observed, observed};
use super::origin::with_origin;
use super::stream::{Replies, with_deadline};
use crate::base::{Result, header};
use crate::exec::Deadline;
use crate::pipeline::{Call, spec::Method};

type Handler<T, Req, Res> = for<'a> fn(&'a Arc<T>, Request<Req>) -> BoxFuture<'a, Result<Response<Res>>>;

/// Defines the entry points of the two call shapes that take one request, or a stream of them.
macro_rules! entry_points {
    ($single:ident, $streamed:ident, streams_requests: $streams_requests:literal) => {
        /// Serves a call with a single reply.
        pub fn $single<T: Shareable, C, Req: Shareable, Res: Send + 'static>(
            wrapped: &Wrapped<T, C>,
            method: Method,
            request: Request<Req>,
            handler: Handler<T, Req, Res>,
        ) -> impl Future<Output = Result<Response<Res>, Status>> {
            serve(wrapped, method, request, handler, $streams_requests, |reply, _| reply)
        }

        /// Serves a call with a stream of replies. The breaker sees only whether the stream opens.
        pub fn $streamed<T: Shareable, C, Req: Shareable, Res: Send + 'static>(
            wrapped: &Wrapped<T, C>,
            method: Method,
            request: Request<Req>,
            handler: Handler<T, Req, impl Stream<Item = Result<Res, Status>> + Send + 'static>,
        ) -> impl Future<Output = Result<Response<Replies<Res>>, Status>> {
            serve(wrapped, method, request, handler, $streams_requests, with_deadline)
        }
    };
}

entry_points!(unary, server_streaming, streams_requests: false);
entry_points!(client_streaming, streaming, streams_requests: true);

pub trait Shareable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shareable for T {}

/// `finish` makes what the handler returned into what tonic sends.
async fn serve<T: Shareable, C, Req: Shareable, Res: Send + 'static, Out>(
    Wrapped { pipeline, handlers, .. }: &Wrapped<T, C>,
    method: Method,
    request: Request<Req>,
    handler: Handler<T, Req, Res>,
    streams_requests: bool,
    finish: fn(Res, &Deadline) -> Out,
) -> Result<Response<Out>, Status> {
    let (started, is_retry) = (Instant::now(), header::is_retry(request.metadata()));
    #[cfg(feature = "sqlite-system")]
    let start = |request| {
        let handlers = handlers.clone();
        crate::exec::SafeDrop::new(async move {
            with_origin(request, |request| handler(&handlers, request)).await
        })
    };
    #[cfg(not(feature = "sqlite-system"))]
    let start = |request| with_origin(request, move |request| handler(handlers, request));
    let answer = async {
        let (result, deadline) =
            pipeline.run_plain(Call::new(method, request), started, streams_requests, start).await?;
        let result = result.map(|response| header::unmark(response).map(|reply| finish(reply, &deadline)));
        Ok(Observed { label: "unkeyed", result })
    };
    observed(method, started, is_retry, pin!(answer)).await
}
