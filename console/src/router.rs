//! The routes, and what stands before them: the authorizer, the guard against other sites' forms, and the headers of every answer.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, OriginalUri, Request, State};
use axum::http::{HeaderValue, StatusCode, header, request::Parts};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Router, routing::get, routing::post};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tower_http::csrf::CsrfLayer;

use crate::pages::{Shared, call, calls, change, job, lists, outbox, outgoing, overview};
use crate::{Access, Console};

pub(crate) type Authorizer = Arc<dyn Fn(Parts) -> BoxFuture<'static, Option<Access>> + Send + Sync>;

/// Even if hostile text ever got into a page, it could run no script, load nothing and send nothing away.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A search may hold a connection for as long as it reads a table, and the pool may be the service's own.
const MAX_REQUESTS_AT_ONCE: usize = 4;
const MAX_FORM_BYTES: usize = 64 << 10;

pub(crate) fn new(console: Console, authorizer: Authorizer) -> Router {
    let asset = |content_type: &'static str, body: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], body))
    };
    let turns = Arc::new(Semaphore::new(MAX_REQUESTS_AT_ONCE));
    Router::new()
        .route("/overview", get(overview::show))
        .route("/calls", get(calls::show))
        .route("/call", get(call::show))
        .route("/outbox", get(outbox::show))
        .route("/outgoing", get(outgoing::show))
        .route("/schedules", get(lists::schedules))
        .route("/signals", get(lists::signals))
        .route("/activity", get(lists::activity))
        .route("/confirm", get(change::confirm).post(change::confirm))
        .route("/change", post(change::make))
        .route("/job", get(job::show).post(job::stop))
        .layer(middleware::from_fn_with_state(turns, take_turn))
        .route("/", get(to_overview))
        .route("/console.css", asset("text/css", include_str!("../assets/console.css")))
        .route("/console.js", asset("text/javascript", include_str!("../assets/console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .with_state(Arc::new(Shared::new(console)))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(CsrfLayer::new())
        .layer(middleware::from_fn_with_state(authorizer, authorize))
}

pub(crate) fn unauthorized() -> Response {
    let why = "You have no access to this console. If `onceward console` serves it, open the address that it printed.";
    (StatusCode::UNAUTHORIZED, why).into_response()
}

async fn authorize(State(authorizer): State<Authorizer>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut response = match authorizer(parts.clone()).await {
        Some(access) => {
            parts.extensions.insert(access);
            next.run(Request::from_parts(parts, body)).await
        }
        None => unauthorized(),
    };
    response.headers_mut().extend(
        [
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

async fn take_turn(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let _turn = turns.acquire().await;
    next.run(request).await
}

/// Every page is directly under the console's path, so that its links can be relative.
async fn to_overview(OriginalUri(uri): OriginalUri) -> Redirect {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => Redirect::to("overview"),
        folder => Redirect::to(&format!("./{folder}/overview")),
    }
}
