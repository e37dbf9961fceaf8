//! The client on a network that breaks, and against a server that is gone.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::join_all;
use onceward::{CallError, Client, ResponseExt, Retry};
use onceward_test_protos::resilience::{
    self, Job, Receipt,
    bank_service_client::{BankServiceClient, BankServiceRetryingClient},
};
use onceward_tests::{Act, Direction, Proxy};
use tokio::{join, net::TcpSocket};
use tonic::{
    Request, Response,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use super::{bank, named};
use crate::desk::{Desk, job, keyed};

/// Starts every job's name, so it shows in each request and each reply.
const MARK: &str = "job-";

/// Sees each attempt: counts it, and may have its connection cut.
#[derive(Clone, Default)]
struct Gremlin {
    attempts: Arc<AtomicUsize>,
    cuts: Arc<AtomicUsize>,
    victim: Option<Arc<(Proxy, Mutex<fastrand::Rng>)>>,
}

type Bank = BankServiceRetryingClient<InterceptedService<Channel, Gremlin>>;

impl Interceptor for Gremlin {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, tonic::Status> {
        self.attempts.fetch_add(1, SeqCst);
        if let Some((proxy, rng)) = self.victim.as_deref() {
            let (direction, act) = match rng.lock().unwrap().u8(..10) {
                0 => (Direction::ToServer, Act::Cut),
                1 => (Direction::ToServer, Act::CutReply),
                2 => (Direction::ToClient, Act::Cut),
                _ => return Ok(request),
            };
            proxy.on(direction, MARK.as_bytes(), act);
            self.cuts.fetch_add(1, SeqCst);
        }
        Ok(request)
    }
}

impl Gremlin {
    fn bank(self, client: &Client, address: SocketAddr) -> Bank {
        client.wrap(BankServiceClient::with_interceptor(onceward_tests::Client::new(address).channel(), self))
    }
}

type Outcome = (String, Result<Response<Receipt>, CallError>);

/// Makes `count` calls on eight connections, each cut under 30% of its attempts: before the request
/// has reached the server, after it has, or once the reply is on its way.
async fn through_cuts(
    desk: &Desk,
    count: usize,
    call: impl AsyncFn(&Bank, &str) -> Result<Response<Receipt>, CallError>,
) -> Vec<Outcome> {
    let client = Client::builder().default_retry(Retry::new().max_attempts(30)).build().unwrap();
    let tally = Gremlin::default();
    let lane = async |lane: usize| {
        let proxy = Proxy::start(desk.address).await;
        let address = proxy.address();
        let victim = Some(Arc::new((proxy, fastrand::Rng::with_seed(lane as u64).into())));
        let bank = Gremlin { victim, ..tally.clone() }.bank(&client, address);
        let mut outcomes = Vec::new();
        for name in (lane..count).step_by(8).map(|index| format!("{MARK}{index:04}")) {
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
    let desk = Desk::open().await;
    let outcomes =
        through_cuts(&desk, 2000, async |bank, name| bank.transfer(keyed(name, Job::default())).await);
    let (names, replies): (Vec<_>, Vec<_>) =
        outcomes.await.into_iter().map(|(name, reply)| (name, reply.unwrap())).unzip();
    assert_eq!(desk.database.effects().await, names);

    let runs = desk.runs();
    for (name, reply) in names.iter().zip(&replies) {
        assert_eq!(&runs[usize::try_from(reply.get_ref().run).unwrap() - 1], name);
    }
    let replays = replies.iter().filter(|reply| reply.is_replay()).count();
    println!("{replays} replays");
    assert!(replays > 200, "too few cuts came after the effect to prove anything");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unkeyed_mutation_is_never_sent_twice() {
    for idempotent in [true, false] {
        let desk = Desk::open().await;
        let outcomes = through_cuts(&desk, 500, async |bank, name| {
            if idempotent { bank.transfer(named(name)).await } else { bank.append(named(name)).await }
        });
        let (outcomes, runs, mut ran_unheard) = (outcomes.await, desk.runs(), 0);
        for (name, outcome) in outcomes {
            let times = runs.iter().filter(|run| **run == name).count();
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
    let desk = Desk::open().await;
    let proxy = Proxy::start(desk.address).await;
    let trap = proxy.on(Direction::ToClient, MARK.as_bytes(), Act::Cut);
    let long = Job { request_id: "k".to_owned(), ..named(&("x".repeat(100_000) + MARK)) };
    assert!(bank(&Client::default(), proxy.address()).transfer(long).await.unwrap().is_replay());
    trap.sprung().await;
    assert_eq!(desk.runs().len(), 1);
}

#[tokio::test]
async fn every_call_on_a_broken_connection_is_retried() {
    let desk = Desk::open().await;
    let proxy = Proxy::start(desk.address).await;
    let bank = bank(&Client::default(), proxy.address());
    let calls = join_all((0..50).map(|_| bank.balance(job(resilience::Act::Hold))));
    let (replies, ()) = join!(calls, async {
        desk.until_runs(50).await;
        proxy.cut();
        desk.until_runs(100).await;
        (0..100).for_each(|_| desk.let_go());
    });
    assert!(replies.into_iter().all(|reply| reply.unwrap().get_ref().run > 50));
}

/// Spends the budget, then makes 1,000 calls.
async fn call_the_dead(address: SocketAddr) -> Vec<CallError> {
    let gremlin = Gremlin::default();
    let bank = gremlin.clone().bank(&Client::default(), address);
    let call = async || bank.transfer(keyed("k", Job::default())).await.unwrap_err();
    let mut with_every_attempt = 0;
    while call().await.attempts() == 5 {
        with_every_attempt += 1;
    }
    assert_eq!(with_every_attempt, 25);

    gremlin.attempts.store(0, SeqCst);
    let mut errors = Vec::new();
    for _ in 0..100 {
        errors.extend(join_all((0..10).map(|_| call())).await);
    }
    let attempts = gremlin.attempts.load(SeqCst);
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
    let desk = Desk::open().await;
    let proxy = Proxy::start(desk.address).await;
    proxy.go_down();
    call_the_dead(proxy.address()).await;
    assert!(desk.runs().is_empty());
}
