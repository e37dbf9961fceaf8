mod behaviour;
mod model;
#[cfg(all(feature = "redis", unix))]
mod redis;

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::{Algorithm, RateLimit};

const ALGORITHMS: [Algorithm; 4] =
    [Algorithm::TokenBucket, Algorithm::LeakyBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow];

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Limits whose period, of up to 200 `unit`s, seldom divides evenly among their calls.
fn limits(unit: Duration) -> impl Strategy<Value = RateLimit> {
    (select(&ALGORITHMS), 1..8_u32, 1..200_u32, 1..8_u32).prop_map(
        move |(algorithm, requests, per, burst)| {
            let limit = RateLimit::new(requests, unit * per).algorithm(algorithm).per_tenant(true);
            if limit.burst(burst).check().is_ok() { limit.burst(burst) } else { limit }
        },
    )
}

/// A call, and how long after the last one it comes.
#[derive(Clone, Copy, Debug)]
struct Call {
    gap: Gap,
    tenant: usize,
    /// In hundredths of the period.
    max_wait: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
enum Gap {
    /// In thousandths of the period.
    Part(u32),
    /// The wait that the last call was given.
    AsTold,
    /// The smallest step of the clock less than that.
    JustEarly,
}

impl Call {
    fn gap(self, per: Duration, told: Duration, step: Duration) -> Duration {
        match self.gap {
            Gap::Part(thousandths) => per * thousandths / 1000,
            Gap::AsTold => told,
            Gap::JustEarly => told.saturating_sub(step),
        }
    }

    fn max_wait(self, per: Duration) -> Option<Duration> {
        self.max_wait.map(|hundredths| per * hundredths / 100)
    }
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let gap = prop_oneof![
        6 => Just(Gap::Part(0)),
        4 => (0..30_u32).prop_map(Gap::Part),
        1 => (0..1500_u32).prop_map(Gap::Part),
        1 => Just(Gap::AsTold),
        1 => Just(Gap::JustEarly),
    ];
    let call = (gap, prop_oneof![4 => Just(0), 1 => Just(1)], prop::option::weighted(0.3, 0..150_u32));
    prop::collection::vec(call.prop_map(|(gap, tenant, max_wait)| Call { gap, tenant, max_wait }), 1..120)
}

const TENANTS: [&str; 2] = ["a", "b"];
