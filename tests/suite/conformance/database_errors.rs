//! What a caller is told of a database's error, and what the breaker makes of it.

use onceward::breaker::CircuitBreaker;

use crate::support::prelude::*;

run_on!([all_postgres pgbouncer] an_error_at_commit_is_a_definite_failure);
run_on!([sqlite] a_foreign_key_that_fails_at_commit_is_a_definite_failure);
run_on!([mariadb mysql] a_lock_timeout_is_a_conflict_in_any_language);
run_on!([sqlite] a_full_database_is_an_outage);
run_on!([mariadb] a_snapshot_conflict_is_a_conflict_in_any_language);
on_every_driver!(a_request_that_is_too_large_for_a_statement_is_no_outage);

async fn an_error_at_commit_is_a_definite_failure(fx: Fixture) {
    let deferred = "ALTER TABLE effects ADD UNIQUE (label) DEFERRABLE INITIALLY DEFERRED; \
                    CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
                      IF NEW.label <> 'twice' THEN RAISE 'no' USING ERRCODE = NEW.label; END IF; \
                      RETURN NULL; END $$; \
                    CREATE CONSTRAINT TRIGGER judge AFTER INSERT ON effects \
                      DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION judge()";
    fx.db().execute(deferred).await;
    let node = fx.probe().pool_size(1).start().await;
    // A constraint, a plain RAISE, a code of the user's own, a missing table and a missing right.
    for label in ["twice", "P0001", "LG001", "42P01", "42501"] {
        let script = [write(label), write(label)];
        for call in [fx.call(), fx.call().key("")] {
            let refusal = node.send(&call.doing(script.clone())).await.refused(Reason::HandlerFailed);
            assert_eq!(refusal.effect(), Effect::None, "{label}");
        }
        node.send(&Call::to(STEPS).key("key").doing([step("s", script)]))
            .await
            .refused(Reason::HandlerFailed);
    }
    node.send(&fx.call()).await.executed();
    assert_eq!(fx.effects().await, 0);
}

async fn a_foreign_key_that_fails_at_commit_is_a_definite_failure(fx: Fixture) {
    fx.db().execute("CREATE TABLE lines (counter REFERENCES counters DEFERRABLE INITIALLY DEFERRED)").await;
    let node = fx.probe().pool_size(1).start().await;
    node.send(&Call::to(READ).doing([sql("PRAGMA foreign_keys = ON")])).await.executed();
    let orphan = fx.call().doing([fx.effect(), sql("INSERT INTO lines VALUES (99)")]);
    assert_eq!(node.send(&orphan).await.refused(Reason::HandlerFailed).effect(), Effect::None);
    node.send(&fx.call().doing([fx.effect()])).await.executed();
    assert_eq!(fx.effects().await, 1);
}

async fn a_full_database_is_an_outage(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let fill = [sql("PRAGMA max_page_count = 1"), write(&"x".repeat(100_000))];
    let answer = node.send(&fx.call().doing(fill)).await;
    assert_eq!(answer.unwrap_err().code(), Code::Unavailable);
}

async fn a_request_that_is_too_large_for_a_statement_is_no_outage(fx: Fixture) {
    let breaker = CircuitBreaker::new().consecutive_failures(1);
    let node = fx.probe().tune(move |builder| builder.default_circuit_breaker(breaker)).start().await;
    node.send(&fx.call().doing([bind(70_000)])).await.refused(Reason::HandlerFailed);
    node.send(&fx.call().doing([bind(100)])).await.executed();
}

async fn in_german(fx: Fixture) -> Fixture {
    let fx = fx.on_private_server().await;
    fx.db().execute("SET GLOBAL lc_messages = 'de_DE', GLOBAL innodb_lock_wait_timeout = 1").await;
    fx
}

async fn a_lock_timeout_is_a_conflict_in_any_language(fx: Fixture) {
    let fx = in_german(fx).await;
    let (node, mut holder) = (fx.probe().pool_size(1).start().await, fx.db().connect().await);
    holder.execute("BEGIN; UPDATE counters SET n = 1 WHERE id = 1").await.unwrap();
    node.send(&fx.call().doing([bump(1)])).await.refused(Reason::TransactionConflict);

    let language = Call::to(READ).doing([query("SELECT @@lc_messages AS v")]);
    assert_eq!(node.send(&language).await.executed().notes, ["de_DE"], "the pool's next user keeps its own");
}

async fn a_snapshot_conflict_is_a_conflict_in_any_language(fx: Fixture) {
    let fx = in_german(fx).await;
    fx.db().execute("SET GLOBAL innodb_snapshot_isolation = ON").await;
    let node = fx.start().await;
    let pending = node.send(&fx.call().doing([query("SELECT label AS v FROM effects"), gate("g"), bump(1)]));
    fx.points.reached("g").await;
    fx.db().execute("UPDATE counters SET n = 5").await;
    fx.points.open("g");
    pending.await.refused(Reason::TransactionConflict);
}
