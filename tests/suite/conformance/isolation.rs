//! Isolation levels, and transactions that lose to one another.

use crate::support::prelude::*;

on_database_servers!(
    a_handler_sees_what_its_level_allows,
    a_swallowed_deadlock_commits_nothing_without_a_key,
    different_keys_do_not_conflict_when_serializable,
    the_steps_of_different_keys_do_not_conflict_when_serializable,
);
on_every_driver!(duplicates_replay_at_every_level);
on_network_drivers!(
    a_deadlock_is_a_conflict_that_can_be_retried,
    a_swallowed_deadlock_commits_nothing,
    write_skew_is_a_conflict_in_a_serializable_step,
    write_skew_is_a_conflict_when_serializable,
);

/// Above READ COMMITTED, PostgreSQL fails the losing claim, and the winner's row is not in its snapshot.
async fn duplicates_replay_at_every_level(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    for method in [TRANSACT_LOOSE, REPEATABLE_READ, SERIALIZABLE] {
        let call = Call::to(method).key("key").doing([fx.effect(), gate(method.name())]);
        let winner = node.send(&call);
        fx.points.reached(method.name()).await;
        let loser = replica.send(&call);
        in_flight(&replica, 1).await;
        fx.blocked(1).await;
        fx.points.open(method.name());
        assert_eq!(winner.await.executed(), loser.await.replayed());
    }
    assert_eq!(fx.effects().await, 3);
}

async fn a_handler_sees_what_its_level_allows(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let read = query("SELECT label AS v FROM effects");
    // With no level set, it is the connection's: PostgreSQL's and InnoDB's defaults differ.
    for (method, sees_commits) in
        [(TRANSACT_LOOSE, true), (REPEATABLE_READ, false), (TRANSACT, fx.engine().is_postgres())]
    {
        for key in ["key", ""] {
            let name = format!("{}/{key}", method.name());
            let pending =
                node.send(&Call::to(method).key(key).doing([read.clone(), gate(&name), read.clone()]));
            fx.points.reached(&name).await;
            fx.db().execute("INSERT INTO effects VALUES ('meanwhile')").await;
            fx.points.open(&name);
            assert_eq!(pending.await.executed().notes.len(), usize::from(sees_commits), "{name}");
            fx.db().execute("DELETE FROM effects").await;
        }
    }
}

/// Runs two calls that each get to gate `g` before either goes on. One must succeed and the other
/// fail, with only the first's write left. Gives the loser and its answer.
async fn duel(fx: &Fixture, node: &Node, calls: [Call; 2]) -> (Call, Answer) {
    let pending = calls.each_ref().map(|call| node.send(call));
    fx.points.reached_by("g", 2).await;
    fx.points.open("g");
    let mut answers = join_all(pending).await;
    let loser = answers.iter().position(Result::is_err).expect("one should lose");
    let lost = answers.remove(loser);
    answers.remove(0).executed();
    assert_eq!(fx.db().effects().await, [["a", "b"][1 - loser]]);
    (calls[loser].clone(), lost)
}

async fn a_deadlock_is_a_conflict_that_can_be_retried(fx: Fixture) {
    let node = fx.start().await;
    let call =
        |key, ours, theirs| fx.call().key(key).doing([write(key), bump(ours), gate("g"), bump(theirs)]);
    let (loser, lost) = duel(&fx, &node, [call("a", 1, 2), call("b", 2, 1)]).await;
    assert_eq!(lost.refused(Reason::TransactionConflict).effect(), Effect::None);
    node.send(&loser).await.executed();
    assert_eq!(fx.db().effects().await, ["a", "b"]);
}

/// InnoDB ends the loser's transaction, and would commit each of its later writes by itself.
async fn a_swallowed_deadlock_commits_nothing(fx: Fixture) {
    let node = fx.start().await;
    let call = |key, ours, theirs| {
        fx.call().key(key).doing([bump(ours), gate("g"), swallow([bump(theirs)]), write(key)])
    };
    let (loser, lost) = duel(&fx, &node, [call("a", 1, 2), call("b", 2, 1)]).await;
    lost.refused(Reason::HandlerFailed);
    node.send(&loser).await.executed();
}

