//! `ordered_by`, case by case. The fault tests have it under load.

use super::*;

on_every_engine!(a_dead_letter_holds_up_its_key_alone_until_it_is_retried_or_discarded);
on_database_servers!(
    a_sender_holds_its_key_until_it_commits,
    a_call_sent_while_the_one_before_is_delivered_is_not_stranded,
    a_frozen_relay_changes_nothing_when_it_wakes,
    a_cancel_that_misses_blocks_no_sender,
);
on_every_driver!(a_cancelled_call_keeps_its_place);
on_network_drivers!(a_send_that_is_dropped_halfway_cannot_strand_its_key);

async fn a_dead_letter_holds_up_its_key_alone_until_it_is_retried_or_discarded(fx: Fixture) {
    let (receiver, node) = (Receiver::beside(&fx).await, fx.probe().outbox().start().await);
    let (held, mut news) = (node.outbox().hold().await, Subscriber::to(&node, "news"));
    receiver.relay_from(&node, RelayOptions::new());
    let doomed = || outgoing([fail_with(Code::NotFound)]);
    let calls = [
        doomed().ordered_by("k"),
        message("news", "behind").ordered_by("k"),
        message("news", "last").ordered_by("k"),
        message("news", "other tenant").ordered_by("k").tenant("other"),
        message("news", "other key").ordered_by("j"),
        doomed(),
        doomed(),
    ];
    let ids = node.enqueue(calls).await.unwrap();
    assert_eq!((held.deliver_due().await.unwrap(), news.texts().len()), (2, 2));
    let dead: Vec<_> = node.dead_letters().await.iter().map(onceward::QueuedCall::id).collect();
    assert_eq!(dead, [ids[0], ids[5], ids[6]]);

    node.admin().outbox_retry(ids[0]).await.unwrap();
    assert_eq!(held.deliver_due().await.unwrap(), 0);
    assert_eq!(node.dead_letters().await[0].attempts(), 2);
    assert!(node.admin().outbox_retry(ids[1]).await.is_err(), "a retry must not overtake the dead letter");
    for id in dead {
        node.admin().outbox_discard(id).await.unwrap();
    }
    held.deliver_due().await.unwrap();
    assert_eq!(news.texts(), ["behind", "last"]);
    drained(&fx).await;
}

async fn a_cancelled_call_keeps_its_place(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    let ids = node
        .enqueue(
            [("nobody relays this", "1"), ("news", "2"), ("news", "3"), ("news", "4"), ("news", "5")]
                .map(|(topic, text)| message(topic, text).ordered_by("k")),
        )
        .await
        .unwrap();
    let (mut connection, outbox) = (node.pool().checkout().await.unwrap(), node.outbox());
    let cancel_odd_ones = (*connection).sql().nest(Box::new(move |tx, ()| {
        Box::pin(async move {
            for id in ids.into_iter().step_by(2) {
                assert!(outbox.cancel(tx, id).await?);
            }
            Ok(())
        })
    }));
    cancel_odd_ones.await.unwrap();
    let mut news = Subscriber::to(&node, "news");
    drained(&fx).await;
    assert_eq!(news.texts(), ["2", "4"]);
}

async fn a_sender_holds_its_key_until_it_commits(fx: Fixture) {
    let receiver = Receiver::beside(&fx).await;
    let node = fx.probe().relay_to(receiver.node.address(), MAX_WAIT).start().await;
    let sending = |name: &str, then: Action| {
        Call::to(TRANSACT).doing([send_ordered(&Call::to(TRANSACT).doing([gate(name)]), "k"), then])
    };
    let first = node.send(&sending("first", gate("commit")));
    fx.points.reached("commit").await;
    let second = node.send(&sending("second", mark("sent")));
    fx.blocked(1).await;
    assert_eq!(fx.points.visits("sent"), 0);

    fx.points.open("commit");
    first.await.and(second.await).unwrap();
    receiver.fx.points.reached("first").await;
    assert_eq!(fx.db().count("onceward_outbox WHERE due_at IS NULL").await, 1);
    receiver.fx.points.open("first");
    receiver.fx.points.reached("second").await;
}

