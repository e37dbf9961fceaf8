//! A call or a message that is in the outbox.

use anyhow::Result;
use onceward::QueuedCall;

use super::descriptors::Decoder;
use super::fields::{Field, Fields};

pub fn state(call: &QueuedCall) -> &'static str {
    match call.due_in() {
        _ if call.is_dead() => "dead",
        _ if call.is_dormant() => "dormant",
        _ if call.is_stranded() => "stranded",
        None => "waiting",
        Some(_) => "pending",
    }
}

pub fn summary(call: &QueuedCall) -> Fields {
    vec![
        ("id", Field::Outgoing(call.id())),
        ("state", Field::State(state(call))),
        ("destination", Field::plain(call.destination())),
        ("method", Field::plain(call.short_method())),
        ("tenant", Field::plain(call.tenant())),
        ("age", Field::duration(call.age())),
        ("due_in", Field::duration(call.due_in())),
        ("attempts", Field::plain(call.attempts())),
        ("last_error", Field::plain(call.last_error())),
    ]
}

/// What a list leaves out, but for the payload.
pub fn details(call: &QueuedCall, labels: Vec<(String, String)>) -> Fields {
    vec![
        ("labels", Field::Labels(labels)),
        ("order_key", Field::plain(call.order_key())),
        ("sent_by", call.sent_by().map_or(Field::NONE, Field::Call)),
        ("is_compensation", Field::plain(call.is_compensation())),
        ("undoes_call", call.undoes().map_or(Field::NONE, Field::Call)),
        ("may_have_run", Field::plain(call.may_have_run())),
    ]
}

/// With no `decoder`, only its size is shown.
pub fn payload(call: &QueuedCall, decoder: Option<&Decoder>) -> Result<Fields> {
    let bytes = call.payload();
    let payload = match (decoder, call.method()) {
        _ if call.is_unreadable() => Field::undecrypted(),
        (Some(decoder), Some(method)) => decoder.request(&method, bytes)?,
        _ => Field::Payload {
            size: bytes.len(),
            content: decoder.and(str::from_utf8(bytes).ok()).map(Into::into),
        },
    };
    Ok(vec![("payload", payload)])
}
