//! Calls without recovery, which both releases have.

use super::{effects, recall, remember, tables};
use crate::support::prelude::*;

/// Reserve calls with no outcome: the key, whether a step has committed, and the error. With none, the process died.
const OPEN: [(&str, bool, Option<Code>); 6] = [
    ("released", false, Some(Code::Unavailable)),
    ("unfinished", true, Some(Code::Unavailable)),
    ("declined", true, Some(Code::FailedPrecondition)),
    ("died early", false, None),
    ("died", true, None),
    ("leased", true, None),
];

fn effect(label: &str) -> Action {
    write(&format!("record {label}"))
}

/// The calls that have a reply, by name. Two tenants share a key that is not ASCII.
fn replied() -> [(&'static str, Call); 3] {
    let mut call = Call::to(TRANSACT).key(b"caf\xc3\xa9\0").amount(100);
    call.command.labels = (0..4).map(|n| (n.to_string(), n.to_string())).collect();
    let paying = |label| call.doing([effect(label), header("x-receipt", "7")]);
    let in_steps =
        Call::to(STEPS).key("replied").doing([step("s", [effect("in steps")]), header("x-receipt", "7")]);
    [("ours", paying("ours")), ("theirs", paying("theirs").tenant("other")), ("in steps", in_steps)]
}

fn refused() -> Call {
    let status = Status::with_details(Code::FailedPrecondition, "no funds", "details".into());
    Call::to(TRANSACT_STRICT).key("refused").doing([effect("refused"), fail(status)])
}

fn too_large() -> Call {
    Call::to(TRANSACT_STRICT).key("too large").doing([effect("too large"), pad(2000)])
}

fn spent() -> Call {
    Call::to(TRANSACT).key("spent").doing([effect("spent"), sql("COMMIT"), fail_with(Code::Unavailable)])
}

fn expired() -> Call {
    Call::to(TRANSACT).key("expired").doing([effect("expired")])
}

fn open(key: &str, has_step: bool, last: Action) -> Call {
    let first = has_step.then(|| step("hold", [effect(&format!("{key}: held"))]));
    Call::to(STEPS).key(key).doing(first.into_iter().chain([remote(key), last]).collect::<Vec<_>>())
}

pub async fn store(db: &Database) {
    let forgetful = Probe::on(db).ttl(Duration::from_secs(60)).spawn_released().await;
    forgetful.send(&expired()).await.executed();

    let points = SyncPoints::default();
    let server = Probe::on(db).sync_points(&points).spawn_released().await;
    for (name, call) in replied() {
        remember(db, name, &server.send(&call).await.executed().run.to_string()).await;
    }
    server.send(&refused()).await.failed(Code::FailedPrecondition);
    server.send(&too_large()).await.executed();
    server.send(&spent()).await.unwrap_err();

    let mut running = Vec::new();
    for (key, has_step, error) in OPEN {
        if let Some(code) = error {
            server.send(&open(key, has_step, fail_with(code))).await.failed(code);
        } else {
            running.push(server.send(&open(key, has_step, gate("running"))));
            points.reached_by("running", running.len()).await;
        }
        remember(db, key, &points.remote_keys(key)[0]).await;
    }
    server.kill();
    move_lease(db, "+").await;
}

/// Makes the lease of the call `leased` longer or shorter by an hour.
async fn move_lease(db: &Database, sign: &str) {
    let update = format!(
        "UPDATE onceward_records SET lease_until = lease_until {sign} 3600000 WHERE idempotency_key = 'leased'"
    );
    tables::unrestricted(db).await.execute(&update).await.unwrap();
}

pub async fn finish(db: &Database, probe: Probe) {
    let node = probe.start().await;
    for (name, call) in replied() {
        let answer = node.send(&call).await;
        assert_eq!(answer.as_ref().unwrap().metadata().get("x-receipt").unwrap(), "7");
        assert_eq!(answer.replayed().run.to_string(), recall(db, name).await);
        node.send(&call.amount(1)).await.refused(Reason::KeyReused);
    }
    let error = node.send(&refused()).await.replayed_error(Code::FailedPrecondition);
    assert_eq!((error.message(), error.details()), ("no funds", &b"details"[..]));
    node.send(&refused().amount(1)).await.refused(Reason::KeyReused);
    node.send(&too_large()).await.refused(Reason::ResponseNotStored);
    node.send(&spent()).await.refused(Reason::OutcomeLost);
    node.send(&expired()).await.executed();
    node.runtime().sweep().await.unwrap();

    node.send(&Call::to(STEPS).key("leased")).await.refused(Reason::InFlight);
    move_lease(db, "-").await;
    let mut expected =
        ["ours", "theirs", "in steps", "too large", "spent", "expired", "expired"].map(String::from).to_vec();
    for (key, has_step, _) in OPEN {
        let call = open(key, has_step, step("order", [effect(&format!("{key}: ordered"))]));
        node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);

        let reply = node.send(&call).await.executed();
        assert_eq!(reply.notes[usize::from(has_step)], recall(db, key).await, "`key_for` is as it was");
        if has_step {
            assert_ne!(reply.notes[0].strip_prefix("hold:").unwrap(), reply.run.to_string());
            expected.push(format!("{key}: held"));
        }
        assert_eq!(node.send(&call).await.replayed(), reply);
        expected.push(format!("{key}: ordered"));
    }
    expected.sort();
    assert_eq!(effects(db, "record ").await, expected);
}
