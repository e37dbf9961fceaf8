//! Acting on many calls at once, and beside other operators.

use std::num::NonZeroU32;

use onceward::admin::{Bulk, Preview};

use super::*;

on_every_engine!(
    a_preview_tells_the_safe_from_the_risky_and_the_run_keeps_to_it,
    two_operators_on_one_list_disturb_no_call_that_has_moved_on,
    an_action_on_one_call_can_be_checked_first_and_guarded,
    two_operators_retry_each_dead_letter_once,
    what_has_died_or_succeeded_since_the_preview_is_left_alone,
    an_override_does_not_touch_the_calls_that_are_safe_without_it,
    no_call_of_an_order_is_delivered_while_that_is_discarded,
);
run_on!([postgres] a_call_that_the_database_fails_holds_up_no_other);

fn parked() -> CallFilter {
    CallFilter::new().state(CallState::Parked)
}

fn quickly(bulk: Bulk) -> Bulk {
    bulk.rate(NonZeroU32::MAX)
}

fn counts(preview: Preview) -> [u64; 4] {
    [preview.safe, preview.risky, preview.held_back, preview.refused]
}

/// Returns once the database's clock has moved on, so that what follows is later than a preview.
async fn next_millisecond(bulk: &Bulk) {
    let seen = bulk.preview().await.unwrap().seen;
    eventually("the clock moves", async || bulk.preview().await.unwrap().seen != seen).await;
}

async fn a_preview_tells_the_safe_from_the_risky_and_the_run_keeps_to_it(fx: Fixture) {
    let node = recovering(&fx).await;
    for key in ["a", "b", "c", "stale"] {
        park(&node, parking(key, []).booking("B")).await;
    }
    park(&node, parking("another's", [])).await;
    node.send(&Call::to(TRANSACT).key("done").booking("B")).await.executed();
    fx.db().execute("UPDATE onceward_records SET retry_until = 1 WHERE idempotency_key = 'stale'").await;
    let booked = CallFilter::new().label("booking", "B").limit(1);
    for (action, expected) in [
        (RESUME, [3, 0, 1, 1]),
        (CallAction::Resume { past_ttl: true }, [3, 1, 0, 1]),
        (CallAction::Compensate { status: None, force: false }, [4, 0, 0, 1]),
        (CallAction::Forget { force: false }, [0, 1, 4, 0]),
        (CallAction::Forget { force: true }, [0, 5, 0, 0]),
        (CallAction::Cancel, [0, 0, 0, 5]),
    ] {
        assert_eq!(
            counts(node.admin().bulk(&booked, action.clone()).preview().await.unwrap()),
            expected,
            "{action:?}"
        );
    }

    let bulk = node.admin().bulk(&booked, RESUME).rate(NonZeroU32::new(20).unwrap());
    let preview = bulk.preview().await.unwrap();
    next_millisecond(&bulk).await;
    park(&node, parking("later", []).booking("B")).await;
    let (started, mut reports) = (Instant::now(), 0);
    let progress = bulk.run(preview.seen, |_| reports += 1).await.unwrap();
    assert_eq!(
        [progress.done, progress.skipped, progress.moved_on, progress.failed, reports],
        [3, 1, 0, 0, 4]
    );
    assert!(started.elapsed() >= Duration::from_millis(100));
    assert_eq!(found(&node, parked()).await, [r"another\'s", "later", "stale"]);
}

