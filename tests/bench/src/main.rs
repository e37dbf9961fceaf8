//! The benchmarks: `cargo run --release -p onceward-bench --features run`. docs/performance.md has the method.

#![expect(clippy::similar_names, reason = "payer and payee")]

mod bank;
mod by_hand;
mod calls;
mod chart;
mod cpu;
mod drivers;
mod durable;
mod encryption;
mod fingerprint;
mod footprint;
#[cfg(feature = "peers")]
mod graphile;
#[cfg(not(feature = "peers"))]
mod graphile {
    use crate::{chart::Bar, measure::Comparison, measure::Variant};

    pub fn variants(_: &onceward_tests::Database) -> impl Future<Output = Vec<Variant<'_>>> {
        std::future::ready(Vec::new())
    }

    pub fn bar(_: &Comparison) -> Option<Bar> {
        None
    }
}
mod measure;
mod on_blocking;
mod on_sqlx;
mod outbox;
mod partial;
mod policies;
mod prepared;
mod replays;
mod round_trips;
mod table_size;
mod waits;

#[allow(missing_docs, clippy::pedantic)]
mod proto {
    tonic::include_proto!("bench.v1");
}

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

use crate::measure::Schedule;

/// Runs variants in turn, and prints the median of their ratios.
#[derive(Parser)]
struct Arguments {
    /// What to run. All, by default.
    parts: Vec<Part>,
    /// How many turns each variant gets.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long one turn lasts.
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(10..))]
    millis: u64,
    /// Draws the headline ratios of the parts that are run, in this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    // First, while no earlier part has left freed memory to be reused.
    Footprint,
    RoundTrips,
    Distant,
    Loopback,
    Replays,
    TableSize,
    Sqlite,
    Drivers,
    Durable,
    Naps,
    Encryption,
    Drain,
    Delivery,
    Partial,
    Signals,
    Sleepers,
    Empty,
    InProcess,
    Fingerprint,
}

#[tokio::main]
async fn main() {
    let Arguments { parts, rounds, millis, chart } = Arguments::parse();
    let schedule = Schedule { rounds, turn: Duration::from_millis(millis) };
    let mut bars = Vec::new();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        match part {
            Part::Footprint => footprint::run().await,
            Part::RoundTrips => round_trips::run().await,
            Part::Distant => bars.extend(calls::distant(schedule, calls::contenders).await),
            Part::Loopback => bars.push(calls::loopback(schedule, calls::contenders).await),
            Part::Replays => bars.extend(replays::run(schedule).await),
            Part::TableSize => table_size::run(schedule).await,
            Part::Sqlite => bars.push(calls::sqlite(schedule).await),
            Part::Drivers => drivers::run(schedule).await,
            Part::Durable => bars.extend(durable::calls(schedule).await),
            Part::Naps => durable::naps(schedule).await,
            Part::Encryption => encryption::run(schedule).await,
            Part::Drain => bars.extend(outbox::drain(schedule).await),
            Part::Delivery => outbox::delivery().await,
            Part::Partial => partial::run(schedule).await,
            Part::Signals => waits::signals().await,
            Part::Sleepers => waits::sleepers().await,
            Part::Empty => policies::over_grpc(schedule).await,
            Part::InProcess => policies::in_process(schedule).await,
            Part::Fingerprint => fingerprint::run(schedule).await,
        }
    }
    if let Some(path) = chart {
        std::fs::write(path, chart::svg(&bars)).expect("the chart is written");
    }
}
