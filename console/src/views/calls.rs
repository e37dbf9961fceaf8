//! A call that a service has received, and its timeline.

use anyhow::Result;
use onceward::admin::{CallDetails, CallOutcome, CallSummary, Entry, EntryKind};
use serde_json::Value;
use tonic::{Code, Status};

use super::descriptors::Decoder;
use super::fields::{Field, Fields};
use super::{code, outbox};

/// A method's full name as records have it. gRPC's own tools write it with slashes, as in `/shop.v1.Shop/PlaceOrder`.
pub fn method_name(text: &str) -> Result<String, &'static str> {
    // A list shows a scope of `once` or a topic as a method, and either may hold any text.
    if text.starts_with("once:") || text.starts_with("topic:") {
        return Ok(text.to_owned());
    }
    let name = text.trim_start_matches(['/', '.']).replace('/', ".");
    if name.contains('.') { Ok(name) } else { Err("give its service too, as in shop.v1.Shop.PlaceOrder") }
}

/// Reads `name=value`.
pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give a label as its name, `=` and its value")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn summary(call: &CallSummary) -> Fields {
    vec![
        ("id", Field::Call(call.id)),
        ("state", Field::State(call.state.as_str())),
        ("method", Field::plain(&*call.method)),
        ("version", Field::plain(call.version)),
        ("tenant", Field::plain(call.tenant.as_deref())),
        ("key", Field::plain(&*call.key)),
        ("labels", Field::Labels(call.labels.clone())),
        ("age", Field::duration(call.age)),
        ("attempts", Field::plain(call.attempts)),
        ("last_error", Field::plain(call.last_error.as_deref())),
    ]
}

/// What a list leaves out, but for the call's steps and its payloads.
pub fn details(call: &CallDetails) -> Fields {
    let (kind, error) = match &call.outcome {
        None => (None, None),
        Some(CallOutcome::Reply(_) | CallOutcome::Encrypted(Code::Ok)) => (Some("reply"), None),
        Some(CallOutcome::Error(status)) => (Some("error"), Some(status.clone())),
        Some(CallOutcome::NotStored) => (Some("not_stored"), None),
        Some(CallOutcome::Encrypted(code)) => (Some("error"), Some(Status::new(*code, "(encrypted)"))),
        Some(_) => (Some("unreadable"), None),
    };
    vec![
        ("error_code", Field::plain(call.summary.error_code.as_deref())),
        ("waits_for", Field::plain(call.wait.as_ref().map(|wait| &*wait.name))),
        ("event_key", Field::plain(call.wait.as_ref().and_then(|wait| wait.event_key.as_deref()))),
        ("wait_ends_in", Field::duration(call.wait.as_ref().map(|wait| wait.ends_in))),
        ("cancellable", Field::plain(call.is_cancellable.then_some(true))),
        ("cancels_in", Field::duration(call.cancels_in)),
        ("resumes_in", Field::duration(call.resumes_in)),
        ("resumable_for", Field::duration(call.resumable_for)),
        ("expires_in", Field::duration(call.expires_in)),
        ("traceparent", Field::plain(call.traceparent.as_deref())),
        ("outcome", Field::plain(kind)),
        ("code", Field::plain(error.as_ref().map(|status| code::name(status.code())))),
        ("message", Field::plain(error.as_ref().map(Status::message))),
    ]
}

/// Its steps, and what those have in the outbox.
pub fn steps(call: &CallDetails) -> Fields {
    let queued = |is_compensation| {
        let calls = call.outbox.iter().filter(|queued| queued.is_compensation() == is_compensation);
        Field::Rows(calls.map(outbox::summary).collect())
    };
    vec![
        ("steps", Field::Lines(call.steps.clone())),
        ("unresolved", Field::Lines(call.unresolved.clone())),
        ("compensations", queued(true)),
        ("outbox", queued(false)),
    ]
}

