//! `ListOperations`, and what the methods make of bad input.

use super::*;

on_every_engine!(
    a_list_is_newest_first_and_can_be_filtered,
    a_page_is_quick_however_many_operations_there_are
);
run_on!([sqlite] bad_names_filters_and_tokens_are_invalid_arguments);

async fn a_list_is_newest_first_and_can_be_filtered(fx: Fixture) {
    let (node, mut started) = (serving(&fx).await, Vec::new());
    for number in 0..9 {
        // The third kind is being compensated, so it is done and still recovery's.
        let scripts = [vec![], vec![nap("long", DAY)], vec![undoable("a"), compensate(Code::Aborted)]];
        let call = call(START_PATIENTLY, scripts[number % 3].clone()).key(number.to_string());
        started.insert(0, start(&node, &call).await.executed());
    }
    let call = Call::to(START);
    let asker = Asker(&node, &call);
    let page = asker.list("", 0, "").await.executed();
    assert_eq!((&page.operations, &*page.next_page_token), (&started, ""));
    for (filter, done) in [(" ", None), ("done = true", Some(true)), ("done=False", Some(false))] {
        let matching = started.iter().filter(|operation| done.is_none_or(|done| done == operation.done));
        assert_eq!(
            asker.names(filter).await,
            matching.map(|operation| &*operation.name).collect::<Vec<_>>(),
            "{filter}"
        );
    }
}

async fn bad_names_filters_and_tokens_are_invalid_arguments(fx: Fixture) {
    let (node, call) = (serving(&fx).await, call(START_PATIENTLY, []));
    let (asker, name) = (Asker(&node, &call), start(&node, &call).await.executed().name);
    start(&node, &call.clone().key("second")).await.executed();
    let (digits, wide) = (&name["operations/".len()..], format!("operations/{}", "é".repeat(16)));
    for name in [
        "",
        "operations/",
        digits,
        &format!("{name}0"),
        &format!("{name}/"),
        &wide,
        "operations/\0",
        "' OR 1=1 --",
    ] {
        asker.get(name).await.failed(Code::InvalidArgument);
        asker.wait(name, 0).await.failed(Code::InvalidArgument);
        asker.cancel(name).await.failed(Code::InvalidArgument);
        asker.delete(name).await.failed(Code::InvalidArgument);
    }
    asker.wait(&name, -1).await.failed(Code::InvalidArgument);
    for filter in
        ["done", "done=", "done=1", "done!=true", "name=x", "done=true OR done=false", "done=true'; --"]
    {
        asker.list(filter, 0, "").await.failed(Code::InvalidArgument);
    }
    let token = asker.list("", 1, "").await.executed().next_page_token;
    assert_eq!(asker.list("", i32::MAX, &token).await.executed().operations[0].name, name);
    for token in [
        &token[1..],
        &format!("{token}0"),
        &token.replacen('0', "1", 1),
        "next",
        &format!("a{}", "é".repeat(30)),
    ] {
        asker.list("", 1, token).await.failed(Code::InvalidArgument);
    }
    asker.list("done=true", 1, &token).await.failed(Code::InvalidArgument);
    asker.list("", -1, "").await.failed(Code::InvalidArgument);
    let elsewhere = ListOperationsRequest { name: "projects/7".into(), ..Default::default() };
    asker.ask::<()>(LIST_OPERATIONS, elsewhere).await.failed(Code::InvalidArgument);
}

/// `ONCEWARD_RECORDS` says how many. Run so, it prints how long each kind of page takes.
async fn a_page_is_quick_however_many_operations_there_are(fx: Fixture) {
    let (wanted, node) = (size("ONCEWARD_RECORDS", 4000), serving(&fx).await);
    let (busy, rare) = (call(START_PATIENTLY, []), call(START_PATIENTLY, []).tenant("rare"));
    start(&node, &busy).await.executed();
    let random = fx.db().random_bytes(32);
    let same = "tenant, method, idempotency_key, state, fingerprint, lease_owner, outcome, created_at, lease_until, keep_until, sweep_at";
    let mut count = 1;
    while count < wanted {
        fx.db()
            .execute(&format!(
                "INSERT INTO onceward_records (id, {same}) SELECT {random}, {same} FROM onceward_records"
            ))
            .await;
        count *= 2;
    }
    // Their random names make nearly all the copies newer than any real operation.
    let copy = "INSERT INTO onceward_operations (id, record_id, tenant, owner) SELECT substr(r.id, 1, 16), r.id, r.tenant, o.owner \
                FROM onceward_records r CROSS JOIN (SELECT record_id, owner FROM onceward_operations LIMIT 1) AS o WHERE r.id <> o.record_id";
    fx.db().execute(copy).await;
    start(&node, &rare).await.executed();
    begin(&node, &call(START_PATIENTLY, [nap("long", DAY)]).key("asleep")).await;

    for statistics in ["stale", "fresh"] {
        for (whose, filter, expected) in
            [(&busy, "", 100), (&busy, "done=true", 100), (&busy, "done=false", 1), (&rare, "", 1)]
        {
            let (started, mut token) = (Instant::now(), String::new());
            // PostgreSQL changes its plan after the fifth run of a statement.
            for _ in 0..10 {
                let page = within(BRIEF, Asker(&node, whose).list(filter, 100, &token)).await.executed();
                assert_eq!(page.operations.len(), expected, "{filter}");
                token = page.next_page_token;
            }
            println!(
                "{count} operations, {statistics} statistics, {expected} of {filter:?}: {:.0?} a page",
                started.elapsed() / 10
            );
        }
        let analyze = if fx.engine().is_mysql() { "ANALYZE TABLE" } else { "ANALYZE" };
        fx.db()
            .execute(&format!(
                "{analyze} onceward_records; {analyze} onceward_operations; {analyze} onceward_recovery"
            ))
            .await;
    }
}
