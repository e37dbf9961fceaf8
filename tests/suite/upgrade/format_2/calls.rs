//! A call in every state of format 2. [`store`] makes them, and [`finish`] checks that each still means what it did.

use onceward::Method;
use onceward::admin::{AdminError, CallFilter, CallId, CallState, EntryKind, Erasure, OutboxFilter};
use onceward::longrunning::{Operation, operation};
use onceward_test_protos::probe::jobs_methods::START_PATIENTLY;

use crate::support::{prelude::*, subscriber::Subscriber};
use crate::upgrade::calls::recovery::reaches;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Each call's key, and the state that it is stored in.
const STATES: [(&str, &str); 19] = [
    ("replied", "completed"),
    ("refused", "completed"),
    ("too large", "completed"),
    ("erased", "completed"),
    ("spent", "spent"),
    ("failed", "failed"),
    ("unfinished", "unfinished"),
    ("turned down", "unfinished"),
    ("undone by hand", "compensated"),
    ("died", "reserved"),
    // Recovery owns the rest. Only callers, operators and the ends of their waits move them.
    ("pending", "unfinished"),
    ("parked", "parked"),
    ("compensating", "compensating"),
    ("compensated", "compensated"),
    ("waiting", "waiting"),
    ("signalled", "waiting"),
    ("cancelled", "waiting"),
    ("asleep", "waiting"),
    ("operation", "waiting"),
];
const WITHOUT_RECOVERY: usize = 10;

fn by_teller(method: Method, key: &str, script: Vec<Action>) -> Call {
    let mut call = Call::to(method).key(key).header("x-caller", "teller").doing(script);
    call.command.booking = format!("booking {key}");
    call
}

fn call(key: &str) -> Call {
    let at_first = |code| on_attempt(1, [fail_with(code)]);
    let first = || step("first", [write(key)]);
    let undoable =
        |name: &str| step(name, [write(key), undo_with(publish("undo", &format!("{key} {name}")))]);
    let (method, script) = match key {
        "replied" => (TRANSACT, vec![write(key), header("x-receipt", "7"), note("the reply")]),
        "refused" => (TRANSACT_STRICT, vec![fail_with(Code::NotFound)]),
        "too large" => (TRANSACT_STRICT, vec![write(key), pad(2000)]),
        "erased" => return by_teller(TRANSACT, key, vec![write(key)]).tenant("gone"),
        "spent" => (TRANSACT, vec![write(key), sql("COMMIT"), fail_with(Code::Unavailable)]),
        "failed" => (STEPS, vec![at_first(Code::Unavailable), first()]),
        "unfinished" => {
            let unresolved = call_remote("unresolved", [at_first(Code::Unavailable)]);
            (STEPS, vec![first(), call_remote("answered", [mark("answered")]), unresolved])
        }
        "turned down" => (STEPS, vec![first(), fail_with(Code::NotFound)]),
        "undone by hand" | "compensated" => (STEPS_STRICT, vec![first(), compensate(Code::Aborted)]),
        "died" => (STEPS, vec![first(), on_attempt(1, [gate("running")])]),
        "pending" => (STEPS_STRICT, vec![undoable("a"), at_first(Code::Unavailable)]),
        "parked" => (STEPS_STRICT, vec![undoable("a"), at_first(Code::NotFound)]),
        "compensating" => (STEPS_STRICT, vec![undoable("a"), undoable("b"), compensate(Code::Aborted)]),
        "waiting" => {
            let ship = step("ship", [write(key), forbid_cancel()]);
            (STEPS_STRICT, vec![ship, wait_for(key, DAY, []), wait_for("early", DAY, [])])
        }
        "signalled" | "cancelled" => (STEPS_STRICT, vec![undoable("a"), wait_for(key, DAY, [])]),
        // It is over by the time that a dump is loaded.
        "asleep" => (STEPS_STRICT, vec![first(), nap("nap", Duration::from_secs(100))]),
        "operation" => {
            let report = unit_step("report", [write(key), report_progress("half")]);
            (START_PATIENTLY, vec![report, wait_for(key, DAY, [])])
        }
        _ => panic!("there is no call `{key}`"),
    };
    by_teller(method, key, script)
}

fn id(key: &str) -> CallId {
    CallId::new(TENANT, call(key).method, key)
}

/// SQLite refuses a handler's own COMMIT, so no call is spent there.
fn states(db: &Database) -> impl Iterator<Item = (usize, (&'static str, &'static str))> {
    let can_be_spent = db.engine() != Engine::Sqlite;
    STATES.into_iter().enumerate().filter(move |(_, (key, _))| can_be_spent || *key != "spent")
}

