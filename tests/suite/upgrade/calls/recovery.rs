//! Calls that recovery owns: running, pending, parked, compensating and compensated, with their dormant compensations.
//!
//! A worker resumes a call of `STEPS` at once. Only callers and operators move one of `STEPS_STRICT`.

use onceward::admin::{CallDetails, CallId, CallState};

use super::effects;
use crate::support::{prelude::*, subscriber::Subscriber};

/// A step whose compensation is its name, on the topic `undo`.
fn undoable(name: &str) -> Action {
    step(name, [write(&format!("recovery {name}")), undo_with(publish("undo", name))])
}

fn strict(key: &str, script: impl Into<Vec<Action>>) -> Call {
    Call::to(STEPS_STRICT).key(key).doing(script)
}

fn at_first(code: Code) -> Action {
    on_attempt(1, [fail_with(code)])
}

fn died() -> Call {
    let script = [undoable("died 1"), gate("running"), undoable("died 2"), note_call()];
    Call::to(STEPS).key("recovery died").header("x-user", "teller").doing(script)
}

fn pending() -> Call {
    strict("pending", [undoable("pending 1"), at_first(Code::Unavailable), undoable("pending 2")])
}

fn doomed() -> Call {
    strict(
        "doomed",
        [undoable("doomed 1"), at_first(Code::Unavailable), undoable("doomed 2"), compensate(Code::Aborted)],
    )
}

fn parked(key: &str) -> Call {
    strict(key, [undoable(&format!("{key} 1")), at_first(Code::NotFound), undoable(&format!("{key} 2"))])
}

fn compensating() -> Call {
    strict(
        "compensating",
        [undoable("oldest"), undoable("older"), undoable("newest"), compensate(Code::Aborted)],
    )
}

fn compensated() -> Call {
    strict("compensated", [step("s", [write("recovery compensated")]), compensate(Code::Aborted)])
}

pub async fn store(db: &Database) {
    let points = SyncPoints::default();
    let server = Probe::on(db).sync_points(&points).recovery().spawn_released().await;
    for call in [pending(), doomed()] {
        server.send(&call).await.unwrap_err();
    }
    for key in ["resumed", "given up"] {
        server.send(&parked(key)).await.refused(Reason::Parked);
    }
    for call in [compensating(), compensated()] {
        server.send(&call).await.failed(Code::Aborted);
    }
    let _running = server.send(&died());
    points.reached("running").await;
    server.kill();
}

/// Such a replica would add no compensations.
pub async fn refused_without_recovery(probe: Probe) {
    let points = SyncPoints::default();
    points.open("running");
    let node = probe.sync_points(&points).start().await;
    for call in [died(), pending(), parked("resumed")] {
        node.send(&call).await.unwrap_err();
    }
    node.send(&compensating()).await.replayed_error(Code::Aborted);
    assert_eq!(points.runs(), 0);
}

fn id(call: &Call) -> CallId {
    CallId::new(TENANT, call.method, &call.command.request_id)
}

pub async fn reaches(node: &Node, id: CallId, state: CallState) -> CallDetails {
    let show = async || node.admin().call(id).await.unwrap();
    let what = format!("`{}` is {state}", show().await.summary.key);
    eventually(&what, async || show().await.summary.state == state).await;
    show().await
}

pub async fn finish(db: &Database, node: &Node) {
    let (admin, mut undo) = (node.admin(), Subscriber::to(node, "undo"));
    let mut is_undone = async |call: Call, steps: &[&str]| {
        reaches(node, id(&call), CallState::Compensated).await;
        assert_eq!(undo.texts(), steps);
        node.send(&call).await.replayed_error(Code::Aborted);
        node.send(&call.amount(1)).await.refused(Reason::KeyReused);
    };
    is_undone(compensating(), &["newest", "older", "oldest"]).await;
    is_undone(compensated(), &[]).await;

    reaches(node, id(&died()), CallState::Completed).await;
    let notes = node.send(&died()).await.replayed().notes;
    assert!(
        ["attempt 2", "x-user: teller"].iter().all(|note| notes.iter().any(|it| it == note)),
        "{notes:?}"
    );

    let shown = admin.call(id(&pending())).await.unwrap();
    assert_eq!((shown.summary.state, shown.summary.attempts), (CallState::Unfinished, Some(1)));
    node.send(&pending().amount(1)).await.refused(Reason::KeyReused);
    node.send(&pending()).await.executed();

    // A compensation that is added now goes before one that the release added.
    admin.resume(id(&doomed())).await.unwrap();
    is_undone(doomed(), &["doomed 2", "doomed 1"]).await;

    for call in [parked("resumed"), parked("given up")] {
        node.send(&call).await.refused(Reason::Parked);
        let shown = reaches(node, id(&call), CallState::Parked).await;
        assert_eq!(shown.decode_request(), Some(Ok(call.command)));
        assert_eq!(shown.summary.last_error.as_deref(), Some("NOT_FOUND: on purpose"));
    }
    admin.resume(id(&parked("resumed"))).await.unwrap();
    reaches(node, id(&parked("resumed")), CallState::Completed).await;
    admin.compensate(id(&parked("given up")), None).await.unwrap();
    is_undone(parked("given up"), &["given up 1"]).await;

    let once_each = [
        "compensated",
        "died 1",
        "died 2",
        "doomed 1",
        "doomed 2",
        "given up 1",
        "newest",
        "older",
        "oldest",
        "pending 1",
        "pending 2",
        "resumed 1",
        "resumed 2",
    ];
    assert_eq!(effects(db, "recovery ").await, once_each);
}
