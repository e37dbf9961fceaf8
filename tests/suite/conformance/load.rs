//! A server under more load than it can take: what it holds stays bounded, and it stays fair.

use std::pin::pin;

use futures_util::{StreamExt, stream::FuturesUnordered};
use prost::Message;

use crate::support::prelude::*;

run_on!([sqlite redis_reserve] a_waiter_holds_only_the_bytes_of_its_request);
in_every_mode!(bytes_over_the_bound_are_refused_at_once, duplicates_are_shed_before_other_calls);
run_on!([memory_reserve]
    a_tenant_cannot_take_the_last_places,
    a_single_tenant_can_take_every_place,
    large_requests_at_the_authorize_hook_hold_up_no_small_one,
);
run_on!([sqlite_reserve] a_large_request_does_not_hold_up_the_thread);
on_database_servers!(
    duplicates_of_another_replicas_calls_leave_half_of_the_pool_free,
    a_duplicate_among_many_that_poll_is_replayed_once_its_call_ends,
);
run_on!([postgres blocking_postgres_reserve] a_quiet_tenant_is_served_while_another_sends_ten_times_the_capacity);

/// The memory of each server in a process of its own, in MiB.
const CAP: u32 = 384;

/// `call`'s request, with `bytes` more of `filler` over and over.
fn padded(call: &Call, filler: &[u8], bytes: usize) -> Encoded {
    Encoded([call.command.encode_to_vec(), filler.repeat(bytes / filler.len())].concat())
}

/// A request of about this many bytes.
fn sized(mut call: Call, bytes: usize) -> Call {
    call.command.labels.insert("padding".to_owned(), "x".repeat(bytes));
    call
}

/// An empty action is two bytes on the wire, and about a hundred when it is decoded.
async fn a_waiter_holds_only_the_bytes_of_its_request(fx: Fixture) {
    const BYTES: usize = 400_000;
    const DUPLICATES: usize = 35;
    assert!(DUPLICATES * BYTES / 2 * size_of::<Action>() > (CAP as usize) << 20);
    let server = fx.probe().timeout(MAX_WAIT * 6).spawn_capped(CAP).await;
    let call = fx.waiting_call().doing([gate("g")]);
    let first = server.send(&call);
    fx.points.reached("g").await;

    let large = |call| server.exchange::<_, Reply>(call, padded(call, &[0x2a, 0], BYTES));
    let duplicates = join_all((0..DUPLICATES).map(|_| large(&call)));
    // This is twice as large and sent last, so by its answer the server has read all the others.
    let last = async {
        let too_long = call.clone().key([0; 256]);
        let request = padded(&too_long, &[0x2a, 0], 2 * BYTES);
        server.exchange::<_, Reply>(&too_long, request).await.refused(Reason::KeyInvalid);
        fx.points.open("g");
    };
    let (duplicates, ()) = tokio::join!(biased; duplicates, last);
    let first = first.await.executed();
    for duplicate in duplicates {
        assert_eq!(duplicate.replayed(), first);
    }
}

async fn bytes_over_the_bound_are_refused_at_once(fx: Fixture) {
    let node = fx.probe().single_tenant().max_in_flight_bytes(100_000).start().await;
    let running = node.send(&sized(fx.call(), 60_000).doing([gate("g")]));
    fx.points.reached("g").await;
    let refusal = node.send(&sized(fx.call().key("large"), 60_000)).await.refused(Reason::Overloaded);
    assert_eq!(refusal.effect(), Effect::None);
    let small = node.send(&sized(fx.call().key("small"), 30_000).doing([gate("g")]));
    in_flight(&node, 2).await;

    fx.points.open("g");
    running.await.executed();
    small.await.executed();
    in_flight(&node, 0).await;
    // Alone, a request over the bound is served: no retry of it could ever do better.
    node.send(&sized(fx.call().key("larger than the bound"), 200_000)).await.executed();
}

async fn duplicates_are_shed_before_other_calls(fx: Fixture) {
    let node = fx.probe().max_in_flight(100).start().await;
    let slow = fx.waiting_call().doing([gate("g")]);
    let first = node.send(&slow);
    fx.points.reached("g").await;
    let mut duplicates: FuturesUnordered<_> = (0..600).map(|_| node.send(&slow)).collect();
    for _ in 0..550 {
        soon("it is shed", duplicates.next()).await.unwrap().refused(Reason::Overloaded);
    }

    let others: Vec<_> = (0..30)
        .map(|key| node.send(&fx.call().key([key]).tenant(["acme", "other"][usize::from(key % 2)])))
        .collect();
    eventually("the others are let in", async || {
        others.iter().all(Pending::is_answered) || node.runtime().in_flight() > 60
    })
    .await;
    fx.points.open("g");
    first.await.executed();
    for other in others {
        other.await.executed();
    }
}

/// Sends calls that each wait at the gate `g`, until one is refused. Returns those that were let in.
async fn flood(fx: &Fixture, node: &Node, tenant: &str) -> Vec<Pending> {
    let mut admitted = Vec::new();
    loop {
        let arrivals = fx.points.visits("g");
        let mut pending = node.send(&fx.call().key(arrivals.to_string()).tenant(tenant).doing([gate("g")]));
        tokio::select! {
            () = fx.points.reached_by("g", arrivals + 1) => admitted.push(pending),
            answer = &mut pending => {
                answer.refused(Reason::Overloaded);
                return admitted;
            }
        }
    }
}

async fn a_tenant_cannot_take_the_last_places(fx: Fixture) {
    let node = fx.probe().max_in_flight(64).start().await;
    let (first, second) = (flood(&fx, &node, "first").await, flood(&fx, &node, "second").await);
    assert_eq!((first.len(), second.len()), (56, 4));
    node.send(&fx.call().tenant("quiet")).await.executed();
}

