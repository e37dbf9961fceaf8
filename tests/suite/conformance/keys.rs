//! Which calls count as the same call.

use crate::support::prelude::*;

everywhere!(
    keys_are_compared_exactly,
    tenants_and_methods_never_share_a_record,
    a_key_reused_with_another_request_is_refused,
);
in_every_mode!(
    the_key_may_come_from_the_field_or_from_metadata,
    a_bad_or_missing_key_is_refused_and_changes_nothing,
    a_keyed_call_needs_a_tenant,
    a_single_tenant_shares_all_keys,
    a_request_that_does_not_decode_changes_nothing,
);
on_every_engine!(operators_can_read_a_row);
run_on!([sqlite] without_a_fingerprint_any_request_replays, map_order_never_counts_and_any_change_does);

async fn keys_are_compared_exactly(fx: Fixture) {
    let node = fx.start().await;
    let texts =
        ["abc", "ABC", "abc ", " abc", "ábc", "a\u{301}bc", "abc\0", "abc\0d", r"abc\x00", "\0", "🔑"];
    let mut keys: Vec<Vec<u8>> =
        texts.into_iter().chain(["'); DROP TABLE effects; --", "$1 ? %s {}"]).map(Into::into).collect();
    keys.extend([vec![0xff; 255], vec![0xff; 254], [&[0xff; 254][..], &[0xfe]].concat()]);

    let calls: Vec<_> = keys.iter().map(|key| fx.call().key(key).doing([fx.effect()])).collect();
    let mut replies = Vec::new();
    for call in &calls {
        replies.push(node.send(call).await.executed());
    }
    for (call, first) in calls.iter().zip(replies) {
        assert_eq!(node.send(call).await.replayed(), first);
    }
    assert_eq!(fx.effects().await, keys.len());
}

async fn tenants_and_methods_never_share_a_record(fx: Fixture) {
    let node = fx.start().await;
    let calls = [
        fx.call(),
        fx.strict_call(),
        fx.call().tenant("ACME"),
        fx.call().tenant("o'brien\\"),
        fx.call().tenant(&"t".repeat(255)),
        fx.call().tenant("a").key("bc"),
        fx.call().tenant("ab").key("c"),
    ];
    let mut replies = Vec::new();
    for call in &calls {
        replies.push(node.send(call).await.executed());
    }
    for (call, first) in calls.iter().zip(replies) {
        assert_eq!(call.metadata.get("x-tenant").unwrap(), &first.tenant);
        assert_eq!(node.send(call).await.replayed(), first);
    }
}

async fn a_key_reused_with_another_request_is_refused(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().amount(5).doing([fx.effect()]);
    let first = node.send(&call).await.executed();

    assert_eq!(node.send(&call.clone().amount(6)).await.refused(Reason::KeyReused).effect(), Effect::None);
    assert_eq!(node.send(&call).await.replayed(), first);
    assert_eq!((fx.points.runs(), fx.effects().await), (1, 1));
}

async fn the_key_may_come_from_the_field_or_from_metadata(fx: Fixture) {
    let node = fx.start().await;
    let in_field = fx.strict_call();
    let in_both = in_field.clone().header("idempotency-key", "key");
    let first = node.send(&in_both.clone().key("")).await.executed();
    assert_eq!(node.send(&in_field).await.replayed(), first);
    assert_eq!(node.send(&in_both).await.replayed(), first);
}

async fn a_bad_or_missing_key_is_refused_and_changes_nothing(fx: Fixture) {
    let node = fx.start().await;
    let (unkeyed, long) = (fx.call().key(""), "k".repeat(256));
    for (call, reason) in [
        (fx.call().key(&long), Reason::KeyInvalid),
        (unkeyed.clone().header("idempotency-key", &long), Reason::KeyInvalid),
        (fx.call().header("idempotency-key", "other"), Reason::KeyInvalid),
        (unkeyed.header("idempotency-key", "key").header("idempotency-key", "other"), Reason::KeyInvalid),
        (fx.strict_call().key(""), Reason::KeyRequired),
    ] {
        assert_eq!(node.send(&call).await.refused(reason).effect(), Effect::None);
    }
    assert_eq!(fx.points.runs(), 0);
    node.send(&fx.call()).await.executed();
}

