//! Distributing our tables, with each type of tenant and with work in them.

use super::*;

run_on!([all_postgres] every_feature_works_with_text_tenants, every_feature_works_with_uuid_tenants, every_feature_works_with_bigint_tenants, policies_still_hold);
run_on!([postgres] work_in_flight_is_finished_afterwards, tables_that_cannot_be_distributed_are_left_as_they_are);
on_citus!(
    every_feature_works_in_a_pool_that_propagates_settings,
    every_feature_works_with_text_tenants,
    every_feature_works_with_uuid_tenants,
    every_feature_works_with_bigint_tenants,
    work_in_flight_is_finished_afterwards,
    tables_that_cannot_be_distributed_are_left_as_they_are,
    policies_still_hold,
);

async fn every_feature_works_with_text_tenants(fx: Fixture) {
    every_feature_works(fx, TENANTS[0], &[]).await;
}

async fn every_feature_works_with_uuid_tenants(fx: Fixture) {
    every_feature_works(fx, TENANTS[1], &["acme", "67E55044-10B1-426F-9247-BB680E5FE0C8"]).await;
}

async fn every_feature_works_with_bigint_tenants(fx: Fixture) {
    every_feature_works(fx, TENANTS[2], &["acme", "007", "9223372036854775808"]).await;
}

async fn every_feature_works_in_a_pool_that_propagates_settings(fx: Fixture) {
    fx.db().execute_as_admin("ALTER ROLE app SET citus.propagate_set_commands = local").await;
    every_feature_works_with_text_tenants(fx).await;
}

async fn every_feature_works(fx: Fixture, (tenant_type, tenants): (&str, [&str; 2]), misfits: &[&str]) {
    let fx = with_citus_or_its_stand_in(fx).await;
    distribute(&fx, tenant_type, tenants[0]).await;
    fx.db().distribute_with("effects").await.expect("a second time changes nothing");
    let node = fx.probe().operations().encrypt("a", "a").start().await;
    let mut mail = Subscriber::to(&node, "mail");
    for tenant in tenants {
        Customer(tenant).use_every_feature(&fx, &node, &mut mail).await;
    }
    for &misfit in misfits {
        node.send(&Customer(misfit).call(TRANSACT, "pay", [])).await.refused(Reason::TenantRequired);
        assert!(node.admin().calls(&CallFilter::new().tenant(misfit)).await.unwrap().calls.is_empty());
    }
    node.admin().status().await.unwrap();
    assert!(fx.probe().encrypt("ab", "b").start().await.admin().rekey().await.unwrap().moved > 0);

    eventually("the outbox is empty", async || fx.db().count("onceward_outbox").await == 0).await;
    fx.db().execute("UPDATE onceward_records SET keep_until = 1, sweep_at = 1").await;
    eventually("every record is swept", async || {
        node.runtime().sweep().await.unwrap();
        fx.db().count("onceward_records").await + fx.db().count("onceward_steps").await == 0
    })
    .await;
}

