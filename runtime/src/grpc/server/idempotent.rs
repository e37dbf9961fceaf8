//! Idempotent methods, from the request's bytes to an [`Attempt`] for dedup, and from its reply to a response.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::time::Instant;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Response, Status};

use super::decoding::{decode, for_handler};
use super::hooks::authorize;
use super::observe::{Observed, observed};
use super::outbox::{job_permit, with_origin};
use super::{Call, Server, Wrapped};
use crate::base::wire::{Malformed, Wire};
use crate::base::{Failure, Result};
use crate::dedup;
use crate::dedup::{Attempt, Deduplicator, Mode, Reply, Reservation};
use crate::exec::{Deadline, Permit, Progress};
use crate::grpc::crash_test::dry_run_if_asked;
use crate::grpc::fingerprint::{Fingerprinter, Rules, Schema};
use crate::grpc::header;
use crate::grpc::key::KeyFields;
use crate::grpc::spec::Method;
use crate::sql::{Connection, Fits, NoDatabase};

type Responding<'a, Res> = BoxFuture<'a, Result<Response<Res>>>;

pub(crate) type ReserveHandler<T, H, Req, Res> =
    for<'a> fn(&'a Arc<T>, Request<Req>, &'a Reservation<H>) -> Responding<'a, Res>;

/// Serves a call of a transactional method.
#[expect(clippy::missing_panics_doc, reason = "`Fits` rules it out")]
pub fn transactional<T, C, H, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Wire>,
    handler: for<'a> fn(&'a Arc<T>, Request<Req>, &'a mut H) -> Responding<'a, Res>,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    H: Connection + Fits<C>,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let (handlers, store) = (wrapped.handlers.clone(), H::database(&wrapped.database).0);
    serve::<Req, _>(&wrapped.server, method, request, move |dedup, attempt, request| {
        let store = store.expect("a runtime whose type names a connection has a database");
        let handler: dedup::transactional::Handler<H> = Box::new(move |tx| {
            Box::pin(async move {
                with_origin(for_handler(request).await?, |request| handler(&handlers, request, tx))
                    .await
                    .map(encode)
            })
        });
        dedup::transactional::run(dedup, store, attempt, handler)
    })
}

/// Serves a call of a reserve method.
pub fn reserve<T, C, H, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Wire>,
    handler: ReserveHandler<T, H, Req, Res>,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    H: Fits<C>,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let (handlers, store) = (wrapped.handlers.clone(), H::database(&wrapped.database).0);
    serve::<Req, _>(&wrapped.server, method, request, move |dedup, attempt, request| {
        dedup::reserve::run(dedup, store, attempt, bind(handlers, handler, request))
    })
}

/// A reserve handler with its request, which is decoded when it starts.
pub(super) fn bind<T, H, Req, Res>(
    handlers: Arc<T>,
    handler: ReserveHandler<T, H, Req, Res>,
    request: Request<Bytes>,
) -> dedup::reserve::Handler<H>
where
    T: Send + Sync + 'static,
    H: Send + 'static,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    Box::new(move |reservation| {
        Box::pin(async move {
            with_origin(for_handler(request).await?, |request| handler(&handlers, request, &reservation))
                .await
                .map(encode)
        })
    })
}

/// Serves a call of a best-effort method.
pub fn best_effort<T, C, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Wire>,
    handler: for<'a> fn(&'a Arc<T>, Request<Req>) -> Responding<'a, Res>,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let handlers = wrapped.handlers.clone();
    serve::<Req, _>(&wrapped.server, method, request, move |dedup, attempt, request| {
        let handler: dedup::reserve::Handler<NoDatabase> = Box::new(move |_| {
            Box::pin(async move {
                with_origin(for_handler(request).await?, |request| handler(&handlers, request))
                    .await
                    .map(encode)
            })
        });
        dedup::reserve::run(dedup, None, attempt, handler)
    })
}

/// Checks a call, and hands it to `protocol` with the request that its handler is to get.
pub(super) async fn serve<
    Req: Message + Default + 'static,
    F: Future<Output = Result<dedup::Answer, Failure>>,
