//! Reserve mode: what a duplicate hears, what a failure leaves, and the keys for remote systems.

use std::collections::HashSet;

use crate::support::prelude::*;

reserving!(
    no_connection_is_held_while_a_handler_runs,
    a_duplicate_is_refused_or_waits_as_the_method_says,
    only_a_client_fault_frees_the_key_for_another_request,
);
run_on!([memory_reserve] remote_keys_differ_wherever_calls_do);
run_on!([sqlite_reserve memory_reserve] a_remote_key_is_the_same_on_every_attempt);
run_on!([sqlite_reserve] a_chosen_store_takes_only_the_methods_without_steps);

async fn no_connection_is_held_while_a_handler_runs(fx: Fixture) {
    let node = fx.probe().pool_size(2).timeout(MAX_WAIT * 6).checkout_timeout(MAX_WAIT * 6).start().await;
    // They start and end ten at a time: on a slow machine, the last of a long queue for a connection would run out of time.
    let mut batches = Vec::new();
    for name in (0..20).map(|batch| format!("batch {batch}")) {
        let call = fx.call().doing([gate(&name)]);
        let answers: Vec<_> = (0..10).map(|n| node.send(&call.clone().key(format!("{name}, {n}")))).collect();
        fx.points.reached_by(&name, 10).await;
        batches.push((name, answers));
    }
    assert_eq!(batches.iter().map(|(name, _)| fx.points.waiting(name)).sum::<usize>(), 200);
    for (name, answers) in batches {
        fx.points.open(&name);
        for answer in answers {
            answer.await.executed();
        }
    }
}

async fn a_duplicate_is_refused_or_waits_as_the_method_says(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let calls = [fx.call(), fx.strict_call(), fx.waiting_call()].map(|call| call.doing([gate("g")]));
    let firsts = calls.each_ref().map(|call| node.send(call));
    fx.points.reached_by("g", 3).await;

    let waiters = [node.send(&calls[2]), replica.send(&calls[2])];
    for server in [&node, &replica] {
        for (call, code) in calls.iter().zip([Code::Aborted, Code::AlreadyExists]) {
            let refusal = server.send(call).await.refused(Reason::InFlight);
            assert_eq!((refusal.code(), refusal.effect()), (code, Effect::Earlier));
        }
        for call in &calls {
            soon("it is refused", server.send(&call.clone().amount(1))).await.refused(Reason::KeyReused);
        }
    }
    assert!(!waiters.iter().any(Pending::is_answered));

    fx.points.open("g");
    let replies: Vec<_> = join_all(firsts).await.into_iter().map(Expect::executed).collect();
    for waiter in waiters {
        assert_eq!(waiter.await.replayed(), replies[2]);
    }
    assert_eq!(fx.points.runs(), 3);
}

/// After any other failure the remote may have acted.
async fn only_a_client_fault_frees_the_key_for_another_request(fx: Fixture) {
    let node = fx.start().await;
    for (key, failure) in [("error", fail(Status::unavailable(""))), ("panic", panic("oops"))] {
        let call = fx.call().key(key);
        node.send(&call.doing([failure])).await.unwrap_err();
        node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
        node.send(&call).await.executed();
    }
    node.send(&fx.call().doing([fail(Status::invalid_argument(""))])).await.failed(Code::InvalidArgument);
    node.send(&fx.call().amount(1)).await.executed();
}

async fn a_remote_key_is_the_same_on_every_attempt(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    node.send(&fx.call().doing([remote("pay"), fail(Status::unavailable(""))]))
        .await
        .failed(Code::Unavailable);
    let reply = replica.send(&fx.call().doing([remote("pay")])).await.executed();
    assert_eq!(fx.points.remote_keys("pay"), reply.notes);
    assert_eq!(reply.key(), b"key");
}

async fn remote_keys_differ_wherever_calls_do(fx: Fixture) {
    let node = fx.start().await;
    let (unkeyed, dry) = (fx.call().key(""), fx.call().validate_only());
    let calls = [
        fx.call(),
        fx.call().key("other"),
        fx.call().tenant("other"),
        fx.strict_call(),
        unkeyed.clone(),
        unkeyed,
        dry.clone(),
        dry,
    ];
    let mut keys = HashSet::new();
    for call in &calls {
        let reply = node.send(&call.doing([remote("pay"), remote("mail"), remote("pay")])).await.executed();
        assert_eq!(reply.key.is_none(), call.command.request_id.is_empty());
        assert_eq!(reply.notes[0], reply.notes[2]);
        assert_eq!(reply.notes[0].split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        keys.extend(reply.notes);
    }
    assert_eq!(keys.len(), calls.len() * 2);
}

async fn a_chosen_store_takes_only_the_methods_without_steps(fx: Fixture) {
    let node =
        fx.probe().tune(|builder| builder.store(onceward::store::MemoryStore::default())).start().await;
    for call in [RESERVE, STEPS, BEST_EFFORT].map(|method| Call::to(method).key("key")) {
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
        assert!(record(&node, &call).await.is_some());
    }
    assert_eq!(fx.db().texts("SELECT method AS v FROM onceward_records").await, [STEPS.name()]);
}