async fn a_call_sent_while_the_one_before_is_delivered_is_not_stranded(fx: Fixture) {
    let receiver = Receiver::beside(&fx).await;
    let node = fx.probe().relay_to(receiver.node.address(), MAX_WAIT).start().await;
    for (round, ending) in [("commits", mark("done")), ("rolls back", fail_with(Code::Aborted))] {
        node.enqueue([outgoing([gate(round), write("first")]).ordered_by("k")]).await.unwrap();
        receiver.fx.points.reached(round).await;
        let second =
            node.send(&Call::to(TRANSACT).doing([send_ordered(&notice(round), "k"), gate(round), ending]));
        fx.points.reached(round).await;

        // The relay does not wait for the sender's lock, and goes on with other calls.
        receiver.fx.points.open(round);
        eventually("it is marked", async || fx.db().count("onceward_outbox WHERE state = 'done'").await == 1)
            .await;
        node.send(
            &Call::to(TRANSACT).doing([send(&Call::to(TRANSACT).doing([mark(&format!("beside {round}"))]))]),
        )
        .await
        .unwrap();
        receiver.fx.points.reached(&format!("beside {round}")).await;

        fx.points.open(round);
        _ = second.await;
        drained(&fx).await;
    }
    assert_eq!(receiver.effects().await, ["commits", "first", "first"]);
    assert_eq!(receiver.fx.points.runs(), 5);
}

async fn a_frozen_relay_changes_nothing_when_it_wakes(fx: Fixture) {
    let receiver = Receiver::beside(&fx).await;
    let frozen = fx.probe().relay_to(receiver.node.address(), BRIEF * 2).spawn().await;
    let calls = ["1", "2", "3"].map(|n| send_ordered(&Call::to(TRANSACT).doing([gate(n), write(n)]), "k"));
    frozen.send(&fx.call().doing(calls)).await.unwrap();
    receiver.fx.points.reached("1").await;
    frozen.freeze();
    receiver.fx.points.open("1");
    receiver.fx.points.open("3");

    let _successor = fx.probe().relay_to(receiver.node.address(), MAX_WAIT).start().await;
    receiver.fx.points.reached("2").await;
    frozen.thaw();
    // Once this has gone through, it has been awake for long enough to write its old attempt's result.
    frozen.send(&Call::to(TRANSACT).doing([send(&Call::to(TRANSACT).doing([mark("awake")]))])).await.unwrap();
    receiver.fx.points.reached("awake").await;
    assert_eq!((receiver.effects().await, receiver.fx.points.visits("3")), (vec!["1".to_owned()], 0));

    receiver.fx.points.open("2");
    drained(&fx).await;
    assert_eq!(receiver.effects().await, ["1", "2", "3"]);
}

async fn a_send_that_is_dropped_halfway_cannot_strand_its_key(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    let ordered = |text| message("news", text).ordered_by("k");
    let holder = node.send(&Call::to(TRANSACT).doing([
        send_ordered(&notice("held"), "k"),
        gate("g"),
        fail_with(Code::Aborted),
    ]));
    fx.points.reached("g").await;

    // In the application's own transaction, which has none of our checks before its COMMIT.
    let (mut connection, outbox, fx) = (node.pool().checkout().await.unwrap(), node.outbox(), &fx);
    let carry_on = (*connection).sql().nest(Box::new(move |tx, ()| {
        Box::pin(async move {
            let has_waiter = async { while !fx.has_blocked(1).await {} };
            tokio::select! {
                sent = outbox.send(tx, ordered("dropped")) => panic!("it should wait: {sent:?}"),
                () = has_waiter => fx.points.open("g"),
            }
            Ok(())
        })
    }));
    let _committed_or_not = carry_on.await;
    drop(connection);
    holder.await.unwrap_err();

    let mut news = Subscriber::to(&node, "news");
    node.enqueue([ordered("later")]).await.unwrap();
    drained(fx).await;
    assert_eq!(news.texts().pop().unwrap(), "later");
}

async fn a_cancel_that_misses_blocks_no_sender(fx: Fixture) {
    let node = fx.probe().outbox().start().await;
    let mut news = Subscriber::to(&node, "news");
    let gone = node.enqueue([message("news", "")]).await.unwrap()[0];
    drained(&fx).await;
    news.next().await;

    let (mut connection, node) = (node.pool().checkout().await.unwrap(), &node);
    let while_it_is_open = (*connection).sql().nest(Box::new(move |tx, ()| {
        Box::pin(async move {
            assert!(!node.outbox().cancel(tx, gone).await?);
            soon("another call is sent", node.enqueue([message("news", "")])).await.map(drop)
        })
    }));
    while_it_is_open.await.unwrap();
}