async fn told(node: &Node, key: &str, script: impl Into<Vec<Action>>) -> Vec<String> {
    node.send(&by_teller(TRANSACT, key, script.into())).await.executed().notes
}

pub async fn store(db: &Database, probe: impl Fn() -> Probe) {
    store_outbox(db, &probe).await;

    let points = SyncPoints::default();
    let plain = probe().sync_points(&points).spawn().await;
    let recovering = probe().operations().spawn().await;
    let mut running = None;
    for (index, (key, state)) in states(db) {
        let (call, server) = (call(key), if index < WITHOUT_RECOVERY { &plain } else { &recovering });
        match key {
            "died" => running = Some(server.send(&call)),
            "operation" => _ = server.exchange::<_, Operation>(&call, call.command.clone()).await.unwrap(),
            _ => _ = server.send(&call).await,
        }
        let stored = format!("onceward_records WHERE idempotency_key = '{key}' AND state = '{state}'");
        eventually(&stored, async || db.count(&stored).await == 1).await;
    }
    points.reached("running").await;
    plain.kill();
    recovering.kill();
    drop(running);

    // This replica resumes nothing and relays nothing.
    let node = probe().schedule("0 0 1 1 *").start().await;
    let script = [signal("signalled", "in time"), signal("early", "kept"), cancel(id("cancelled"))];
    assert_eq!(told(&node, "signals", script).await, ["Delivered", "Kept", "Requested"]);
    assert_eq!(node.admin().erase(&Erasure::of_tenant("gone")).await.unwrap().calls, 1);
    node.runtime().shutdown(MAX_WAIT).await;
}

/// Leaves a dead letter with a call behind it, a call that is leased to a relay that died, and an order with a discarded call in it.
async fn store_outbox(db: &Database, probe: impl Fn() -> Probe) {
    let points = SyncPoints::default();
    let receiver = Probe::on(db).without_keyring().sync_points(&points).start().await;
    let relay = probe().relay_to(receiver.address(), HOUR).spawn().await;
    let refused = Call::to(TRANSACT).doing([fail_with(Code::InvalidArgument)]);
    let stalling = Call::to(STEPS).key("leased").doing([gate("receiving")]);
    let mut script =
        vec![send_ordered(&refused, "blocked"), publish_ordered("news", "behind the dead", "blocked")];
    script.push(send(&stalling));
    script.extend(["first", "discarded", "third"].map(|text| publish_ordered("news", text, "customer")));
    relay.send(&by_teller(TRANSACT, "sender", script)).await.executed();
    points.reached("receiving").await;
    eventually("a call is dead", async || db.count("onceward_outbox WHERE state = 'dead'").await == 1).await;
    relay.kill();
    points.open("receiving");
    receiver.runtime().shutdown(MAX_WAIT).await;

    let node = probe().outbox().start().await;
    let news = node.admin().outbox_calls(&OutboxFilter::new().topic("news")).await.unwrap().calls;
    let unwanted = news.iter().find(|call| call.payload() == b"discarded").unwrap().id();
    node.admin().clone().by("Support").because("sent in error").outbox_discard(unwanted).await.unwrap();
    node.runtime().shutdown(MAX_WAIT).await;
}

pub async fn finish(db: &Database, probe: impl Fn() -> Probe) {
    for (_, (key, state)) in states(db) {
        let stored = db
            .texts(&format!("SELECT state AS v FROM onceward_records WHERE idempotency_key = '{key}'"))
            .await;
        assert_eq!(stored, [state], "{key}");
    }
    finish_outbox(&probe().outbox().start().await).await;
    finish_without_recovery(db, &probe).await;
    finish_with_recovery(&probe().operations().start().await).await;

    // Each step's write is there once. Only `compensating` has two steps.
    let keys = states(db).map(|(_, (key, _))| key).filter(|key| *key != "refused");
    let mut once_each: Vec<_> = keys.chain(["compensating"]).collect();
    once_each.sort_unstable();
    assert_eq!(db.effects().await, once_each);
}

async fn finish_outbox(node: &Node) {
    let (admin, held) = (node.admin(), node.outbox().hold().await);
    let mut news = Subscriber::to(node, "news");
    held.deliver_due().await.unwrap();
    assert_eq!(news.texts(), ["first", "third"]);

    let [dead] = &node.dead_letters().await[..] else { panic!("there is one dead letter") };
    assert!(dead.last_error().unwrap().contains("on purpose"), "{dead:?}");
    let activity = admin.activity(None).await.unwrap().actions;
    let discard = activity
        .iter()
        .map(|action| &action.entry)
        .find(|entry| entry.operator.as_deref() == Some("Support"));
    assert_eq!(discard.unwrap().reason.as_deref(), Some("sent in error"));
    admin.outbox_discard(dead.id()).await.unwrap();
    held.deliver_due().await.unwrap();
    assert_eq!(news.texts(), ["behind the dead"]);

    let leased = admin.outbox_calls(&OutboxFilter::new().service("probe.v1.Local")).await.unwrap().calls;
    assert!(matches!(&leased[..], [call] if call.may_have_run()), "{leased:?}");
    node.relay_to_itself();
    assert_eq!(held.deliver_due().await.unwrap(), 1, "its receiver replays it");

    assert_eq!(admin.schedules().await.unwrap()[0].name, "tick");
    node.runtime().shutdown(MAX_WAIT).await;
}

