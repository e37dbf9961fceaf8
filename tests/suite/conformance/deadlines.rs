//! What becomes of an idempotent call when its caller leaves, or its time runs out.

use crate::support::prelude::*;

everywhere!(
    a_deadline_that_is_spent_or_nearly_strands_nothing,
    the_methods_timeout_stops_the_handler_and_frees_the_key,
);
in_every_mode!(
    a_caller_that_gives_up_and_retries_gets_the_first_runs_reply,
    a_call_with_no_key_stops_when_its_caller_does,
    a_call_that_outlives_its_caller_stops_at_the_methods_timeout,
    a_keyed_handler_has_the_methods_time_and_any_other_the_callers,
    the_deadline_covers_the_authorize_hook,
);
on_every_driver!(
    a_slow_statement_is_cancelled_and_its_locks_go,
    the_deadline_covers_the_wait_for_the_pool,
    the_deadline_covers_the_wait_for_a_lock,
);
on_every_engine!(a_crowd_is_refused_while_there_is_time_to_serve_the_rest);
run_on!([all_postgres] calls_are_served_while_others_leave_faster_than_the_pool_can_ping);
on_network_drivers!(a_commit_that_was_sent_is_never_cancelled);

const SHORT: Duration = Duration::from_millis(200);

async fn a_caller_that_gives_up_and_retries_gets_the_first_runs_reply(fx: Fixture) {
    let node = fx.start().await;
    let hangs_up = fx.call().key("hangs up").doing([gate("first"), fx.effect()]);
    let pending = node.send(&hangs_up);
    fx.points.reached("first").await;
    drop(pending);
    // This follows the hang-up on the same connection, so the server has seen that by its answer.
    node.send(&fx.strict_call().key("")).await.refused(Reason::KeyRequired);
    fx.points.open("first");
    retry(&node, &hangs_up).await.replayed();

    let runs_out = fx.call().key("runs out").doing([gate("second"), fx.effect()]);
    eventually("a handler begins within its caller's deadline", async || {
        let refusal = node.send(&runs_out.clone().deadline(SHORT)).await.unwrap_err();
        assert!(
            matches!(refusal.code(), Code::DeadlineExceeded | Code::Cancelled | Code::Aborted),
            "{refusal:?}"
        );
        fx.points.visits("second") > 0
    })
    .await;
    fx.points.open("second");
    retry(&node, &runs_out).await.replayed();
    assert_eq!((fx.points.runs(), fx.effects().await), (2, 2));
}

/// The deadlines fall on every stage of a call, from before it starts to after it ends.
async fn a_deadline_that_is_spent_or_nearly_strands_nothing(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    node.send(&fx.call().deadline(Duration::ZERO)).await.missed_its_deadline();
    assert_eq!((fx.points.runs(), record(&node, &fx.call()).await), (0, None));

    for step in 0..20 {
        let call = fx.call().key(step.to_string()).doing([fx.effect()]);
        let hurried =
            node.send(&call.clone().header("grpc-timeout", &format!("{}u", 1000 + step * 400))).await;
        let reply = retry(&node, &call).await.unwrap().into_inner();
        if let Ok(response) = hurried {
            assert_eq!(response.into_inner(), reply);
        }
    }
    in_flight(&node, 0).await;
    assert_eq!((fx.points.runs(), fx.effects().await), (20, 20));
}

async fn the_methods_timeout_stops_the_handler_and_frees_the_key(fx: Fixture) {
    let (node, replica) = (fx.probe().timeout(BRIEF).start().await, fx.start().await);
    let started = Instant::now();
    let call = fx.call().doing([fx.effect(), gate("g")]);
    let refusal = within(BRIEF, node.send(&call)).await.refused(Reason::Timeout);
    assert!(started.elapsed() >= BRIEF, "{:?}", started.elapsed());
    assert_eq!((refusal.effect(), fx.points.visits("g")), (Effect::Unknown, 1));
    fx.points.no_waiters("g").await;

    in_flight(&node, 0).await;
    if fx.mode != Mode::Transactional {
        replica.send(&fx.call().amount(1)).await.refused(Reason::KeyReused);
    }
    replica.send(&fx.call()).await.executed();
    assert_eq!(fx.effects().await, usize::from(fx.mode != Mode::Transactional));
}

async fn a_call_with_no_key_stops_when_its_caller_does(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().key("").doing([gate("g"), fx.effect()]);
    let pending = node.send(&call);
    fx.points.reached("g").await;
    drop(pending);
    fx.points.no_waiters("g").await;

    within(SHORT, node.send(&call.deadline(SHORT))).await.missed_its_deadline();
    in_flight(&node, 0).await;
    fx.points.no_waiters("g").await;
    assert_eq!(fx.effects().await, 0);
}

async fn a_call_that_outlives_its_caller_stops_at_the_methods_timeout(fx: Fixture) {
    let node = fx.probe().timeout(BRIEF).start().await;
    let started = Instant::now();
    let pending = node.send(&fx.call().doing([gate("g")]));
    fx.points.reached("g").await;
    drop(pending);

    // The timeout began before the handler did.
    within(BRIEF, fx.points.no_waiters("g")).await;
    assert!(started.elapsed() >= BRIEF, "{:?}", started.elapsed());
    in_flight(&node, 0).await;
    fx.start().await.send(&fx.call()).await.executed();
}

async fn a_keyed_handler_has_the_methods_time_and_any_other_the_callers(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().deadline(Duration::from_secs(10));
    assert!((20_000..=30_000).contains(&node.send(&call).await.executed().millis_left()));
    assert!((1..=10_000).contains(&node.send(&call.key("")).await.executed().millis_left()));
}

