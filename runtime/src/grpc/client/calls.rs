//! What the methods of a generated client call. `send` makes one attempt with tonic's client.

#![allow(clippy::missing_errors_doc)]

use prost::Message;
use tonic::{Request, Response, Status};

use super::{CallError, Client, attempts::Attempts, key};
use crate::pipeline::spec::Method;
#[cfg(feature = "crash-test")]
use crate::{
    crash_points,
    grpc::crash_test::{idempotent_call, plain_call},
};

/// A unary call to a method that keeps no keys.
pub async fn call<Req: Clone, Res, Fut: Future<Output = Result<Response<Res>, Status>>>(
    client: &Client,
    method: Method,
    request: Request<Req>,
    send: impl FnMut(Request<Req>) -> Fut,
) -> Result<Response<Res>, CallError> {
    #[cfg(feature = "crash-test")]
    crash_points::note(|| plain_call(method));
    repeat(client, method, false, request, send).await
}

/// A unary call to an idempotent method.
pub async fn call_idempotent<
    Req: Clone + Message,
    Res,
    Fut: Future<Output = Result<Response<Res>, Status>>,
>(
    client: &Client,
    method: Method,
    mut request: Request<Req>,
    send: impl FnMut(Request<Req>) -> Fut,
) -> Result<Response<Res>, CallError> {
    let keyed = key::provide(&mut request, method, client.0.settings.mint_keys);
    #[cfg(feature = "crash-test")]
    crash_points::note(|| idempotent_call(method, request.metadata(), &request.get_ref().encode_to_vec()));
    repeat(client, method, keyed.map_err(CallError::unsent)?, request, send).await
}

/// A call with a stream in either direction. It gets one attempt.
pub async fn call_stream<Req, Res, Fut: Future<Output = Result<Response<Res>, Status>>>(
    client: &Client,
    method: Method,
    request: Request<Req>,
    send: impl FnOnce(Request<Req>) -> Fut,
) -> Result<Response<Res>, CallError> {
    #[cfg(feature = "crash-test")]
    crash_points::note(|| plain_call(method));
    Attempts::single(client, method, request.metadata()).make(request, send).await
}

async fn repeat<Req: Clone, Res, Fut: Future<Output = Result<Response<Res>, Status>>>(
    client: &Client,
    method: Method,
    keyed: bool,
    request: Request<Req>,
    mut send: impl FnMut(Request<Req>) -> Fut,
) -> Result<Response<Res>, CallError> {
    let (metadata, extensions, message) = request.into_parts();
    let mut attempts = Attempts::new(client, method, &metadata, keyed);
    loop {
        let request = Request::from_parts(metadata.clone(), extensions.clone(), message.clone());
        let error = match attempts.make(request, &mut send).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        attempts.pause(error).await?;
    }
}
