//! Idempotent methods, in each of the three modes. They take and give bytes, and decode here.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::{
    admission::authorize,
    call::Call,
    decoding::{decode, for_handler},
    observe::observed,
};
use crate::{
    base::{
        Error, Refusal, Result, Undone, header,
        wire::{Malformed, Wire},
    },
    dedup::{
        self,
        attempt::{Answer, Attempt},
        reservation::Reservation,
    },
    exec::{Deadline, Permit, Progress, SafeDrop, supervise, timed_out, until},
    grpc::{
        fingerprint::{Fingerprinter, Rules, Schema},
        key::KeyFields,
        spec::{Method, Mode},
    },
    runtime::{Shared, Wrapped},
    sql::{Connection, Fits, NoDatabase},
    store::{Claim, RecordKey, Store},
};

type Reply<'a, Res> = BoxFuture<'a, Result<Response<Res>>>;

type ReserveHandler<T, H, Req, Res> =
    for<'a> fn(&'a Arc<T>, Request<Req>, &'a Reservation<H>) -> Reply<'a, Res>;

/// Serves a call of a transactional method.
#[expect(clippy::missing_panics_doc, reason = "`Fits` rules it out")]
pub fn transactional<T, C, H, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Wire>,
    handler: for<'a> fn(&'a Arc<T>, Request<Req>, &'a mut H) -> Reply<'a, Res>,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    H: Connection + Fits<C>,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let (handlers, database) = (wrapped.handlers.clone(), H::database(&wrapped.runtime.database).0);
    serve::<Req>(&wrapped.runtime.shared, method, None, request, move |attempt, request| {
        let database = database.expect("a runtime whose type names a connection has a database");
        let handler: dedup::transactional::Handler<H> = Box::new(move |tx| {
            Box::pin(async move { handler(&handlers, for_handler(request).await?, tx).await.map(encode) })
        });
        SafeDrop::new(dedup::transactional::run(attempt, database, handler))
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
    let (handlers, database) = (wrapped.handlers.clone(), H::database(&wrapped.runtime.database).0);
    let store = wrapped.runtime.shared.stores.for_reserve(database.is_some());
    let retention = database.is_some().then_some(wrapped.runtime.shared.retention);
    serve::<Req>(&wrapped.runtime.shared, method, retention, request, move |attempt, request| {
        let handler: dedup::reserve::Handler<H> = Box::new(move |reservation| {
            Box::pin(async move {
                handler(&handlers, for_handler(request).await?, &reservation).await.map(encode)
            })
        });
        SafeDrop::new(dedup::reserve::run(attempt, store, database, handler))
    })
}

/// Serves a call of a best-effort method.
pub fn best_effort<T, C, Req, Res>(
    wrapped: &Wrapped<T, C>,
    method: Method,
    request: Request<Wire>,
    handler: for<'a> fn(&'a Arc<T>, Request<Req>) -> Reply<'a, Res>,
) -> impl Future<Output = Result<Response<Wire>, Status>> + Send
where
    T: Send + Sync + 'static,
    Req: Message + Default + 'static,
    Res: Message + 'static,
{
    let handlers = wrapped.handlers.clone();
    let store: Arc<dyn Store> = wrapped.runtime.shared.stores.memory.clone();
    serve::<Req>(&wrapped.runtime.shared, method, None, request, move |attempt, request| {
        let handler: dedup::reserve::Handler<NoDatabase> = Box::new(move |_| {
            Box::pin(async move { handler(&handlers, for_handler(request).await?).await.map(encode) })
        });
        SafeDrop::new(dedup::reserve::run(attempt, store, None, handler))
    })
}

fn encode<Res: Message>(response: Response<Res>) -> Response<Wire> {
    header::unmark(response).map(|reply| Wire(reply.encode_to_vec().into()))
}

/// `retention` is given if the handler has steps.
async fn serve<Req: Message + Default + 'static>(
    shared: &Arc<Shared>,
    method: Method,
    retention: Option<Duration>,
    request: Request<Wire>,
    protocol: impl FnOnce(Attempt, Request<Bytes>) -> SafeDrop<Result<Answer, Refusal>>,
) -> Result<Response<Wire>, Status> {
    let (started, is_retry) = (Instant::now(), header::is_retry(request.metadata()));
    observed(
        method,
        started,
        is_retry,
        pin!(answer::<Req>(shared, method, retention, started, request, protocol)),
    )
    .await
}

