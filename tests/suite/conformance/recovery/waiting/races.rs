//! Calls whose signals race their timeouts and their cancels, on three replicas that keep being killed. `ONCEWARD_WAITING_CALLS` says
//! how many.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, stream};
use onceward::admin::CallOutcome;

use super::*;

run_on!([any_postgres mariadb] at_the_default_isolation, at_repeatable_read, at_serializable);
run_on!([any_sqlite] with_one_writer);

const TIMEOUT: Duration = Duration::from_millis(400);

async fn at_the_default_isolation(fx: Fixture) {
    race(fx, TRANSACT).await;
}

async fn at_repeatable_read(fx: Fixture) {
    race(fx, REPEATABLE_READ).await;
}

async fn at_serializable(fx: Fixture) {
    race(fx, SERIALIZABLE).await;
}

async fn with_one_writer(fx: Fixture) {
    race(fx, TRANSACT).await;
}

fn booking(key: &str) -> Call {
    let undo = undo_with(send(&doing(write(&format!("{key} undone")))));
    let script = [
        unit_step("hold", [write(&format!("{key} held")), undo]),
        wait_for(key, TIMEOUT, [compensate(Code::NotFound)]),
        unit_step("ship", [forbid_cancel(), write(&format!("{key} shipped"))]),
    ];
    call(STEPS_BRIEF, script).key(key)
}

/// The signals and the cancels are calls to `sender`, which write what they are told in the same transaction.
async fn race(fx: Fixture, sender: Method) {
    let (count, receiver) = (size("ONCEWARD_WAITING_CALLS", 120), fx.probe().outbox().start().await);
    let spawn = || fx.probe().recovery().relay_to(receiver.address(), MAX_WAIT).spawn();
    let replicas = RefCell::new(vec![spawn().await, spawn().await, spawn().await]);
    let insist = async |call: Call| loop {
        let answer = replicas.borrow()[fastrand::usize(..3)].send(&call);
        let Err(status) = answer.await else { break };
        if is_replay(status.metadata())
            || Refusal::from_status(&status)
                .is_some_and(|it| [Reason::Waiting, Reason::Parked].contains(&it.reason()))
        {
            break;
        }

        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let finished = tokio::sync::watch::Sender::new(0);
    let one_race = async |number: usize| {
        let (key, mut rng) = (number.to_string(), fastrand::Rng::with_seed(number as u64));
        let mut at_some_time = |what: &str, action| {
            let call = Call::to(sender)
                .key(format!("{what} {key}"))
                .doing([action, write_last_note(&format!("{key} {what}"))]);
            let (delay, is_sent, insist) =
                (TIMEOUT.mul_f64(rng.f64() * 2.0), what == "signal" || number.is_multiple_of(3), &insist);
            async move {
                tokio::time::sleep(delay).await;
                if is_sent {
                    insist(call).await;
                }
            }
        };
        let (signal, cancel) =
            (at_some_time("signal", signal(&key, "")), at_some_time("cancel", cancel(id(&booking(&key)))));
        // On a slow machine every signal would come before its wait. So half of them count their delay from when the call waits.
        if number.is_multiple_of(2) {
            tokio::join!(insist(booking(&key)), signal, cancel);
        } else {
            insist(booking(&key)).await;
            tokio::join!(signal, cancel);
        }
        finished.send_modify(|finished| *finished += 1);
    };
    let mut kills = 0;
    let kill_in_turn = async {
        loop {
            // By progress, so that a slow machine has time to make some between kills.
            _ = finished
                .subscribe()
                .wait_for(|finished| *finished >= (kills + 1) * (count / 100).max(20))
                .await;
            let replacement = spawn().await;
            std::mem::replace(&mut replicas.borrow_mut()[kills % 3], replacement).kill();
            kills += 1;
        }
    };
    tokio::select! {
        () = stream::iter(0..count).for_each_concurrent((count / 200).clamp(24, 100), one_race) => {}
        () = kill_in_turn => {}
    }

    // A call whose attempts were all killed is parked, and is an operator's to resume.
    while let left @ 1.. = fx.db().count("onceward_recovery").await {
        eventually("more calls end", async || {
            // One at a time: on a slow machine, resuming them all takes longer than a wait may.
            if let Some(&id) = listed(&receiver, CallState::Parked).await.first() {
                _ = receiver.admin().resume(id).await;
            }
            fx.db().count("onceward_recovery").await < left
        })
        .await;
    }
    println!("{count} calls through {kills} kills: {:?}", check_books(&fx, &receiver, count).await);
}

/// Counts the calls by how they ended, and what their senders were told.
async fn check_books(fx: &Fixture, node: &Node, count: usize) -> BTreeMap<String, usize> {
    let (effects, mut books, mut kinds) =
        (fx.db().effects().await, HashMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (key, effect) in effects.iter().filter_map(|effect| effect.split_once(' ')) {
        books.entry(key).or_default().push(effect);
    }
    for key in (0..count).map(|number| number.to_string()) {
        let (done, call) = (&books[&*key], show(node, &booking(&key)).await);
        let told = |what| {
            done.iter().filter_map(|effect| effect.strip_prefix(what)).collect::<Vec<_>>().join(" and ")
        };
        let (signal, cancel) = (told("signal "), told("cancel "));
        let code =
            if let Some(CallOutcome::Error(status)) = &call.outcome { status.code() } else { Code::Ok };
        let agrees = match code {
            Code::Ok => ["Kept", "Delivered"].contains(&&*signal) && cancel != "Requested",
            Code::NotFound => signal == "TooLate" && cancel != "Forbidden",
            Code::Cancelled => cancel == "Requested",
            _ => false,
        };
        let (state, last) = if code == Code::Ok {
            (CallState::Completed, "shipped")
        } else {
            (CallState::Compensated, "undone")
        };
        let own: Vec<_> = done.iter().copied().filter(|effect| !effect.contains(' ')).collect();
        assert!(agrees && own == ["held", last] && call.summary.state == state, "{key}: {done:?}, {call:?}");
        *kinds.entry(format!("{code:?} {signal} {cancel}")).or_default() += 1;
    }
    assert!(kinds.len() > 3, "the races had too few results: {kinds:?}");
    kinds
}
