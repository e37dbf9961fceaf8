//! One call in the outbox.

use axum::response::Response;
use onceward::OutgoingId;
use onceward::admin::{AdminError, OutboxAction};

use super::{Answer, Button, Visit, call::Page, calls::short_name, outbox::state_of, render};
use crate::html::{Span, facts, heading, link};
use crate::views::{change::Wording, outbox, states};

pub(crate) async fn show(visit: Visit) -> Response {
    visit.answer("outbox", page(&visit).await)
}

async fn page(visit: &Visit) -> Answer {
    let (admin, id) = (&visit.admin, visit.parameters.require::<OutgoingId>("id")?);
    let timeline = admin.outbox_timeline(id).await?;
    let frame = visit.frame("outbox", "A call that has left the outbox");
    let mut page = Page::new(visit, frame, &timeline, "It has been delivered, withdrawn or discarded.");
    let call = match admin.outbox_call(id).await {
        Err(AdminError::NotFound) if !timeline.entries.is_empty() => return Ok(render(&page)),
        call => call?,
    };
    let labels = admin.outbox_labels(&call).await?;
    page.frame = visit.frame("outbox", short_name(&call.target()));
    page.frame.refresh = if page.is_changed { 5 } else { 0 };
    page.state = Some(states::named(state_of(&call)));
    page.subtitle =
        [Span::new("mono muted", &id.to_string())].into_iter().chain(Span::labels(&labels)).collect();
    let mut fields = outbox::summary(&call);
    fields.extend(outbox::details(&call, labels));
    fields.retain(|(name, _)| !["id", "state", "labels"].contains(name));
    page.facts = facts(&fields);
    page.show_payloads(visit, |decoder| outbox::payload(&call, decoder));
    for action in [OutboxAction::Retry { past_ttl: true }, OutboxAction::Release, OutboxAction::Discard] {
        if visit.access.may_change && admin.outbox_check(id, action).await.is_ok() {
            let verb = Wording::of_outgoing(action).verb;
            let href = link("confirm", &[("do", verb), ("id", &id.to_string())]);
            page.buttons.push(Button {
                text: format!("{}…", heading(verb)),
                href,
                is_primary: verb == "retry",
            });
        }
    }
    Ok(render(&page))
}
