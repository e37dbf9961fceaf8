//! Processes that are killed or frozen in the middle of a call, whose caller never comes back.

use super::*;

on_every_engine!(
    killed_around_each_write_a_call_ends_and_its_books_balance,
    killed_around_each_compensation_a_call_is_undone_once,
    three_replicas_and_a_caller_race_and_one_runs_the_call,
    a_frozen_owner_that_wakes_after_a_resume_changes_nothing,
    a_frozen_owner_that_wakes_after_an_operators_compensate_changes_nothing,
);
run_on!([any_sqlite any_postgres] a_handler_that_kills_its_process_is_parked);

/// The writes of a step that is undone by a deduplicated call, so that the table `effects` is the whole of the books.
fn booked(label: &str) -> Vec<Action> {
    vec![write(label), undo_with(send(&Call::to(TRANSACT).doing([write(&format!("{label} undone"))])))]
}

async fn killed_around_each_write_a_call_ends_and_its_books_balance(fx: Fixture) {
    let survivor = recovering(&fx).await;
    survivor.relay_to_itself();
    let mut expected = Vec::new();
    for (end, state, suffixes) in [
        (note(""), CallState::Completed, &[""][..]),
        (compensate(Code::NotFound), CallState::Compensated, &["", " undone"]),
        (fail_with(Code::NotFound), CallState::Parked, &[""]),
    ] {
        // SQLite has one writer, so only the last call of each round is held inside a step.
        for points in [&["reserved", "after a", "in a"][..], &["after b", "in b"]] {
            let (victim, mut calls) = (fx.probe().recovery().spawn().await, Vec::new());
            for &point in points {
                let key = format!("{state} {point}");
                let at = |here: &str| on_attempt(u32::from(here == point), [gate(&key)]);
                let work = |name| {
                    step(name, [booked(&format!("{key}: {name}")), vec![at(&format!("in {name}"))]].concat())
                };
                let script =
                    [at("reserved"), work("a"), at("after a"), work("b"), at("after b"), end.clone()];
                let call = call(STEPS_BRIEF, script).key(&key);
                calls.push((victim.send(&call), call));
                fx.points.reached(&key).await;
                expected.extend(
                    suffixes.iter().flat_map(|it| [format!("{key}: a{it}"), format!("{key}: b{it}")]),
                );
            }
            victim.kill();
            for (answer, call) in calls {
                answer.await.unwrap_err();
                reaches(&survivor, &call, state).await;
            }
        }
    }
    expected.sort();
    assert_eq!(fx.db().effects().await, expected);
    let requests = fx.db().count("onceward_recovery WHERE request IS NOT NULL").await;
    assert_eq!((requests, survivor.admin().status().await.unwrap().parked.count), (5, 5));
}

async fn killed_around_each_compensation_a_call_is_undone_once(fx: Fixture) {
    let receiver = Fixture::new(Mode::Transactional, fx.backend).await;
    let remote = receiver.start().await;
    let undo = |name: &str| undo_with(send(&Call::to(TRANSACT).doing([gate(name), write(name)])));
    let call =
        call(STEPS_BRIEF, [step("a", [undo("a")]), step("b", [undo("b")]), compensate(Code::NotFound)]);
    // The first is killed with its error stored and nothing sent, and each of the next two in mid-delivery.
    retry(&*fx.probe().recovery().spawn().await, &call).await.unwrap_err();
    let relaying = || fx.probe().recovery().relay_to(remote.address(), BRIEF);
    for name in ["b", "a"] {
        let victim = relaying().spawn().await;
        receiver.points.reached(name).await;
        victim.kill();
        assert_eq!(receiver.points.visits("a") > 0, name == "a");
        receiver.points.open(name);
    }
    reaches(&relaying().start().await, &call, CallState::Compensated).await;
    assert_eq!(receiver.db().effects().await, ["a", "b"]);
}

async fn a_handler_that_kills_its_process_is_parked(fx: Fixture) {
    let call = call(STEPS_BRIEF, [step("a", [write("a")]), gate("started"), abort()]);
    fx.points.open("started");
    fx.probe().recovery().spawn().await.send(&call).await.unwrap_err();
    for attempt in 2..=3 {
        let victim = fx.probe().recovery().spawn().await;
        fx.points.reached_by("started", attempt).await;
        eventually("it dies", async || victim.send(&Call::to(READ)).await.is_err()).await;
    }
    let (last, observer) = (fx.probe().recovery().spawn().await, fx.start().await);
    let parked = reaches(&observer, &call, CallState::Parked).await.summary;
    assert!(parked.attempts == Some(3) && parked.last_error.unwrap().contains("its process died"));
    last.send(&call).await.refused(Reason::Parked);
    assert_eq!((fx.points.visits("started"), fx.db().effects().await.len()), (3, 1));
}

