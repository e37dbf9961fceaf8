//! A keyed call runs once, and every retry gets its reply.

use super::prelude::*;

everywhere!(
    a_retry_gets_the_first_reply_on_any_replica,
    an_empty_reply_replays_and_so_does_a_large_one,
    a_reply_over_the_cap_is_sent_once_and_never_made_again,
    a_call_with_no_key_runs_every_time_and_leaves_no_record,
    a_dry_run_neither_reads_nor_leaves_a_record,
);
in_every_mode!(a_downstream_replay_marker_is_not_passed_on);
places!([sqlite] compression_makes_no_difference, a_reply_lost_on_its_way_replays);

async fn a_retry_gets_the_first_reply_on_any_replica(w: World) {
    let (node, replica) = (w.start().await, w.start().await);
    let headers = [header("x-tag", "one"), header("x-tag", "two"), header("x-blob-bin", "AP8")];
    let call = w.call().doing([&[w.effect()], &headers[..]].concat());
    let first = node.send(&call).await.executed();

    for node in [&node, &replica] {
        let answer = node.send(&call.doing([w.effect()])).await;
        let metadata = answer.as_ref().unwrap().metadata().clone();
        assert_eq!(answer.replayed(), first);
        assert_eq!(metadata.get_all("x-tag").iter().collect::<Vec<_>>(), ["one", "two"]);
        assert_eq!(metadata.get_bin("x-blob-bin").unwrap().to_bytes().unwrap(), [0, 255][..]);
    }
    assert_eq!((w.board.runs(), w.effects().await), (1, 1));
}

async fn an_empty_reply_replays_and_so_does_a_large_one(w: World) {
    let node = w.start().await;
    let empty = w.call().key("empty").doing([empty_reply()]);
    assert_eq!(node.send(&empty).await.executed(), Reply::default());
    assert_eq!(node.send(&empty).await.replayed(), Reply::default());

    let large = w.call().key("large").doing([pad(1 << 20)]);
    let first = node.send(&large).await.executed();
    assert!(node.send(&large).await.replayed() == first);
    assert_eq!(w.board.runs(), 2);
}

async fn a_reply_over_the_cap_is_sent_once_and_never_made_again(w: World) {
    let node = w.start().await;
    // Three bytes of tag and length make these replies 1,000 and 1,001 bytes long.
    let at_cap = w.strict_call().key("at").doing([empty_reply(), pad(997)]);
    assert_eq!(prost::Message::encoded_len(&node.send(&at_cap).await.executed()), 1000);
    node.send(&at_cap).await.replayed();

    let over = w.strict_call().key("over").doing([w.effect(), empty_reply(), pad(998)]);
    assert_eq!(node.send(&over).await.executed().padding.len(), 998);
    assert_eq!(node.send(&over).await.refused(Reason::ResponseNotStored).effect(), Effect::Earlier);
    assert_eq!((w.board.runs(), w.effects().await), (2, 1));
}

async fn a_call_with_no_key_runs_every_time_and_leaves_no_record(w: World) {
    let node = w.start().await;
    let call = w.call().key("").header("idempotency-key", "").doing([w.effect()]);
    assert_ne!(node.send(&call).await.executed(), node.send(&call).await.executed());
    assert_eq!(w.effects().await, 2);
    assert_eq!(record(&node, &call).await, None);
    if let Home::Sql(..) = w.home {
        assert_eq!(w.db().count("onceward_records").await, 0);
    }
}

async fn a_dry_run_neither_reads_nor_leaves_a_record(w: World) {
    let node = w.start().await;
    let call = w.strict_call().doing([w.effect()]);
    let dry = call.clone().validate_only();
    assert_eq!(node.send(&dry).await.executed().validate_only, w.mode == Mode::Reserve);
    assert_eq!(record(&node, &call).await, None);

    let real = node.send(&call).await.executed();
    assert!(!real.validate_only);
    node.send(&dry).await.executed();
    node.send(&dry.key("")).await.executed();
    assert_eq!(node.send(&call).await.replayed(), real);
    if w.mode == Mode::Transactional {
        assert_eq!(w.effects().await, 1, "a dry run is rolled back");
    }
}

async fn a_downstream_replay_marker_is_not_passed_on(w: World) {
    let node = w.start().await;
    let call = w.call().doing([header(REPLAYED, "true")]);
    node.send(&call.clone().key("")).await.executed();
    node.send(&call).await.executed();
    assert_eq!(node.send(&call).await.unwrap().metadata().get_all(REPLAYED).iter().count(), 1);
}

async fn compression_makes_no_difference(w: World) {
    let node = w.start().await;
    for (key, first, second) in [("a", &node.gzip(), &*node), ("b", &*node, &node.gzip())] {
        let call = w.call().key(key).doing([pad(5000)]);
        assert_eq!(first.send(&call).await.executed(), second.send(&call).await.replayed());
    }
}

async fn a_reply_lost_on_its_way_replays(w: World) {
    let node = w.start().await;
    let network = Proxy::start(node.address()).await;
    let trap = network.on(Direction::ToClient, &[7; 16], Act::Cut);
    let call = w.call().doing([w.effect(), pad(16)]);
    Client::new(network.address()).send(&call).await.unwrap_err();
    trap.sprung().await;

    node.send(&call).await.replayed();
    assert_eq!(w.effects().await, 1);
}
