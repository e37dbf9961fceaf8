//! A call's timeline.

use super::*;

on_every_driver!(a_call_that_failed_was_parked_and_was_resumed_tells_all_of_it);
on_every_engine!(
    a_call_that_simply_succeeds_writes_nothing_for_operators,
    waits_signals_and_compensations_are_told_in_order,
    a_call_without_recovery_has_a_history_too,
    the_history_outlives_its_call_for_the_retention_period,
    an_attempt_that_has_lost_its_call_adds_nothing,
    each_attempt_is_told_with_its_own_error,
);

async fn a_call_that_failed_was_parked_and_was_resumed_tells_all_of_it(fx: Fixture) {
    let node = recovering(&fx).await;
    let script = [
        step("a", []),
        fails_at_first(),
        on_attempt(2, [fail_with(Code::NotFound)]),
        step("b", [publish("news", "")]),
    ];
    let call = call(STEPS, script);
    not_final(node.send(&call).await);
    reaches(&node, &call, CallState::Parked).await;
    node.admin().clone().by("on-call").because("the room is back").resume(id(&call)).await.unwrap();
    reaches(&node, &call, CallState::Completed).await;

    let mut told = story(&node, &call).await;
    // What a step sends may be written in the same millisecond as the step.
    told[7..9].sort();
    let expected = [
        "attempt #1",
        "step #1 a",
        "failed #1 UNAVAILABLE: on purpose",
        "attempt #2",
        "parked #2 NOT_FOUND: on purpose",
        "resume",
        "attempt #3",
        "sent topic:news",
        "step #3 b",
        "completed #3",
    ];
    assert_eq!(told, expected);
    let action = node.admin().activity(None).await.unwrap().actions.remove(0);
    assert_eq!(action.entry, node.admin().timeline(id(&call)).await.unwrap().entries[5]);
    assert_eq!(
        (action.entry.operator.unwrap(), action.entry.reason.unwrap()),
        ("on-call".into(), "the room is back".into())
    );
    assert_eq!(
        (action.subject, action.title),
        (Some(onceward::admin::Subject::Call(id(&call))), format!("{STEPS} key"))
    );
}

async fn a_call_that_simply_succeeds_writes_nothing_for_operators(fx: Fixture) {
    let node = recovering(&fx).await;
    let saga = call(STEPS, [undoable("a"), call_remote("b", [])]);
    for call in [
        Call::to(TRANSACT).key("key").doing([publish("news", "")]),
        Call::to(RESERVE).key("key"),
        saga.clone(),
    ] {
        node.send(&call).await.executed();
        node.send(&call).await.replayed();
    }
    assert_eq!([fx.db().count("onceward_labels").await, fx.db().count("onceward_history").await], [0, 0]);
    assert_eq!(story(&node, &saga).await, ["attempt #1", "step #1 a", "step #1 b", "completed #1"]);

    // An index is a write too. These are the records' key and the sweep's.
    let indexes = match fx.engine() {
        Engine::Sqlite => "sqlite_master WHERE type = 'index' AND tbl_name = 'onceward_records'",
        Engine::Postgres | Engine::PgBouncer => "pg_indexes WHERE tablename = 'onceward_records'",
        Engine::Mariadb | Engine::Mysql => {
            "information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 'onceward_records'"
        }
    };
    assert_eq!(fx.db().count(indexes).await, 2);
}

