//! What a caller is told of a database's error, and what the breaker makes of it.

use onceward::CircuitBreaker;

use super::prelude::*;

places!([postgres pgbouncer] an_error_at_commit_is_a_definite_failure);
places!([sqlite] a_foreign_key_that_fails_at_commit_is_a_definite_failure);
on_every_engine!(a_request_that_is_too_large_for_a_statement_is_no_outage);
places!([mariadb mysql] a_lock_timeout_is_a_conflict_in_any_language);
places!([mariadb] a_snapshot_conflict_is_a_conflict_in_any_language);

async fn an_error_at_commit_is_a_definite_failure(w: World) {
    let deferred = "ALTER TABLE effects ADD UNIQUE (label) DEFERRABLE INITIALLY DEFERRED; \
                    CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
                      IF NEW.label <> 'twice' THEN RAISE 'no' USING ERRCODE = NEW.label; END IF; \
                      RETURN NULL; END $$; \
                    CREATE CONSTRAINT TRIGGER judge AFTER INSERT ON effects \
                      DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION judge()";
    w.db().execute(deferred).await;
    let node = w.probe().pool_size(1).start().await;
    // A constraint, a plain RAISE, a code of the user's own, a missing table and a missing right.
    for label in ["twice", "P0001", "LG001", "42P01", "42501"] {
        let script = [write(label), write(label)];
        for call in [w.call(), w.call().key("")] {
            let refusal = node.send(&call.doing(script.clone())).await.refused(Reason::HandlerFailed);
            assert_eq!(refusal.effect(), Effect::None, "{label}");
        }
        node.send(&Call::to(STEPS).key("key").doing([step("s", script)]))
            .await
            .refused(Reason::HandlerFailed);
    }
    node.send(&w.call()).await.executed();
    assert_eq!(w.effects().await, 0);
}

async fn a_foreign_key_that_fails_at_commit_is_a_definite_failure(w: World) {
    w.db().execute("CREATE TABLE lines (counter REFERENCES counters DEFERRABLE INITIALLY DEFERRED)").await;
    let node = w.probe().pool_size(1).start().await;
    node.send(&Call::to(READ).doing([sql("PRAGMA foreign_keys = ON")])).await.executed();
    let orphan = w.call().doing([w.effect(), sql("INSERT INTO lines VALUES (99)")]);
    assert_eq!(node.send(&orphan).await.refused(Reason::HandlerFailed).effect(), Effect::None);
    node.send(&w.call().doing([w.effect()])).await.executed();
    assert_eq!(w.effects().await, 1);
}

async fn a_request_that_is_too_large_for_a_statement_is_no_outage(w: World) {
    let breaker = CircuitBreaker::new().consecutive_failures(1);
    let node = w.probe().tune(move |builder| builder.default_circuit_breaker(breaker)).start().await;
    node.send(&w.call().doing([bind(70_000)])).await.refused(Reason::HandlerFailed);
    node.send(&w.call().doing([bind(100)])).await.executed();
}

async fn in_german(w: World) -> World {
    let w = w.apart().await;
    w.db().execute("SET GLOBAL lc_messages = 'de_DE', GLOBAL innodb_lock_wait_timeout = 1").await;
    w
}

async fn a_lock_timeout_is_a_conflict_in_any_language(w: World) {
    let w = in_german(w).await;
    let (node, mut holder) = (w.probe().pool_size(1).start().await, w.db().connect().await);
    holder.execute("BEGIN; UPDATE counters SET n = 1 WHERE id = 1").await.unwrap();
    node.send(&w.call().doing([bump(1)])).await.refused(Reason::TransactionConflict);

    let language = Call::to(READ).doing([query("SELECT @@lc_messages AS v")]);
    assert_eq!(node.send(&language).await.executed().notes, ["de_DE"], "the pool's next user keeps its own");
}

async fn a_snapshot_conflict_is_a_conflict_in_any_language(w: World) {
    let w = in_german(w).await;
    w.db().execute("SET GLOBAL innodb_snapshot_isolation = ON").await;
    let node = w.start().await;
    let pending = node.send(&w.call().doing([query("SELECT label AS v FROM effects"), gate("g"), bump(1)]));
    w.board.reached("g").await;
    w.db().execute("UPDATE counters SET n = 5").await;
    w.board.open("g");
    pending.await.refused(Reason::TransactionConflict);
}
