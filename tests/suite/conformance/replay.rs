//! A keyed call runs once, and every retry gets its reply.

use crate::support::prelude::*;

everywhere!(
    a_retry_gets_the_first_reply_on_any_replica,
    an_empty_reply_replays_and_so_does_a_large_one,
    a_dry_run_neither_reads_nor_leaves_a_record,
);
in_every_mode!(
    a_reply_over_the_cap_is_sent_once_and_never_made_again,
    a_call_with_no_key_runs_every_time_and_leaves_no_record,
    a_downstream_replay_marker_is_not_passed_on,
);
run_on!([sqlite] compression_makes_no_difference, a_reply_lost_on_its_way_replays);

async fn a_retry_gets_the_first_reply_on_any_replica(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let headers = [header("x-tag", "one"), header("x-tag", "two"), header("x-blob-bin", "AP8")];
    let call = fx.call().doing([&[fx.effect()], &headers[..]].concat());
    let first = node.send(&call).await.executed();

    for node in [&node, &replica] {
        let answer = node.send(&call.doing([fx.effect()])).await;
        let metadata = answer.as_ref().unwrap().metadata().clone();
        assert_eq!(answer.replayed(), first);
        assert_eq!(metadata.get_all("x-tag").iter().collect::<Vec<_>>(), ["one", "two"]);
        assert_eq!(metadata.get_bin("x-blob-bin").unwrap().to_bytes().unwrap(), [0, 255][..]);
    }
    assert_eq!((fx.points.runs(), fx.effects().await), (1, 1));
}

async fn an_empty_reply_replays_and_so_does_a_large_one(fx: Fixture) {
    let node = fx.start().await;
    let empty = fx.call().key("empty").doing([empty_reply()]);
    assert_eq!(node.send(&empty).await.executed(), Reply::default());
    assert_eq!(node.send(&empty).await.replayed(), Reply::default());

    let large = fx.call().key("large").doing([pad(1 << 20)]);
    let first = node.send(&large).await.executed();
    assert!(node.send(&large).await.replayed() == first);
    assert_eq!(fx.points.runs(), 2);
}

async fn a_reply_over_the_cap_is_sent_once_and_never_made_again(fx: Fixture) {
    let node = fx.start().await;
    // Three bytes of tag and length make these replies 1,000 and 1,001 bytes long.
    let at_cap = fx.strict_call().key("at").doing([empty_reply(), pad(997)]);
    assert_eq!(prost::Message::encoded_len(&node.send(&at_cap).await.executed()), 1000);
    node.send(&at_cap).await.replayed();

    let over = fx.strict_call().key("over").doing([fx.effect(), empty_reply(), pad(998)]);
    assert_eq!(node.send(&over).await.executed().padding.len(), 998);
    assert_eq!(node.send(&over).await.refused(Reason::ResponseNotStored).effect(), Effect::Earlier);
    assert_eq!((fx.points.runs(), fx.effects().await), (2, 1));
}

async fn a_call_with_no_key_runs_every_time_and_leaves_no_record(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().key("").header("idempotency-key", "").doing([fx.effect()]);
    assert_ne!(node.send(&call).await.executed(), node.send(&call).await.executed());
    assert_eq!(fx.effects().await, 2);
    assert_eq!(record(&node, &call).await, None);
    if let Backend::Sql(..) = fx.backend {
        assert_eq!(fx.db().count("onceward_records").await, 0);
    }
}

async fn a_dry_run_neither_reads_nor_leaves_a_record(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.strict_call().doing([fx.effect()]);
    let dry = call.clone().validate_only();
    assert_eq!(node.send(&dry).await.executed().validate_only, fx.mode == Mode::Reserve);
    assert_eq!(record(&node, &call).await, None);

    let real = node.send(&call).await.executed();
    assert!(!real.validate_only);
    node.send(&dry).await.executed();
    node.send(&dry.key("")).await.executed();
    assert_eq!(node.send(&call).await.replayed(), real);
    if fx.mode == Mode::Transactional {
        assert_eq!(fx.effects().await, 1, "a dry run is rolled back");
    }
}

async fn a_downstream_replay_marker_is_not_passed_on(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().doing([header(REPLAYED, "true")]);
    node.send(&call.clone().key("")).await.executed();
    node.send(&call).await.executed();
    assert_eq!(node.send(&call).await.unwrap().metadata().get_all(REPLAYED).iter().count(), 1);
}

async fn compression_makes_no_difference(fx: Fixture) {
    let node = fx.start().await;
    for (key, first, second) in [("a", &node.gzip(), &*node), ("b", &*node, &node.gzip())] {
        let call = fx.call().key(key).doing([pad(5000)]);
        assert_eq!(first.send(&call).await.executed(), second.send(&call).await.replayed());
    }
}

async fn a_reply_lost_on_its_way_replays(fx: Fixture) {
    let node = fx.start().await;
    let network = Proxy::start(node.address()).await;
    let trap = network.on(Direction::ToClient, &[7; 16], Act::Cut);
    let call = fx.call().doing([fx.effect(), pad(16)]);
    Client::new(network.address()).send(&call).await.unwrap_err();
    trap.sprung().await;

    node.send(&call).await.replayed();
    assert_eq!(fx.effects().await, 1);
}