async fn two_operators_on_one_list_disturb_no_call_that_has_moved_on(fx: Fixture) {
    let node = fx.probe().recovery().pool_size(8).start().await;
    // Once resumed, a call is parked again at once, or waits, or succeeds.
    let thens = [fail_with(Code::NotFound), nap("long", HOUR), note("")];
    for (index, then) in thens.iter().cycle().take(45).enumerate() {
        park(&node, parking(&index.to_string(), [then.clone()])).await;
    }
    let compensate = CallAction::Compensate { status: None, force: false };
    let [first, second, third] =
        [RESUME, RESUME, compensate].map(|action| quickly(node.admin().bulk(&parked(), action)));
    let seen = first.preview().await.unwrap().seen;
    next_millisecond(&first).await;

    let (first, second) = tokio::join!(first.run(seen, |_| {}), second.run(seen, |_| {}));
    assert_eq!(first.unwrap().done + second.unwrap().done, 45);
    eventually("all have run again", async || {
        let status = node.admin().status().await.unwrap();
        (status.parked.count, status.waiting.count, listed(&node, CallState::Completed).await.len())
            == (15, 15, 15)
    })
    .await;
    // This operator's list is stale: fifteen match it again, but not for the reason that it showed.
    let third = third.run(seen, |_| {}).await.unwrap();
    assert_eq!((third.done, third.moved_on), (0, 15));
    assert_eq!(fx.db().count("onceward_records WHERE attempts = 2").await, 45);
    assert_eq!(fx.db().count("onceward_history WHERE is_action = 1").await, 45);
}

async fn an_action_on_one_call_can_be_checked_first_and_guarded(fx: Fixture) {
    let node = recovering(&fx).await;
    let (admin, forget) = (node.admin(), CallAction::Forget { force: true });
    let parked = park(&node, parking("parked", [fail_with(Code::NotFound)])).await;
    assert!(matches!(
        admin.check(id(&parked), &CallAction::Forget { force: false }).await,
        Err(AdminError::NeedsForce(_))
    ));
    assert!(matches!(admin.check(id(&parked), &CallAction::Cancel).await, Err(AdminError::Refused(_))));
    let running = call(STEPS, [gate("g")]);
    let answer = node.send(&running);
    fx.points.reached("g").await;
    let seen =
        [admin.check(id(&parked), &forget).await.unwrap(), admin.check(id(&running), &forget).await.unwrap()];
    assert_eq!(fx.db().count("onceward_history WHERE is_action = 1").await, 0);

    next_millisecond(&admin.bulk(&CallFilter::new(), RESUME)).await;
    admin.resume(id(&parked)).await.unwrap();
    reaches(&node, &parked, CallState::Parked).await;
    fx.points.open("g");
    answer.await.executed();
    for (call, seen) in [&parked, &running].into_iter().zip(seen) {
        let stale = admin.clone().unless_changed_since(seen.to_string().parse().unwrap());
        assert!(matches!(stale.act(id(call), &forget).await, Err(AdminError::MovedOn)));
        assert!(matches!(stale.cancel(id(call)).await, Err(AdminError::MovedOn)));
        let fresh = admin.clone().unless_changed_since(admin.check(id(call), &forget).await.unwrap());
        fresh.act(id(call), &forget).await.unwrap();
    }
}

async fn two_operators_retry_each_dead_letter_once(fx: Fixture) {
    let node = recovering(&fx).await;
    reject(&node, "mail");
    let sender = Call::to(TRANSACT).key("key").doing(vec![publish("mail", ""); 20]);
    node.send(&sender).await.executed();
    let all_are_dead = async || node.admin().status().await.unwrap().dead.count == 20;
    eventually("all are dead", all_are_dead).await;
    let actions = [OutboxAction::Retry { past_ttl: false }, OutboxAction::Discard, OutboxAction::Release];
    let [retry, discard, release] =
        actions.map(|action| quickly(node.admin().outbox_bulk(&OutboxFilter::new().dead(), action)));
    let preview = retry.preview().await.unwrap();
    assert_eq!(
        [preview, discard.preview().await.unwrap(), release.preview().await.unwrap()].map(counts),
        [[20, 0, 0, 0], [0, 20, 0, 0], [0, 0, 0, 20]]
    );
    next_millisecond(&retry).await;

    let (first, second) = tokio::join!(retry.run(preview.seen, |_| {}), retry.run(preview.seen, |_| {}));
    assert_eq!(first.unwrap().done + second.unwrap().done, 20);
    eventually("all are dead again", all_are_dead).await;
    assert_eq!(discard.run(preview.seen, |_| {}).await.unwrap().done, 0);
    assert_eq!(fx.db().count("onceward_outbox WHERE attempts = 2").await, 20);

    let one = node.dead_letters().await[0].id();
    assert_eq!(discard.run(discard.preview().await.unwrap().seen, |_| {}).await.unwrap().done, 20);
    let entries = node.admin().outbox_timeline(one).await.unwrap().entries;
    assert_eq!(
        entries.iter().map(|entry| entry.kind).collect::<Vec<_>>(),
        [EntryKind::Retry, EntryKind::Discard]
    );
    assert_eq!(story(&node, &sender).await.last().unwrap(), "discard topic:mail");
}

