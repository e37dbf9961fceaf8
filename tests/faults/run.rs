//! `faults run`: operations through faults, then a calm, then the verdict.

use std::{
    cell::Cell,
    future::ready,
    num::NonZeroUsize,
    sync::Mutex,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use futures_util::{StreamExt, stream};
use onceward_tests::{Engine, Fsync};
use tokio::{sync::watch, time::sleep};

use crate::{
    activity, books,
    checker::{self, Rule},
    clients::{CONCURRENCY, Clients, tally},
    cluster::{Cluster, Layout, PATIENCE},
    databases::Service,
    driver::Driver,
    flaw::Flaw,
    history::{History, Method, Operation},
    nemesis::{self, Fault, Nemesis},
    operator::Operator,
    stalls::{self, Findings},
    verdict,
    workload::Workload,
};

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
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
    /// How many operations are under way at a time
    #[arg(long, default_value_t = NonZeroUsize::new(CONCURRENCY).expect("it is not zero"))]
    concurrency: NonZeroUsize,
    /// Gives PostgreSQL a synchronous standby, and adds failovers to the faults
    #[arg(long)]
    standby: bool,
    /// Runs PostgreSQL as a Citus cluster, and adds its workers' crashes and shard moves to the faults
    #[arg(long)]
    citus: bool,
    /// Keeps the databases on a tmpfs, which only root can mount, and adds its filling up to the faults
    #[arg(long)]
    full_disk: bool,
    /// Has the servers encrypt what they store
    #[arg(long)]
    encrypt: bool,
    /// Has the database server wait for the disk at each commit
    #[arg(long)]
    fsync: bool,
    /// Has the servers make a mistake on purpose, for the checker to catch
    #[arg(long)]
    flaw: Option<Flaw>,
}

impl Options {
    fn layout(&self) -> Layout {
        let mut flags = vec![flag("driver", &self.driver)];
        flags.extend(self.flaw.map(|flaw| flag("flaw", &flaw)));
        flags.extend(self.encrypt.then(|| "--encrypt".to_owned()));
        Layout {
            fsync: if self.fsync { Fsync::On } else { Fsync::Off },
            standby: self.standby,
            citus: self.citus,
            own_disk: self.full_disk,
            clearings: 2,
            ..Layout::banks(self.engine, 3, flags)
        }
    }

    fn workload(&self) -> Workload<'static> {
        Workload { seed: self.seed, methods: self.flaw.map_or(Method::ALL, Flaw::methods) }
    }
}

/// An option for a server's command line.
fn flag(name: &str, value: &impl ValueEnum) -> String {
    format!("--{name}={}", value.to_possible_value().expect("no value is skipped").get_name())
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.driver.check(options.engine)?;
    let cluster = Cluster::start(options.layout()).await?;
    let (clients, operator) = (Clients::of(&cluster), Operator::of(&cluster, options.encrypt).await?);
    let faults = nemesis::draw(options.seed, options.faults.into(), &cluster);
    if options.flaw.is_none_or(|flaw| flaw == Flaw::OneAttemptAtATime) {
        cluster.partner.send_backlog(&operator).await?;
    }

    let (clock, started, findings) = (Instant::now(), watch::Sender::new(0), Mutex::default());
    let calls = async {
        let mut operations = tokio::select! {
            operations = send_through_faults(&cluster, &clients, &faults, &options, &started) => operations,
            never = cluster.partner.watch(&cluster, &operator) => match never {},
        };
        cluster.partner.mend(&cluster, &operator).await;
        retry_late(&clients, options.workload(), &mut operations).await;
        (operations, leftovers(&cluster, &operator).await)
    };
    let (operations, leftovers) = tokio::select! {
        result = calls => result,
        never = stalls::watch(&cluster, &findings) => match never {},
        never = operator.work(options.workload(), &started) => match never {},
    };
    let (log, Findings { stalls, longest_gap, longest_pause }) =
        (operator.into_log(), findings.into_inner()?);
    let healthy = cluster.partner.findings();
    let history = History {
        operations,
        interventions: log.interventions,
        books: books::read(&cluster.databases.bank(), &cluster.databases.of(Service::Clearing)).await,
        charges: cluster.provider.charges(),
        stalls,
        holdups: healthy.holdups,
        never_accepted: cluster.partner.missing(),
        leftovers,
    };

    let kinds: Vec<_> = faults.iter().map(|fault| format!("{:?}", fault.kind)).collect();
    println!("{:?} on {:?}, seed {}, {:.0?}", options.driver, options.engine, options.seed, clock.elapsed());
    println!("{} faults: {}", faults.len(), tally(kinds.iter().map(String::as_str)));
    summarize(&history);
    println!("the operator's actions: {}", tally(log.actions));
    println!(
        "the longest that a server did not serve: {longest_gap:.1?}; that this process was paused: {longest_pause:.1?}"
    );
    println!(
        "{} healthy calls beside the failing ones; the longest unexcused wait: {:.1?}",
        healthy.healthy_calls, healthy.longest_wait
    );
    judge(&history)
}

