//! The generated client, against a real server.

mod crashes;
mod intermediaries;
mod outages;
mod python;

use std::{net::SocketAddr, time::Duration};

use onceward::{
    CircuitBreaker, Client, Effect, RateLimit, Reason, Refusal, ResponseExt, Retrier, Retry, with_key,
};
use onceward_test_protos::resilience::{
    Act, Job,
    bank_service_client::{BankServiceClient, BankServiceRetryingClient},
    bank_service_methods::{APPEND, BALANCE, CHARGE, TRANSFER},
    stream_service_client::StreamServiceClient,
};
use onceward_tests::{Call, Direction, Proxy};
use tokio::{join, time::Instant};
use tonic::{Code, Request, transport::Channel};

use crate::desk::{Desk, HOUR, failing, is_nearly, job, keyed, skip};

fn bank(client: &Client, address: SocketAddr) -> BankServiceRetryingClient<Channel> {
    client.wrap(BankServiceClient::new(onceward_tests::Client::new(address).channel()))
}

fn named(name: &str) -> Job {
    Job { name: name.to_owned(), ..Job::default() }
}

#[tokio::test]
async fn a_caller_can_tell_a_replay_a_refusal_and_a_recorded_error() {
    let desk = Desk::open().await;
    let bank = BankServiceRetryingClient::new(BankServiceClient::new(desk.channel()));
    let first = bank.transfer(keyed("a", Job::default())).await.unwrap();
    let again = bank.transfer(keyed("a", Job::default())).await.unwrap();
    assert_eq!((first.is_replay(), again.is_replay(), first.get_ref()), (false, true, again.get_ref()));

    let error = bank.transfer(keyed("a", job(Act::Panic))).await.unwrap_err();
    assert_eq!((error.reason(), error.did_not_run(), error.attempts()), (Some(Reason::KeyReused), true, 1));

    for (replay, effect) in [(false, Effect::Unknown), (true, Effect::Earlier)] {
        let error = bank.transfer(keyed("b", failing(Code::NotFound))).await.unwrap_err();
        assert_eq!((error.code(), error.reason()), (Code::NotFound, None));
        assert_eq!((error.is_replay(), error.effect()), (replay, effect));
    }
    assert_eq!(desk.runs(), ["a", "b"]);
}

#[tokio::test]
async fn a_key_comes_from_the_scope_or_the_mint_and_is_never_invented() {
    let desk = Desk::open().await;
    let plain = bank(&Client::default(), desk.address);
    assert_eq!(plain.settle(named("none")).await.unwrap_err().reason(), Some(Reason::KeyRequired));

    for replay in [false, true] {
        let order = async { [plain.settle(named("settle")).await, plain.transfer(named("transfer")).await] };
        assert_eq!(with_key("order 1", order).await.map(|reply| reply.unwrap().is_replay()), [replay; 2]);
    }
    let same_in_the_field = Job { request_id: "order 1".to_owned(), ..named("settle") };
    assert!(plain.settle(same_in_the_field).await.unwrap().is_replay());
    assert!(!with_key("order 1", plain.settle(keyed("own", Job::default()))).await.unwrap().is_replay());

    let minting = bank(&Client::builder().mint_keys(true).build().unwrap(), desk.address);
    for _ in 0..2 {
        assert!(!minting.settle(named("minted")).await.unwrap().is_replay());
    }
    assert_eq!(desk.database.effects().await, ["minted", "minted", "own", "settle", "transfer"]);
}

#[tokio::test]
async fn a_handlers_error_is_retried_only_where_that_is_safe() {
    let desk = Desk::open().await;
    let (bank, down) = (bank(&Client::default(), desk.address), || failing(Code::Unavailable));
    let streams = Client::default().wrap(StreamServiceClient::new(desk.channel()));
    let attempts = [
        bank.transfer(keyed("k", down())).await.unwrap_err(),
        bank.charge(keyed("k", down())).await.unwrap_err(),
        bank.balance(down()).await.unwrap_err(),
        bank.transfer(down()).await.unwrap_err(),
        bank.append(keyed("not honoured", down())).await.unwrap_err(),
        bank.balance(failing(Code::Internal)).await.unwrap_err(),
        streams.watch(down()).await.unwrap_err(),
    ];
    assert_eq!(attempts.map(|error| error.attempts()), [5, 5, 5, 1, 1, 1, 1]);
    assert_eq!(desk.runs().len(), 19);
}

#[tokio::test]
async fn pushback_is_sat_out_unless_it_would_pass_the_deadline() {
    let period = Duration::from_millis(500);
    let desk = Desk::with(|builder| {
        builder.rate_limit(APPEND, RateLimit::new(1, period)).rate_limit(BALANCE, RateLimit::new(1, HOUR))
    });
    let desk = desk.await;
    let (bank, start) = (bank(&Client::default(), desk.address), Instant::now());
    // The proto's own backoff would use up the attempts in 40 ms.
    for name in ["a", "b", "c"] {
        bank.append(named(name)).await.unwrap();
    }
    assert!(start.elapsed() >= 2 * period);
    assert_eq!(desk.runs(), ["a", "b", "c"]);

    bank.balance(Job::default()).await.unwrap();
    let error = bank.balance(Job::default()).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), error.did_not_run()), (Some(Reason::RateLimited), 1, true));
    assert!(is_nearly(error.retry_after().unwrap(), HOUR));
}

