//! A payload that has been changed, or moved from another row, is refused and runs nothing again.

use super::*;

on_every_engine!(
    a_record_is_not_replayed_or_run_again,
    a_step_and_an_event_are_not_read,
    a_request_and_a_message_are_left_to_an_operator
);

/// Changes the last byte of one row's value, and gives another row the value of a third.
async fn tamper(fx: &Fixture, column: &str, rows: impl Fn(&str) -> String) {
    let mut value = fx.db().bytes(column, &rows("changed")).await;
    *value.last_mut().unwrap() ^= 1;
    fx.db().set_bytes(column, &rows("changed"), &value).await;
    fx.db().set_bytes(column, &rows("moved"), &fx.db().bytes(column, &rows("whole")).await).await;
}

const KEYS: [&str; 3] = ["changed", "moved", "whole"];

async fn a_record_is_not_replayed_or_run_again(fx: Fixture) {
    let node = fx.probe().encrypt("a", "a").start().await;
    for column in ["outcome", "fingerprint"] {
        let calls = KEYS.map(|key| Call::to(TRANSACT).key(format!("{column} {key}")).doing([write(key)]));
        for call in &calls {
            node.send(call).await.executed();
        }
        tamper(&fx, column, |key| format!("onceward_records WHERE idempotency_key = '{column} {key}'")).await;
        node.send(&calls[0]).await.refused(Reason::OutcomeLost);
        node.send(&calls[1]).await.refused(Reason::OutcomeLost);
        node.send(&calls[2]).await.replayed();
    }
    // Nor does a value decrypt in another column of its own row.
    let row = "onceward_records WHERE idempotency_key = 'outcome whole'";
    fx.db().set_bytes("outcome", row, &fx.db().bytes("fingerprint", row).await).await;
    node.send(&Call::to(TRANSACT).key("outcome whole")).await.refused(Reason::OutcomeLost);
    assert_eq!(fx.db().effects().await.len(), 6);
    assert_eq!(fx.probe().encrypt("ab", "b").start().await.admin().rekey().await.unwrap().unreadable, 5);
}

async fn a_step_and_an_event_are_not_read(fx: Fixture) {
    let node = fx.probe().recovery().encrypt("a", "a").start().await;
    let stepping = KEYS.map(|key| {
        call(STEPS_STRICT, [step(key, [write(key)]), fails_at_first(), step("next", [write("next")])])
            .key(key)
    });
    let waiting = KEYS.map(|key| {
        call(STEPS_STRICT, [wait_for(key, DAY, []), step("woken", [write("woken")])])
            .key(format!("{key} event"))
    });
    for (call, key) in stepping.iter().zip(KEYS) {
        not_final(node.send(call).await);
        _ = node.admin().signal(TENANT, "event", key, key.to_owned()).await.unwrap();
    }
    tamper(&fx, "result", |key| format!("onceward_steps WHERE name = '{key}'")).await;
    tamper(&fx, "payload", |key| format!("onceward_events WHERE event_key = '{key}'")).await;
    for [changed, moved, whole] in [stepping, waiting] {
        for call in [changed, moved] {
            not_final(node.send(&call).await);
            assert_eq!(show(&node, &call).await.summary.error_code.unwrap(), "OUTCOME_LOST");
        }
        node.send(&whole).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["changed", "moved", "next", "whole", "woken"]);
    assert_eq!(fx.db().count("onceward_events WHERE state = 'signalled'").await, 2);
}

async fn a_request_and_a_message_are_left_to_an_operator(fx: Fixture) {
    let node = fx.probe().recovery().encrypt("a", "a").start().await;
    let calls = KEYS.map(|key| {
        call(
            STEPS_STRICT,
            [step("a", [publish_ordered("news", key, key)]), fails_at_first(), step("b", [write(key)])],
        )
        .key(key)
    });
    for call in &calls {
        not_final(node.send(call).await);
    }
    let recovery = |key: &str| {
        format!(
            "onceward_recovery WHERE id = (SELECT recovery_id FROM onceward_records WHERE idempotency_key = '{key}')"
        )
    };
    tamper(&fx, "request", recovery).await;
    tamper(&fx, "payload", |key| format!("onceward_outbox WHERE order_key = '{key}'")).await;

    make_due(&fx).await;
    for (call, state) in calls.iter().zip([CallState::Parked, CallState::Parked, CallState::Completed]) {
        assert_eq!(reaches(&node, call, state).await.is_request_unreadable, state == CallState::Parked);
    }
    assert_eq!(fx.db().effects().await, ["whole"]);
    let mut news = Subscriber::to(&node, "news");
    assert_eq!(news.next().await.payload(), b"whole");
    eventually("both are dead letters", async || node.dead_letters().await.len() == 2).await;
    for letter in node.dead_letters().await {
        assert!(
            letter.is_unreadable()
                && !letter.may_have_run()
                && letter.last_error().unwrap().contains("damaged"),
            "{letter:?}"
        );
    }
    assert_eq!(news.texts(), [""; 0]);
}