async fn a_keyed_call_needs_a_tenant(fx: Fixture) {
    let node = fx.start().await;
    let mut anonymous = fx.call();
    anonymous.metadata.clear();
    for call in [&anonymous, &fx.call().tenant(""), &fx.call().tenant(&"t".repeat(256))] {
        assert_eq!(node.send(call).await.refused(Reason::TenantRequired).effect(), Effect::None);
    }
    assert_eq!(fx.points.runs(), 0);
    node.send(&anonymous.key("")).await.executed();
}

async fn a_single_tenant_shares_all_keys(fx: Fixture) {
    let node = fx.probe().single_tenant().start().await;
    let first = node.send(&fx.call().tenant("")).await.executed();
    assert_eq!(node.send(&fx.call().tenant("other")).await.replayed(), first);
    assert!(record(&node, &fx.call().tenant("")).await.is_some());
}

async fn a_request_that_does_not_decode_changes_nothing(fx: Fixture) {
    #[derive(prost::Message)]
    struct Mistyped {
        #[prost(string, tag = "1")]
        request_id: String,
        #[prost(string, tag = "3")]
        amount: String,
    }

    let node = fx.start().await;
    let mistyped = Mistyped { request_id: "key".into(), amount: "five".into() };
    node.exchange::<_, Reply>(&fx.call(), mistyped).await.failed(Code::Internal);
    assert_eq!(fx.points.runs(), 0);
    node.send(&fx.call()).await.executed();
}

async fn without_a_fingerprint_any_request_replays(fx: Fixture) {
    let node = fx.start().await;
    let call = Call::to(TRANSACT_LOOSE).key("key");
    let first = node.send(&call.clone().amount(5)).await.executed();
    assert_eq!(node.send(&call.amount(6)).await.replayed(), first);
}

async fn operators_can_read_a_row(fx: Fixture) {
    fx.start().await.send(&fx.call().key("order-7")).await.executed();
    let columns = [
        ("tenant", TENANT),
        ("method", "probe.v1.Local.Transact"),
        ("idempotency_key", "order-7"),
        ("state", "completed"),
    ];
    for (column, value) in columns {
        assert_eq!(fx.db().texts(&format!("SELECT {column} AS v FROM onceward_records")).await, [value]);
    }
}

/// A `Command` as other libraries write it: its map in any order, and a field that we do not know.
#[derive(Clone, prost::Message)]
struct Foreign {
    #[prost(int64, tag = "3")]
    amount: i64,
    #[prost(message, repeated, tag = "4")]
    labels: Vec<Entry>,
    #[prost(uint32, tag = "99")]
    unknown: u32,
}

#[derive(Clone, prost::Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    /// Python writes an empty value, where prost leaves it out.
    #[prost(string, optional, tag = "2")]
    value: Option<String>,
}

async fn map_order_never_counts_and_any_change_does(fx: Fixture) {
    let node = fx.start().await;
    let mut rng = fastrand::Rng::with_seed(7);
    for case in 0..40 {
        let call = fx.call().header("idempotency-key", &case.to_string());
        let send = async |request: &Foreign| node.exchange::<_, Reply>(&call, request.clone()).await;
        let labels = (0..rng.usize(2..8)).map(|index| Entry {
            key: "k".repeat(index),
            value: rng.bool().then(|| rng.alphanumeric().to_string()),
        });
        let mut request = Foreign { labels: labels.collect(), amount: rng.i64(-2..3), unknown: rng.u32(..3) };
        let first = send(&request).await.executed();

        rng.shuffle(&mut request.labels);
        request.labels.iter_mut().for_each(|entry| _ = entry.value.get_or_insert_default());
        assert_eq!(send(&request).await.replayed(), first, "{request:?}");

        match case % 5 {
            0 => request.amount += 1,
            1 => request.unknown += 1,
            2 => request.labels[0].key.push('x'),
            3 => request.labels[0].value.get_or_insert_default().push('x'),
            _ => _ = request.labels.pop(),
        }
        send(&request).await.refused(Reason::KeyReused);
    }
}
