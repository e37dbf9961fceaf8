//! What is particular to synchronous diesel and to sqlx, and what must hold between drivers. The rest of the suite
//! runs on each of them too.

mod blocking;
mod sqlx;

use std::{future::poll_fn, task::Poll};

use crate::support::{prelude::*, subscriber::Subscriber};

on_every_driver!(dropped_at_any_await_a_call_commits_whole_or_not_at_all);
run_on!([postgres pgbouncer]
    replicas_on_every_driver_replay_each_others_keys,
    replicas_on_every_driver_resume_and_compensate_each_others_calls,
);

const DRIVERS: [PoolKind; 3] = [PoolKind::Deadpool, PoolKind::R2d2, PoolKind::Sqlx];

/// Each ordered pair of different drivers, with a name for it.
fn pairs() -> impl Iterator<Item = (usize, usize, String)> {
    let all = (0..3).flat_map(|one| (0..3).map(move |other| (one, other)));
    all.filter(|(one, other)| one != other).map(|(one, other)| (one, other, format!("{one} to {other}")))
}

/// `once` runs in its caller's future, so the test can drop it at its first await, then at its second, and so on.
async fn dropped_at_any_await_a_call_commits_whole_or_not_at_all(fx: Fixture) {
    let node = fx.probe().pool_size(1).outbox().start().await;
    let options = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };
    let (mut runs, mut awaits, mut finished_in_a_row) = (0, 1, 0);
    // A quick answer can spare it an await, so one run that finishes does not show that all have been met. It has three at least.
    while finished_in_a_row < 5 || awaits <= 3 {
        runs += 1;
        let label = runs.to_string();
        let call = fx.call().key(&label).doing([write(&label), savepoint([bump(1)]), publish("news", "")]);
        let (mut running, mut polls) = (Box::pin(node.once(&call, options)), 0);
        let finished = poll_fn(|cx| {
            polls += 1;
            match running.as_mut().poll(cx) {
                Poll::Pending if polls < awaits => Poll::Pending,
                polled => Poll::Ready(polled.map(Result::unwrap).is_ready()),
            }
        });
        (awaits, finished_in_a_row) =
            if finished.await { (awaits, finished_in_a_row + 1) } else { (awaits + 1, 0) };
        drop(running);

        soon("its key and the pool's one connection are free", node.once(&call, options)).await.unwrap();
        let counted = fx.db().number("SELECT n AS v FROM counters WHERE id = 1").await;
        assert_eq!(
            [fx.db().count("effects").await, counted, fx.db().count("onceward_outbox").await],
            [runs; 3]
        );
    }
}

async fn replicas_on_every_driver_replay_each_others_keys(fx: Fixture) {
    let nodes = join_all(DRIVERS.map(|pool| fx.probe().pool(pool).start())).await;
    for (first, second, key) in pairs() {
        let (first, second) = (&nodes[first], &nodes[second]);
        let call = Call::to(TRANSACT).key(&key).doing([write("transactional")]);
        assert_eq!(first.send(&call).await.executed(), second.send(&call).await.replayed());
        second.send(&call.amount(1)).await.refused(Reason::KeyReused);

        let steps = [step("a", [write("step")]), on_attempt(1, [fail_with(Code::Unavailable)])];
        let call = Call::to(STEPS).key(&key).doing(steps);
        first.send(&call).await.failed(Code::Unavailable);
        assert_eq!(second.send(&call).await.executed(), first.send(&call).await.replayed());
    }
    let duplicate = Call::to(TRANSACT).key("all at once").doing([write("raced")]);
    one_run(join_all(nodes.iter().cycle().take(9).map(|node| node.send(&duplicate))).await);
    assert_eq!(fx.db().effects().await, [&["raced"][..], &["step"; 6], &["transactional"; 6]].concat());
}

async fn replicas_on_every_driver_resume_and_compensate_each_others_calls(fx: Fixture) {
    for (first, second, key) in pairs() {
        let undoable = |name| step(name, [write(name), undo_with(publish("undo", name))]);
        let script = [undoable("a"), on_attempt(1, [gate(&key)]), undoable("b"), compensate(Code::NotFound)];
        let call = Call::to(STEPS_BRIEF).key(&key).doing(script);
        let victim = fx.probe().pool(DRIVERS[first]).recovery().spawn().await;
        let _abandoned = victim.send(&call);
        fx.points.reached(&key).await;
        victim.kill();

        let successor = fx.probe().pool(DRIVERS[second]).recovery().start().await;
        let mut undo = Subscriber::to(&successor, "undo");
        assert_eq!([undo.next().await.payload(), undo.next().await.payload()], [b"b", b"a"]);
        successor.send(&call).await.replayed_error(Code::NotFound);
        successor.runtime().shutdown(MAX_WAIT).await;
    }
    assert_eq!(fx.db().effects().await, [["a"; 6], ["b"; 6]].concat());
}