async fn waits_signals_and_compensations_are_told_in_order(fx: Fixture) {
    let node = recovering(&fx).await;
    let _undo = Subscriber::to(&node, "undo");
    let call = call(STEPS_BRIEF, [undoable("a"), wait_for("paid", HOUR, []), nap("long", HOUR)]);
    node.send(&call).await.refused(Reason::Waiting);
    let admin = node.admin().clone().by("on-call");
    let paid = String::from("yes");
    assert_eq!(
        admin.check_signal(TENANT, "event", "paid", &paid).await.unwrap(),
        onceward::Signalled::Delivered
    );
    assert_eq!(admin.signal(TENANT, "event", "paid", paid).await.unwrap(), onceward::Signalled::Delivered);
    eventually("it sleeps", async || story(&node, &call).await.last().unwrap() == "waiting #2 long").await;
    admin.act(id(&call), &CallAction::Cancel).await.unwrap();
    reaches(&node, &call, CallState::Compensated).await;

    let told = story(&node, &call).await;
    assert!(told[9].starts_with("compensating #3 CANCELLED: "), "{told:?}");
    let before = [
        "attempt #1",
        "step #1 a",
        "waiting #1 event: paid",
        "signal event: paid",
        "attempt #2",
        "wait_ended event: paid",
        "waiting #2 long",
        "cancel",
        "attempt #3",
    ];
    assert_eq!(told[..9], before);
    assert_eq!(told[10..], ["undoing #3 topic:undo", "compensated #3"]);
}

async fn a_call_without_recovery_has_a_history_too(fx: Fixture) {
    let node = fx.start().await;
    let call = call(
        STEPS,
        (1..=50).map(|attempt| on_attempt(attempt, [fail_with(Code::Unavailable)])).collect::<Vec<_>>(),
    );
    for _ in 0..50 {
        node.send(&call).await.failed(Code::Unavailable);
    }
    node.send(&call).await.executed();

    let entries = node.admin().timeline(id(&call)).await.unwrap().entries;
    let failed =
        entries.iter().filter(|entry| entry.kind == EntryKind::Failed).map(|entry| entry.attempt.unwrap());
    assert_eq!(failed.collect::<Vec<_>>(), (1..=8).chain(20..=50).collect::<Vec<_>>());
    assert_eq!(story(&node, &call).await.last().unwrap(), "completed #51");
    assert_eq!(fx.db().count("onceward_history").await, 2 * 40 - 1);
}

async fn the_history_outlives_its_call_for_the_retention_period(fx: Fixture) {
    let node = recovering(&fx).await;
    let (kept, forgotten) =
        (park(&node, parking("kept", [])).await, park(&node, parking("forgotten", [])).await);
    node.admin().force_forget(id(&forgotten)).await.unwrap();
    // As if a program with a shorter retention period had written them.
    fx.db().execute("UPDATE onceward_history SET sweep_at = 1").await;
    node.runtime().sweep().await.unwrap();
    assert_eq!(story(&node, &forgotten).await, ["parked #1 NOT_FOUND: on purpose", "forget by force"]);
    sweep_much_later(&fx, &node).await;
    assert!(matches!(node.admin().timeline(id(&forgotten)).await, Err(AdminError::NotFound)));
    assert_eq!(story(&node, &kept).await.last().unwrap(), "parked #1 NOT_FOUND: on purpose");
}

async fn an_attempt_that_has_lost_its_call_adds_nothing(fx: Fixture) {
    let node = fx.start().await;
    let call = call(STEPS, [on_attempt(1, [gate("frozen"), fail_with(Code::Unavailable)])]);
    let frozen = node.send(&call);
    fx.points.reached("frozen").await;
    fx.db().execute("UPDATE onceward_records SET lease_until = 1").await;
    fx.start().await.send(&call).await.executed();
    fx.points.open("frozen");
    frozen.await.unwrap_err();
    assert_eq!(story(&node, &call).await, ["attempt #1", "abandoned #1", "attempt #2", "completed #2"]);
}

async fn each_attempt_is_told_with_its_own_error(fx: Fixture) {
    let (node, call) = (fx.start().await, call(STEPS, [fails_at_first(), fail_with(Code::PermissionDenied)]));
    node.send(&call).await.failed(Code::Unavailable);
    node.send(&call).await.failed(Code::PermissionDenied);
    assert_eq!(story(&node, &call).await[3], "failed #2 PERMISSION_DENIED: on purpose");
}
