//! What a probe handler can be told to do. It stops at the first action that fails.

use std::time::{Duration, SystemTime};

use onceward::{Event, admin::CallId};
pub use onceward_test_protos::probe::Action;
use onceward_test_protos::probe::{
    Block, Enqueue, Failure, Header, Nap, OnAttempt, Signal, WaitFor, action::Kind,
};
use prost::Message;
use tonic::{Code, Status};

use crate::{Call, probe::millis};

/// The one kind of event that scripts wait for and signal.
pub const EVENT: Event<String> = Event::new("event");

fn action(kind: Kind) -> Action {
    Action { kind: Some(kind) }
}

fn block(script: impl Into<Vec<Action>>) -> Block {
    Block { name: String::new(), script: script.into() }
}

/// Adds a row to `effects`.
pub fn write(label: &str) -> Action {
    sql(format!("INSERT INTO effects (label) VALUES ('{}')", label.replace('\'', "''")))
}

/// Runs statements on the handler's connection: its transaction's, its step's, or in `Read` one
/// from the pool.
pub fn sql(statements: impl Into<String>) -> Action {
    action(Kind::Sql(statements.into()))
}

/// Adds the text column `v` of a query to the reply's notes.
pub fn query(query: impl Into<String>) -> Action {
    action(Kind::Query(query.into()))
}

/// Runs a statement that the driver keeps prepared on its connection, as it does those of diesel's query builder.
pub fn prepared(statement: &str) -> Action {
    action(Kind::Prepared(statement.into()))
}

/// Runs a query with `count` bound values.
pub fn bind(count: u32) -> Action {
    action(Kind::Bind(count))
}

/// Counts a visit to the [sync point](crate::SyncPoints) of this name, and goes on.
pub fn mark(name: &str) -> Action {
    action(Kind::Mark(name.into()))
}

/// The same as [`mark`], but waits until the test [opens](crate::SyncPoints::open) the gate.
pub fn gate(name: &str) -> Action {
    action(Kind::Gate(name.into()))
}

/// Takes time.
pub fn sleep(duration: Duration) -> Action {
    action(Kind::SleepMillis(duration.as_millis().try_into().unwrap_or(u64::MAX)))
}

/// Returns `status`, with its details and metadata.
pub fn fail(status: impl Into<Status>) -> Action {
    action(Kind::Fail(failure(&status.into())))
}

/// Returns `Error::compensate` with `code`, and the message "on purpose".
pub fn compensate(code: Code) -> Action {
    action(Kind::Compensate(failure(&Status::new(code, "on purpose"))))
}

fn failure(status: &Status) -> Failure {
    let metadata = status.metadata().as_ref().iter().map(|(name, value)| Header {
        name: name.to_string(),
        value: value.to_str().expect("metadata travels as ASCII").to_owned(),
    });
    Failure {
        code: status.code().into(),
        message: status.message().to_owned(),
        details: status.details().to_vec(),
        metadata: metadata.collect(),
    }
}

/// Returns a status with `code`, and the message "on purpose".
pub fn fail_with(code: Code) -> Action {
    fail(Status::new(code, "on purpose"))
}

/// Returns diesel's `NotFound`, as a query does that expects a row and finds none.
pub fn find_nothing() -> Action {
    action(Kind::FindNothing(true))
}

/// Panics with `message`.
pub fn panic(message: &str) -> Action {
    action(Kind::Panic(message.into()))
}

/// Runs `script`, and carries on if it fails.
pub fn swallow(script: impl Into<Vec<Action>>) -> Action {
    action(Kind::Swallow(block(script)))
}

/// Runs `script` within diesel's own `transaction`.
pub fn savepoint(script: impl Into<Vec<Action>>) -> Action {
    action(Kind::Savepoint(block(script)))
}

/// Runs `script` within diesel's own `transaction`, and drops that future before it commits.
pub fn abandon(script: impl Into<Vec<Action>>) -> Action {
    action(Kind::Abandon(block(script)))
}

/// Runs `script` for 50 ms at most, and carries on.
pub fn cut_short(script: impl Into<Vec<Action>>) -> Action {
    action(Kind::CutShort(block(script)))
}

/// Runs `script` as a reservation's step. Its result, added to the notes, is `name:run`, with the
/// run that committed it.
pub fn step(name: &str, script: impl Into<Vec<Action>>) -> Action {
    action(Kind::Step(Block { name: name.into(), script: script.into() }))
}

/// Runs `script` as a reservation's step whose result is `()`.
pub fn unit_step(name: &str, script: impl Into<Vec<Action>>) -> Action {
    action(Kind::UnitStep(Block { name: name.into(), script: script.into() }))
}

/// Adds the result of the step `name` to the notes, if it has one.
pub fn step_result(name: &str) -> Action {
    action(Kind::StepResult(name.into()))
}

/// Adds `name` to the notes if that step has a result, which it asks for as `()`.
pub fn has_step(name: &str) -> Action {
    action(Kind::HasStep(name.into()))
}

