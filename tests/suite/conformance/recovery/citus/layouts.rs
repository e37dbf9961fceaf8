//! Layouts in which a record could commit apart from its effect, found at start-up or made while a service runs.

use onceward::BuildErrorKind;

use super::*;
use crate::conformance::startup::build_error;

run_on!([all_postgres] a_users_table_that_is_distributed_alone_stops_calls, a_write_to_a_table_that_citus_does_not_manage_is_refused);
on_citus!(
    a_users_table_that_is_distributed_alone_stops_calls,
    a_write_to_a_table_that_citus_does_not_manage_is_refused
);

async fn a_users_table_that_is_distributed_alone_stops_calls(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    let node = fx.start().await;
    node.send(&fx.call().key("early").doing([write("early")])).await.executed();

    fx.db().distribute_test_tables("text", TENANT).await;
    let late = [call(TRANSACT, [write("late")]), call(STEPS, [step("a", [write("late")])])];
    for call in &late {
        node.send(call).await.unwrap_err();
    }
    assert_eq!(fx.db().effects().await, ["early"]);
    let error = build_error(fx.probe(), BuildErrorKind::Other).await;
    assert!(
        error.contains("Citus manages the table `counters`") && error.contains("--distribute-with"),
        "{error}"
    );

    fx.db().distribute_with("effects").await.unwrap();
    let node = fx.start().await;
    for call in &late {
        retry(&node, call).await.executed();
    }
    assert_eq!(fx.db().effects().await, ["early", "late", "late"]);
}

async fn a_write_to_a_table_that_citus_does_not_manage_is_refused(fx: Fixture) {
    let fx = with_citus_or_its_stand_in(fx).await;
    distribute(&fx, "text", TENANT).await;
    let error = build_error(fx.probe().single_tenant(), BuildErrorKind::Other).await;
    assert!(error.contains("distributed by tenant"), "{error}");

    let node = fx.start().await;
    fx.db().execute("CREATE TABLE audit (n integer)").await;
    let audited = fx.call().doing([write("paid"), sql("INSERT INTO audit VALUES (1)")]);
    node.send(&audited).await.unwrap_err();
    assert_eq!((fx.effects().await, fx.db().count("audit").await), (0, 0));
    node.send(&fx.call().key("reader").doing([query("SELECT n::text AS v FROM audit")])).await.executed();
    let error = build_error(fx.probe(), BuildErrorKind::Other).await;
    assert!(error.contains("Citus does not manage `audit`"), "{error}");

    fx.db().execute("SELECT citus_add_local_table_to_metadata('audit')").await;
    node.send(&audited).await.executed();
    assert_eq!((fx.effects().await, fx.db().count("audit").await), (1, 1));

    fx.db().execute("SELECT undistribute_table('onceward_outbox')").await;
    let error = build_error(fx.probe(), BuildErrorKind::Other).await;
    assert!(error.contains("`onceward_outbox` is not distributed by `tenant`"), "{error}");
}
