//! The outbox's calls as gRPC: making one from a request, sending its stored bytes, and reading the answer.

use std::sync::Mutex;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::{Grpc, GrpcService};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Response, Status};

use super::rich_status;
use crate::base::{
    BoxError, Effect, InvalidSetting, Reason, defaults, header, is_permanent, lock, telemetry::code_name,
};
use crate::dedup::Mode;
use crate::outbox::sql::Content;
use crate::outbox::{Delivery, Failed, FailureScope, KeyPlace, Outbox, Outgoing, RelayOptions, Transport};
use crate::pipeline::{Tenant, spec::Method};
use crate::policy::retry::{Advice, FailedAttempt, is_replay};

/// What the functions of a generated `{service}_calls` module call.
#[expect(clippy::needless_pass_by_value, reason = "generated functions take requests as clients do")]
pub fn outgoing(method: Method, request: impl Message, may_set_key_field: bool) -> Outgoing {
    let (service, name) = method.name().rsplit_once('.').unwrap_or_default();
    let dedup = method.spec().dedup.as_ref();
    let content = Content {
        destination: service.to_owned(),
        method: name.to_owned(),
        payload: request.encode_to_vec().into(),
        timeout: method.spec().timeout.value().unwrap_or(defaults::TIMEOUT),
        // A best-effort method is here only because it is harmless to repeat.
        ttl: dedup
            .filter(|it| it.options.mode != Mode::BestEffort)
            .map_or(Duration::ZERO, |it| it.options.ttl),
        ..Content::default()
    };
    Outgoing::new(
        content,
        Some(KeyPlace { field: dedup.map_or(&[], |it| it.key_field), may_set_field: may_set_key_field }),
    )
}

/// tonic's generated client of a service that is built with `outbox_calls()`. The build implements this.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a client that the outbox can relay through",
    note = "give tonic's own `…Client`, of a service with a onceward policy, built with `onceward_build::configure().outbox_calls()`"
)]
pub trait RelayClient {
    /// What the client was made with, such as a `Channel`.
    type Inner;

    #[doc(hidden)]
    const SERVICE: &'static str;
    /// What goes before a method's name in its path.
    #[doc(hidden)]
    const PATH: &'static str;

    #[doc(hidden)]
    fn into_grpc(self) -> Grpc<Self::Inner>;
}

/// What a client can send through from another task: a channel, a server, or either inside layers.
pub trait Channel:
    GrpcService<
        tonic::body::Body,
        Future: Send,
        ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
    > + Clone
    + Send
    + 'static
{
}

impl<T> Channel for T where
    T: GrpcService<
            tonic::body::Body,
            Future: Send,
            ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
        > + Clone
        + Send
        + 'static
{
}

impl<C> Outbox<C> {
    /// Has this process deliver the calls of `client`'s service, through `client`. A later one for the same
    /// service takes its place.
    ///
    /// Each request has the [`Delivery`] in its extensions, so an interceptor can add the tenant's credentials. A
    /// client around a server of this process makes a local job, which also gets the [`Tenant`].
    pub fn relay<K: RelayClient<Inner: Channel>>(&self, client: K) {
        self.shared().add(K::SERVICE.to_owned(), RelayOptions::new(), transport(client));
    }

    /// The same as [`relay`](Self::relay), with options of your own.
    ///
    /// # Errors
    ///
    /// If an option makes no sense.
    pub fn relay_with<K: RelayClient<Inner: Channel>>(
        &self,
        client: K,
        options: RelayOptions,
    ) -> Result<(), InvalidSetting> {
        options.check().map(|()| self.shared().add(K::SERVICE.to_owned(), options, transport(client)))
    }
}

fn transport<K: RelayClient<Inner: Channel>>(client: K) -> Transport {
    // A reply that was too large to read would have a delivered call sent again and again.
    let (grpc, prefix) = (Mutex::new(client.into_grpc().max_decoding_message_size(usize::MAX)), K::PATH);
    Box::new(move |delivery, timeout| {
        let mut grpc = lock(&grpc).clone();
        Box::pin(async move {
            let unsent = |error: BoxError| Failed { may_have_run: false, ..Failed::unknown(&error) };
            let path = PathAndQuery::try_from(format!("{prefix}{}", delivery.content.method))
                .map_err(|error| unsent(error.into()))?;
            grpc.ready().await.map_err(|error| unsent(error.into()))?;
            grpc.unary(request(delivery, timeout), path, Raw).await.map_or_else(judge, judge_reply)
        })
    })
}

fn request(delivery: Delivery, timeout: Duration) -> Request<Bytes> {
    let Content { payload, metadata_key, traceparent, tracestate, .. } = &*delivery.content;
    let mut request = Request::new(payload.clone());
    request.set_timeout(timeout);
    for (name, value) in
        [(header::KEY, metadata_key), (header::TRACEPARENT, traceparent), (header::TRACESTATE, tracestate)]
    {
        if let Some(value) = value.parse().ok().filter(|_| !value.is_empty()) {
            request.metadata_mut().insert(name, value);
        }
    }
    if let Some(tenant) = delivery.tenant() {
        request.extensions_mut().insert(Tenant::new(tenant));
    }
    request.extensions_mut().insert(delivery);
    request
}

/// As much of a `google.longrunning.Operation` as says how it has ended.
#[derive(Message)]
struct OperationEnd {
    #[prost(bool, tag = "3")]
    done: bool,
    #[prost(message, optional, tag = "4")]
    error: Option<tonic_types::pb::Status>,
}

/// A reply means that the call is delivered, unless it is an operation that is still running or has failed.
fn judge_reply(reply: Response<Bytes>) -> Result<(), Failed> {
    let Some(millis) = reply.metadata().get(header::OPERATION) else { return Ok(()) };
    let wait = millis.to_str().ok().and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    match OperationEnd::decode(reply.into_inner()).map_err(|error| Failed::unknown(&error))? {
        OperationEnd { error: Some(error), .. } => judge(rich_status::from_message(&error)),
        OperationEnd { done: true, .. } => Ok(()),
        OperationEnd { done: false, .. } => Err(Failed {
            advice: wait.map_or(Advice::BackOff, Advice::Wait),
            scope: FailureScope::Running,
            ..Failed::unknown(&"the operation is not done")
        }),
    }
}

/// What an error means for the call. A refusal's reason decides before its code.
fn judge(status: Status) -> Result<(), Failed> {
    let failure = FailedAttempt::of(status);
    let (status, reason) = (&failure.status, failure.reason());
    if reason == Some(Reason::ResponseNotStored) {
        return Ok(());
    }
    let is_lasting = !failure.is_connection_failure() && (is_replay(status) || is_permanent(status, reason));
    let scope = match reason {
        Some(Reason::Waiting) => FailureScope::Waiting,
        Some(Reason::InFlight | Reason::Parked | Reason::HandlerChanged | Reason::EncryptionKeyMissing) => {
            FailureScope::Call
        }
        _ => FailureScope::Receiver,
    };
    Err(Failed {
        error: format!("{}: {}", reason.map_or(code_name(failure.code()), Reason::as_str), status.message()),
        may_have_run: failure.effect() != Effect::None,
        advice: if is_lasting { Advice::GiveUp } else { failure.pushback() },
        scope,
    })
}

/// Sends and receives bytes as they are.
#[derive(Clone, Copy)]
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, request: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(request);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