async fn three_replicas_and_a_caller_race_and_one_runs_the_call(fx: Fixture) {
    let replicas = join_all((0..3).map(|_| recovering(&fx))).await;
    let mut rng = fastrand::Rng::with_seed(1);
    // The caller comes back at about the moment when the call falls due, so sometimes it wins.
    let pauses: Vec<_> = (0..12).map(|_| Duration::from_millis(rng.u64(60..260))).collect();
    join_all(pauses.into_iter().enumerate().map(async |(index, pause)| {
        let name = index.to_string();
        let call = call(STEPS, [fails_at_first(), mark(&name), step("a", [write(&name)])]).key(&name);
        not_final(replicas[index % 3].send(&call).await);
        tokio::time::sleep(pause).await;
        let busy = [Reason::InFlight, Reason::Overloaded];
        one_reply(join_all(replicas.iter().map(|replica| retry_past(&busy, replica, &call))).await);
        assert_eq!(fx.points.visits(&name), 1);
    }))
    .await;
    assert_eq!((fx.points.runs(), fx.db().effects().await.len()), (24, 12));
}

#[track_caller]
fn one_reply(answers: Vec<Answer>) {
    let replies: Vec<_> = answers.into_iter().map(|answer| answer.unwrap().into_inner()).collect();
    assert!(replies.iter().all(|reply| *reply == replies[0]));
}

/// Ways for a first attempt to go on after it wakes, each of which would change the call.
fn late_endings() -> [Vec<Action>; 4] {
    [vec![], vec![undoable("late")], vec![compensate(Code::NotFound)], vec![fail_with(Code::NotFound)]]
}

/// Freezes a process with a call at each of [`late_endings`].
async fn frozen_owner(fx: &Fixture, method: Method) -> (Child, Vec<(Call, Pending)>) {
    let (owner, mut calls) = (fx.probe().recovery().spawn().await, Vec::new());
    for (index, late) in late_endings().into_iter().enumerate() {
        let script = [undoable("a"), on_attempt(1, [vec![gate("frozen")], late].concat())];
        let call = call(method, script).key(index.to_string());
        let answer = owner.send(&call);
        fx.points.reached_by("frozen", index + 1).await;
        calls.push((call, answer));
    }
    fx.freeze(&owner).await;
    fx.points.open("frozen");
    (owner, calls)
}

async fn a_frozen_owner_that_wakes_after_a_resume_changes_nothing(fx: Fixture) {
    let (owner, calls) = frozen_owner(&fx, STEPS_BRIEF).await;
    let successor = recovering(&fx).await;
    let mut replies = Vec::new();
    for (call, _) in &calls {
        replies.push(reaches(&successor, call, CallState::Completed).await.decode_reply::<Reply>());
    }
    owner.thaw();
    for ((call, answer), reply) in calls.into_iter().zip(replies) {
        assert_eq!(not_final(answer.await), Reason::LeaseLost);
        assert_eq!(Some(Ok(owner.send(&call).await.replayed())), reply);
    }
    assert_eq!(
        (fx.db().effects().await, fx.db().count("onceward_outbox").await),
        (vec!["a".to_owned(); 4], 0)
    );
}

/// Its lease is long, so it wakes believing that the call is still its own, and only the database can stop it.
async fn a_frozen_owner_that_wakes_after_an_operators_compensate_changes_nothing(fx: Fixture) {
    let (owner, calls) = frozen_owner(&fx, STEPS).await;
    let node = recovering(&fx).await;
    let mut undo = Subscriber::to(&node, "undo");
    for (call, _) in &calls {
        node.admin().compensate(id(call), None).await.unwrap();
    }
    owner.thaw();
    for (call, answer) in calls {
        assert_eq!(not_final(answer.await), Reason::LeaseLost);
        reaches(&node, &call, CallState::Compensated).await;
        owner.send(&call).await.replayed_error(Code::Aborted);
    }
    assert_eq!([fx.db().effects().await, undo.texts()], [["a"; 4], ["a"; 4]]);
}
