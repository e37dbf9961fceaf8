//! `faults overload`: one server at half its capacity, at ten times, and at half again.
//!
//! Each call holds a connection for a fixed time, so the pool sets the capacity and the processor
//! does not. Calls are sent on a schedule, whether or not earlier ones have been answered.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use onceward_tests::Engine;
use tokio::time::sleep_until;

use crate::{
    clients::{Clients, tally},
    cluster::{Cluster, Layout},
    history::Answer,
    server::POOL_SIZE,
    verdict,
};

const HOLD_MILLIS: u16 = 50;
/// The method's timeout, and a second for a busy machine.
const PROMPT: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    engine: Engine,
    /// How long the overload lasts, in seconds. It is measured in two halves
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(20..=3600))]
    seconds: u32,
    /// The server's `max_in_flight` [default: the runtime's]
    #[arg(long)]
    max_in_flight: Option<usize>,
}

struct Phase {
    /// With how long each took, in the order that they were sent.
    answers: Vec<(Answer, Duration)>,
    resident_kib: u64,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let flags = Vec::from_iter(options.max_in_flight.map(|calls| format!("--max-in-flight={calls}")));
    let cluster = Cluster::start(Layout::banks(options.engine, 1, flags)).await?;
    let clients = Clients::of(&cluster);
    let writers = if options.engine == Engine::Sqlite { 1 } else { POOL_SIZE };
    let capacity = writers * 1000 / u32::from(HOLD_MILLIS);
    println!("{:?}: the pool can serve at most {capacity} calls a second", options.engine);

    let offer = async |rate, seconds| Phase::offer(&cluster, &clients, rate, seconds).await;
    let before = offer(capacity / 2, 10).await?;
    let early = offer(capacity * 10, options.seconds / 2).await?;
    let late = offer(capacity * 10, options.seconds / 2).await?;
    let after = offer(capacity / 2, 10).await?;

    let overloaded = || early.answers.iter().chain(&late.answers);
    let holds = [
        verdict(
            before.all_ok() && !early.all_ok(),
            "the load is within the capacity at first, and then beyond it",
        ),
        verdict(
            overloaded().all(|(answer, _)| ["OK", "OVERLOADED", "TIMEOUT"].contains(&answer.name())),
            "each call is served, refused or timed out by the server",
        ),
        verdict(overloaded().all(|(_, took)| *took < PROMPT), "no answer is late"),
        verdict((1..early.resident_kib * 5 / 4).contains(&late.resident_kib), "memory stays bounded"),
        verdict(after.all_ok(), "every call is served once the load drops"),
    ];
    anyhow::ensure!(holds.into_iter().all(|holds| holds), "the server did not cope");
    Ok(())
}

impl Phase {
    /// Sends `rate` calls a second, waits for every answer, and prints what they were.
    async fn offer(cluster: &Cluster, clients: &Clients, rate: u32, seconds: u32) -> anyhow::Result<Self> {
        let started = Instant::now();
        let answers: Vec<_> = stream::iter(0..rate * seconds)
            .then(|nth| sleep_until((started + Duration::from_secs(nth.into()) / rate).into()))
            .map(async |()| {
                let sent = Instant::now();
                (clients.linger(0, HOLD_MILLIS.into()).await, sent.elapsed())
            })
            .buffered(usize::MAX)
            .collect()
            .await;
        let resident_kib = cluster.servers[0].usage().await?.resident_kib;

        let mut times: Vec<_> = answers.iter().map(|(_, took)| *took).collect();
        times.sort_unstable();
        println!(
            "{rate:>4}/s for {seconds} s: {}; median {:.1?}, slowest {:.1?}; memory {resident_kib} KiB",
            tally(answers.iter().map(|(answer, _)| answer.name())),
            times[times.len() / 2],
            times[times.len() - 1],
        );
        Ok(Self { answers, resident_kib })
    }

    fn all_ok(&self) -> bool {
        self.answers.iter().all(|(answer, _)| matches!(answer, Answer::Ok(_)))
    }
}
