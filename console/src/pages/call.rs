//! One call: where it stands, how it got there, and what can be done about it.

use askama::Template;
use axum::response::Response;
use onceward::admin::{AdminError, CallAction, CallDetails, CallId, CallState, Timeline};

use super::{Answer, Button, Frame, Visit, calls::short_name, outbox, render};
use crate::html::{Moment, Span, Table, colour, facts, heading, link};
use crate::views::states::{self, State};
use crate::views::{calls, change::Wording, descriptors::Decoder, fields::Fields, text::escape};

/// A call with its timeline. One in the outbox is shown in the same way.
#[derive(Template)]
#[template(path = "call.html")]
pub(super) struct Page {
    pub frame: Frame,
    /// Absent if only its history is left, and then `if_gone` says why.
    pub state: Option<State>,
    pub if_gone: &'static str,
    /// Whether the operator has just changed it.
    pub is_changed: bool,
    pub subtitle: Vec<Span>,
    pub buttons: Vec<Button>,
    pub moments: Vec<Moment>,
    pub is_cut: bool,
    pub facts: Vec<(String, Vec<Span>)>,
    pub payloads: Vec<(String, Vec<Span>)>,
    pub payload_note: Option<String>,
    /// What its steps have in the outbox.
    pub linked: Table,
}

impl Page {
    /// The page of a call of which only `timeline` is left.
    pub fn new(visit: &Visit, frame: Frame, timeline: &Timeline, if_gone: &'static str) -> Self {
        Self {
            frame,
            state: None,
            if_gone,
            is_changed: visit.parameters.get("changed").is_some(),
            subtitle: Vec::new(),
            buttons: Vec::new(),
            moments: timeline.entries.iter().map(Moment::of).collect(),
            is_cut: timeline.is_cut,
            facts: Vec::new(),
            payloads: Vec::new(),
            payload_note: None,
            linked: Table::new([], ""),
        }
    }

    /// `read` gives the payloads, decoded if it is given a decoder. One that does not decode must not take the page with it.
    pub fn show_payloads(
        &mut self,
        visit: &Visit,
        read: impl Fn(Option<&Decoder>) -> anyhow::Result<Fields>,
    ) {
        let decoder = visit.decoder();
        let payloads = read(decoder.as_ref());
        self.payload_note = match &payloads {
            Err(error) => Some(escape(&format!("It cannot be decoded: {error:#}."))),
            Ok(_) => decoder.is_none().then(|| "Your access hides payloads.".to_owned()),
        };
        self.payloads = facts(&payloads.or_else(|_| read(None)).unwrap_or_default());
    }
}

pub(crate) async fn show(visit: Visit) -> Response {
    visit.answer("calls", page(&visit).await)
}

async fn page(visit: &Visit) -> Answer {
    let id: CallId = visit.parameters.require("id")?;
    let timeline = visit.admin.timeline(id).await?;
    let if_gone = "Its record has expired or been forgotten, so a call with its key would run again.";
    let mut page = Page::new(visit, visit.frame("calls", "A call that has no record"), &timeline, if_gone);
    let call = match visit.admin.call(id).await {
        Err(AdminError::NotFound) => return Ok(render(&page)),
        call => call?,
    };
    let (summary, state) = (&call.summary, states::named(call.summary.state.as_str()));
    let refresh = if state.tone == states::Tone::Moving || page.is_changed { 5 } else { 0 };
    page.frame = Frame { refresh, ..visit.frame("calls", short_name(&summary.method)) };
    page.state = Some(state);
    page.subtitle =
        [Span::new("mono muted", &summary.key)].into_iter().chain(Span::labels(&summary.labels)).collect();
    let mut fields = calls::summary(summary);
    fields.retain(|(name, _)| !["state", "labels"].contains(name));
    fields.extend(calls::details(&call));
    fields.sort_by_key(|(name, _)| *name == "id");
    page.facts = facts(&fields);
    page.show_payloads(visit, |decoder| calls::payloads(&call, decoder));
    page.linked = Table::new(call.outbox.iter().take(100).map(outbox::row), "");
    if visit.access.may_change {
        page.buttons = buttons(visit, &call).await;
    }
    Ok(render(&page))
}

/// Each action that would not be refused, if need be with its override. Its own page says whether it needs that.
async fn buttons(visit: &Visit, CallDetails { summary, wait, .. }: &CallDetails) -> Vec<Button> {
    let mut buttons = Vec::new();
    if let Some((wait, key)) = wait.as_ref().and_then(|wait| Some((wait, wait.event_key.as_ref()?))) {
        let event =
            [("event", &*wait.name), ("key", key), ("tenant", summary.tenant.as_deref().unwrap_or_default())];
        buttons.push(Button {
            text: "Signal its event…".into(),
            href: link("signals", &event),
            is_primary: false,
        });
    }
    let is_undone = matches!(summary.state, CallState::Compensating | CallState::Compensated);
    let compensate = (!is_undone).then_some(CallAction::Compensate { status: None, force: true });
    let actions = [CallAction::Resume { past_ttl: true }, CallAction::Cancel].into_iter().chain(compensate);
    for action in actions.chain([CallAction::Forget { force: true }]) {
        if visit.admin.check(summary.id, &action).await.is_ok() {
            let verb = Wording::of_call(&action).verb;
            let href = link("confirm", &[("do", verb), ("id", &summary.id.to_string())]);
            buttons.push(Button {
                text: format!("{}…", heading(verb)),
                href,
                is_primary: verb == "resume" && summary.state == CallState::Parked,
            });
        }
    }
    buttons
}