async fn finish_without_recovery(db: &Database, probe: impl Fn() -> Probe) {
    let points = SyncPoints::default();
    let node = probe().sync_points(&points).start().await;
    let answer = node.send(&call("replied")).await;
    assert_eq!(answer.as_ref().unwrap().metadata().get("x-receipt").unwrap(), "7");
    assert_eq!(answer.replayed().notes, ["the reply"]);
    node.send(&call("replied").amount(1)).await.refused(Reason::KeyReused);
    let another = Call::to(TRANSACT).key("replied").header("x-caller", "another");
    node.send(&Call { command: call("replied").command, ..another }).await.refused(Reason::KeyReused);
    let labelled =
        node.admin().calls(&CallFilter::new().label("booking", "booking replied")).await.unwrap().calls;
    assert_eq!(labelled.iter().map(|call| call.id).collect::<Vec<_>>(), [id("replied")]);

    for key in ["refused", "turned down"] {
        node.send(&call(key)).await.replayed_error(Code::NotFound);
    }
    node.send(&call("undone by hand")).await.replayed_error(Code::Aborted);
    for key in ["too large", "erased"] {
        node.send(&call(key)).await.refused(Reason::ResponseNotStored);
    }
    if db.engine() != Engine::Sqlite {
        node.send(&call("spent")).await.refused(Reason::OutcomeLost);
    }

    assert_eq!(node.admin().call(id("unfinished")).await.unwrap().unresolved, ["unresolved"]);
    for key in ["failed", "unfinished", "died"] {
        node.send(&call(key).amount(1)).await.refused(Reason::KeyReused);
        node.send(&call(key)).await.executed();
    }
    assert_eq!(points.visits("answered"), 0);
    node.runtime().shutdown(MAX_WAIT).await;
}

async fn finish_with_recovery(node: &Node) {
    let (admin, mut undo) = (node.admin(), Subscriber::to(node, "undo"));
    for (key, code) in
        [("compensating", Code::Aborted), ("compensated", Code::Aborted), ("cancelled", Code::Cancelled)]
    {
        reaches(node, id(key), CallState::Compensated).await;
        node.send(&call(key)).await.replayed_error(code);
    }
    let (cancelled, given_up): (Vec<_>, Vec<_>) =
        undo.texts().into_iter().partition(|text| text == "cancelled a");
    assert_eq!(
        (cancelled.len(), given_up),
        (1, vec!["compensating b".to_owned(), "compensating a".to_owned()])
    );

    node.send(&call("pending")).await.executed();
    node.send(&call("parked")).await.refused(Reason::Parked);
    let timeline = admin.timeline(id("parked")).await.unwrap().entries;
    assert!(timeline.iter().any(|entry| entry.kind == EntryKind::Parked), "{timeline:?}");
    admin.resume(id("parked")).await.unwrap();

    let job = call("operation");
    let poll = async || node.exchange::<_, Operation>(&job, job.command.clone()).await.unwrap().into_inner();
    let before = poll().await;
    assert!(!before.done && before.metadata.is_some_and(|progress| progress.value.ends_with(b"half")));
    node.send(&call("waiting")).await.refused(Reason::Waiting);
    assert!(matches!(admin.compensate(id("waiting"), None).await, Err(AdminError::NeedsForce(_))));
    let script = [signal("waiting", "late"), signal("operation", "done"), signal("early", "again")];
    assert_eq!(told(node, "more signals", script).await, ["Delivered", "Delivered", "Duplicate"]);

    for key in ["parked", "asleep", "signalled", "waiting", "operation"] {
        reaches(node, id(key), CallState::Completed).await;
    }
    assert_eq!(node.send(&call("signalled")).await.replayed().notes[1..], ["in time"]);
    assert_eq!(node.send(&call("waiting")).await.replayed().notes[1..], ["late", "kept"]);
    let after = poll().await;
    assert!(after.name == before.name && matches!(after.result, Some(operation::Result::Response(_))));
    assert_eq!(undo.texts(), [""; 0], "a call that succeeds undoes nothing");
    node.runtime().shutdown(MAX_WAIT).await;
}
