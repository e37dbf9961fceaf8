//! What someone on call needs: to find a call, to read what has happened to it, and to act on many at once.

mod bulk;
mod history;
mod labels;
mod search;
mod tenants;

use onceward::admin::{CallAction, EntryKind, OutboxAction, OutboxFilter};

use super::*;

const RESUME: CallAction = CallAction::Resume { past_ttl: false };
const HOUR: Duration = Duration::from_secs(3600);

/// The keys of the calls that `filter` finds, sorted.
async fn found(node: &Node, filter: CallFilter) -> Vec<String> {
    let page = node.admin().calls(&filter.limit(1000)).await.unwrap();
    let mut keys: Vec<_> = page.calls.into_iter().map(|call| call.key).collect();
    keys.sort();
    keys
}

/// The same for the payloads of the outbox's messages.
async fn queued(node: &Node, filter: OutboxFilter) -> Vec<String> {
    let page = node.admin().outbox_calls(&filter).await.unwrap();
    let mut texts: Vec<_> =
        page.calls.iter().map(|call| String::from_utf8_lossy(call.payload()).into()).collect();
    texts.sort();
    texts
}

/// A call that its first attempt parks, after a step with a compensation. Its second attempt goes on to `then`.
fn parking(key: &str, then: impl IntoIterator<Item = Action>) -> Call {
    let script = [undoable(key), on_attempt(1, [fail_with(Code::NotFound)])].into_iter().chain(then);
    call(STEPS, script.collect::<Vec<_>>()).key(key)
}

async fn park(node: &Node, call: Call) -> Call {
    node.send(&call).await.refused(Reason::Parked);
    call
}

/// Each entry of a call's timeline as its kind, its attempt and its detail.
async fn story(node: &Node, call: &Call) -> Vec<String> {
    let entries = node.admin().timeline(id(call)).await.unwrap().entries;
    let line = |entry: &onceward::admin::Entry| {
        let attempt = entry.attempt.map(|attempt| format!(" #{attempt}")).unwrap_or_default();
        format!("{}{attempt} {}", entry.kind.as_str(), entry.detail).trim_end().to_owned()
    };
    entries.iter().map(line).collect()
}

/// Has the relay give up every message to `topic`.
fn reject(node: &Node, topic: &str) {
    let publish = |_| {
        Box::pin(std::future::ready(Err(onceward::DeliveryError::give_up("NOT_FOUND: no such inbox").into())))
            as _
    };
    node.outbox().relay_topic(topic, onceward::RelayOptions::new(), std::sync::Arc::new(publish));
}

/// Has the sweep look at every label and every entry, as it would once the retention period is over.
async fn sweep_much_later(fx: &Fixture, node: &Node) {
    for (table, time) in [
        ("labels", "labelled_at"),
        ("history", "happened_at"),
        ("steps", "committed_at"),
        ("records", "created_at"),
        ("outbox", "created_at"),
    ] {
        fx.db().execute(&format!("UPDATE onceward_{table} SET {time} = {time} - 2678400000")).await;
    }
    fx.db()
        .execute("UPDATE onceward_labels SET sweep_at = 1; UPDATE onceward_history SET sweep_at = 1")
        .await;
    node.runtime().sweep().await.unwrap();
}
