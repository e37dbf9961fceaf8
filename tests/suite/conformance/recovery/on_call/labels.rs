//! Labels, from the request and from handlers.

use super::*;

on_every_driver!(a_call_and_what_it_sends_are_found_by_its_labels);
on_every_engine!(
    a_label_commits_with_its_transaction_or_not_at_all,
    any_text_is_a_value_and_is_found_only_by_itself,
    a_label_is_kept_for_as_long_as_anything_of_its_call_is,
    calls_that_have_had_one_key_in_turn_keep_their_labels_apart,
);
on_database_servers!(labels_add_no_conflict_between_serializable_calls);

fn labelled(name: &str, value: &str) -> CallFilter {
    CallFilter::new().label(name, value)
}

async fn a_call_and_what_it_sends_are_found_by_its_labels(fx: Fixture) {
    let node = recovering(&fx).await;
    let transactional =
        Call::to(TRANSACT).key("t").booking("B-1").doing([publish("news", "t"), label("seat", "7")]);
    node.send(&transactional).await.executed();
    node.send(&transactional).await.replayed();
    let once =
        Call::to(TRANSACT).key("o").doing([label("seat", "7"), label("seat", "8"), publish("news", "o")]);
    node.once(&once, OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None }).await.unwrap();
    // The attempt that sends has added no label, and has no caller.
    let script = [step("a", [label("seat", "8")]), fails_at_first(), step("b", [publish("news", "r")])];
    let resumed = call(STEPS, script).key("r").booking("B-1");
    not_final(node.send(&resumed).await);
    let shown = reaches(&node, &resumed, CallState::Completed).await;
    assert_eq!(
        shown.summary.labels,
        [("booking", "B-1"), ("seat", "8")].map(|(name, value)| (name.into(), value.into()))
    );

    for (name, value, expected) in [
        ("booking", "B-1", &["r", "t"][..]),
        ("seat", "7", &["o", "t"]),
        ("seat", "8", &["o", "r"]),
        ("seat", "B-1", &[]),
    ] {
        assert_eq!(found(&node, labelled(name, value)).await, expected);
        assert_eq!(queued(&node, OutboxFilter::new().label(name, value)).await, expected);
    }
    assert_eq!(found(&node, labelled("booking", "B-1").label("seat", 7)).await, ["t"]);
    let sent =
        node.admin().outbox_calls(&OutboxFilter::new().any_label("B-1")).await.unwrap().calls.remove(1);
    assert_eq!(sent.sent_by(), Some(id(&resumed)));
    assert_eq!(node.admin().outbox_labels(&sent).await.unwrap(), shown.summary.labels);
}

async fn a_label_commits_with_its_transaction_or_not_at_all(fx: Fixture) {
    let node = recovering(&fx).await;
    let labelling =
        |method, key: &str, end| Call::to(method).key(key).booking(key).doing([label("seat", key), end]);
    node.send(&labelling(TRANSACT, "rolled back", fail_with(Code::NotFound))).await.failed(Code::NotFound);
    node.send(&labelling(TRANSACT, "dry run", note("")).validate_only()).await.unwrap();
    node.send(&labelling(TRANSACT, "", label("seat", "no key")).booking("no key")).await.unwrap();
    node.send(&labelling(TRANSACT, "bad name", label("a=b", "c"))).await.refused(Reason::HandlerFailed);
    let undone = swallow([savepoint([label("seat", "undone"), fail_with(Code::NotFound)])]);
    node.send(&Call::to(TRANSACT).key("savepoint").doing([undone, label("seat", "")])).await.executed();
    assert_eq!(fx.db().count("onceward_labels").await, 0);

    // The error is recorded and the handler's writes are undone, so only the request's label is left.
    node.send(&labelling(TRANSACT_STRICT, "recorded", fail_with(Code::NotFound)))
        .await
        .failed(Code::NotFound);
    assert_eq!(found(&node, labelled("booking", "recorded")).await, ["recorded"]);
    // A request that loses its claim labels nothing, even though it has another value.
    let first = Call::to(RESERVE).key("taken").booking("first");
    node.send(&first).await.executed();
    node.send(&first.clone().booking("second")).await.refused(Reason::KeyReused);
    assert_eq!(fx.db().count("onceward_labels").await, 2);
}

async fn any_text_is_a_value_and_is_found_only_by_itself(fx: Fixture) {
    let (node, long) = (fx.start().await, "é".repeat(5000));
    let values = ["a", "A", "a ", "%", "'; --", "\0", "予約\u{202e}", &long, &format!("{long}!")];
    for (key, value) in values.iter().enumerate() {
        node.send(&Call::to(TRANSACT).key(key.to_string()).booking(value)).await.executed();
    }
    for (key, value) in values.iter().enumerate() {
        assert_eq!(found(&node, labelled("booking", value)).await, [key.to_string()]);
        assert_eq!(found(&node, CallFilter::new().search(*value)).await, [key.to_string()]);
    }
    assert_eq!(found(&node, labelled("booking\0", "a")).await, [""; 0]);
    let shown = show(&node, &Call::to(TRANSACT).key("7")).await.summary.labels.remove(0).1;
    assert_eq!(shown, "é".repeat(127) + "\u{fffd}");
}

