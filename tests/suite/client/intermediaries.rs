//! Errors that tonic makes up when no answer of the service's reaches it.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    task::{Context, Poll},
};

use onceward::{CallError, Client, Effect, Reason, Refusal};
use onceward_test_protos::probe::local_client::{LocalClient, LocalRetryingClient};
use onceward_tests::{script::*, *};
use tonic::{Code, Status, body::Body, codegen::Service, server::NamedService, service::Routes};

use super::bank;

const HTML: &str = "<html><body>no healthy upstream</body></html>";

/// Gives every call this HTTP response, with no trailers.
#[derive(Clone, Copy, Debug)]
struct Page {
    status: u16,
    content_type: &'static str,
    body: &'static str,
}

impl Page {
    fn html(status: u16, body: &'static str) -> Self {
        Self { status, content_type: "text/html", body }
    }

    /// A replayed reply that ends after `body`.
    fn truncated(body: &'static str) -> Self {
        Self { status: 200, content_type: "application/grpc", body }
    }

    async fn answer(self, command: Command) -> CallError {
        let (address, _server) = probe::listen(0, Routes::new(self));
        bank(&Client::default(), address).transfer(command).await.unwrap_err()
    }
}

impl NamedService for Page {
    const NAME: &str = "probe.v1.BankService";
}

impl Service<http::Request<Body>> for Page {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        let mut response =
            http::Response::builder().status(self.status).header("content-type", self.content_type);
        if self.status == 200 {
            response = response.header("idempotent-replayed", "true");
        }
        ready(Ok(response.body(Body::new(self.body.to_owned())).unwrap()))
    }
}

#[tokio::test]
async fn an_outage_page_or_a_truncated_reply_is_retried_only_with_a_key() {
    let bodies = ["", "no", HTML];
    let outages =
        [429, 502, 503, 504].into_iter().flat_map(|status| bodies.map(|body| Page::html(status, body)));
    // Before the message, within its prefix, within the message, and after it.
    let truncated = ["", "\0\0", "\0\0\0\0\x02\x30", "\0\0\0\0\x02\x30\x01"].map(Page::truncated);
    for page in outages.chain(truncated) {
        for (command, attempts) in [(keyed("k", []), 5), (unkeyed([]), 1)] {
            let error = page.answer(command).await;
            let seen = (error.attempts(), error.effect(), error.is_replay());
            assert_eq!(seen, (attempts, Effect::Unknown, false), "{page:?}: {error}");
        }
    }
}

#[tokio::test]
async fn a_page_that_will_not_change_is_not_retried() {
    for page in
        [400, 401, 403, 404, 500].into_iter().flat_map(|status| ["", HTML].map(|it| Page::html(status, it)))
    {
        assert_eq!(page.answer(keyed("k", [])).await.attempts(), 1, "{page:?}");
    }
}

/// The service behind may have acted, so the caller must not get its key back or the error for good.
#[tokio::test]
async fn passed_on_by_a_handler_they_are_never_its_callers_fault() {
    let database = Database::new(Engine::Sqlite).await;
    let node = Probe::on(&database).start().await;
    let client = LocalRetryingClient::new(LocalClient::new(node.channel()));
    let huge = Call::to(TRANSACT).key("huge").doing([pad(5 << 20)]);
    let mut errors = Vec::new();
    for _first_then_replayed in 0..2 {
        let error = client.transact(huge.request()).await.unwrap_err();
        assert_eq!(
            (error.code(), error.effect(), error.is_replay()),
            (Code::OutOfRange, Effect::Unknown, false)
        );
        errors.push(error);
    }
    for status in [401, 403] {
        errors.push(Page::html(status, "").answer(unkeyed([])).await);
    }

    for (index, error) in errors.into_iter().enumerate() {
        let status = Status::new(error.code(), error.status().message());
        for method in [RESERVE, RESERVE_STRICT] {
            let call = Call::to(method).key(index.to_string());
            node.send(&call.doing([fail(status.clone())])).await.unwrap_err();
            let other = node.send(&call.clone().amount(1)).await.unwrap_err();
            assert_eq!(Refusal::from_status(&other).unwrap().reason(), Reason::KeyReused, "{status:?}");
            node.send(&call).await.unwrap();
        }
    }
}
