//! What becomes of an idempotent call when its caller leaves, or its time runs out.

use super::prelude::*;

everywhere!(
    a_caller_that_gives_up_and_retries_gets_the_first_runs_reply,
    a_deadline_that_is_spent_or_nearly_strands_nothing,
    the_methods_timeout_stops_the_handler_and_frees_the_key,
);
in_every_mode!(
    a_call_with_no_key_stops_when_its_caller_does,
    a_call_that_outlives_its_caller_stops_at_the_methods_timeout,
    a_keyed_handler_has_the_methods_time_and_any_other_the_callers,
    the_deadline_covers_the_authorize_hook,
);
transactional!(a_slow_statement_is_cancelled_and_its_locks_go, the_deadline_covers_the_wait_for_the_pool);
on_every_engine!(
    a_crowd_is_refused_while_there_is_time_to_serve_the_rest,
    the_deadline_covers_the_wait_for_a_lock
);
on_database_servers!(a_commit_that_was_sent_is_never_cancelled);
places!([postgres] calls_are_served_while_others_leave_faster_than_the_pool_can_ping);

const SHORT: Duration = Duration::from_millis(200);

async fn a_caller_that_gives_up_and_retries_gets_the_first_runs_reply(w: World) {
    let node = w.start().await;
    let hangs_up = w.call().key("hangs up").doing([gate("first"), w.effect()]);
    let pending = node.send(&hangs_up);
    w.board.reached("first").await;
    drop(pending);
    // This follows the hang-up on the same connection, so the server has seen that by its answer.
    node.send(&w.strict_call().key("")).await.refused(Reason::KeyRequired);
    w.board.open("first");
    retry(&node, &hangs_up).await.replayed();

    let runs_out = w.call().key("runs out").doing([gate("second"), w.effect()]);
    eventually("a handler begins within its caller's deadline", async || {
        let refusal = node.send(&runs_out.clone().deadline(SHORT)).await.unwrap_err();
        assert!(
            matches!(refusal.code(), Code::DeadlineExceeded | Code::Cancelled | Code::Aborted),
            "{refusal:?}"
        );
        w.board.visits("second") > 0
    })
    .await;
    w.board.open("second");
    retry(&node, &runs_out).await.replayed();
    assert_eq!((w.board.runs(), w.effects().await), (2, 2));
}

/// The deadlines fall on every stage of a call, from before it starts to after it ends.
async fn a_deadline_that_is_spent_or_nearly_strands_nothing(w: World) {
    let node = w.probe().pool_size(1).start().await;
    node.send(&w.call().deadline(Duration::ZERO)).await.missed_its_deadline();
    assert_eq!((w.board.runs(), record(&node, &w.call()).await), (0, None));

    for step in 0..20 {
        let call = w.call().key(step.to_string()).doing([w.effect()]);
        let hurried =
            node.send(&call.clone().header("grpc-timeout", &format!("{}u", 1000 + step * 400))).await;
        let reply = retry(&node, &call).await.unwrap().into_inner();
        if let Ok(response) = hurried {
            assert_eq!(response.into_inner(), reply);
        }
    }
    in_flight(&node, 0).await;
    assert_eq!((w.board.runs(), w.effects().await), (20, 20));
}

async fn the_methods_timeout_stops_the_handler_and_frees_the_key(w: World) {
    let (node, replica) = (w.probe().timeout(BRIEF).start().await, w.start().await);
    let started = Instant::now();
    let refusal = node.send(&w.call().doing([w.effect(), gate("g")])).await.refused(Reason::Timeout);
    assert!((BRIEF..BRIEF + SLACK).contains(&started.elapsed()), "{:?}", started.elapsed());
    assert_eq!((refusal.effect(), w.board.visits("g")), (Effect::Unknown, 1));
    w.board.deserted("g").await;

    in_flight(&node, 0).await;
    if w.mode != Mode::Transactional {
        replica.send(&w.call().amount(1)).await.refused(Reason::KeyReused);
    }
    replica.send(&w.call()).await.executed();
    assert_eq!(w.effects().await, usize::from(w.mode != Mode::Transactional));
}

async fn a_call_with_no_key_stops_when_its_caller_does(w: World) {
    let node = w.start().await;
    let call = w.call().key("").doing([gate("g"), w.effect()]);
    let pending = node.send(&call);
    w.board.reached("g").await;
    drop(pending);
    w.board.deserted("g").await;

    node.send(&call.deadline(SHORT)).await.missed_its_deadline();
    in_flight(&node, 0).await;
    w.board.deserted("g").await;
    assert_eq!(w.effects().await, 0);
}

async fn a_call_that_outlives_its_caller_stops_at_the_methods_timeout(w: World) {
    let node = w.probe().timeout(BRIEF).start().await;
    let started = Instant::now();
    let pending = node.send(&w.call().doing([gate("g")]));
    w.board.reached("g").await;
    drop(pending);

    w.board.deserted("g").await;
    assert!((BRIEF..BRIEF + SLACK).contains(&started.elapsed()), "{:?}", started.elapsed());
    in_flight(&node, 0).await;
    w.start().await.send(&w.call()).await.executed();
}

async fn a_keyed_handler_has_the_methods_time_and_any_other_the_callers(w: World) {
    let node = w.start().await;
    let call = w.call().deadline(Duration::from_secs(10));
    assert!((20_000..=30_000).contains(&node.send(&call).await.executed().millis_left()));
    assert!((1..=10_000).contains(&node.send(&call.key("")).await.executed().millis_left()));
}

