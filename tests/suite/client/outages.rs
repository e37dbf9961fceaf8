//! The client on a network that breaks, and against a server that is gone.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use onceward::retry::Retry;
use onceward::{CallError, Client, ResponseExt};
use onceward_test_protos::probe::bank_service_client::{BankServiceClient, BankServiceRetryingClient};
use tokio::{join, net::TcpSocket};
use tonic::{
    Request, Response,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use super::{bank, server};
use crate::support::prelude::*;

/// Starts every call's name. Its script puts the name in the reply too, so that the proxy finds it in both.
const PREFIX: &str = "call-";

/// Sees each attempt: counts it, and may have its connection cut.
#[derive(Clone, Default)]
struct FaultInjector {
    attempts: Arc<AtomicUsize>,
    cuts: Arc<AtomicUsize>,
    victim: Option<Arc<(Proxy, Mutex<fastrand::Rng>)>>,
}

type Bank = BankServiceRetryingClient<InterceptedService<Channel, FaultInjector>>;

impl Interceptor for FaultInjector {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        self.attempts.fetch_add(1, SeqCst);
        if let Some((proxy, rng)) = self.victim.as_deref() {
            let (direction, act) = match rng.lock().unwrap().u8(..10) {
                0 => (Direction::ToServer, Act::Cut),
                1 => (Direction::ToServer, Act::CutReply),
                2 => (Direction::ToClient, Act::Cut),
                _ => return Ok(request),
            };
            proxy.on(direction, PREFIX.as_bytes(), act);
            self.cuts.fetch_add(1, SeqCst);
        }
        Ok(request)
    }
}

impl FaultInjector {
    fn bank(self, client: &Client, address: SocketAddr) -> Bank {
        client.wrap(BankServiceClient::with_interceptor(onceward_tests::Client::new(address).channel(), self))
    }
}

type Outcome = (String, Result<Response<Reply>, CallError>);

/// Makes `count` calls on eight connections, each cut under 30% of its attempts: before the request
/// has reached the server, after it has, or once the reply is on its way.
async fn through_cuts(
    node: &Node,
    count: usize,
    call: impl AsyncFn(&Bank, &str) -> Result<Response<Reply>, CallError>,
) -> Vec<Outcome> {
    let client = Client::builder().default_retry(Retry::new().max_attempts(30)).build().unwrap();
    let tally = FaultInjector::default();
    let lane = async |lane: usize| {
        let proxy = Proxy::start(node.address()).await;
        let address = proxy.address();
        let victim = Some(Arc::new((proxy, fastrand::Rng::with_seed(lane as u64).into())));
        let bank = FaultInjector { victim, ..tally.clone() }.bank(&client, address);
        let mut outcomes = Vec::new();
        for name in (lane..count).step_by(8).map(|index| format!("{PREFIX}{index:04}")) {
            outcomes.push((name.clone(), call(&bank, &name).await));
        }
        outcomes
    };
    let mut outcomes: Vec<_> = join_all((0..8).map(lane)).await.into_iter().flatten().collect();
    outcomes.sort_by(|(a, _), (b, _)| a.cmp(b));
    let (attempts, cuts) = (tally.attempts.load(SeqCst), tally.cuts.load(SeqCst));
    println!("{count} calls, {attempts} attempts, {cuts} cuts");
    assert!((25..35).contains(&(100 * cuts / attempts)));
    outcomes
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_thousand_keyed_transfers_have_two_thousand_effects() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let outcomes = through_cuts(&node, 2000, async |bank, name| {
        bank.transfer(keyed(name, [write(name), note(name)])).await
    });
    let (names, replies): (Vec<_>, Vec<_>) =
        outcomes.await.into_iter().map(|(name, reply)| (name, reply.unwrap())).unzip();
    assert_eq!(fx.db().effects().await, names);

    for (name, reply) in names.iter().zip(&replies) {
        assert_eq!(reply.get_ref().notes, [name.as_str()]);
    }
    let replays = replies.iter().filter(|reply| reply.is_replay()).count();
    println!("{replays} replays");
    assert!(replays > 200, "too few cuts came after the effect to prove anything");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unkeyed_mutation_is_never_sent_twice() {
    for idempotent in [true, false] {
        let fx = Fixture::sqlite().await;
        let node = server(&fx).start().await;
        let outcomes = through_cuts(&node, 500, async |bank, name| {
            let command = unkeyed([mark(name), note(name)]);
            if idempotent { bank.transfer(command).await } else { bank.append(command).await }
        });
        let mut ran_unheard = 0;
        for (name, outcome) in outcomes.await {
            let times = fx.points.visits(&name);
            match outcome {
                Ok(_) => assert_eq!(times, 1, "{name}"),
                Err(error) => {
                    assert!(error.attempts() == 1 && !error.did_not_run() && times <= 1, "{name}: {error}");
                    ran_unheard += times;
                }
            }
        }
        assert!(ran_unheard > 25, "too few cuts came after the effect to prove anything");
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_halfway_is_retried() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let proxy = Proxy::start(node.address()).await;
    let trap = proxy.on(Direction::ToClient, PREFIX.as_bytes(), Act::Cut);
    let long = keyed("k", [note(&("x".repeat(100_000) + PREFIX))]);
    assert!(bank(&Client::default(), proxy.address()).transfer(long).await.unwrap().is_replay());
    trap.sprung().await;
    assert_eq!(fx.points.runs(), 1);
}

#[tokio::test]
async fn every_call_on_a_broken_connection_is_retried() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let proxy = Proxy::start(node.address()).await;
    let bank = bank(&Client::default(), proxy.address());
    let calls = join_all((0..50).map(|_| bank.balance(unkeyed([gate("g")]))));
    let (replies, ()) = join!(calls, async {
        fx.points.reached_by("g", 50).await;
        proxy.cut();
        fx.points.reached_by("g", 100).await;
        fx.points.open("g");
    });
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    assert_eq!(fx.points.runs(), 100);
}

/// Spends the budget, then makes 1,000 calls.
async fn call_the_dead(address: SocketAddr) -> Vec<CallError> {
    let injector = FaultInjector::default();
    let bank = injector.clone().bank(&Client::default(), address);
    let call = async || bank.transfer(keyed("k", [])).await.unwrap_err();
    let mut with_every_attempt = 0;
    while call().await.attempts() == 5 {
        with_every_attempt += 1;
    }
    assert_eq!(with_every_attempt, 25);

    injector.attempts.store(0, SeqCst);
    let mut errors = Vec::new();
    for _ in 0..100 {
        errors.extend(join_all((0..10).map(|_| call())).await);
    }
    let attempts = injector.attempts.load(SeqCst);
    println!("1000 calls, {attempts} attempts");
    assert!((1000..=1200).contains(&attempts));
    errors
}

#[tokio::test]
async fn a_server_that_refuses_connections_meets_no_storm() {
    let never_listening = TcpSocket::new_v4().unwrap();
    never_listening.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let errors = call_the_dead(never_listening.local_addr().unwrap()).await;
    assert!(errors.iter().all(CallError::did_not_run));
}

#[tokio::test]
async fn a_server_that_drops_connections_meets_no_storm() {
    let fx = Fixture::sqlite().await;
    let node = server(&fx).start().await;
    let proxy = Proxy::start(node.address()).await;
    proxy.go_down();
    call_the_dead(proxy.address()).await;
    assert_eq!(fx.points.runs(), 0);
}
