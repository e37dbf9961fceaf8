//! Records and steps: a reply, a recorded error, and a call that died between two steps.

use onceward::{Reason, Refusal, ResponseExt};
use onceward_tests::{script::*, *};
use tonic::{Code, Status};

/// What a payment provider was given by the attempt that died.
const REMOTE_KEY: &str = "c973f543-f2e0-4069-b3e2-ac013b4b4002";

fn completed() -> Call {
    Call::to(TRANSACT).key(b"caf\xc3\xa9\0").amount(100)
}

fn declined() -> Call {
    Call::to(TRANSACT_STRICT).key("declined").amount(200)
}

fn interrupted() -> Call {
    Call::to(STEPS_BRIEF).key("interrupted").amount(300)
}

pub async fn store(db: &Database) {
    let points = SyncPoints::default();
    let server = Probe::on(db).sync_points(&points).spawn().await;
    let script = [write("paid"), query("SELECT 'receipt 7' AS v"), header("x-receipt", "7")];
    server.send(&completed().doing(script)).await.unwrap();
    let refusal = Status::with_details(Code::FailedPrecondition, "no funds", "details".into());
    server.send(&declined().doing([write("undone"), fail(refusal)])).await.unwrap_err();
    let _dying = server.send(&interrupted().doing([step("hold", [write("held")]), gate("charging")]));
    points.reached("charging").await;
    server.kill();
    let far = "keep_until = 253402300800000, sweep_at = 253402300800000";
    db.execute(&format!("UPDATE onceward_records SET {far}, lease_until = created_at")).await;
}

pub async fn check(db: &Database) {
    let node = Probe::on(db).upgrade_tables().start().await;

    let reply = node.send(&completed().doing([write("again")])).await.unwrap();
    assert!(reply.is_replay());
    assert_eq!(reply.get_ref().notes, ["receipt 7"]);
    assert_eq!(reply.metadata().get("x-receipt").unwrap(), "7");
    let reused = node.send(&completed().amount(101)).await.unwrap_err();
    assert_eq!(Refusal::from_status(&reused).unwrap().reason(), Reason::KeyReused);

    let error = node.send(&declined().doing([write("again")])).await.unwrap_err();
    assert_eq!(
        (error.code(), error.message(), error.details()),
        (Code::FailedPrecondition, "no funds", &b"details"[..])
    );

    let script = [step("hold", [write("again")]), remote("payments"), step("order", [write("ordered")])];
    // Its attempt died more than a TTL ago, so the provider may have forgotten its key. Format 1 has no `retry_until`.
    let (call, dead) = (interrupted(), "state = 'reserved' AND recovery_id IS NULL");
    db.execute(&format!("UPDATE onceward_records SET created_at = 1 WHERE {dead}")).await;
    db.execute(&format!("UPDATE onceward_records SET retry_until = 1 WHERE {dead} AND retry_until > 0"))
        .await;
    let parked = node.send(&call).await.unwrap_err();
    assert_eq!(Refusal::from_status(&parked).unwrap().reason(), Reason::Parked);
    let id = onceward::admin::CallId::new(TENANT, call.method, &call.command.request_id);
    node.admin().resume_past_ttl(id).await.unwrap();
    let reply = node.send(&interrupted().doing(script)).await.unwrap().into_inner();
    assert!(reply.notes[0].starts_with("hold:") && reply.notes[0] != format!("hold:{}", reply.run));
    assert_eq!(reply.notes[1], REMOTE_KEY);
    assert_eq!(db.effects().await, ["held", "ordered", "paid"]);
}
