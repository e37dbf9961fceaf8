//! What an operator can see.

use std::collections::HashSet;

use super::*;

on_every_engine!(calls_are_found_without_recoverys_tables);
run_on!([sqlite postgres mariadb mysql] a_large_table_is_paged_newest_first_with_no_call_lost_or_repeated);
on_every_driver!(status_counts_each_call_once_whether_or_not_it_is_served);

async fn keys(node: &Node, filter: CallFilter) -> Vec<String> {
    let mut keys: Vec<_> =
        node.admin().calls(&filter).await.unwrap().calls.into_iter().map(|it| it.key).collect();
    keys.sort();
    keys
}

async fn calls_are_found_without_recoverys_tables(fx: Fixture) {
    let (node, all) = (fx.start().await, CallFilter::new);
    let odd = Call::to(TRANSACT).key(b"\xff\0'\x1b").tenant("o'neil%");
    let reply = node.send(&odd).await.executed();
    let unfinished =
        call(STEPS, [step("b", []), step("a", []), fail_with(Code::Unavailable)]).key("unfinished");
    node.send(&unfinished).await.failed(Code::Unavailable);
    node.send(&call(STEPS, [fail_with(Code::Unavailable)]).key("failed")).await.failed(Code::Unavailable);
    let _running = node.send(&call(STEPS, [gate("g")]).key("running"));
    fx.points.reached("g").await;
    let options = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };
    let done = node.once(&Call::to(TRANSACT).key("event"), options).await.unwrap().into_inner();

    assert_eq!(keys(&node, all().method(STEPS)).await, ["failed", "running", "unfinished"]);
    assert_eq!(keys(&node, all().once("hook")).await, ["event"]);
    assert_eq!(keys(&node, all().tenant("o'neil%")).await, [r"\xff\x00\'\x1b"]);
    for state in [CallState::Unfinished, CallState::Failed, CallState::Running] {
        assert_eq!(keys(&node, all().state(state)).await, [state.as_str()]);
    }
    let hour = Duration::from_secs(3600);
    assert_eq!(keys(&node, all().newer_than(Duration::MAX)).await.len(), 5);
    for none in
        [all().older_than(hour), all().tenant("%"), all().tenant("\0"), all().state(CallState::Parked)]
    {
        assert_eq!(keys(&node, none).await, [""; 0]);
    }

    assert_eq!(show(&node, &odd).await.decode_reply(), Some(Ok(reply)));
    assert_eq!(show(&node, &unfinished).await.steps, ["b", "a"]);
    assert_eq!(
        node.admin().call(CallId::once(TENANT, "hook", "event")).await.unwrap().decode_result(),
        Some(done)
    );
    assert_eq!(node.admin().status().await.unwrap().unfinished.count, 1);
    assert!(matches!(node.admin().resume(id(&unfinished)).await, Err(AdminError::Refused(_))));
    node.admin().forget(id(&unfinished)).await.unwrap();
    assert!(record(&node, &unfinished).await.is_none());
    fx.db().connect().await.execute("SELECT * FROM onceward_recovery").await.unwrap_err();
}

async fn status_counts_each_call_once_whether_or_not_it_is_served(fx: Fixture) {
    let node = recovering(&fx).await;
    for (key, end) in [
        ("unfinished", fail_with(Code::Unavailable)),
        ("overdue", fail_with(Code::Unavailable)),
        ("parked", fail_with(Code::NotFound)),
        ("compensating", compensate(Code::NotFound)),
        ("waiting", nap("long", Duration::from_secs(3600))),
    ] {
        node.send(&call(STEPS_STRICT, [undoable(key), end]).key(key)).await.unwrap_err();
    }
    node.runtime().shutdown(MAX_WAIT).await;
    let of = |key| format!("record_id IN (SELECT id FROM onceward_records WHERE idempotency_key = '{key}')");
    fx.db().execute(&format!("UPDATE onceward_recovery SET due_at = 1 WHERE {}", of("overdue"))).await;
    // As if it had been failing for an hour, and were waiting for its next attempt.
    let backing_off =
        "due_at = due_at + 60000, created_at = created_at - 3600000, eligible_at = eligible_at - 3600000";
    fx.db().execute(&format!("UPDATE onceward_outbox SET {backing_off} WHERE state = 'pending'")).await;

    let operator = fx.start().await;
    let status = operator.admin().status().await.unwrap();
    for (name, tally) in status.tallies() {
        let has_one = !["dead", "stranded", "unclaimed", "stopped"].contains(&name);
        assert_eq!((tally.count, tally.oldest.is_some()), (u64::from(has_one), has_one), "{name}");
        if let Ok(state) = name.parse() {
            assert_eq!(keys(&operator, CallFilter::new().state(state)).await, [name]);
        }
    }
    assert_eq!(status.undelivered.oldest.unwrap().as_secs() / 3600, 1);

    // Workers that take a call and cannot start it keep moving the time when it is due.
    let held = format!("UPDATE onceward_recovery SET due_at = created_at + 60000 WHERE {}", of("unfinished"));
    fx.db().execute(&held).await;
    fx.db().execute("UPDATE onceward_records SET retry_until = 1 WHERE idempotency_key = 'unfinished'").await;
    assert_eq!(operator.admin().status().await.unwrap().overdue.count, 2);
}

async fn a_large_table_is_paged_newest_first_with_no_call_lost_or_repeated(fx: Fixture) {
    let node = recovering(&fx).await;
    node.send(&Call::to(TRANSACT).key("copied")).await.executed();
    let count = fx.db().multiply_records(4096).await;
    node.send(&call(STEPS, [step("a", []), fail_with(Code::NotFound)])).await.refused(Reason::Parked);

    let (admin, all) = (node.admin(), CallFilter::new);
    for (name, filter, expected) in [
        ("all", all().limit(1000), count + 1),
        ("a rare tenant", all().tenant("rare").limit(25), 64),
        ("unfinished", all().state(CallState::Unfinished), 0),
        ("parked", all().state(CallState::Parked).limit(1), 1),
    ] {
        let (mut next, mut ids) = (Some(filter.clone()), Vec::new());
        while let Some(current) = next {
            let page = admin.calls(&current).await.unwrap();
            assert!(page.calls.is_sorted_by_key(|call| call.age), "{name}");
            assert!(name != "all" || !ids.is_empty() || page.calls[0].key == "key");
            ids.extend(page.calls.iter().map(|call| call.id));
            next = page.next.map(|cursor| filter.clone().after(cursor.to_string().parse().unwrap()));
            // Every change to a call moves this column.
            fx.db().execute("UPDATE onceward_records SET sweep_at = sweep_at + 100").await;
        }
        assert_eq!([ids.len(), ids.iter().collect::<HashSet<_>>().len()], [expected; 2], "{name}");
    }
}
