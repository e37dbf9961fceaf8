//! The generated retrying client against a real server: what it retries, and what it tells its caller.

mod crashes;
mod intermediaries;
mod nested;
mod outages;
mod python;

use std::net::SocketAddr;

use onceward::breaker::CircuitBreaker;
use onceward::limit::RateLimit;
use onceward::retry::{Retrier, Retry};
use onceward::{Client, Refusal, ResponseExt, with_key};
use onceward_test_protos::probe::{
    bank_service_client::{BankServiceClient, BankServiceRetryingClient},
    bank_service_methods::{APPEND, BALANCE, CHARGE, TRANSFER},
    stream_service_client::StreamServiceClient,
};
use tokio::join;
use tonic::{Request, transport::Channel};

use crate::support::prelude::*;

/// A server for a generated client, whose requests name no tenant.
fn server(fx: &Fixture) -> Probe {
    fx.probe().single_tenant()
}

fn bank(client: &Client, address: SocketAddr) -> BankServiceRetryingClient<Channel> {
    client.wrap(BankServiceClient::new(onceward_tests::Client::new(address).channel()))
}

#[tokio::test]
async fn a_caller_can_tell_a_replay_a_refusal_and_a_recorded_error() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let bank = BankServiceRetryingClient::new(BankServiceClient::new(node.channel()));
    let first = bank.transfer(keyed("a", [])).await.unwrap();
    let again = bank.transfer(keyed("a", [])).await.unwrap();
    assert_eq!((first.is_replay(), again.is_replay(), first.get_ref()), (false, true, again.get_ref()));

    let error = bank.transfer(Command { amount: 1, ..keyed("a", []) }).await.unwrap_err();
    assert_eq!((error.reason(), error.did_not_run(), error.attempts()), (Some(Reason::KeyReused), true, 1));

    for (replay, effect) in [(false, Effect::Unknown), (true, Effect::Earlier)] {
        let error = bank.transfer(keyed("b", [fail_with(Code::NotFound)])).await.unwrap_err();
        assert_eq!((error.code(), error.reason()), (Code::NotFound, None));
        assert_eq!((error.is_replay(), error.effect()), (replay, effect));
    }
    assert_eq!(fx.points.runs(), 2);
}

#[tokio::test]
async fn a_key_comes_from_the_scope_or_the_mint_and_is_never_invented() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let plain = bank(&Client::default(), node.address());
    assert_eq!(plain.settle(unkeyed([write("none")])).await.unwrap_err().reason(), Some(Reason::KeyRequired));

    for replay in [false, true] {
        let order = async {
            [
                plain.settle(unkeyed([write("settle")])).await,
                plain.transfer(unkeyed([write("transfer")])).await,
            ]
        };
        assert_eq!(with_key("order 1", order).await.map(|reply| reply.unwrap().is_replay()), [replay; 2]);
    }
    let same_in_the_field = keyed("order 1", [write("settle")]);
    assert!(plain.settle(same_in_the_field).await.unwrap().is_replay());
    assert!(!with_key("order 1", plain.settle(keyed("own", [write("own")]))).await.unwrap().is_replay());

    let minting = bank(&Client::builder().mint_keys(true).build().unwrap(), node.address());
    for _ in 0..2 {
        assert!(!minting.settle(unkeyed([write("minted")])).await.unwrap().is_replay());
    }
    assert_eq!(fx.db().effects().await, ["minted", "minted", "own", "settle", "transfer"]);
}

#[tokio::test]
async fn a_handlers_error_is_retried_only_where_that_is_safe() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let (bank, down) = (bank(&Client::default(), node.address()), || [fail_with(Code::Unavailable)]);
    let streams = Client::default().wrap(StreamServiceClient::new(node.channel()));
    let attempts = [
        bank.transfer(keyed("k", down())).await.unwrap_err(),
        bank.charge(keyed("k", down())).await.unwrap_err(),
        bank.balance(unkeyed(down())).await.unwrap_err(),
        bank.transfer(unkeyed(down())).await.unwrap_err(),
        bank.append(keyed("not honoured", down())).await.unwrap_err(),
        bank.balance(unkeyed([fail_with(Code::Internal)])).await.unwrap_err(),
        streams.watch(unkeyed(down())).await.unwrap_err(),
    ];
    assert_eq!(attempts.map(|error| error.attempts()), [5, 5, 5, 1, 1, 1, 1]);
    assert_eq!(fx.points.runs(), 19);
}

#[tokio::test]
async fn pushback_is_sat_out_unless_it_would_pass_the_deadline() {
    let period = Duration::from_millis(500);
    let fx = Fixture::sqlite().await;
    let node = server(&fx)
        .tune(move |builder| {
            builder.rate_limit(APPEND, RateLimit::new(1, period)).rate_limit(BALANCE, RateLimit::new(1, HOUR))
        })
        .start()
        .await;
    let (bank, start) = (bank(&Client::default(), node.address()), Instant::now());
    // The proto's own backoff would use up the attempts in 40 ms.
    for _ in 0..3 {
        bank.append(unkeyed([])).await.unwrap();
    }
    assert!(start.elapsed() >= 2 * period);
    assert_eq!(fx.points.runs(), 3);

    bank.balance(unkeyed([])).await.unwrap();
    let error = bank.balance(unkeyed([])).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), error.did_not_run()), (Some(Reason::RateLimited), 1, true));
    assert!(is_nearly(error.retry_after().unwrap(), HOUR));
}