async fn a_label_is_kept_for_as_long_as_anything_of_its_call_is(fx: Fixture) {
    let node = recovering(&fx).await;
    let booked = |key: &str, script| Call::to(TRANSACT).key(key).booking(key).doing([script]);
    for (key, script) in [
        ("live", note("")),
        ("expired", note("")),
        ("sent", publish("news", "sent")),
        ("forgotten", note("")),
    ] {
        node.send(&booked(key, script)).await.executed();
    }
    let forgotten = booked("forgotten", note(""));
    node.admin().forget(id(&forgotten)).await.unwrap();
    fx.db()
        .execute("UPDATE onceward_records SET keep_until = 1, sweep_at = 1 WHERE idempotency_key <> 'live'")
        .await;
    // Everything so far happened before the next call, even on a machine that gets there within the millisecond.
    fx.db().execute("UPDATE onceward_records SET created_at = created_at - 1").await;
    fx.db().execute("UPDATE onceward_labels SET sweep_at = 1, labelled_at = labelled_at - 1").await;
    node.runtime().sweep().await.unwrap();
    assert_eq!(fx.db().count("onceward_labels WHERE sweep_at > 1").await, 3);
    assert_eq!(fx.db().count("onceward_labels").await, 3);
    assert_eq!(queued(&node, OutboxFilter::new().label("booking", "sent")).await, ["sent"]);

    // The next call with a key has none of the last one's labels, until it adds them itself.
    node.send(&forgotten.clone().booking("")).await.executed();
    assert_eq!(found(&node, labelled("booking", "forgotten")).await, [""; 0]);
    assert_eq!(show(&node, &forgotten).await.summary.labels, []);
    node.admin().forget(id(&forgotten)).await.unwrap();
    node.send(&forgotten).await.executed();
    assert_eq!(found(&node, labelled("booking", "forgotten")).await, ["forgotten"]);

    fx.db().execute("DELETE FROM onceward_outbox; DELETE FROM onceward_records").await;
    sweep_much_later(&fx, &node).await;
    assert_eq!([fx.db().count("onceward_labels").await, fx.db().count("onceward_history").await], [0, 0]);
}

async fn calls_that_have_had_one_key_in_turn_keep_their_labels_apart(fx: Fixture) {
    let node = recovering(&fx).await;
    for method in [RESERVE, STEPS] {
        node.send(&call(method, [fail_with(Code::InvalidArgument)]).booking("mistyped"))
            .await
            .failed(Code::InvalidArgument);
    }
    assert_eq!(fx.db().count("onceward_labels").await, 0);

    let booked = |booking| call(TRANSACT, [publish("news", booking)]).booking(booking);
    node.send(&booked("first")).await.executed();
    node.admin().forget(id(&booked("first"))).await.unwrap();
    sweep_much_later(&fx, &node).await;
    node.send(&booked("second")).await.executed();
    for booking in ["first", "second"] {
        let sent =
            node.admin().outbox_calls(&OutboxFilter::new().label("booking", booking)).await.unwrap().calls;
        assert_eq!(sent.iter().map(onceward::QueuedCall::payload).collect::<Vec<_>>(), [booking.as_bytes()]);
        assert_eq!(node.admin().outbox_labels(&sent[0]).await.unwrap(), [("booking".into(), booking.into())]);
    }

    // A key that is always in use must not keep all that its earlier calls have left.
    node.admin().forget(id(&booked("second"))).await.unwrap();
    fx.db().execute("UPDATE onceward_labels SET labelled_at = labelled_at - 1; UPDATE onceward_history SET happened_at = happened_at - 1").await;
    node.send(&booked("third")).await.executed();
    sweep_much_later(&fx, &node).await;
    assert_eq!([fx.db().count("onceward_labels").await, fx.db().count("onceward_history").await], [1, 0]);
}

async fn labels_add_no_conflict_between_serializable_calls(fx: Fixture) {
    let node = fx.start().await;
    let script = [label("seat", "7"), gate("both"), label("row", "1")];
    let calls =
        ["a", "b"].map(|key| node.send(&Call::to(SERIALIZABLE).key(key).booking("B").doing(script.clone())));
    eventually("both have labelled", async || fx.points.waiting("both") == 2).await;
    fx.points.open("both");
    for call in calls {
        call.await.executed();
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_label_that_a_store_cannot_keep_is_not_dropped_in_silence() {
    let redis = Server::redis(Fsync::Off).await;
    let node = Probe::without_database().redis(redis.url()).start().await;
    node.send(&Call::to(RESERVE).key("key").booking("B")).await.refused(Reason::StoreUnavailable);
}