/// Keeps operations going until there have been enough, and the last fault has healed. `started` counts them.
async fn send_through_faults(
    cluster: &Cluster,
    clients: &Clients,
    faults: &[Fault],
    options: &Options,
    started: &watch::Sender<u64>,
) -> Vec<Operation> {
    let (calm, stuck) = (Cell::new(false), Cell::new(false));
    let load = async {
        let mut operations: Vec<(u64, Operation)> = stream::iter(0..)
            .take_while(|&n| ready(!stuck.get() && (n < options.operations || !calm.get())))
            .inspect(|&n| _ = started.send_replace(n))
            .map(async |n| (n, clients.perform(options.workload().plan(n)).await))
            .buffer_unordered(options.concurrency.get())
            .inspect(|(_, operation)| stuck.set(stuck.get() || operation.gave_up))
            .collect()
            .await;
        // If the load has stopped early, the faults that are left fall due.
        started.send_modify(|started| *started = options.operations.max(*started));
        operations.sort_unstable_by_key(|(n, _)| *n);
        operations.into_iter().map(|(_, operation)| operation).collect()
    };
    let nemesis = async {
        Nemesis::new(cluster, clients, options.driver).inflict_all(faults, options.operations, started).await;
        calm.set(true);
    };
    tokio::join!(load, nemesis).0
}

/// Sends every seventh operation again, now that all the crashes and sweeps are behind it. Those whose callers never
/// retry are left out.
async fn retry_late(clients: &Clients, workload: Workload<'_>, operations: &mut [Operation]) {
    let retry = async |(n, operation): (u64, &mut Operation)| {
        let again = clients.perform(workload.plan(n)).await;
        operation.attempts.extend(again.attempts);
        operation.gave_up |= again.gave_up;
    };
    let chosen = (0..).zip(operations).step_by(7).filter(|(_, operation)| operation.retries);
    stream::iter(chosen).for_each_concurrent(CONCURRENCY, retry).await;
}

/// Waits for the services to finish their work, for each server to serve a call and fall idle, and for the databases to
/// be at rest. Sweeps and polls go on, so each need only be seen once. Returns what never was.
async fn leftovers(cluster: &Cluster, operator: &Operator) -> Vec<String> {
    let mut leftovers = until_empty(async || operator.backlog().await).await;
    for (index, server) in cluster.servers.iter().enumerate() {
        let answer = || stalls::ping(server.service, server.direct_channel());
        let complaint = async || match (answer().await, server.usage().await) {
            (Ok(()), Ok(usage)) if usage.calls_in_flight + usage.connections_in_use == 0 => Vec::new(),
            (answer, usage) => vec![format!("server {index} answers {answer:?}, with {usage:?}")],
        };
        leftovers.extend(until_empty(complaint).await);
    }
    // A call that moved from one place to another while they were read in turn shows now.
    if leftovers.is_empty() {
        leftovers = until_empty(async || operator.backlog().await).await;
    }
    for database in [Service::Bank, Service::Clearing].map(|service| cluster.databases.of(service)) {
        leftovers.extend(until_empty(async || activity::open_transactions(&database).await).await);
    }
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

/// Prints how much there was to judge.
fn summarize(History { operations, books, charges, .. }: &History) {
    let answers = operations.iter().flat_map(|it| &it.attempts).map(|it| it.answer.name());
    println!("{} operations in {} attempts: {}", operations.len(), answers.clone().count(), tally(answers));
    println!(
        "{} remittances cleared, {} of them ordered; {} callers never retried; {} charges voided",
        books.cleared.len(),
        books.cleared.iter().filter(|notice| notice.order_key != 0).count(),
        operations.iter().filter(|operation| !operation.retries).count(),
        charges.iter().filter(|charge| charge.voided).count(),
    );
    let findings: Vec<_> = books.findings.iter().map(|(_, finding)| format!("{finding:?}")).collect();
    println!("of bookings: {}", tally(findings.iter().map(String::as_str)));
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
