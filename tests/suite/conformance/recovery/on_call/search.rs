//! Finding calls by what a ticket or an alert gives.

use super::*;

on_every_engine!(
    calls_are_found_by_key_alone_and_by_their_error,
    the_outbox_is_filtered_and_the_backlog_broken_down
);

async fn calls_are_found_by_key_alone_and_by_their_error(fx: Fixture) {
    let (node, all) = (recovering(&fx).await, CallFilter::new);
    for call in [
        Call::to(TRANSACT).key("7"),
        Call::to(RESERVE).key("7").tenant("other"),
        Call::to(TRANSACT).key("café").booking("7"),
    ] {
        node.send(&call).await.executed();
    }
    park(&node, parking("parked", [])).await;
    let healed = call(STEPS, [fails_at_first()]).key("healed");
    not_final(node.send(&healed).await);
    not_final(node.send(&call(STEPS_STRICT, [fails_at_first()]).key("down")).await);
    not_final(node.send(&call(STEPS_STRICT, [step("a", [sql("SELECT nothing")])]).key("broken")).await);
    reaches(&node, &healed, CallState::Completed).await;

    let cafe = r"caf\xc3\xa9";
    for (filter, expected) in [
        (all().key("7"), &["7", "7"][..]),
        (all().key("7 "), &[]),
        (all().key("café"), &[cafe]),
        (all().search("7"), &["7", "7", cafe]),
        (all().search("café"), &[cafe]),
        (all().search(cafe), &[cafe]),
        (all().search("\0"), &[]),
        (all().error_code("not_found"), &["parked"]),
        (all().error_code("UNAVAILABLE"), &["down"]),
        (all().error_code("UNKNOWN"), &["broken"]),
    ] {
        assert_eq!(found(&node, filter.clone()).await, expected, "{filter:?}");
    }
}

async fn the_outbox_is_filtered_and_the_backlog_broken_down(fx: Fixture) {
    let (node, all) = (recovering(&fx).await, OutboxFilter::new);
    reject(&node, "mail.v2");
    let message = |topic, text: &str| onceward::Outgoing::message(topic, text.to_owned()).tenant(TENANT);
    node.enqueue([
        message("later", "reminder").after(HOUR),
        message("unserved", "due"),
        message("mail.v2", "dead"),
    ])
    .await
    .unwrap();
    node.send(&Call::to(TRANSACT).doing([send(&Call::to(RESERVE))])).await.unwrap();
    eventually("one is dead", async || node.dead_letters().await.len() == 1).await;
    let earlier = "created_at = created_at - 120000, eligible_at = eligible_at - 120000";
    fx.db().execute(&format!("UPDATE onceward_outbox SET {earlier} WHERE method = ''")).await;
    for (filter, expected) in [
        (all().due().topic("unserved"), &["due"][..]),
        (all().due().topic("later"), &[]),
        (all().failing(), &["dead"]),
        (all().undelivered(), &["due"]),
        (all().error_code("NOT_FOUND"), &["dead"]),
        (all().method("topic:mail.v2"), &["dead"]),
        (all().method(TRANSACT), &[]),
    ] {
        assert_eq!(queued(&node, filter.clone()).await, expected, "{filter:?}");
    }
    assert_eq!(queued(&node, all().method(RESERVE)).await.len(), 1);

    for key in ["a", "b"] {
        park(&node, parking(key, [])).await;
    }
    let breakdown = node.admin().breakdown().await.unwrap();
    let groups =
        breakdown.groups.iter().map(|it| (it.state, &*it.method, it.error_code.as_deref(), it.by_age));
    let expected = [
        ("parked", STEPS.name(), Some("NOT_FOUND"), [2, 0, 0, 0, 0, 0]),
        ("dead", "topic:mail.v2", Some("NOT_FOUND"), [0, 1, 0, 0, 0, 0]),
        ("undelivered", "topic:unserved", None, [0, 1, 0, 0, 0, 0]),
    ];
    assert_eq!(groups.collect::<Vec<_>>(), expected);
    let outcomes = node.admin().outcomes().await.unwrap();
    assert!(outcomes.iter().all(|it| it.state == CallState::Parked), "{outcomes:?}");
    assert_eq!(outcomes.iter().map(|it| it.count).sum::<u64>(), 2);
}
