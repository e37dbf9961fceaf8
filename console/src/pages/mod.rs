//! One module for each page, and what they all need: the visit, its parameters, the frame around a page, and its failures.

pub(crate) mod call;
pub(crate) mod calls;
pub(crate) mod change;
mod charts;
mod failure;
pub(crate) mod job;
pub(crate) mod lists;
pub(crate) mod outbox;
pub(crate) mod outgoing;
pub(crate) mod overview;
mod parameters;

use std::sync::{Arc, Mutex};

use askama::Template;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use onceward::admin::Admin;
use tokio::time::Instant;

use self::failure::Failure;
use self::parameters::Parameters;
use crate::jobs::{Jobs, lock};
use crate::views::{descriptors::Decoder, text::escape};
use crate::{Access, Console};

type Answer = Result<Response, Failure>;

/// What all of one console's requests share.
pub(crate) struct Shared {
    console: Console,
    counts: overview::Counts,
    jobs: Jobs,
    /// When an operator last changed anything, which makes earlier counts stale.
    changed_at: Mutex<Option<Instant>>,
}

impl Shared {
    pub fn new(console: Console) -> Self {
        Self {
            console,
            counts: overview::Counts::default(),
            jobs: Jobs::default(),
            changed_at: Mutex::default(),
        }
    }

    fn note_change(&self) {
        *lock(&self.changed_at) = Some(Instant::now());
    }
}

/// One request of an operator's.
pub(crate) struct Visit {
    shared: Arc<Shared>,
    access: Access,
    /// Limited to what `access` allows them to see. Pages use no other.
    admin: Admin,
    /// The query of a GET, or the form of a POST.
    parameters: Parameters,
}

impl FromRequest<Arc<Shared>> for Visit {
    type Rejection = Response;

    async fn from_request(mut request: Request, shared: &Arc<Shared>) -> Result<Self, Response> {
        let access: Access = request.extensions_mut().remove().ok_or_else(crate::router::unauthorized)?;
        let parameters = if request.method() == Method::POST {
            Parameters::parse(
                &Bytes::from_request(request, shared).await.map_err(IntoResponse::into_response)?,
            )
        } else {
            Parameters::parse(request.uri().query().unwrap_or_default().as_bytes())
        };
        let admin =
            access.tenant.iter().fold(shared.console.admin.clone(), |admin, tenant| admin.for_tenant(tenant));
        Ok(Self { shared: shared.clone(), admin: admin.by(&access.operator), access, parameters })
    }
}

/// What is around every page.
struct Frame {
    title: String,
    /// The page in the navigation that this is, or is under.
    section: &'static str,
    operator: String,
    tenant: Option<String>,
    may_change: bool,
    /// In how many seconds the page is to be loaded again, or zero.
    refresh: u32,
}

impl Frame {
    const SECTIONS: [(&str, &str); 6] = [
        ("overview", "Overview"),
        ("calls", "Calls"),
        ("outbox", "Outbox"),
        ("schedules", "Schedules"),
        ("signals", "Signals"),
        ("activity", "Activity"),
    ];
}

impl Visit {
    fn frame(&self, section: &'static str, title: &str) -> Frame {
        let Access { operator, tenant, may_change, .. } = &self.access;
        let (operator, tenant) = (escape(operator), tenant.as_deref().map(escape));
        Frame { title: escape(title), section, operator, tenant, may_change: *may_change, refresh: 0 }
    }

    /// `None` unless they may see payloads.
    fn decoder(&self) -> Option<Decoder> {
        self.access
            .may_see_payloads
            .then(|| self.shared.console.decoder.clone().showing_redacted(self.access.may_see_redacted))
    }

    fn require_right_to_change(&self) -> Result<(), Failure> {
        let why =
            "Your access is read-only. If `onceward console` serves this, start it with --allow-changes.";
        if self.access.may_change { Ok(()) } else { Err(Failure::new(StatusCode::FORBIDDEN, why)) }
    }

    /// Gives the page, or one that says why there is none.
    fn answer(&self, section: &'static str, page: Answer) -> Response {
        page.unwrap_or_else(|failure| failure.into_page(self, section))
    }
}

fn render(page: &impl Template) -> Response {
    page.render()
        .map(Html)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
        .into_response()
}

/// A link that looks like a button.
struct Button {
    text: String,
    href: String,
    is_primary: bool,
}
