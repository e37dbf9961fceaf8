//! Searching the outbox.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use onceward::{QueuedCall, admin::OutboxFilter};

use super::calls::{FILTER, Search, bulk_buttons, is_filtered, label, short_name};
use super::{Answer, Failure, Parameters, Visit, render};
use crate::html::{Row, Span, Table, link};
use crate::views::{calls, outbox, states, text::rounded};

type Narrow = fn(OutboxFilter) -> OutboxFilter;

const STATES: [(&str, Narrow); 5] = [
    ("failing", OutboxFilter::failing),
    ("dead", OutboxFilter::dead),
    ("undelivered", OutboxFilter::undelivered),
    ("due", OutboxFilter::due),
    ("stranded", OutboxFilter::stranded),
];

fn state(parameters: &Parameters) -> Result<Option<(&'static str, Narrow)>, Failure> {
    parameters.read_with("state", |text| {
        STATES.into_iter().find(|(name, _)| *name == text).ok_or("the outbox has no such state")
    })
}

pub(super) fn filter(parameters: &Parameters) -> Result<OutboxFilter, Failure> {
    if is_filtered(parameters, &["older", "newer"]) {
        return Err(Failure::new(StatusCode::BAD_REQUEST, "The outbox cannot be filtered by age."));
    }
    let mut filter =
        state(parameters)?.into_iter().fold(OutboxFilter::new(), |filter, (_, narrow)| narrow(filter));
    filter = parameters.trimmed("q").into_iter().fold(filter, OutboxFilter::any_label);
    filter =
        parameters.read_with("method", calls::method_name)?.into_iter().fold(filter, OutboxFilter::method);
    filter = parameters.get("tenant").into_iter().fold(filter, OutboxFilter::tenant);
    filter = parameters.trimmed("error").into_iter().fold(filter, OutboxFilter::error_code);
    Ok(label(parameters)?.into_iter().fold(filter, |filter, (name, value)| filter.label(&name, value)))
}

pub(crate) async fn show(visit: Visit) -> Response {
    visit.answer("outbox", page(&visit).await)
}

async fn page(visit: &Visit) -> Answer {
    let parameters = &visit.parameters;
    if let Ok(Some(id)) = parameters.read("q")
        && visit.admin.outbox_call(id).await.is_ok()
    {
        return Ok(Redirect::to(&link("outgoing", &[("id", &id.to_string())])).into_response());
    }
    let filter = parameters.read("after")?.into_iter().fold(filter(parameters)?, OutboxFilter::after);
    let page = visit.admin.outbox_calls(&filter).await?;
    let next = page.next.map(|last| parameters.link("outbox", &FILTER, &[("after", &last.to_string())]));
    let state = state(parameters)?.map(|(name, _)| name);
    let verbs: &[_] = match state {
        _ if page.calls.is_empty() => &[],
        Some("stranded") => &["release", "discard"],
        _ => &["retry", "discard"],
    };
    Ok(render(&Search {
        frame: visit.frame("outbox", "Outbox"),
        parameters,
        hint: "A label's value, or the id of a call in the outbox",
        states: STATES.map(|(name, _)| name).into(),
        fields: &[
            ("method", "Method or topic", "topic:invoices"),
            ("tenant", "Tenant", ""),
            ("error", "Error code", "UNAVAILABLE"),
            ("label", "Label", "name=value"),
        ],
        state: state.map(states::named).filter(|state| !state.meaning.is_empty()),
        bulk: bulk_buttons(visit, "outbox", verbs),
        table: Table::new(
            page.calls.iter().map(row),
            "Nothing in the outbox matches. A call leaves it once it is delivered.",
        )
        .followed_by(next),
    }))
}

/// The program calls this state `waiting`, which the console keeps for calls that sleep.
pub(super) fn state_of(call: &QueuedCall) -> &'static str {
    Some(outbox::state(call)).filter(|state| *state != "waiting").unwrap_or("behind")
}

pub(super) fn row(call: &QueuedCall) -> Row {
    let id = call.id().to_string();
    let name = Span::new("strong", short_name(&call.target())).to(link("outgoing", &[("id", &id)]));
    let due = call
        .due_in()
        .map(|wait| if wait.is_zero() { "now".to_owned() } else { format!("in {}", rounded(wait)) });
    vec![
        ("state", vec![Span::badge(state_of(call))]),
        ("call", vec![name, Span::new("mono muted line", &id)]),
        ("tenant", call.tenant().map(|tenant| Span::new("", tenant)).into_iter().collect()),
        ("age", vec![Span::new("nowrap", &rounded(call.age()))]),
        ("due", due.iter().map(|due| Span::new("nowrap", due)).collect()),
        (
            "attempts",
            (call.attempts() > 0).then(|| Span::new("", &call.attempts().to_string())).into_iter().collect(),
        ),
        ("last_error", call.last_error().map(|error| Span::new("error", error)).into_iter().collect()),
    ]
}