>(
    server: &Arc<Server>,
    method: Method,
    request: Request<Wire>,
    protocol: impl FnOnce(Arc<Deduplicator>, Attempt, Request<Bytes>) -> F,
) -> Result<Response<Wire>, Status> {
    let (started, is_retry) = (Instant::now(), header::is_retry(request.metadata()));
    let answer = async {
        let (mut call, Wire(bytes)) = Call::new(method, request);
        let bytes = dry_run_if_asked(method, bytes);
        let deadline = server.hooks.admit(server.plans.of(method), &mut call, started).await?;
        let _job = job_permit(&call, &deadline).await?;
        let (attempt, call) =
            deadline.limit(pin!(prepare::<Req>(server, call, bytes.clone(), deadline))).await?;
        // A keyed call runs on when its caller's deadline has passed, so that a retry finds its outcome.
        let is_keyed = attempt.fingerprint.is_some();
        let stop = if is_keyed { deadline.method } else { deadline.earliest() };
        Ok(respond(protocol(server.dedup.clone(), attempt, call.into_request(bytes, stop)).await, is_keyed))
    };
    observed(method, started, is_retry, pin!(answer)).await
}

/// Counts the call among those in flight, and checks that its request decodes and is authorized.
async fn prepare<Req: Message + Default + 'static>(
    server: &Arc<Server>,
    mut call: Call,
    bytes: Bytes,
    deadline: Deadline,
) -> Result<(Attempt, Call), Failure> {
    let (tenant, size, decoding) = (call.tenant.clone().unwrap_or_default(), bytes.len(), &server.decoding);
    let permit = server.dedup.in_flight.admit(server.hooks.tenant.is_some().then(|| tenant.clone()), size)?;
    let encoded = bytes.clone();
    if let Some(hook) = &server.hooks.authorize {
        let _room = decoding.room_to_authorize(&tenant, size).await;
        let message =
            decoding.run(&tenant, size, || decode::<Req>(encoded)).await.map_err(Failure::Status)?;
        call = authorize(hook, call, message).await?.0;
    } else {
        decoding.run(&tenant, size, || decode::<Req>(encoded).map(drop)).await.map_err(Failure::Status)?;
    }
    let server = server.clone();
    decoding.run(&tenant, size, move || Ok((attempt(&server, &call, &bytes, deadline, permit)?, call))).await
}

/// Finds the call's key, and takes its fingerprint.
fn attempt(
    server: &Server,
    call: &Call,
    message: &[u8],
    deadline: Deadline,
    permit: Permit,
) -> Result<Attempt, Failure> {
    let (method, plan) = (call.method, server.plans.of(call.method));
    let (spec, operation) =
        method.spec().dedup.as_ref().zip(plan.operation.clone()).expect("an idempotent method");
    let malformed = |Malformed| Failure::Status(Status::internal("failed to decode Protobuf message"));

    let fields = KeyFields::read(spec, message).map_err(malformed)?;
    let key = fields.key(spec, &call.metadata)?;
    let is_keyed = key.is_some() && !fields.validate_only;
    if is_keyed || server.sets_tenant && spec.options.mode != Mode::BestEffort {
        server.hooks.require_tenant(call)?;
    }
    let fingerprinter = || {
        let rules = Rules { shapes: method.service.shapes, root: spec.shape };
        Fingerprinter::new(rules, Schema { types: method.service.types, root: spec.request_type })
    };
    let fingerprint = is_keyed.then(|| plan.fingerprinter.get_or_init(fingerprinter).fingerprint(message));
    Ok(Attempt {
        operation,
        tenant: call.tenant.clone().unwrap_or_default(),
        key,
        fingerprint: fingerprint
            .transpose()
            .map_err(malformed)?
            .map(|fingerprint| Box::new(fingerprint) as _),
        validate_only: fields.validate_only,
        deadline,
        permit: Arc::new(permit),
        progress: Progress::default(),
    })
}

fn encode<Res: Message>(response: Response<Res>) -> Reply {
    let (metadata, message, extensions) = header::unmark(response).into_parts();
    Reply { body: message.encode_to_vec().into(), headers: metadata.into_headers(), extensions }
}

fn respond(answer: Result<dedup::Answer, Failure>, is_keyed: bool) -> Observed<Wire> {
    let response = |reply: Reply| {
        Response::from_parts(MetadataMap::from_headers(reply.headers), Wire(reply.body), reply.extensions)
    };
    let mark =
        |metadata: &mut MetadataMap| metadata.insert(header::REPLAYED, MetadataValue::from_static("true"));
    let ran = if is_keyed { "executed" } else { "unkeyed" };
    match answer {
        Ok(dedup::Answer::Executed(reply)) => Observed { label: ran, result: Ok(response(reply)) },
        Err(failure) => Observed { label: ran, result: Err(failure) },
        Ok(dedup::Answer::Replayed(reply)) => {
            let mut response = response(reply);
            mark(response.metadata_mut());
            Observed { label: "replayed", result: Ok(response) }
        }
        Ok(dedup::Answer::ReplayedError(mut status)) => {
            mark(status.metadata_mut());
            Observed { label: "replayed", result: Err(Failure::Status(status)) }
        }
    }
}
