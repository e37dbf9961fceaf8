//! Calls to a probe server, over real gRPC.

use std::{
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::uri::PathAndQuery;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use onceward::Method;
use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType},
};
use tokio::task::JoinHandle;
use tonic::{
    Request, Response, Status,
    body::Body,
    client::Grpc,
    codec::CompressionEncoding,
    metadata::MetadataMap,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::{Command, Reply, script::Action};

/// The tenant of a [`Call`] that names no other.
pub const TENANT: &str = "acme";

/// What a call comes back with.
pub type Answer = Result<Response<Reply>, Status>;

/// A call that can be sent any number of times.
#[derive(Clone, Debug)]
pub struct Call {
    /// Where it goes.
    pub method: Method,
    /// What it says.
    pub command: Command,
    /// What goes with it.
    pub metadata: MetadataMap,
}

impl Call {
    /// A call from [`TENANT`], with no key and an empty script.
    pub fn to(method: Method) -> Self {
        Self { method, command: Command::default(), metadata: MetadataMap::new() }.tenant(TENANT)
    }

    /// Sets the key field.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.command.request_id = key.as_ref().to_vec();
        self
    }

    /// Sets a field that counts in the fingerprint.
    pub fn amount(mut self, amount: i64) -> Self {
        self.command.amount = amount;
        self
    }

    /// Sets the field that `Local` and `Reserve` take for a label.
    pub fn booking(mut self, booking: &str) -> Self {
        booking.clone_into(&mut self.command.booking);
        self
    }

    /// Asks for a dry run.
    pub fn validate_only(mut self) -> Self {
        self.command.validate_only = true;
        self
    }

    /// The same request with another script, which is outside the fingerprint.
    pub fn doing(&self, script: impl Into<Vec<Action>>) -> Self {
        let mut call = self.clone();
        call.command.script = script.into();
        call
    }

    /// Sets `x-tenant`, which the probe takes the tenant from.
    pub fn tenant(mut self, tenant: &str) -> Self {
        self.metadata.remove("x-tenant");
        self.header("x-tenant", tenant)
    }

    /// Appends to the metadata.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.metadata.append(name, value.parse().expect("the value fits a header"));
        self
    }

    /// Sets `grpc-timeout`.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.header("grpc-timeout", &format!("{}m", deadline.as_millis()))
    }

    /// The request, for a generated client.
    pub fn request(&self) -> Request<Command> {
        self.carrying(self.command.clone())
    }

    /// The method's path in a URL.
    pub fn path(&self) -> PathAndQuery {
        let (service, method) = self.method.name().rsplit_once('.').expect("a method has a service");
        PathAndQuery::try_from(format!("/{service}/{method}")).expect("the path is valid")
    }

    /// A request with this call's metadata, and `message` in place of its command.
    pub fn carrying<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.metadata.clone(), tonic::Extensions::new(), message)
    }
}

/// A request for a generated client, with `key` in its key field. Unlike a [`Call`], it names no tenant.
pub fn keyed(key: &str, script: impl Into<Vec<Action>>) -> Command {
    Command { request_id: key.into(), script: script.into(), ..Command::default() }
}

/// The same, with no key.
pub fn unkeyed(script: impl Into<Vec<Action>>) -> Command {
    keyed("", script)
}

/// A client that never retries and, unlike tonic's, sets no timer: every answer is the server's.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    grpc: Grpc<legacy::Client<HttpConnector, Body>>,
}

impl Client {
    /// Connects when it is first used, and again after a break.
    pub fn new(address: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = legacy::Client::builder(TokioExecutor::new()).http2_only(true).build(connector);
        let origin = format!("http://{address}").parse().expect("the URL is valid");
        Self { address, grpc: Grpc::with_origin(http, origin) }
    }

    /// The same client, compressing both ways.
    pub fn gzip(&self) -> Self {
        let gzip = CompressionEncoding::Gzip;
        Self { address: self.address, grpc: self.grpc.clone().send_compressed(gzip).accept_compressed(gzip) }
    }

    /// The server's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A new channel to the server, for a generated client.
    pub fn channel(&self) -> Channel {
        Endpoint::new(format!("http://{}", self.address)).expect("the URL is valid").connect_lazy()
    }

    /// Sends `call` now. Await the result for the answer, or drop it to hang up.
    pub fn send(&self, call: &Call) -> Pending {
        let (client, call) = (self.clone(), call.clone());
        Pending(tokio::spawn(async move { client.exchange(&call, call.command.clone()).await }))
    }

    /// Sends `message` in place of the call's command, and reads the reply as an `R`.
    pub async fn exchange<M, R>(&self, call: &Call, message: M) -> Result<Response<R>, Status>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        self.grpc.clone().unary(call.carrying(message), call.path(), ProstCodec::default()).await
    }
}

/// A message that is sent exactly as these bytes, for [`Client::exchange`].
#[derive(Clone, Debug, Default)]
pub struct Encoded(pub Vec<u8>);

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        _: u32,
        _: WireType,
        _: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        unimplemented!("it is only ever sent")
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// A call on its way.
#[must_use = "dropping it hangs up"]
pub struct Pending(JoinHandle<Answer>);

impl Pending {
    /// Whether the answer has come.
    pub fn is_answered(&self) -> bool {
        self.0.is_finished()
    }
}

impl Future for Pending {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.expect("the client does not panic"))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.abort();
    }
}
