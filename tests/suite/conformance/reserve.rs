//! Reserve mode: what a duplicate hears, what a failure leaves, and the keys for remote systems.

use std::collections::HashSet;

use super::prelude::*;

reserving!(
    no_connection_is_held_while_a_handler_runs,
    a_duplicate_is_refused_or_waits_as_the_method_says,
    only_a_client_fault_frees_the_key_for_another_request,
    a_remote_key_is_the_same_on_every_attempt,
);
places!([memory_reserve] remote_keys_differ_wherever_calls_do);
with_steps!(a_chosen_store_takes_only_the_methods_without_steps);

async fn no_connection_is_held_while_a_handler_runs(w: World) {
    let node = w.probe().pool_size(2).timeout(PATIENCE * 6).bb8_timeout(PATIENCE * 6).start().await;
    let call = w.call().doing([gate("g")]);
    let pending: Vec<_> = (0..200).map(|key| node.send(&call.clone().key(key.to_string()))).collect();
    for count in 1..=200 {
        w.board.reached_by("g", count).await;
    }
    assert_eq!(w.board.waiting("g"), 200);
    w.board.open("g");
    for answer in pending {
        answer.await.executed();
    }
}

async fn a_duplicate_is_refused_or_waits_as_the_method_says(w: World) {
    let (node, replica) = (w.start().await, w.start().await);
    let calls = [w.call(), w.strict_call(), w.waiting_call()].map(|call| call.doing([gate("g")]));
    let firsts = calls.each_ref().map(|call| node.send(call));
    w.board.reached_by("g", 3).await;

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

    w.board.open("g");
    let replies: Vec<_> = join_all(firsts).await.into_iter().map(Expect::executed).collect();
    for waiter in waiters {
        assert_eq!(waiter.await.replayed(), replies[2]);
    }
    assert_eq!(w.board.runs(), 3);
}

/// After any other failure the remote may have acted.
async fn only_a_client_fault_frees_the_key_for_another_request(w: World) {
    let node = w.start().await;
    for (key, failure) in [("error", fail(Status::unavailable(""))), ("panic", panic("oops"))] {
        let call = w.call().key(key);
        node.send(&call.doing([failure])).await.unwrap_err();
        node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
        node.send(&call).await.executed();
    }
    node.send(&w.call().doing([fail(Status::invalid_argument(""))])).await.failed(Code::InvalidArgument);
    node.send(&w.call().amount(1)).await.executed();
}

async fn a_remote_key_is_the_same_on_every_attempt(w: World) {
    let (node, replica) = (w.start().await, w.start().await);
    node.send(&w.call().doing([remote("pay"), fail(Status::unavailable(""))]))
        .await
        .failed(Code::Unavailable);
    let reply = replica.send(&w.call().doing([remote("pay")])).await.executed();
    assert_eq!(w.board.remote_keys("pay"), reply.notes);
    assert_eq!(reply.key(), b"key");
}

async fn remote_keys_differ_wherever_calls_do(w: World) {
    let node = w.start().await;
    let (unkeyed, dry) = (w.call().key(""), w.call().validate_only());
    let calls = [
        w.call(),
        w.call().key("other"),
        w.call().tenant("other"),
        w.strict_call(),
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

async fn a_chosen_store_takes_only_the_methods_without_steps(w: World) {
    let node = w.probe().tune(|builder| builder.store(onceward::store::MemoryStore::default())).start().await;
    for call in [RESERVE, STEPS, BEST_EFFORT].map(|method| Call::to(method).key("key")) {
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
        assert!(record(&node, &call).await.is_some());
    }
    assert_eq!(w.db().texts("SELECT method AS v FROM onceward_records").await, [STEPS.name()]);
}
