//! Taking turns, and saying how they compare.
//!
//! A machine's speed drifts. So variants take short turns in a rotating order, each ratio is taken
//! within a round, and the median of those is the result.

use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, join_all};

#[derive(Clone, Copy)]
pub struct Schedule {
    pub rounds: u32,
    pub turn: Duration,
}

/// What one variant did in one turn.
pub struct Turn {
    per_second: f64,
    latencies: Vec<Duration>,
}

pub struct Variant<'a> {
    name: &'static str,
    take_turn: Box<dyn Fn(Duration) -> LocalBoxFuture<'a, Turn> + 'a>,
}

impl<'a> Variant<'a> {
    pub fn new<F: Future<Output = Turn> + 'a>(
        name: &'static str,
        take_turn: impl Fn(Duration) -> F + 'a,
    ) -> Self {
        Self { name, take_turn: Box::new(move |length| Box::pin(take_turn(length))) }
    }
}

/// `clients` tasks that each make one call after another. Every `batch` calls are timed together,
/// for calls so short that reading the clock would show.
pub async fn closed_loop<F>(length: Duration, clients: usize, batch: u32, client: impl Fn() -> F) -> Turn
where
    F: Caller,
{
    let started = Instant::now();
    let tasks = (0..clients).map(|_| {
        let mut client = client();
        tokio::spawn(async move {
            let (mut latencies, mut now) = (Vec::new(), Instant::now());
            while now < started + length {
                for _ in 0..batch {
                    client.call().await;
                }
                let before = std::mem::replace(&mut now, Instant::now());
                latencies.push((now - before) / batch);
            }
            let calls =
                f64::from(batch) * f64::from(u32::try_from(latencies.len()).expect("a turn is short"));
            (calls / (now - started).as_secs_f64(), latencies)
        })
    });
    let (rates, latencies): (Vec<f64>, Vec<_>) =
        join_all(tasks).await.into_iter().map(|task| task.expect("every call succeeds")).unzip();
    Turn { per_second: rates.iter().sum(), latencies: latencies.concat() }
}

/// One client of a closed loop. It panics if a call does not go as it should.
pub trait Caller: Send + 'static {
    fn call(&mut self) -> impl Future<Output = ()> + Send;
}

/// Prints the speed of each variant, and its ratio to each one before it.
pub async fn compare(title: &str, schedule: Schedule, variants: &[Variant<'_>]) {
    for variant in variants {
        (variant.take_turn)(schedule.turn * 2).await;
    }
    let mut turns: Vec<Vec<Turn>> = variants.iter().map(|_| Vec::new()).collect();
    for round in 0..schedule.rounds as usize {
        for index in (0..variants.len()).map(|offset| (round + offset) % variants.len()) {
            turns[index].push((variants[index].take_turn)(schedule.turn).await);
        }
    }

    println!("\n{title}");
    for (variant, turns) in variants.iter().zip(&turns) {
        let [rate] = percentiles(turns.iter().map(|turn| turn.per_second), [50]);
        let [p50, p99] = percentiles(turns.iter().flat_map(|turn| turn.latencies.iter().copied()), [50, 99]);
        println!("  {:<22}{rate:>11.0} /s   p50 {p50:>9.2?}   p99 {p99:>9.2?}", variant.name);
    }
    for (index, (variant, ours)) in variants.iter().zip(&turns).enumerate() {
        for (other, theirs) in variants.iter().zip(&turns).take(index) {
            let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| ours.per_second / theirs.per_second);
            let [low, median, high] = percentiles(ratios, [25, 50, 75]);
            println!("  {} / {}: {median:.3} (quartiles {low:.3} to {high:.3})", variant.name, other.name);
        }
    }
}

pub fn percentiles<T: Copy + PartialOrd, const N: usize>(
    values: impl Iterator<Item = T>,
    ranks: [usize; N],
) -> [T; N] {
    let mut values: Vec<T> = values.collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("a number"));
    ranks.map(|rank| values[(values.len() - 1) * rank / 100])
}