async fn a_call_that_the_database_fails_holds_up_no_other(fx: Fixture) {
    let node = recovering(&fx).await;
    for key in ["a", "bad", "c"] {
        park(&node, parking(key, [])).await;
    }
    fx.db().execute("ALTER TABLE onceward_history ADD CHECK (title NOT LIKE '% bad')").await;
    let bulk = quickly(node.admin().bulk(&parked(), RESUME));
    let progress = bulk.run(bulk.preview().await.unwrap().seen, |_| {}).await.unwrap();
    assert_eq!((progress.done, progress.failed), (2, 1));
    // No change is made without its entry.
    assert_eq!(found(&node, parked()).await, ["bad"]);
}

async fn what_has_died_or_succeeded_since_the_preview_is_left_alone(fx: Fixture) {
    let node = recovering(&fx).await;
    node.send(&Call::to(TRANSACT).doing([publish("mail", "")])).await.unwrap();
    let running = node.send(&call(STEPS, [gate("g")]).booking("B"));
    fx.points.reached("g").await;
    let discard = node.admin().outbox_bulk(&OutboxFilter::new().dead(), OutboxAction::Discard);
    let forget =
        node.admin().bulk(&CallFilter::new().label("booking", "B"), CallAction::Forget { force: false });
    let previews = [discard.preview().await.unwrap(), forget.preview().await.unwrap()];
    assert_eq!(previews.map(counts), [[0; 4], [0, 0, 1, 0]]);
    next_millisecond(&forget).await;

    reject(&node, "mail");
    eventually("it is dead", async || node.dead_letters().await.len() == 1).await;
    fx.points.open("g");
    running.await.executed();
    for (bulk, preview) in [discard, forget].iter().zip(previews) {
        assert_eq!(bulk.run(preview.seen, |_| {}).await.unwrap().done, 0, "{preview:?}");
    }
}

async fn an_override_does_not_touch_the_calls_that_are_safe_without_it(fx: Fixture) {
    let node = recovering(&fx).await;
    node.send(&Call::to(TRANSACT).doing([publish("mail", "")])).await.unwrap();
    let near_its_ttl =
        "state = 'dead', due_at = NULL, ttl_ms = 3600000, first_effect_at = created_at - 2880000";
    fx.db().execute(&format!("UPDATE onceward_outbox SET {near_its_ttl}")).await;
    let retry = node.admin().outbox_bulk(&OutboxFilter::new().dead(), OutboxAction::Retry { past_ttl: true });
    let preview = retry.preview().await.unwrap();
    assert_eq!((preview.safe, retry.run(preview.seen, |_| {}).await.unwrap().done), (1, 1));
    assert_eq!(
        fx.db()
            .count("onceward_outbox WHERE state = 'pending' AND first_effect_at = created_at - 2880000")
            .await,
        1
    );
}

async fn no_call_of_an_order_is_delivered_while_that_is_discarded(fx: Fixture) {
    let node = recovering(&fx).await;
    let mut news = Subscriber::to(&node, "news");
    let order = [
        publish_ordered("unserved", "", "k"),
        publish_ordered("news", "", "k"),
        publish_ordered("news", "", "k"),
    ];
    node.send(&Call::to(TRANSACT).doing(order)).await.unwrap();
    // That leaves the relay time to poll between two calls.
    let discard = node
        .admin()
        .outbox_bulk(&OutboxFilter::new().tenant(TENANT), OutboxAction::Discard)
        .rate(NonZeroU32::MIN);
    assert_eq!(discard.run(discard.preview().await.unwrap().seen, |_| {}).await.unwrap().done, 3);
    assert_eq!(news.texts(), [""; 0]);
}