async fn a_single_tenant_can_take_every_place(fx: Fixture) {
    let node = fx.probe().single_tenant().max_in_flight(64).start().await;
    assert_eq!(flood(&fx, &node, "").await.len(), 64);
}

/// The server shares this test's one thread, so the test sees how long that is held at a stretch.
async fn a_large_request_does_not_hold_up_the_thread(fx: Fixture) {
    let node = fx.probe().timeout(MAX_WAIT * 6).start().await;
    let call = Call::to(RESERVE).key("key");
    // Two fields that the server does not know, in turn.
    let request = padded(&call, &[0x78, 1, 0x70, 1], 2 << 20);
    let (started, mut longest) = (Instant::now(), Duration::ZERO);
    let mut answer = pin!(node.exchange::<_, Reply>(&call, request));
    loop {
        let asleep = Instant::now();
        let answer = tokio::time::timeout(Duration::from_millis(5), &mut answer).await;
        longest = longest.max(asleep.elapsed());
        if let Ok(answer) = answer {
            answer.executed();
            break;
        }
    }
    assert!(longest < started.elapsed() / 3, "{longest:?} of {:?}", started.elapsed());
}

async fn large_requests_at_the_authorize_hook_hold_up_no_small_one(fx: Fixture) {
    let (entered, mut entries) = tokio::sync::watch::channel(0);
    let hook = async move |call: &onceward::Call| {
        if call.tenant() == Some(TENANT) {
            entered.send_modify(|count| *count += 1);
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let node = fx.probe().tune(|builder| builder.authorize(hook)).start().await;
    let _large: Vec<_> = (0..6).map(|key| node.send(&sized(fx.call().key([key]), 4_000_000))).collect();
    in_flight(&node, 6).await;
    soon("the hook has as many as fit", entries.wait_for(|count| *count == 4)).await.unwrap();

    soon("a small call is served", node.send(&fx.call().tenant("other"))).await.executed();
    assert_eq!(*entries.borrow(), 4, "16 MiB of large requests are decoded at a time");
}

async fn a_duplicate_among_many_that_poll_is_replayed_once_its_call_ends(fx: Fixture) {
    let (owner, node) = (fx.probe().pool_size(16).start().await, fx.probe().pool_size(2).start().await);
    let calls: Vec<_> =
        (0..16).map(|key| Call::to(SERIALIZABLE).key([key]).doing([gate(&key.to_string())])).collect();
    let _firsts: Vec<_> = calls.iter().map(|call| owner.send(call)).collect();
    fx.points.reached_by("run", 16).await;
    let mut duplicates: Vec<_> = calls.iter().map(|call| node.send(call)).collect();
    in_flight(&node, 16).await;

    for key in (13..16).rev() {
        fx.points.open(&key.to_string());
        within(BRIEF * 2, duplicates.pop().unwrap()).await.replayed();
    }
}

async fn duplicates_of_another_replicas_calls_leave_half_of_the_pool_free(fx: Fixture) {
    let (owner, node) = (fx.probe().pool_size(8).start().await, fx.probe().pool_size(8).start().await);
    let calls: Vec<_> = (0..8).map(|key| fx.call().key([key]).doing([gate("slow")])).collect();
    let firsts: Vec<_> = calls.iter().map(|call| owner.send(call)).collect();
    fx.points.reached_by("slow", 8).await;
    let duplicates: Vec<_> = calls.iter().map(|call| node.send(call)).collect();
    in_flight(&node, 8).await;
    fx.blocked(3).await;

    // Each keeps its connection until all four have one.
    let others: Vec<_> =
        (8..12).map(|key| node.send(&fx.call().key([key]).doing([gate("others")]))).collect();
    fx.points.reached_by("others", 4).await;
    fx.points.open("others");
    for other in others {
        other.await.executed();
    }
    fx.points.open("slow");
    for (first, duplicate) in firsts.into_iter().zip(duplicates) {
        assert_eq!(first.await.executed(), duplicate.await.replayed());
    }
}

/// Each call holds a connection for a fixed time, so the pool sets the capacity: ten calls a second.
async fn a_quiet_tenant_is_served_while_another_sends_ten_times_the_capacity(fx: Fixture) {
    let writers = if fx.is_on(Engine::Sqlite) { 1 } else { 2 };
    let hold = sleep(Duration::from_millis(100) * writers);
    let call = match fx.mode {
        Mode::Transactional => fx.call().doing([hold]),
        _ => Call::to(STEPS).doing([step("s", [hold])]),
    };
    let server = fx.probe().pool_size(2).timeout(BRIEF * 6).max_in_flight(200).spawn_capped(CAP).await;

    let (mut ticks, mut heavy, mut quiet) =
        (tokio::time::interval(Duration::from_millis(10)), vec![], vec![]);
    for tick in 0..1200 {
        ticks.tick().await;
        let call = call.clone().key(tick.to_string());
        heavy.push(server.send(&call));
        if tick >= 200 && tick % 50 == 0 {
            quiet.push(server.send(&call.tenant("quiet")));
        }
    }
    let successes = async |calls: Vec<Pending>| join_all(calls).await.iter().flatten().count();
    let (heavy, quiet) = (successes(heavy).await, successes(quiet).await);
    println!("served: {heavy} of the heavy tenant's 1,200 calls, and {quiet} of the quiet tenant's 20");
    assert!(quiet >= 19 && (30..300).contains(&heavy), "{quiet} and {heavy}");
}