/// PostgreSQL may notice only at COMMIT, which is then a conflict and not an unknown outcome.
async fn write_skew_is_a_conflict_when_serializable(fx: Fixture) {
    let node = fx.start().await;
    let read = query("SELECT label AS v FROM effects");
    let call = |key| {
        let script = if fx.engine().is_postgres() {
            [read.clone(), write(key), gate("g")]
        } else {
            [read.clone(), gate("g"), write(key)]
        };
        Call::to(SERIALIZABLE).key(key).doing(script)
    };
    let (loser, lost) = duel(&fx, &node, [call("a"), call("b")]).await;
    lost_at_commit(&fx, lost, Effect::None);
    assert_eq!(node.send(&loser).await.executed().notes.len(), 1);
}

async fn different_keys_do_not_conflict_when_serializable(fx: Fixture) {
    let node = fx.start().await;
    let call = Call::to(SERIALIZABLE).doing([fx.effect(), gate("g")]);
    let pending: Vec<_> = (0..40).map(|key| node.send(&call.clone().key(key.to_string()))).collect();
    fx.points.reached_by("g", 4).await;
    fx.points.open("g");
    for answer in pending {
        answer.await.executed();
    }
}

/// Looking for a stored step must not leave a lock on the part of the index where other keys write theirs.
async fn the_steps_of_different_keys_do_not_conflict_when_serializable(fx: Fixture) {
    let node = fx.start().await;
    for resumed in [false, true] {
        let name = format!("resumed: {resumed}");
        let calls: Vec<_> = (0..4).map(|key| Call::to(STEPS_STRICT).key(format!("{name}, {key}"))).collect();
        for call in calls.iter().filter(|_| resumed) {
            node.send(&call.doing([step("first", []), fail(Status::unavailable(""))])).await.unwrap_err();
        }
        let script = [step("first", []), step("second", [fx.effect(), gate(&name)])];
        let pending: Vec<_> = calls.iter().map(|call| node.send(&call.doing(script.clone()))).collect();
        fx.points.reached_by(&name, 4).await;
        fx.points.open(&name);
        for answer in pending {
            answer.await.executed();
        }
    }
}

async fn a_swallowed_deadlock_commits_nothing_without_a_key(fx: Fixture) {
    let node = fx.start().await;
    let call = |label, ours, theirs| {
        Call::to(TRANSACT).doing([bump(ours), gate("g"), swallow([bump(theirs)]), write(label)])
    };
    let (_, lost) = duel(&fx, &node, [call("a", 1, 2), call("b", 2, 1)]).await;
    lost.refused(Reason::HandlerFailed);
}

async fn write_skew_is_a_conflict_in_a_serializable_step(fx: Fixture) {
    let node = fx.start().await;
    let script = |label| [query("SELECT label AS v FROM effects"), gate("g"), write(label)];
    let call = |key| Call::to(STEPS_STRICT).key(key).doing([step("s", script(key))]);
    let (loser, lost) = duel(&fx, &node, [call("a"), call("b")]).await;
    lost_at_commit(&fx, lost, Effect::Unknown);
    node.send(&loser).await.executed();
    assert_eq!(fx.db().effects().await, ["a", "b"]);
}

/// Checks the answer to a conflict that may be noticed only at COMMIT. Citus reports a worker's refusal as it does a lost connection.
fn lost_at_commit(fx: &Fixture, answer: Answer, effect: Effect) {
    let reason = answer.as_ref().err().and_then(onceward::Refusal::from_status).map(|it| it.reason());
    if !(reason == Some(Reason::CommitUnknown) && fx.db().is_on_citus()) {
        assert_eq!(answer.refused(Reason::TransactionConflict).effect(), effect);
    }
}
