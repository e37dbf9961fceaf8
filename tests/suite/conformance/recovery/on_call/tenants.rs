//! Keeping one tenant's calls from another's operator.

use super::*;

on_every_engine!(an_admin_that_is_limited_to_a_tenant_sees_and_changes_no_other);
run_on!([postgres] labels_and_the_history_work_under_row_level_security, a_role_that_lacks_the_new_tables_fails_at_start_up);

async fn an_admin_that_is_limited_to_a_tenant_sees_and_changes_no_other(fx: Fixture) {
    let node = fx.probe().recovery().schedule("0 0 1 1 *").start().await;
    reject(&node, "mail");
    let mut calls = Vec::new();
    for tenant in ["ours", "ours "] {
        let script = [
            step("a", [publish("mail", tenant), undo_with(publish("undo", tenant))]),
            fail_with(Code::NotFound),
        ];
        calls.push(park(&node, call(STEPS_BRIEF, script).booking("B").tenant(tenant)).await);
    }
    // On MySQL these two compare as equal.
    assert_eq!(
        fx.db().texts("SELECT tenant AS v FROM onceward_records ORDER BY length(tenant)").await,
        ["ours", "ours "]
    );
    _ = node.admin().signal("ours ", "event", "key", ()).await.unwrap();
    fx.db().execute("UPDATE onceward_events SET changed_at = 1").await;
    eventually("both are dead", async || node.dead_letters().await.len() == 2).await;
    eventually("it is declared", async || node.admin().schedules().await.unwrap().len() == 1).await;
    let (admin, theirs) = (node.admin().clone().for_tenant("ours"), show(&node, &calls[1]).await);

    for filter in [CallFilter::new(), CallFilter::new().key("key"), CallFilter::new().label("booking", "B")] {
        assert_eq!(
            admin.calls(&filter).await.unwrap().calls.iter().map(|call| call.id).collect::<Vec<_>>(),
            [id(&calls[0])]
        );
        assert_eq!(admin.calls(&filter.tenant("ours ")).await.unwrap().calls, []);
    }
    assert_eq!(admin.outbox_calls(&OutboxFilter::new()).await.unwrap().calls.len(), 1);
    let status = admin.status().await.unwrap();
    assert_eq!([status.parked.count, status.dead.count, status.unclaimed.count], [1, 1, 0]);
    assert_eq!(admin.outcomes().await.unwrap().iter().map(|it| it.count).sum::<u64>(), 1);
    assert!(
        admin.schedules().await.unwrap().is_empty() && admin.activity(None).await.unwrap().actions.is_empty()
    );
    assert_eq!(admin.unclaimed_signals(None).await.unwrap().signals, []);
    assert_eq!(admin.clone().for_tenant("ours ").calls(&CallFilter::new()).await.unwrap().calls, []);

    let is_hidden =
        |result: Result<(), AdminError>| assert!(matches!(result, Err(AdminError::NotFound)), "{result:?}");
    let compensate = CallAction::Compensate { status: None, force: true };
    for id in [theirs.summary.id, theirs.outbox[0].undoes().unwrap()] {
        is_hidden(admin.call(id).await.map(drop));
        is_hidden(admin.timeline(id).await.map(drop));
        for action in [RESUME, CallAction::Cancel, compensate.clone(), CallAction::Forget { force: true }] {
            is_hidden(admin.check(id, &action).await.map(drop));
            is_hidden(admin.act(id, &action).await);
        }
    }
    for sent in &theirs.outbox {
        is_hidden(admin.outbox_call(sent.id()).await.map(drop));
        is_hidden(admin.outbox_check(sent.id(), OutboxAction::Discard).await.map(drop));
        is_hidden(admin.outbox_discard(sent.id()).await);
        assert_eq!(admin.outbox_labels(sent).await.unwrap(), []);
    }
    assert!(admin.signal("ours ", "event", "other", ()).await.is_err() && admin.migrate().await.is_err());
    assert!(admin.remove_schedule("tick").await.is_err());

    let bulk = admin.bulk(&CallFilter::new(), compensate);
    assert_eq!(bulk.run(bulk.preview().await.unwrap().seen, |_| {}).await.unwrap().done, 1);
    assert_eq!(listed(&node, CallState::Parked).await, [id(&calls[1])]);
}

async fn labels_and_the_history_work_under_row_level_security(fx: Fixture) {
    drop(recovering(&fx).await);
    let start = || fx.probe().recovery().tenant_setting("app.tenant").sweep_every(HOUR).try_start();
    for table in ["onceward_labels", "onceward_history"] {
        fx.db()
            .execute(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"))
            .await;
        let error = start().await.err().unwrap().to_string();
        assert!(error.contains(&format!("keeps calls from writing `{table}`")), "{error}");
        fx.db()
            .execute(&format!(
                "CREATE POLICY tenant ON {table} USING (tenant = current_setting('app.tenant', true))"
            ))
            .await;
        let error = start().await.err().unwrap().to_string();
        fx.db().execute(error.split('`').nth(1).unwrap()).await;
    }
    let node = start().await.unwrap();
    let call = park(&node, parking("key", [step("b", [label("seat", "7")])]).booking("B")).await;
    node.admin().resume(id(&call)).await.unwrap();
    assert_eq!(reaches(&node, &call, CallState::Completed).await.summary.labels.len(), 2);
    assert_eq!(story(&node, &call).await.len(), 7);
    assert_eq!(
        fx.db().count("onceward_history").await,
        0,
        "the policy hides it from a session with no tenant"
    );
}

async fn a_role_that_lacks_the_new_tables_fails_at_start_up(fx: Fixture) {
    drop(fx.start().await);
    fx.db().execute("REVOKE INSERT ON onceward_history FROM CURRENT_USER").await;
    let error = fx.probe().try_start().await.err().unwrap().to_string();
    assert!(error.contains("cannot use `onceward_history`"), "{error}");
}