async fn the_deadline_covers_the_authorize_hook(fx: Fixture) {
    let stuck = fx.probe().tune(|builder| builder.authorize(async |_| std::future::pending().await));
    let node = stuck.timeout(SHORT).start().await;
    within(SHORT, node.send(&fx.call())).await.refused(Reason::Timeout);
    assert_eq!(fx.points.runs(), 0);
}

async fn a_slow_statement_is_cancelled_and_its_locks_go(fx: Fixture) {
    let node = fx.probe().pool_size(1).tune(|builder| builder.timeout(TRANSACT, SHORT)).start().await;
    let replica = fx.start().await;
    for key in ["key", ""] {
        let call = fx.call().key(key).doing([bump(1), mark(key), fx.slow_statement()]);
        eventually("a handler gets to its statement in time", async || {
            within(SHORT, node.send(&call)).await.refused(Reason::Timeout);
            fx.points.visits(key) > 0
        })
        .await;
        soon("its key and its locks are free", replica.send(&call.doing([bump(1)]))).await.executed();
        let next = Call::to(TRANSACT_LOOSE).key(key).doing([bump(1)]);
        soon("its place in the pool is free", node.send(&next)).await.executed();
    }
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 4);
    if fx.engine().is_postgres() {
        let sleepers = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        assert_eq!(fx.db().count(sleepers).await, 0);
    }
}

async fn the_deadline_covers_the_wait_for_the_pool(fx: Fixture) {
    let hurried =
        |builder: onceward::RuntimeBuilder| builder.timeout(TRANSACT, SHORT).timeout(RESERVE, SHORT);
    let node = fx.probe().pool_size(1).tune(hurried).start().await;
    let hog = node.send(&Call::to(READ).doing([gate("hog")]));
    fx.points.reached("hog").await;
    let calls = [fx.call(), fx.call().key(""), Call::to(RESERVE).key("key")];
    for call in &calls {
        within(SHORT, node.send(call)).await.refused(Reason::Timeout);
    }

    fx.points.open("hog");
    hog.await.executed();
    in_flight(&node, 0).await;
    assert_eq!((fx.points.runs(), fx.db().count("onceward_records").await), (1, 0));
}

async fn the_deadline_covers_the_wait_for_a_lock(fx: Fixture) {
    let node = fx.probe().pool_size(1).tune(|builder| builder.timeout(TRANSACT, SHORT)).start().await;
    let mut rival = fx.db().connect().await;
    rival.execute("BEGIN; UPDATE counters SET n = 10 WHERE id = 1").await.unwrap();
    within(SHORT, node.send(&fx.call().doing([bump(1)]))).await.refused(Reason::Timeout);

    rival.execute("COMMIT").await.unwrap();
    node.send(&Call::to(TRANSACT_LOOSE).doing([bump(1)])).await.executed();
    assert_eq!(fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 11);
}

async fn a_commit_that_was_sent_is_never_cancelled(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.timeout(BRIEF).start().await;
    let call = fx.call().doing([fx.effect()]);
    let acknowledgement = if fx.engine().is_postgres() { Direction::ToClient } else { Direction::ToServer };
    let pattern: &[u8] = if fx.engine().is_postgres() { b"COMMIT\0" } else { b"COMMIT" };
    let trap = proxy.on(acknowledgement, pattern, Act::Stall);
    let pending = node.send(&call);
    trap.sprung().await;
    assert_eq!(pending.await.refused(Reason::Timeout).effect(), Effect::Unknown);
    assert_eq!(node.runtime().in_flight(), 1, "the call still waits for its COMMIT");

    proxy.resume();
    in_flight(&node, 0).await;
    fx.start().await.send(&call).await.replayed();
    assert_eq!(fx.effects().await, 1);
}

/// In a plain queue, each call would get its connection just before its timeout, and none would finish.
async fn a_crowd_is_refused_while_there_is_time_to_serve_the_rest(fx: Fixture) {
    let node = fx.probe().pool_size(1).timeout(BRIEF * 6).start().await;
    let slow = |key: u8| fx.call().key([key]).doing([fx.effect(), sleep(BRIEF / 5)]);
    let answers = futures_util::future::join_all((0..50).map(|key| node.send(&slow(key)))).await;
    let (served, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert!(!served.is_empty() && !refused.is_empty());
    assert_eq!(fx.effects().await, served.len());
    for answer in refused {
        assert_eq!(answer.refused(Reason::Overloaded).effect(), Effect::None);
    }
}

/// A call that left in the middle of the pool's ping would take the connection with it.
async fn calls_are_served_while_others_leave_faster_than_the_pool_can_ping(fx: Fixture) {
    let (timeout, gap) = (Duration::from_secs(4), Duration::from_millis(10));
    let (probe, proxy) = fx.proxied().await;
    let node = probe.pool_size(1).timeout(timeout).start().await;
    proxy.delay(Direction::ToClient, gap * 3);

    let (mut ticks, mut calls) = (tokio::time::interval(gap), Vec::new());
    for key in 0..1200 {
        ticks.tick().await;
        calls.push(node.send(&fx.call().key(key.to_string())));
    }
    // The middle third come to a full queue, and their time ends before the load does.
    let answers = futures_util::future::join_all(calls).await;
    assert!(answers[400..800].iter().any(Result::is_ok));
    assert!(answers[400..800].iter().any(Result::is_err));
}