/// Stands for a remote effect: reports `key_for(label)` to the sync points, and adds it to the notes.
pub fn remote(label: &str) -> Action {
    action(Kind::Remote(label.into()))
}

/// Runs `script` as the reservation's `remote`, once it has reported its key as [`remote`] does. Its result is as a [`step`]'s.
pub fn call_remote(name: &str, script: impl Into<Vec<Action>>) -> Action {
    action(Kind::CallRemote(Block { name: name.into(), script: script.into() }))
}

/// Waits for the [`EVENT`] with `key`, and adds its value to the notes. After `timeout` it runs `on_timeout` instead.
pub fn wait_for(key: &str, timeout: Duration, on_timeout: impl Into<Vec<Action>>) -> Action {
    action(Kind::WaitFor(WaitFor {
        key: key.into(),
        timeout_millis: millis(timeout),
        on_timeout: on_timeout.into(),
    }))
}

/// The reservation's `sleep`.
pub fn nap(name: &str, length: Duration) -> Action {
    action(Kind::Nap(Nap { name: name.into(), millis: millis(length), is_until: false }))
}

/// The reservation's `sleep_until`.
pub fn nap_until(name: &str, time: SystemTime) -> Action {
    let millis = millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    action(Kind::Nap(Nap { name: name.into(), millis, is_until: true }))
}

/// Signals the [`EVENT`] with `key` on the handler's connection, and adds the answer to the notes.
pub fn signal(key: &str, value: &str) -> Action {
    action(Kind::Signal(Signal { key: key.into(), value: value.into() }))
}

/// Asks for a call to be cancelled, and adds the answer to the notes.
pub fn cancel(id: CallId) -> Action {
    action(Kind::Cancel(id.to_string()))
}

/// Runs each action of `script` as a branch of one `try_join`. Their notes are lost.
pub fn together(script: impl Into<Vec<Action>>) -> Action {
    action(Kind::Together(block(script)))
}

/// The reservation's `forbid_cancel`.
pub fn forbid_cancel() -> Action {
    action(Kind::ForbidCancel(true))
}

/// Reports a `Header` with this value as the operation's progress.
pub fn report_progress(value: &str) -> Action {
    action(Kind::ReportProgress(value.into()))
}

/// Reports progress of another type than the method's.
pub fn report_wrong_type() -> Action {
    action(Kind::ReportWrongType(true))
}

/// [Writes](write()) `label`, a space and the last of the notes.
pub fn write_last_note(label: &str) -> Action {
    action(Kind::WriteLastNote(label.into()))
}

/// Calls `onceward::label` on the handler's connection.
pub fn label(name: &str, value: &str) -> Action {
    action(Kind::Label(Header { name: name.into(), value: value.into() }))
}

/// Adds `text` to the reply's notes.
pub fn note(text: &str) -> Action {
    action(Kind::Note(text.into()))
}

/// Makes the reply larger by at least `bytes`.
pub fn pad(bytes: u32) -> Action {
    action(Kind::Pad(bytes))
}

/// Makes the reply a message of no bytes.
pub fn empty_reply() -> Action {
    action(Kind::EmptyReply(true))
}

/// Appends to the reply's metadata. The value of a `-bin` name is base64.
pub fn header(name: &str, value: &str) -> Action {
    action(Kind::Header(Header { name: name.into(), value: value.into() }))
}

/// Sends `call`'s command through the outbox, on the handler's connection.
pub fn send(call: &Call) -> Action {
    enqueue(call.method.name(), call.command.encode_to_vec(), None)
}

/// The same as [`send`], ordered by `key`.
pub fn send_ordered(call: &Call, key: &str) -> Action {
    enqueue(call.method.name(), call.command.encode_to_vec(), Some(key))
}

/// Sends a message to `topic` through the outbox.
pub fn publish(topic: &str, text: &str) -> Action {
    enqueue(topic, text.into(), None)
}

/// The same as [`publish`], ordered by `key`.
pub fn publish_ordered(topic: &str, text: &str, key: &str) -> Action {
    enqueue(topic, text.into(), Some(key))
}

/// Adds what `sending` would send, such as a [`publish`], as the step's compensation.
pub fn undo_with(sending: Action) -> Action {
    let Some(Kind::Enqueue(enqueue)) = sending.kind else { panic!("a compensation is something to send") };
    action(Kind::AddCompensation(enqueue))
}

/// Runs `script` in the reservation's attempt of this number alone.
pub fn on_attempt(attempt: u32, script: impl Into<Vec<Action>>) -> Action {
    action(Kind::OnAttempt(OnAttempt { attempt, script: script.into() }))
}

/// Kills the server's process, which must be a child.
pub fn abort() -> Action {
    action(Kind::Abort(true))
}

/// Adds `attempt` and its number to the notes, and then each entry of the request's metadata as `name: value`.
pub fn note_call() -> Action {
    action(Kind::NoteCall(true))
}

fn enqueue(destination: &str, payload: Vec<u8>, order_key: Option<&str>) -> Action {
    let (destination, order_key) = (destination.into(), order_key.map(Into::into));
    action(Kind::Enqueue(Enqueue { destination, payload, order_key }))
}
