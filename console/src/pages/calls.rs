//! Searching the calls.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use onceward::admin::{CallFilter, CallState, CallSummary};

use super::{Answer, Button, Failure, Frame, Parameters, Visit, render};
use crate::html::{Row, Span, Table, heading, link};
use crate::views::states::{self, State};
use crate::views::{calls, text, text::rounded};

/// The parameters that make up a filter.
pub(super) const FILTER: [&str; 8] = ["q", "state", "method", "tenant", "error", "label", "older", "newer"];

/// A list under the form that filters it. The outbox's is one too.
#[derive(Template)]
#[template(path = "search.html")]
pub(super) struct Search<'a> {
    pub frame: Frame,
    pub parameters: &'a Parameters,
    /// What `q` takes.
    pub hint: &'static str,
    pub states: Vec<&'static str>,
    /// The other fields: each one's name, its label and an example.
    pub fields: &'static [(&'static str, &'static str, &'static str)],
    /// The state that is asked for.
    pub state: Option<State>,
    pub bulk: Vec<Button>,
    pub table: Table,
}

impl Search<'_> {
    fn has_more_filters(&self) -> bool {
        self.fields.iter().any(|(name, ..)| self.parameters.get(name).is_some())
    }
}

/// Whether any of `names` narrows a list. A bulk action needs that, so that a slip cannot reach every call.
pub(super) fn is_filtered(parameters: &Parameters, names: &[&str]) -> bool {
    names.iter().any(|name| parameters.trimmed(name).is_some())
}

/// The buttons for acting on all that the filter of this page finds.
pub(super) fn bulk_buttons(visit: &Visit, page: &'static str, verbs: &[&str]) -> Vec<Button> {
    let button = |(index, verb): (usize, &&str)| Button {
        text: format!("{} all…", heading(verb)),
        href: visit.parameters.link("confirm", &FILTER, &[("do", verb), ("all", page)]),
        is_primary: index == 0 && ["resume", "retry"].contains(verb),
    };
    let is_filtered = is_filtered(&visit.parameters, &FILTER);
    verbs.iter().enumerate().filter(|_| visit.access.may_change && is_filtered).map(button).collect()
}

pub(super) fn filter(parameters: &Parameters) -> Result<CallFilter, Failure> {
    let mut filter = CallFilter::new();
    filter = parameters.trimmed("q").into_iter().fold(filter, CallFilter::search);
    filter = parameters.read("state")?.into_iter().fold(filter, CallFilter::state);
    filter = parameters.read_with("method", calls::method_name)?.into_iter().fold(filter, CallFilter::method);
    filter = parameters.get("tenant").into_iter().fold(filter, CallFilter::tenant);
    filter = parameters.trimmed("error").into_iter().fold(filter, CallFilter::error_code);
    filter = label(parameters)?.into_iter().fold(filter, |filter, (name, value)| filter.label(&name, value));
    filter = parameters.read_with("older", text::duration)?.into_iter().fold(filter, CallFilter::older_than);
    Ok(parameters.read_with("newer", text::duration)?.into_iter().fold(filter, CallFilter::newer_than))
}

/// It is not trimmed, since a label's own link must find it whatever its value.
pub(super) fn label(parameters: &Parameters) -> Result<Option<(String, String)>, Failure> {
    parameters.read_with("label", |_| calls::label(parameters.text("label")))
}

pub(crate) async fn show(visit: Visit) -> Response {
    visit.answer("calls", page(&visit).await)
}

async fn page(visit: &Visit) -> Answer {
    let parameters = &visit.parameters;
    if let Some(href) = shortcut(visit).await {
        return Ok(Redirect::to(&href).into_response());
    }
    let filter = parameters.read("after")?.into_iter().fold(filter(parameters)?, CallFilter::after);
    let page = visit.admin.calls(&filter).await?;
    let next = page.next.map(|cursor| parameters.link("calls", &FILTER, &[("after", &cursor.to_string())]));
    let state: Option<CallState> = parameters.read("state")?;
    let verbs: &[_] = match state {
        _ if page.calls.is_empty() => &[],
        Some(CallState::Completed | CallState::Compensated | CallState::Spent | CallState::Compensating) => {
            &["forget"]
        }
        Some(CallState::Waiting) => &["cancel", "compensate", "forget"],
        _ => &["resume", "cancel", "compensate", "forget"],
    };
    Ok(render(&Search {
        frame: visit.frame("calls", "Calls"),
        parameters,
        hint: "A key, a label's value or a call's id",
        states: CallState::ALL.iter().map(|state| state.as_str()).collect(),
        fields: &[
            ("method", "Method", "shop.v1.Shop.PlaceOrder"),
            ("tenant", "Tenant", ""),
            ("error", "Error code", "UNAVAILABLE"),
            ("label", "Label", "name=value"),
            ("older", "Older than", "1h"),
            ("newer", "Newer than", "15m"),
        ],
        state: state.map(|state| states::named(state.as_str())),
        bulk: bulk_buttons(visit, "calls", verbs),
        table: Table::new(
            page.calls.iter().map(row),
            "No call matches. A call is forgotten when its record expires.",
        )
        .followed_by(next),
    }))
}

/// Where to go if the search's text is an id or a whole label. It could also be a key that only looks like one, so each is tried.
async fn shortcut(Visit { admin, parameters, .. }: &Visit) -> Option<String> {
    let text = parameters.trimmed("q")?;
    // The timeline of a call that still has a record takes a scan of the outbox, so it is asked for only if there is none.
    if let Ok(id) = text.parse()
        && (admin.call(id).await.is_ok() || admin.timeline(id).await.is_ok())
    {
        return Some(link("call", &[("id", text)]));
    } else if let Ok(id) = text.parse()
        && admin.outbox_call(id).await.is_ok()
    {
        return Some(link("outgoing", &[("id", text)]));
    }
    let (name, value) = calls::label(text).ok()?;
    let labelled = admin.calls(&CallFilter::new().label(&name, value).limit(1)).await.ok()?;
    (!labelled.calls.is_empty()).then(|| parameters.link("calls", &FILTER, &[("q", ""), ("label", text)]))
}

/// A method without its package, which is the same for most of a list.
pub(super) fn short_name(method: &str) -> &str {
    let is_rpc = !method.starts_with("once:") && !method.starts_with("topic:");
    method.rmatch_indices('.').nth(1).filter(|_| is_rpc).map_or(method, |(index, _)| &method[index + 1..])
}

fn row(call: &CallSummary) -> Row {
    let name =
        Span::new("strong", short_name(&call.method)).to(link("call", &[("id", &call.id.to_string())]));
    vec![
        ("state", vec![Span::badge(call.state.as_str())]),
        ("call", vec![name, Span::new("mono muted line", &call.key)]),
        ("labels", Span::labels(&call.labels)),
        ("tenant", call.tenant.iter().map(|tenant| Span::new("", tenant)).collect()),
        ("age", vec![Span::new("nowrap", &rounded(call.age))]),
        ("last_error", call.last_error.iter().map(|error| Span::new("error", error)).collect()),
    ]
}