#[tokio::test]
async fn a_call_that_met_its_key_in_flight_does_not_say_that_nothing_ran() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let first = node.send(&Call::to(CHARGE).key("k").doing([gate("g")]));
    fx.points.reached("g").await;
    let client = Client::builder().retry(CHARGE, Retry::new().max_attempts(2)).build().unwrap();
    let error = bank(&client, node.address()).charge(keyed("k", [gate("g")])).await.unwrap_err();
    assert_eq!(
        (error.reason(), error.attempts(), error.effect()),
        (Some(Reason::InFlight), 2, Effect::Earlier)
    );
    fx.points.open("g");
    first.await.unwrap();
}

#[tokio::test]
async fn an_attempt_that_times_out_is_followed_by_one_that_finds_its_outcome() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).tune(|builder| builder.timeout(TRANSFER, HOUR)).start().await;
    let client = Client::builder().default_retry(Retry::new().attempt_timeout(HOUR / 10)).build().unwrap();
    let mut request = Request::new(keyed("k", [gate("g"), write("k")]));
    request.set_timeout(HOUR);
    let bank = bank(&client, node.address());
    let (reply, ()) = join!(bank.transfer(request), async {
        fx.points.reached("g").await;
        advance_clock(HOUR / 10).await;
        fx.points.open("g");
    });
    assert!(reply.unwrap().is_replay());
    assert_eq!(fx.db().effects().await, ["k"]);
}

#[tokio::test]
async fn the_deadline_ends_a_call_that_hears_nothing() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let proxy = Proxy::start(node.address()).await;
    proxy.stall(Direction::ToClient);
    let bank = bank(&Client::default(), proxy.address());
    let (reply, ()) = join!(bank.transfer(keyed("k", [mark("begun")])), async {
        fx.points.reached("begun").await;
        advance_clock(Duration::from_secs(30)).await;
    });
    let error = reply.unwrap_err();
    assert_eq!((error.code(), error.reason()), (Code::DeadlineExceeded, Some(Reason::Timeout)));
    assert_eq!((error.attempts(), error.effect()), (1, Effect::Unknown));
}

#[tokio::test]
async fn the_clients_own_breaker_keeps_calls_off_the_wire() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let breaker = CircuitBreaker::new().consecutive_failures(3).open_for(HOUR);
    let bank = bank(&Client::builder().circuit_breaker(breaker).build().unwrap(), node.address());
    let error = bank.balance(unkeyed([fail_with(Code::Unavailable)])).await.unwrap_err();
    assert_eq!((error.attempts(), error.did_not_run()), (3, false));

    let error = bank.balance(unkeyed([])).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), error.did_not_run()), (Some(Reason::CircuitOpen), 0, true));
    advance_clock(HOUR).await;
    bank.balance(unkeyed([])).await.unwrap();
    assert_eq!(fx.points.runs(), 4);
}

#[tokio::test]
async fn a_retrier_says_that_nothing_ran_only_if_that_is_true_of_every_attempt() {
    let breaker = CircuitBreaker::new().consecutive_failures(1).open_for(Duration::from_secs(60));
    let fx = Fixture::sqlite().await;
    let node = server(&fx).tune(move |builder| builder.circuit_breaker(TRANSFER, breaker)).start().await;
    let retrier =
        Retrier::new(Retry::new().max_attempts(2).initial_backoff(Duration::from_millis(1))).unwrap();
    let status = retrier
        .call(|| node.send(&Call::to(TRANSFER).key("k").doing([fail_with(Code::Unavailable)])))
        .await
        .unwrap_err();
    let refusal = Refusal::from_status(&status).unwrap();
    assert_eq!((refusal.reason(), refusal.effect()), (Reason::CircuitOpen, Effect::Unknown));

    let status = retrier.call(|| node.send(&Call::to(TRANSFER).key("k".repeat(256)))).await.unwrap_err();
    assert_eq!(Refusal::from_status(&status).unwrap().effect(), Effect::None);
}

#[tokio::test]
async fn a_refusal_of_grpcs_own_retry_does_not_say_that_nothing_ran() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).tune(|builder| builder.rate_limit(APPEND, RateLimit::new(1, HOUR))).start().await;
    node.send(&Call::to(APPEND)).await.unwrap();
    for (method, key) in [(APPEND, String::new()), (TRANSFER, "k".repeat(256))] {
        for (previous, effect) in [("0", Effect::None), ("1", Effect::Unknown), ("many", Effect::Unknown)] {
            let call = Call::to(method).key(&key).header("grpc-previous-rpc-attempts", previous);
            let status = node.send(&call).await.unwrap_err();
            assert_eq!(Refusal::from_status(&status).unwrap().effect(), effect, "{method} after {previous}");
        }
    }
}