async fn work_in_flight_is_finished_afterwards(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    let (tenant_type, tenants) = TENANTS[1];
    let calls = |tenant| {
        let call = |method, key, script: &[Action]| Customer(tenant).call(method, key, script);
        [
            call(
                TRANSACT,
                "paid",
                &[write("paid"), publish_ordered("mail", "1", "k"), publish_ordered("mail", "2", "k")],
            ),
            call(
                STEPS,
                "waiting",
                &[undoable("held"), wait_for("paid", DAY, []), step("b", [write("booked")])],
            ),
            call(
                STEPS_STRICT,
                "unfinished",
                &[step("a", [write("begun")]), fails_at_first(), step("b", [write("ended")])],
            ),
            call(STEPS, "parked", &[undoable("taken"), fail_with(Code::NotFound)]),
        ]
    };
    let before = recovering(&fx).await;
    for [paid, waiting, unfinished, parked] in tenants.map(calls) {
        before.send(&paid).await.executed();
        before.send(&waiting).await.refused(Reason::Waiting);
        not_final(before.send(&unfinished).await);
        before.send(&parked).await.refused(Reason::Parked);
    }
    before.runtime().shutdown(BRIEF).await;

    distribute(&fx, tenant_type, tenants[0]).await;
    let node = recovering(&fx).await;
    let (mut mail, mut undo) = (Subscriber::to(&node, "mail"), Subscriber::to(&node, "undo"));
    make_due(&fx).await;
    for (tenant, [paid, waiting, unfinished, parked]) in tenants.into_iter().zip(tenants.map(calls)) {
        node.send(&paid).await.replayed();
        node.send(&Customer(tenant).call(TRANSACT, "signal", [signal("paid", "yes")])).await.executed();
        reaches(&node, &waiting, CallState::Completed).await;
        reaches(&node, &unfinished, CallState::Completed).await;
        node.admin().compensate(id(&parked), None).await.unwrap();
        assert_eq!(undo.next().await.payload(), b"taken");
        reaches(&node, &parked, CallState::Compensated).await;
    }
    let deliveries = [mail.next().await, mail.next().await, mail.next().await, mail.next().await];
    for tenant in tenants {
        let texts: Vec<_> = deliveries
            .iter()
            .filter(|it| it.tenant() == Some(tenant))
            .map(onceward::Delivery::payload)
            .collect();
        assert_eq!(texts, [b"1", b"2"]);
    }
    let twice_each = ["begun", "booked", "ended", "held", "paid", "taken"].map(|label| [label; 2]).concat();
    assert_eq!(fx.db().effects().await, twice_each);
}

async fn tables_that_cannot_be_distributed_are_left_as_they_are(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    let refusal = async |table| fx.db().distribute_with(table).await.unwrap_err().to_string();
    fx.start().await.send(&Customer("007").call(TRANSACT, "key", [])).await.executed();
    for table in ["effects", "missing"] {
        assert!(refusal(table).await.contains("is not a distributed table"), "{}", refusal(table).await);
    }
    fx.db().execute("CREATE TABLE days (day date); SELECT create_distributed_table('days', 'day')").await;
    assert!(refusal("days").await.contains("of type date"));

    fx.db().distribute_test_tables("bigint", "7").await;
    let error = refusal("effects").await;
    assert!(error.contains("the tenant '007', which is not a bigint in its standard form"), "{error}");
    let key =
        "SELECT pg_get_constraintdef(oid) AS v FROM pg_constraint WHERE conname = 'onceward_records_pkey'";
    assert_eq!(fx.db().texts(key).await, ["PRIMARY KEY (id)"]);

    fx.db().execute("DELETE FROM onceward_records").await;
    fx.db().distribute_with("effects").await.unwrap();
    assert_eq!(fx.db().texts(key).await, ["PRIMARY KEY (id, tenant)"]);
}

async fn policies_still_hold(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    let (tenant_type, tenants) = TENANTS[0];
    let probe = || fx.probe().recovery().tenant_setting("app.tenant");
    let early = Customer("early").call(STEPS, "key", [step("a", [])]);
    let before = probe().start().await;
    before.send(&early).await.executed();
    before.runtime().shutdown(BRIEF).await;
    for table in ["records", "steps", "labels", "history", "outbox", "outbox_orders", "recovery", "events"] {
        fx.db()
            .execute(&format!(
                "ALTER TABLE onceward_{table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
                 CREATE POLICY tenant ON onceward_{table} USING (tenant = current_setting('app.tenant', true)); \
                 CREATE POLICY background ON onceward_{table} \
                 USING (current_setting('onceward.sweep', true) = 'on' OR current_setting('onceward.relay', true) = 'on')"
            ))
            .await;
    }
    distribute(&fx, tenant_type, tenants[0]).await;
    let node = probe().start().await;
    node.send(&early).await.replayed();
    let mut mail = Subscriber::to(&node, "mail");
    for tenant in tenants {
        Customer(tenant).use_every_feature(&fx, &node, &mut mail).await;
        let seen = Customer(tenant).call(
            TRANSACT,
            "look",
            [query("SELECT DISTINCT tenant AS v FROM onceward_records")],
        );
        assert_eq!(node.send(&seen).await.executed().notes, [tenant]);
    }
    assert_eq!(fx.db().count("onceward_records").await, 0);
}
