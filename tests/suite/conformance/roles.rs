//! Handlers that change their transaction's role, search path or tenant, as is usual with row-level security.

use super::postgres::secure_rows;
use crate::support::prelude::*;

run_on!([all_postgres pgbouncer]
    a_handler_may_set_its_search_path,
    a_handler_may_set_its_role,
    a_role_that_is_granted_after_start_up_costs_one_retry,
    a_handler_that_sets_another_tenant_costs_one_retry,
    a_refused_completion_is_no_unknown_commit,
);
run_on!([postgres sqlx] a_send_that_is_dropped_cannot_leave_a_handler_with_our_role);

/// Runs `script` in every kind of transaction that is lent to users' code, and gives how many that is.
async fn commits_everywhere(node: &Node, script: &[Action]) -> usize {
    let then = |last: Action| [script, &[last]].concat();
    let calls = [
        Call::to(TRANSACT).key("small").doing(script),
        Call::to(TRANSACT).key("large").doing(then(pad(100_000))),
        Call::to(STEPS).key("small").doing([step("s", script)]),
        Call::to(STEPS).key("large").doing([pad(100_000), step("s", script)]),
    ];
    for call in &calls {
        assert_eq!(node.send(call).await.executed(), node.send(call).await.replayed());
    }
    node.send(&Call::to(TRANSACT).doing(script)).await.executed();
    let recorded = Call::to(TRANSACT_STRICT).key("error").doing(then(fail_with(Code::NotFound)));
    node.send(&recorded).await.failed(Code::NotFound);
    node.send(&recorded).await.replayed_error(Code::NotFound);
    calls.len() + 1
}

/// Makes the role `web`, which may write effects and nothing else, and lets the service take it.
async fn grant_a_role(fx: &Fixture) {
    fx.db().execute_as_admin("CREATE ROLE web; GRANT web TO app; GRANT ALL ON effects TO web").await;
}

/// Writes the name of the role that the statement runs as.
fn write_role() -> Action {
    sql("INSERT INTO effects (label) VALUES (current_user)")
}

async fn a_handler_may_set_its_search_path(fx: Fixture) {
    fx.db().execute("CREATE SCHEMA acme; CREATE TABLE acme.effects (label text)").await;
    let node = fx.probe().outbox().start().await;
    let script = [sql("SET LOCAL search_path = acme"), publish("news", ""), write("theirs")];
    let commits = i64::try_from(commits_everywhere(&node, &script).await).unwrap();
    assert_eq!([fx.db().count("acme.effects").await, fx.db().count("onceward_outbox").await], [commits; 2]);
}

async fn a_handler_may_set_its_role(fx: Fixture) {
    let fx = fx.on_private_server().await;
    grant_a_role(&fx).await;
    let at_commit = "CREATE FUNCTION check_role() RETURNS trigger LANGUAGE plpgsql AS \
                       'BEGIN ASSERT current_user = ''web''; RETURN NULL; END'; \
                     CREATE CONSTRAINT TRIGGER check_role AFTER INSERT ON effects \
                       DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION check_role()";
    fx.db().execute(at_commit).await;
    let node = fx.probe().outbox().start().await;
    let script = [sql("SET LOCAL ROLE web"), send_ordered(&Call::to(TRANSACT), "k"), write_role()];
    let commits = commits_everywhere(&node, &script).await;
    assert_eq!(fx.db().effects().await, vec!["web"; commits], "a send leaves the handler its own role");
    assert_eq!(fx.db().count("onceward_outbox").await, i64::try_from(commits).unwrap());

    let node = fx.probe().url(fx.db().direct_url()).pool_size(1).start().await;
    node.send(&fx.call().doing([sql("SET ROLE web")])).await.executed();
    let next_user = Call::to(READ).doing([query("SELECT current_user::text AS v")]);
    assert_eq!(
        node.send(&next_user).await.executed().notes,
        ["app"],
        "the pool must not keep a handler's role"
    );

    // The reply is either stored or not sent.
    let stray_commit = fx.call().key("stray").doing([sql("COMMIT")]);
    match node.send(&stray_commit).await {
        Ok(reply) => assert_eq!(node.send(&stray_commit).await.replayed(), reply.into_inner()),
        refused => assert_eq!(refused.refused(Reason::HandlerFailed).effect(), Effect::Unknown),
    }
}

async fn a_send_that_is_dropped_cannot_leave_a_handler_with_our_role(fx: Fixture) {
    let fx = fx.on_private_server().await;
    grant_a_role(&fx).await;
    let node = fx.probe().outbox().start().await;
    let mut holder = fx.db().connect().await;
    holder.execute("BEGIN; LOCK onceward_outbox").await.unwrap();
    let script = [sql("SET LOCAL ROLE web"), cut_short([publish("news", "")]), mark("dropped"), write_role()];
    let answer = node.send(&fx.call().doing(script));
    fx.points.reached("dropped").await;
    drop(holder);
    answer.await.refused(Reason::HandlerFailed);
    assert_eq!(fx.effects().await, 0);
}

async fn a_role_that_is_granted_after_start_up_costs_one_retry(fx: Fixture) {
    let fx = fx.on_private_server().await;
    let with_steps = fx.probe().outbox().start().await;
    let nodes = [fx.probe().outbox().start().await, fx.probe().outbox().start().await];
    grant_a_role(&fx).await;
    for (node, action) in nodes.iter().zip([note("no send"), publish("news", "")]) {
        let call = fx.call().key(node.address().to_string()).doing([
            sql("SET LOCAL ROLE web"),
            action,
            write_role(),
        ]);
        assert_eq!(node.send(&call).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
        node.send(&call).await.executed();
    }
    let call = Call::to(STEPS)
        .key("key")
        .doing([step("s", [sql("SET LOCAL ROLE web"), publish("news", ""), write_role()])]);
    with_steps.send(&call).await.refused(Reason::StoreUnavailable);
    with_steps.send(&call).await.executed();
    assert_eq!(fx.db().effects().await, ["web"; 3]);
}

async fn a_handler_that_sets_another_tenant_costs_one_retry(fx: Fixture) {
    secure_rows(&fx).await;
    let node = fx.probe().tenant_setting("app.tenant").start().await;
    let script = [sql("SET LOCAL app.tenant = 'other'"), write("theirs")];
    assert_eq!(
        node.send(&fx.call().doing(script.clone())).await.refused(Reason::StoreUnavailable).effect(),
        Effect::None
    );
    let commits = commits_everywhere(&node, &script).await;
    let read = Call::to(TRANSACT).tenant("other").doing([query("SELECT label AS v FROM effects")]);
    assert_eq!(node.send(&read).await.executed().notes.len(), commits);
}

/// The error is the server's own answer, so the COMMIT that was sent behind the statement has rolled back.
async fn a_refused_completion_is_no_unknown_commit(fx: Fixture) {
    let node = fx.start().await;
    let hide_a_column = sql("ALTER TABLE onceward_records RENAME outcome TO hidden");
    let answer = node.send(&fx.call().doing([fx.effect(), hide_a_column])).await;
    assert_eq!(answer.refused(Reason::StoreUnavailable).effect(), Effect::None);
    assert_eq!(fx.effects().await, 0);
}
