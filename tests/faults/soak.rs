//! `faults soak`: full load with a short TTL, while the servers and the tables are watched for growth.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::ready, stream};
use onceward_tests::Engine;
use tokio::time::sleep_until;

use crate::{
    activity,
    clients::{CONCURRENCY, Clients},
    cluster::{Cluster, Layout},
    history::Method,
    verdict,
    workload::Workload,
};

const SAMPLES: u32 = 60;

/// Each gauge, and how far its peak may rise from the run's first half to its second. One that grew
/// steadily from nothing would double.
const GAUGES: [(&str, f64); 5] =
    [("memory KiB", 1.15), ("tasks", 1.5), ("descriptors", 1.25), ("records", 1.5), ("table KiB", 1.5)];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    engine: Engine,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// PostgreSQL's tables level off only after its autovacuum has made a few rounds
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[arg(long, default_value = "5s")]
    ttl: humantime::Duration,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let cluster =
        Cluster::start(Layout::banks(options.engine, 3, vec![format!("--ttl={}", options.ttl)])).await?;
    let workload = Workload { seed: options.seed, methods: Method::DEDUP_ONLY };
    let clients = Clients::of(&cluster);
    let (finished, stuck) = (Cell::new(0_u32), Cell::new(0));
    let load = stream::iter(0..)
        .map(|n| clients.perform(workload.plan(n)))
        .buffer_unordered(CONCURRENCY)
        .for_each(|operation| {
            if operation.gave_up { &stuck } else { &finished }.update(|count| count + 1);
            ready(())
        });
    let samples = tokio::select! {
        () = load => unreachable!("the load has no end"),
        samples = watch(&cluster, options.duration, &finished) => samples?,
    };

    let (early, late) = samples.split_at(samples.len() / 2);
    let mut level = verdict(stuck.get() == 0 && finished.get() > 0, "every operation finishes");
    for (index, (name, allowed)) in GAUGES.into_iter().enumerate() {
        let [early, late] =
            [early, late].map(|half| half.iter().map(|sample| sample[index]).fold(0.0, f64::max));
        let claim = format!("{name}: the peak is {early} in the first half, and {late} in the second");
        level &= verdict(0.0 < late && late <= early * allowed, &claim);
    }
    anyhow::ensure!(level, "something did not level off");
    Ok(())
}

async fn watch(cluster: &Cluster, duration: Duration, finished: &Cell<u32>) -> anyhow::Result<Vec<[f64; 5]>> {
    println!(
        "{:>12}{:>12}{}",
        "seconds",
        "operations",
        GAUGES.map(|(name, _)| format!("{name:>12}")).concat()
    );
    let (mut samples, started) = (Vec::new(), Instant::now());
    for nth in 1..=SAMPLES {
        sleep_until((started + duration * nth / SAMPLES).into()).await;
        let sample = sample(cluster).await?;
        if nth % 6 == 0 {
            let gauges = sample.map(|gauge| format!("{gauge:>12}")).concat();
            println!("{:>12}{:>12}{gauges}", started.elapsed().as_secs(), finished.get());
        }
        samples.push(sample);
    }
    Ok(samples)
}

/// The [`GAUGES`]. Those of a server are summed over all three.
#[allow(clippy::cast_precision_loss)]
async fn sample(cluster: &Cluster) -> anyhow::Result<[f64; 5]> {
    let (mut memory, mut tasks, mut descriptors) = (0, 0, 0);
    for server in &cluster.servers {
        let usage = server.usage().await?;
        memory += usage.resident_kib;
        tasks += usage.tasks;
        descriptors += usage.descriptors;
    }
    let database = cluster.databases.bank();
    let records = database.count("onceward_records").await;
    let table = activity::record_bytes(&database).await / 1024;
    Ok([memory as f64, tasks as f64, descriptors as f64, records as f64, table as f64])
}