async fn the_deadline_covers_the_authorize_hook(w: World) {
    let stuck = w.probe().tune(|builder| builder.authorize(async |_| std::future::pending().await));
    stuck.timeout(SHORT).start().await.send(&w.call()).await.refused(Reason::Timeout);
    assert_eq!(w.board.runs(), 0);
}

async fn a_slow_statement_is_cancelled_and_its_locks_go(w: World) {
    let node = w.probe().pool_size(1).tune(|builder| builder.timeout(TRANSACT, SHORT)).start().await;
    let replica = w.start().await;
    for key in ["key", ""] {
        let call = w.call().key(key).doing([bump(1), mark(key), w.slow_statement()]);
        eventually("a handler gets to its statement in time", async || {
            let started = Instant::now();
            node.send(&call).await.refused(Reason::Timeout);
            assert!(started.elapsed() < SHORT + SLACK);
            w.board.visits(key) > 0
        })
        .await;
        soon("its key and its locks are free", replica.send(&call.doing([bump(1)]))).await.executed();
        let next = Call::to(TRANSACT_LOOSE).key(key).doing([bump(1)]);
        soon("its place in the pool is free", node.send(&next)).await.executed();
    }
    assert_eq!(w.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 4);
    if w.engine().is_postgres() {
        let sleepers = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        assert_eq!(w.db().count(sleepers).await, 0);
    }
}

async fn the_deadline_covers_the_wait_for_the_pool(w: World) {
    let hurried =
        |builder: onceward::RuntimeBuilder| builder.timeout(TRANSACT, SHORT).timeout(RESERVE, SHORT);
    let node = w.probe().pool_size(1).tune(hurried).start().await;
    let hog = node.send(&Call::to(READ).doing([gate("hog")]));
    w.board.reached("hog").await;
    let calls = [w.call(), w.call().key(""), Call::to(RESERVE).key("key")];
    for call in &calls {
        soon("it times out", node.send(call)).await.refused(Reason::Timeout);
    }

    w.board.open("hog");
    hog.await.executed();
    in_flight(&node, 0).await;
    assert_eq!((w.board.runs(), w.db().count("onceward_records").await), (1, 0));
}

async fn the_deadline_covers_the_wait_for_a_lock(w: World) {
    let node = w.probe().pool_size(1).tune(|builder| builder.timeout(TRANSACT, SHORT)).start().await;
    let mut rival = w.db().connect().await;
    rival.execute("BEGIN; UPDATE counters SET n = 10 WHERE id = 1").await.unwrap();
    soon("it times out", node.send(&w.call().doing([bump(1)]))).await.refused(Reason::Timeout);

    rival.execute("COMMIT").await.unwrap();
    node.send(&Call::to(TRANSACT_LOOSE).doing([bump(1)])).await.executed();
    assert_eq!(w.db().number("SELECT n AS v FROM counters WHERE id = 1").await, 11);
}

async fn a_commit_that_was_sent_is_never_cancelled(w: World) {
    let (probe, proxy) = w.proxied().await;
    let node = probe.timeout(BRIEF).start().await;
    let call = w.call().doing([w.effect()]);
    let acknowledgement = if w.engine().is_postgres() { Direction::ToClient } else { Direction::ToServer };
    let pattern: &[u8] = if w.engine().is_postgres() { b"COMMIT\0" } else { b"COMMIT" };
    let trap = proxy.on(acknowledgement, pattern, Act::Stall);
    let pending = node.send(&call);
    trap.sprung().await;
    assert_eq!(pending.await.refused(Reason::Timeout).effect(), Effect::Unknown);
    assert_eq!(node.runtime().in_flight(), 1, "the call still waits for its COMMIT");

    proxy.resume();
    in_flight(&node, 0).await;
    w.start().await.send(&call).await.replayed();
    assert_eq!(w.effects().await, 1);
}

/// In a plain queue, each call would get its connection just before its timeout, and none would finish.
async fn a_crowd_is_refused_while_there_is_time_to_serve_the_rest(w: World) {
    let node = w.probe().pool_size(1).timeout(BRIEF * 6).start().await;
    let slow = |key: u8| w.call().key([key]).doing([w.effect(), sleep(BRIEF / 5)]);
    let answers = futures_util::future::join_all((0..50).map(|key| node.send(&slow(key)))).await;
    let (served, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert!(!served.is_empty() && !refused.is_empty());
    assert_eq!(w.effects().await, served.len());
    for answer in refused {
        assert_eq!(answer.refused(Reason::Overloaded).effect(), Effect::None);
    }
}

/// A call that left in the middle of the pool's ping would take the connection with it.
async fn calls_are_served_while_others_leave_faster_than_the_pool_can_ping(w: World) {
    let (timeout, gap) = (Duration::from_secs(2), Duration::from_millis(10));
    let (probe, proxy) = w.proxied().await;
    let node = probe.pool_size(1).timeout(timeout).start().await;
    proxy.delay(Direction::ToClient, gap * 3);

    let (mut ticks, mut calls) = (tokio::time::interval(gap), Vec::new());
    for key in 0..600 {
        ticks.tick().await;
        calls.push(node.send(&w.call().key(key.to_string())));
    }
    // The middle third come to a full queue, and their time ends before the load does.
    let answers = futures_util::future::join_all(calls).await;
    assert!(answers[200..400].iter().any(Result::is_ok));
    assert!(answers[200..400].iter().any(Result::is_err));
}
