//! The outbox's calls and recovery's rows in each state that waits for something, and a result of `once`.

use onceward::admin::{CallId, CallState};
use onceward::{Outgoing, RelayOptions};
use onceward_test_protos::probe::local_calls;

use crate::support::{prelude::*, subscriber::Subscriber};

const ONCE: OnceOptions = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };
const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn hook() -> Call {
    Call::to(TRANSACT).key("event").amount(400)
}

/// Only callers and operators move these three.
fn recovering(key: &str) -> Call {
    Call::to(STEPS_STRICT).key(key).header("x-user", "teller").header("traceparent", TRACEPARENT)
}

fn undoable(name: &str) -> Action {
    step(name, [write(name), undo_with(publish("undo", name))])
}

fn message(topic: &str, text: &'static str) -> Outgoing {
    Outgoing::message(topic, text).tenant(TENANT)
}

pub async fn store(db: &Database) {
    let node = Probe::on(db).recovery().start().await;
    let held = node.outbox().hold().await;
    node.once(&hook().doing([note("credited")]), ONCE).await.unwrap();

    let no_effect = |name| step(name, [undo_with(publish("undo", name))]);
    let fails_at_first = on_attempt(1, [fail_with(Code::Unavailable)]);
    for (key, script) in [
        ("pending", vec![no_effect("kept"), fails_at_first, undoable("resumed"), note_call()]),
        ("parked", vec![no_effect("parked"), fail_with(Code::NotFound)]),
        ("compensating", vec![no_effect("older"), no_effect("newer"), compensate(Code::Aborted)]),
    ] {
        node.send(&recovering(key).doing(script)).await.unwrap_err();
    }

    let refused = local_calls::transact(unkeyed([fail_with(Code::InvalidArgument)])).tenant(TENANT);
    node.enqueue([refused]).await.unwrap();
    node.relay_to_itself();
    assert_eq!(held.deliver_due().await.unwrap(), 0);
    let calls = [
        local_calls::transact(unkeyed([write("delivered")])).tenant(TENANT),
        message("news", "first").ordered_by("customer").trace_context(TRACEPARENT, "a=1"),
        message("news", "second").ordered_by("customer"),
    ];
    node.enqueue(calls).await.unwrap();
    node.runtime().shutdown(MAX_WAIT).await;

    // Whenever it is read, it is years old and nothing has expired. Only the outbox's calls and the compensation are due.
    let (far, years) = (253_402_300_800_000_i64, 100_000_000_000_i64);
    db.execute(&format!(
        "UPDATE onceward_records SET created_at = created_at - {years}, keep_until = {far}, sweep_at = {far}, retry_until = {far};
         UPDATE onceward_outbox SET created_at = created_at - {years}, due_at = due_at - {years}, eligible_at = {far};
         UPDATE onceward_recovery SET created_at = created_at - {years}, changed_at = changed_at - {years};
         UPDATE onceward_recovery SET due_at = {far} WHERE queue <> '' AND due_at IS NOT NULL;
         UPDATE onceward_recovery SET changed_at = {far} WHERE queue = ''"
    ))
    .await;
}

pub async fn check(db: &Database) {
    let node = Probe::on(db).no_migration().recovery().start().await;
    let replayed = node.once(&hook(), ONCE).await.unwrap();
    assert!(replayed.is_replay() && replayed.get_ref().notes == ["credited"]);
    assert_eq!(node.once(&hook().amount(401), ONCE).await.unwrap_err().reason(), Some(Reason::KeyReused));

    let [dead] = &node.dead_letters().await[..] else { panic!("there is one dead letter") };
    assert!(dead.attempts() == 1 && dead.last_error().unwrap().contains("on purpose"), "{dead:?}");
    node.outbox().relay_probe(&format!("http://{}", node.address()), RelayOptions::new());
    let (mut news, mut undo) = (Subscriber::to(&node, "news"), Subscriber::to(&node, "undo"));
    let (first, second) = (news.next().await, news.next().await);
    assert_eq!((first.payload(), second.payload()), (&b"first"[..], &b"second"[..]));
    assert_eq!([first.tenant(), first.order_key()], [Some(TENANT), Some("customer")]);
    assert_eq!([first.traceparent(), first.tracestate()], [Some(TRACEPARENT), Some("a=1")]);

    let (admin, id) = (node.admin(), |key| CallId::new(TENANT, STEPS_STRICT, key));
    let reaches = async |key, state| {
        eventually("the call ends", async || admin.call(id(key)).await.unwrap().summary.state == state).await;
    };
    reaches("compensating", CallState::Compensated).await;
    assert_eq!(undo.texts(), ["newer", "older"]);
    node.send(&recovering("compensating")).await.replayed_error(Code::Aborted);

    node.send(&recovering("parked")).await.refused(Reason::Parked);
    admin.compensate(id("parked"), None).await.unwrap();
    assert_eq!(undo.next().await.payload(), b"parked");

    admin.resume(id("pending")).await.unwrap();
    reaches("pending", CallState::Completed).await;
    let notes = node.send(&recovering("pending")).await.replayed().notes;
    for note in ["attempt 2", "x-user: teller", &format!("traceparent: {TRACEPARENT}")] {
        assert!(notes.iter().any(|other| other == note), "{notes:?}");
    }

    eventually("only the dead letter is left", async || db.count("onceward_outbox").await == 1).await;
    assert!(undo.texts().is_empty());
    assert_eq!(db.effects().await, ["delivered", "held", "ordered", "paid", "resumed"]);
}