/// Its request and its reply. With no `decoder`, only their sizes are shown.
pub fn payloads(call: &CallDetails, decoder: Option<&Decoder>) -> Result<Fields> {
    let (method, sizes_only) = (&call.summary.method, Decoder::default());
    let request = call.request.as_ref().map(|bytes| decoder.unwrap_or(&sizes_only).request(method, bytes));
    let reply = match &call.outcome {
        Some(CallOutcome::Reply(bytes)) if method.starts_with("once:") => {
            Field::Payload { size: bytes.len(), content: decoder.and_then(|_| scalar_result(call)) }
        }
        Some(CallOutcome::Reply(bytes)) => decoder.unwrap_or(&sizes_only).reply(method, bytes)?,
        Some(CallOutcome::Encrypted(Code::Ok)) => Field::undecrypted(),
        _ => Field::NONE,
    };
    let missing = if call.is_request_unreadable { Field::undecrypted() } else { Field::NONE };
    Ok(vec![("request", request.transpose()?.unwrap_or(missing)), ("reply", reply)])
}

/// The result of `once` has no method to give its type. It does record which scalar it is, if it is one.
fn scalar_result(call: &CallDetails) -> Option<Value> {
    fn read<T: onceward::Storable + Into<Value>>(call: &CallDetails) -> Option<Value> {
        call.decode_result::<T>().map(Into::into)
    }
    let readers = [
        read::<String>,
        read::<bool>,
        read::<i32>,
        read::<i64>,
        read::<u32>,
        read::<u64>,
        read::<f32>,
        read::<f64>,
    ];
    readers.into_iter().find_map(|read| read(call))
}

pub fn entry(entry: &Entry) -> Fields {
    vec![
        ("at", Field::Time(entry.at)),
        ("attempt", Field::plain(entry.attempt)),
        ("event", Field::plain(entry.kind.as_str())),
        ("detail", Field::plain(Some(&*entry.detail).filter(|detail| !detail.is_empty()))),
        ("operator", Field::plain(entry.operator.as_deref())),
        ("reason", Field::plain(entry.reason.as_deref())),
    ]
}

/// An entry in words, which its detail may follow; and the [state](super::states) whose colour it has.
pub fn headline(entry: &Entry) -> (String, &'static str) {
    let attempt = entry.attempt.map_or("An attempt".to_owned(), |number| format!("Attempt {number}"));
    let by_operator =
        |did| (format!("{} {did}", entry.operator.as_deref().unwrap_or("An operator")), "operator");
    let words = |words: &str, state| (words.to_owned(), state);
    match entry.kind {
        EntryKind::Attempt => (format!("{attempt} began"), "running"),
        EntryKind::Failed => (format!("{attempt} failed"), "overdue"),
        EntryKind::Abandoned => {
            (format!("{attempt} never ended: its process died, stalled or lost the database"), "overdue")
        }
        EntryKind::Step => words("Step done", "completed"),
        EntryKind::Unresolved => words("Remote call made, with no answer stored", "overdue"),
        EntryKind::Sent => words("Sent through the outbox", "pending"),
        EntryKind::Waiting => words("Began to wait", "waiting"),
        EntryKind::WaitEnded => words("Wait over", "completed"),
        EntryKind::TimedOut => words("Wait timed out", "overdue"),
        EntryKind::Parked => words("Parked for an operator", "parked"),
        EntryKind::Compensating => words("Ended with an error, and began to be undone", "overdue"),
        EntryKind::Undoing => words("Compensation released", "compensating"),
        EntryKind::Compensated => words("Undone", "compensated"),
        EntryKind::Completed => words("Completed", "completed"),
        EntryKind::Resume => by_operator("resumed it"),
        EntryKind::Cancel => by_operator("asked to cancel it"),
        EntryKind::Compensate => by_operator("compensated it"),
        EntryKind::Forget => by_operator("forgot it"),
        EntryKind::Signal => by_operator("signalled an event"),
        EntryKind::Retry => by_operator("retried a call in the outbox"),
        EntryKind::Release => by_operator("released a stranded compensation"),
        EntryKind::Discard => by_operator("discarded a call in the outbox"),
        EntryKind::Remove => by_operator("removed a schedule"),
        EntryKind::Erase => by_operator("erased data"),
        other => words(other.as_str(), "compensated"),
    }
}
