//! Durable calls on PostgreSQL: one of three steps, and one that sleeps. With the feature `peers`, DBOS and Restate do the same.
//!
//! Each step is one insert. onceward's commits with the step's record. The peers' is a bare statement, which a crash can repeat.

#[cfg(feature = "peers")]
mod dbos;
mod ours;
#[cfg(feature = "peers")]
mod restate;

use std::{any::Any, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream};
use onceward_tests::Engine;
use tokio::sync::Semaphore;

use crate::bank::{self, CLIENTS};
use crate::chart::Bar;
use crate::measure::{Caller, Schedule, Stopwatch, Turn, Variant, closed_loop, compare};
use crate::{calls, footprint::resident_bytes};

const STEPS: [&str; 3] = ["reserve", "charge", "confirm"];
const INSERT: &str = "INSERT INTO transfers (payer, payee, amount) VALUES ($1, $2, $3)";

/// Each call that has slept adds a permit as it ends.
static WOKEN: Semaphore = Semaphore::const_new(0);

#[derive(Clone, Copy)]
enum Job {
    /// Takes the three [`STEPS`], and is answered when they are done.
    Book,
    /// Is answered once it is durable. It sleeps for this many milliseconds, and then takes one step.
    Nap(u64),
}

/// A running service, until it is dropped.
#[derive(Clone)]
struct Contender {
    name: &'static str,
    /// Makes a call with a new key.
    send: Arc<dyn Fn(Job) -> BoxFuture<'static, ()> + Send + Sync>,
    /// A server that it needs beside this process and PostgreSQL.
    process: Option<u32>,
    _running: Arc<dyn Any + Send + Sync>,
}

impl Caller for Contender {
    async fn call(&mut self) {
        (self.send)(Job::Book).await;
    }
}

impl Contender {
    async fn send_naps(&self, calls: u32, millis: u64) {
        stream::iter(0..calls).for_each_concurrent(CLIENTS, |_| (self.send)(Job::Nap(millis))).await;
    }

    fn resident_bytes(&self) -> usize {
        self.process.into_iter().chain([std::process::id()]).map(resident_bytes).sum()
    }
}

#[cfg_attr(not(feature = "peers"), expect(unused_variables, clippy::unused_async))]
async fn peers(url: &str) -> Vec<Contender> {
    #[cfg(feature = "peers")]
    return [dbos::start(url).await].into_iter().chain(restate::start(url).await).collect();
    #[cfg(not(feature = "peers"))]
    Vec::new()
}

pub async fn calls(schedule: Schedule) -> Vec<Bar> {
    let mut bars = Vec::new();
    for label in ["A durable call on loopback, against DBOS", "A durable call across a network, against DBOS"]
    {
        let database = bank::database(Engine::Postgres).await;
        let (url, place, _proxy) = if label.contains("loopback") {
            (database.url(), "PostgreSQL on loopback".to_owned(), None)
        } else {
            let (proxy, place) = calls::far_from(&database).await;
            (database.url_through(&proxy), place, Some(proxy))
        };
        let mut contenders = vec![ours::plain(&url).await];
        contenders.extend(peers(&url).await);
        contenders.push(ours::onceward(&url).await);
        let rates = book(&format!("Three steps, {place}"), schedule, &contenders).await;
        bars.extend(cfg!(feature = "peers").then(|| Bar { label, ratio: rates.ratio("onceward", "DBOS") }));
        drop(contenders);

        let on_sqlx = [ours::plain_on_sqlx(&url).await, ours::onceward_on_sqlx(&url).await];
        book(&format!("Three steps on sqlx, {place}"), schedule, &on_sqlx).await;
    }
    bars
}

async fn book(title: &str, schedule: Schedule, contenders: &[Contender]) -> crate::measure::Comparison {
    let variants: Vec<_> = (contenders.iter())
        .map(|it| Variant::new(it.name, move |length| closed_loop(length, CLIENTS, 1, || it.clone())))
        .collect();
    compare(title, schedule, &variants).await
}

/// The time is from the first call's start to the last one's end.
pub async fn naps(schedule: Schedule) {
    const CALLS: u32 = 3000;
    const ASLEEP: u32 = 20_000;

    let database = bank::database(Engine::Postgres).await;
    let mut contenders = peers(&database.url()).await;
    contenders.push(ours::onceward(&database.url()).await);
    let turn = async |contender: &Contender| {
        let started = Stopwatch::start();
        contender.send_naps(CALLS, 100).await;
        WOKEN.acquire_many(CALLS).await.expect("it is never closed").forget();
        Turn::of(CALLS, started)
    };
    let variants: Vec<_> = contenders.iter().map(|it| Variant::new(it.name, move |_| turn(it))).collect();
    let schedule = Schedule { rounds: schedule.rounds.min(5), ..schedule };
    compare("3,000 calls that sleep for 100 ms, and take a step", schedule, &variants).await;

    println!("\nThe growth in memory with 20,000 calls asleep");
    // Ours goes first, before any other has left freed memory for it to use.
    for contender in contenders.iter().rev() {
        let before = contender.resident_bytes();
        contender.send_naps(ASLEEP, 24 * 60 * 60 * 1000).await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        println!(
            "  {:<22}{:>6} MiB",
            contender.name,
            contender.resident_bytes().saturating_sub(before) >> 20
        );
    }
}