#[tokio::test]
async fn a_call_that_met_its_key_in_flight_does_not_say_that_nothing_ran() {
    let desk = Desk::open().await;
    let first = desk.send(CHARGE, keyed("k", job(Act::Hold)));
    desk.until_runs(1).await;
    let client = Client::builder().retry(CHARGE, Retry::new().max_attempts(2)).build().unwrap();
    let error = bank(&client, desk.address).charge(keyed("k", job(Act::Hold))).await.unwrap_err();
    assert_eq!(
        (error.reason(), error.attempts(), error.effect()),
        (Some(Reason::InFlight), 2, Effect::Earlier)
    );
    desk.let_go();
    first.await.unwrap();
}

#[tokio::test]
async fn an_attempt_that_times_out_is_followed_by_one_that_finds_its_outcome() {
    let desk = Desk::with(|builder| builder.timeout(TRANSFER, HOUR)).await;
    let client = Client::builder().default_retry(Retry::new().attempt_timeout(HOUR / 10)).build().unwrap();
    let mut request = Request::new(keyed("k", job(Act::Hold)));
    request.set_timeout(HOUR);
    let bank = bank(&client, desk.address);
    let (reply, ()) = join!(bank.transfer(request), async {
        desk.until_runs(1).await;
        skip(HOUR / 10).await;
        desk.let_go();
    });
    assert!(reply.unwrap().is_replay());
    assert_eq!(desk.database.effects().await, ["k"]);
}

#[tokio::test]
async fn the_deadline_ends_a_call_that_hears_nothing() {
    let desk = Desk::open().await;
    let proxy = Proxy::start(desk.address).await;
    proxy.stall(Direction::ToClient);
    let bank = bank(&Client::default(), proxy.address());
    let (reply, ()) = join!(bank.transfer(keyed("k", Job::default())), async {
        desk.until_runs(1).await;
        skip(Duration::from_secs(30)).await;
    });
    let error = reply.unwrap_err();
    assert_eq!((error.code(), error.reason()), (Code::DeadlineExceeded, Some(Reason::Timeout)));
    assert_eq!((error.attempts(), error.effect()), (1, Effect::Unknown));
}

#[tokio::test]
async fn the_clients_own_breaker_keeps_calls_off_the_wire() {
    let desk = Desk::open().await;
    let breaker = CircuitBreaker::new().consecutive_failures(3).open_for(HOUR);
    let bank = bank(&Client::builder().circuit_breaker(breaker).build().unwrap(), desk.address);
    let error = bank.balance(failing(Code::Unavailable)).await.unwrap_err();
    assert_eq!((error.attempts(), error.did_not_run()), (3, false));

    let error = bank.balance(Job::default()).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), error.did_not_run()), (Some(Reason::CircuitOpen), 0, true));
    skip(HOUR).await;
    assert_eq!(bank.balance(Job::default()).await.unwrap().get_ref().run, 4);
}

#[tokio::test]
async fn a_retrier_says_that_nothing_ran_only_if_that_is_true_of_every_attempt() {
    let breaker = CircuitBreaker::new().consecutive_failures(1).open_for(Duration::from_secs(60));
    let desk = Desk::with(|builder| builder.circuit_breaker(TRANSFER, breaker)).await;
    let retrier =
        Retrier::new(Retry::new().max_attempts(2).initial_backoff(Duration::from_millis(1))).unwrap();
    let status =
        retrier.call(|| desk.send(TRANSFER, keyed("k", failing(Code::Unavailable)))).await.unwrap_err();
    let refusal = Refusal::from_status(&status).unwrap();
    assert_eq!((refusal.reason(), refusal.effect()), (Reason::CircuitOpen, Effect::Unknown));

    let status =
        retrier.call(|| desk.send(TRANSFER, keyed(&"k".repeat(256), Job::default()))).await.unwrap_err();
    assert_eq!(Refusal::from_status(&status).unwrap().effect(), Effect::None);
}

#[tokio::test]
async fn a_refusal_of_grpcs_own_retry_does_not_say_that_nothing_ran() {
    let desk = Desk::with(|builder| builder.rate_limit(APPEND, RateLimit::new(1, HOUR))).await;
    desk.send(APPEND, Job::default()).await.unwrap();
    for (method, job) in [(APPEND, Job::default()), (TRANSFER, keyed(&"k".repeat(256), Job::default()))] {
        for (previous, effect) in [("0", Effect::None), ("1", Effect::Unknown), ("many", Effect::Unknown)] {
            let call = Call::to(method).header("grpc-previous-rpc-attempts", previous);
            let status = desk.send_as(call, job.clone()).await.unwrap_err();
            assert_eq!(Refusal::from_status(&status).unwrap().effect(), effect, "{method} after {previous}");
        }
    }
}