async fn answer<Req: Message + Default + 'static>(
    shared: &Arc<Shared>,
    method: Method,
    retention: Option<Duration>,
    started: Instant,
    request: Request<Wire>,
    protocol: impl FnOnce(Attempt, Request<Bytes>) -> SafeDrop<Result<Answer, Refusal>>,
) -> Result<Answer, Refusal> {
    let (mut call, Wire(bytes)) = Call::new(method, request);
    let deadline = shared.hooks.admit(shared.plans.of(method), &mut call, started).await?;
    let tenant = call.tenant.clone().unwrap_or_default();
    let permit = shared.load.admit(shared.hooks.tenant.is_some().then(|| tenant.clone()), bytes.len())?;
    let prepared = async {
        let call = match check::<Req>(shared, &tenant, call, bytes.clone(), &deadline).await? {
            Ok(call) => call,
            Err(status) => return Ok(Err(status)),
        };
        let (owned, message) = (shared.clone(), bytes.clone());
        let prepare =
            move || Ok::<_, Error>((attempt(&owned, &call, &message, deadline, retention, permit)?, call));
        match shared.decoding.run(&tenant, bytes.len(), prepare).await {
            Ok(prepared) => Ok(Ok(prepared)),
            Err(error) => error.into_answer(Undone::Yes).map(Err),
        }
    };
    let (attempt, call) = match until(deadline.earliest(), pin!(prepared)).await.ok_or_else(timed_out)?? {
        Ok(prepared) => prepared,
        Err(status) => return Ok(Answer::rejected(status)),
    };
    let (progress, timeout) = (attempt.progress.clone(), attempt.timeout);
    let stop = if attempt.claim.is_some() { Some(timeout) } else { deadline.earliest() };
    let running = protocol(attempt, call.into_request(bytes, stop));
    supervise(running, progress, timeout, deadline.caller).await.ok_or_else(timed_out)?
}

/// Checks that the request decodes, and that the authorize hook allows it. The inner error is the answer if not.
async fn check<Req: Message + Default + 'static>(
    shared: &Shared,
    tenant: &str,
    call: Call,
    bytes: Bytes,
    deadline: &Deadline,
) -> Result<Result<Call, Status>, Refusal> {
    let (decoding, size) = (&shared.decoding, bytes.len());
    let Some(hook) = &shared.hooks.authorize else {
        return Ok(decoding.run(tenant, size, || decode::<Req>(bytes).map(drop)).await.map(|()| call));
    };
    let _room = decoding.room_to_authorize(tenant, size).await;
    match decoding.run(tenant, size, || decode::<Req>(bytes)).await {
        Ok(message) => Ok(authorize(hook, call, message, deadline).await?.map(|(call, _)| call)),
        Err(status) => Ok(Err(status)),
    }
}

/// Finds the call's key, and takes its fingerprint.
fn attempt(
    shared: &Shared,
    call: &Call,
    message: &[u8],
    deadline: Deadline,
    retention: Option<Duration>,
    permit: Permit,
) -> Result<Attempt> {
    let (method, plan) = (call.method, shared.plans.of(call.method));
    let spec = method.spec().dedup.as_ref().expect("generated for an idempotent method");
    let malformed = |Malformed| Status::internal("failed to decode Protobuf message");

    let asked = KeyFields::read(spec, message).map_err(malformed)?;
    let key = asked.key(spec, &call.metadata).map_err(Error::refused)?;
    let claimed = key.as_deref().filter(|_| !asked.validate_only);
    if claimed.is_some() || shared.sets_tenant && spec.mode != Mode::BestEffort {
        shared.hooks.require_tenant(call).map_err(Error::refused)?;
    }
    let tenant = call.tenant.clone().unwrap_or_default();

    let fingerprinter = || {
        let rules = Rules { shapes: method.service.shapes, root: spec.shape };
        Fingerprinter::new(rules, Schema { types: method.service.types, root: spec.request_type })
    };
    let fingerprint = claimed.map(|_| plan.fingerprinter.get_or_init(fingerprinter).fingerprint(message));
    let fingerprint = fingerprint.transpose().map_err(malformed)?;
    let claim = claimed.zip(fingerprint.as_ref()).map(|(key, fingerprint)| {
        let key = RecordKey::new(tenant.clone(), method.name(), key);
        let (lease, ttl) = (plan.lease.unwrap_or(spec.lease), plan.ttl.unwrap_or(spec.ttl));
        let mut claim = Claim::new(key, fingerprint.to_stored(), lease, ttl);
        claim.retention = retention.map(|retention| retention.max(ttl));
        // Its steps will have to queue again.
        claim.patience = deadline.allowed() / 4;
        Arc::new(claim)
    });
    Ok(Attempt {
        plan: plan.clone(),
        spec,
        deadline,
        timeout: deadline.method.expect("an idempotent method has a timeout"),
        progress: claim.as_ref().map_or_else(Progress::default, |claim| claim.progress.clone()),
        tenant,
        key,
        claim,
        fingerprint,
        validate_only: asked.validate_only,
        turns: shared.turns.clone(),
        permit: Arc::new(permit),
    })
}
