//! `faults run`: operations through faults, then a calm, then the verdict.

use std::{
    cell::Cell,
    future::ready,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use futures_util::{StreamExt, stream};
use onceward_tests::Engine;
use tokio::{sync::watch, time::sleep};

use crate::{
    books,
    checker::{self, Rule},
    clients::{CONCURRENCY, Clients, tally},
    cluster::{Cluster, PATIENCE},
    driver::Driver,
    history::{Answer, History, Operation},
    nemesis::{self, Fault, Nemesis},
    server::Flaw,
    verdict,
    workload::Plan,
};

const SERVERS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    engine: Engine,
    /// The database library that the servers use
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,
    /// Decides the operations and the faults, though not how they interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The least number of logical operations. More are sent for as long as the faults last
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..100_000_000))]
    operations: u64,
    #[arg(long, default_value_t = 34)]
    faults: u16,
    /// Serves a deliberately wrong bank, for the checker to catch
    #[arg(long)]
    flaw: Option<Flaw>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.driver.check(options.engine)?;
    let mut flags = vec![flag("driver", &options.driver)];
    flags.extend(options.flaw.map(|flaw| flag("flaw", &flaw)));
    let cluster = Cluster::start(options.engine, SERVERS, &flags).await?;
    let clients = Clients::of(&cluster);
    let faults = nemesis::draw(options.seed, options.faults.into(), &cluster);

    let started = Instant::now();
    let mut operations = tokio::select! {
        operations = storm(&cluster, &clients, &faults, &options) => operations,
        never = feed_the_sweep(&clients) => never,
    };
    retry_late(&clients, options.seed, &mut operations).await;
    let history = History {
        leftovers: leftovers(&cluster, &clients).await,
        operations,
        journal: books::journal(&cluster.database).await,
        charges: cluster.provider.charges(),
        balances: books::balances(&cluster.database).await,
    };

    let answers = history.operations.iter().flat_map(|it| &it.attempts).map(|it| it.answer.name());
    let kinds: Vec<_> = faults.iter().map(|fault| format!("{:?}", fault.kind)).collect();
    println!(
        "{:?} on {:?}, seed {}, {:.0?}",
        options.driver,
        options.engine,
        options.seed,
        started.elapsed()
    );
    println!("{} faults: {}", faults.len(), tally(kinds.iter().map(String::as_str)));
    println!(
        "{} operations in {} attempts: {}",
        history.operations.len(),
        answers.clone().count(),
        tally(answers)
    );
    judge(&history)
}

/// An option for a server's command line.
fn flag(name: &str, value: &impl ValueEnum) -> String {
    format!("--{name}={}", value.to_possible_value().expect("no value is skipped").get_name())
}

/// Keeps operations going until there have been enough, and the last fault has healed.
async fn storm(cluster: &Cluster, clients: &Clients, faults: &[Fault], options: &Options) -> Vec<Operation> {
    let (started, calm, stuck) = (watch::Sender::new(0), Cell::new(false), Cell::new(false));
    let load = async {
        let mut operations: Vec<(u64, Operation)> = stream::iter(0..)
            .take_while(|&n| ready(!stuck.get() && (n < options.operations || !calm.get())))
            .inspect(|&n| _ = started.send_replace(n))
            .map(async |n| (n, clients.perform(Plan::new(options.seed, n)).await))
            .buffer_unordered(CONCURRENCY)
            .inspect(|(_, operation)| stuck.set(stuck.get() || operation.gave_up))
            .collect()
            .await;
        started.send_replace(u64::MAX);
        operations.sort_unstable_by_key(|(n, _)| *n);
        operations.into_iter().map(|(_, operation)| operation).collect()
    };
    let nemesis = async {
        Nemesis::new(cluster, clients).inflict_all(faults, options.operations, &started).await;
        calm.set(true);
    };
    tokio::join!(load, nemesis).0
}

/// Writes records that expire at once, so that the sweep deletes rows from among the live ones.
async fn feed_the_sweep(clients: &Clients) -> ! {
    loop {
        clients.linger(fastrand::usize(..SERVERS), 0).await;
        sleep(Duration::from_millis(50)).await;
    }
}

/// Sends every seventh operation again, now that all the crashes and sweeps are behind it.
async fn retry_late(clients: &Clients, seed: u64, operations: &mut [Operation]) {
    let retry = async |(n, operation): (u64, &mut Operation)| {
        let again = clients.perform(Plan::new(seed, n)).await;
        operation.attempts.extend(again.attempts);
        operation.gave_up |= again.gave_up;
    };
    stream::iter((0..).zip(operations).step_by(7)).for_each_concurrent(CONCURRENCY, retry).await;
}

/// Waits for each server to serve a call and fall idle, and for the database to be at rest. The
/// sweep goes on, and sqlx takes a connection back in the background, so each need only be seen once.
/// Returns what never was.
async fn leftovers(cluster: &Cluster, clients: &Clients) -> Vec<String> {
    let mut leftovers = Vec::new();
    for (index, server) in cluster.servers.iter().enumerate() {
        let complaint = async || match (clients.linger(index, 0).await, server.usage().await) {
            (Answer::Ok(_), Ok(usage)) if usage.calls_in_flight + usage.connections_in_use == 0 => Vec::new(),
            (answer, usage) => vec![format!("server {index} answers {answer:?}, with {usage:?}")],
        };
        leftovers.extend(until_empty(complaint).await);
    }
    leftovers.extend(until_empty(async || books::open_transactions(&cluster.database).await).await);
    leftovers
}

async fn until_empty(complaints: impl AsyncFn() -> Vec<String>) -> Vec<String> {
    let started = Instant::now();
    loop {
        let complaints = complaints().await;
        if complaints.is_empty() || started.elapsed() > PATIENCE {
            return complaints;
        }
        // InnoDB refreshes its list of transactions only when it has not been read for 100 ms.
        sleep(Duration::from_millis(fastrand::u64(150..400))).await;
    }
}

fn judge(history: &History) -> anyhow::Result<()> {
    let violations = checker::check(history).0;
    for (rule, claim) in Rule::ALL {
        let evidence = violations.get(&rule).map_or(&[][..], Vec::as_slice);
        if !verdict(evidence.is_empty(), claim) {
            println!("       {} times, such as:", evidence.len());
            evidence.iter().take(3).for_each(|evidence| println!("       {evidence}"));
        }
    }
    anyhow::ensure!(violations.is_empty(), "{} of the guarantees did not hold", violations.len());
    Ok(())
}
