//! Calls with one key that arrive together.

use crate::support::prelude::*;

run_on!([sqlite postgres pgbouncer mariadb mysql postgres_reserve redis_reserve] a_thousand_duplicates_over_two_processes_have_one_effect);
everywhere!(
    racing_replicas_run_each_key_once,
    when_the_winner_fails_one_waiter_runs,
    a_waiter_that_leaves_or_runs_out_of_time_disturbs_nobody,
);
on_every_engine!(a_waiter_with_another_request_is_refused_once_the_winner_commits);
run_on!([postgres sqlx] after_a_long_run_of_first_calls_a_duplicate_still_waits_and_replays);

/// By then a claim no longer reads the record that it may lose to.
async fn after_a_long_run_of_first_calls_a_duplicate_still_waits_and_replays(fx: Fixture) {
    let (node, other) = (fx.start().await, fx.start().await);
    for key in 0..128 {
        node.send(&fx.call().key(key.to_string())).await.executed();
    }
    let call = fx.call().doing([fx.effect(), gate("g")]);
    let first = other.send(&call);
    fx.points.reached("g").await;
    let duplicate = node.send(&call);
    fx.blocked(1).await;
    fx.points.open("g");
    assert_eq!(first.await.executed(), duplicate.await.replayed());
    assert_eq!(fx.effects().await, 1);
}

async fn a_thousand_duplicates_over_two_processes_have_one_effect(fx: Fixture) {
    let servers = [fx.probe().pool_size(4).spawn().await, fx.probe().pool_size(4).spawn().await];
    let call = fx.waiting_call().doing([fx.effect(), gate("g")]);
    let duplicates: Vec<_> = servers.iter().cycle().take(1000).map(|server| server.send(&call)).collect();
    fx.points.reached("g").await;

    // More of them than a pool has connections, and behind the duplicates on each HTTP/2 connection.
    for (index, server) in servers.iter().cycle().take(10).enumerate() {
        let other = if fx.is_on(Engine::Sqlite) {
            Call::to(READ).doing([query("SELECT label AS v FROM effects")])
        } else {
            fx.call().key(index.to_string())
        };
        assert!(soon("other calls are served", server.send(&other)).await.executed().notes.is_empty());
    }
    assert!(!duplicates.iter().any(Pending::is_answered));

    fx.points.open("g");
    one_run(join_all(duplicates).await);
    assert_eq!((fx.points.visits("g"), fx.effects().await), (1, 1));
}

async fn racing_replicas_run_each_key_once(fx: Fixture) {
    let nodes = [fx.start().await, fx.start().await, fx.start().await];
    let races = (0..20).map(|key| {
        let call = fx.waiting_call().key(key.to_string()).doing([fx.effect()]);
        join_all(nodes.iter().cycle().take(6).map(|node| node.send(&call)))
    });
    for answers in join_all(races).await {
        one_run(answers);
    }
    assert_eq!(fx.effects().await, 20);
}

/// InnoDB deadlocks all but one of the waiters of a winner that rolls back.
async fn when_the_winner_fails_one_waiter_runs(fx: Fixture) {
    let nodes = [fx.start().await, fx.start().await, fx.start().await, fx.start().await];
    let call = fx.waiting_call().doing([fx.effect()]);
    let winner = nodes[0].send(&call.doing([gate("g"), fail(Status::unavailable("down"))]));
    fx.points.reached("g").await;
    let waiters: Vec<_> = nodes.iter().cycle().take(8).map(|node| node.send(&call)).collect();
    for (node, count) in nodes.iter().zip([3, 2, 2, 2]) {
        in_flight(node, count).await;
    }
    if fx.mode == Mode::Transactional {
        fx.blocked(3).await;
    }

    fx.points.open("g");
    winner.await.failed(Code::Unavailable);
    one_run(join_all(waiters).await);
    assert_eq!((fx.points.runs(), fx.effects().await), (2, 1));
}

async fn a_waiter_that_leaves_or_runs_out_of_time_disturbs_nobody(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.probe().pool_size(1).start().await);
    let call = fx.waiting_call().doing([fx.effect(), gate("g")]);
    let winner = node.send(&call);
    fx.points.reached("g").await;

    for (server, others) in [(&node, 1), (&replica, 0)] {
        let leaver = server.send(&call);
        in_flight(server, others + 1).await;
        drop(leaver);
        in_flight(server, others).await;
        server.send(&call.clone().deadline(Duration::from_millis(100))).await.missed_its_deadline();
        in_flight(server, others).await;
    }

    fx.points.open("g");
    let first = winner.await.executed();
    assert_eq!(replica.send(&call).await.replayed(), first);
    assert_eq!((fx.points.runs(), fx.effects().await), (1, 1));
}

async fn a_waiter_with_another_request_is_refused_once_the_winner_commits(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let call = fx.call().doing([fx.effect(), gate("g")]);
    let winner = node.send(&call);
    fx.points.reached("g").await;
    let others = [node.send(&call.clone().amount(1)), replica.send(&call.amount(2))];
    in_flight(&node, 2).await;
    in_flight(&replica, 1).await;

    fx.points.open("g");
    winner.await.executed();
    for other in others {
        other.await.refused(Reason::KeyReused);
    }
    assert_eq!(fx.effects().await, 1);
}
