//! Each algorithm against its textbook definition, which keeps every call and saves nothing.

use std::time::Duration;

use proptest::prelude::*;
use tokio::time::{Instant, advance};

use super::{Call, TENANTS, calls, limits, seeded};
use crate::policy::limit::bucket::Buckets;
use crate::policy::limit::config::{Algorithm, RateLimit, Rule};
use crate::policy::limit::counter::Decision;

/// The times of the admitted calls, in nanoseconds.
#[derive(Default)]
struct History(Vec<u128>);

impl History {
    /// Pours tokens in and takes them out. A token is `per` parts, and `requests` parts come each ns.
    fn tokens(&self, rule: &Rule, now: u128) -> bool {
        let (token, rate) = (rule.per.as_nanos(), u128::from(rule.requests));
        let full = token * u128::from(rule.burst);
        let (mut level, mut last) = (full, 0);
        for &at in &self.0 {
            (level, last) = (full.min(level + (at - last) * rate) - token, at);
        }
        level + (now - last) * rate >= token
    }

    /// How many calls are still queued, and how long a new one would wait behind them.
    fn queue(&self, rule: &Rule, now: u128) -> (usize, Duration) {
        let (spacing, scale) = (rule.per.as_nanos(), u128::from(rule.requests));
        let mut leaves: Vec<u128> = Vec::new();
        for at in self.0.iter().chain([&now]) {
            leaves.push(leaves.last().map_or(0, |last| last + spacing).max(at * scale));
        }
        let wait = (leaves.pop().unwrap() - now * scale).div_ceil(scale);
        let queued = leaves.iter().filter(|leaves| **leaves > now * scale).count();
        (queued, Duration::from_nanos(wait.try_into().unwrap()))
    }

    fn in_fixed_window(&self, rule: &Rule, now: u128) -> usize {
        let per = rule.per.as_nanos();
        let opened = self.0.iter().copied().reduce(|opened, at| if at < opened + per { opened } else { at });
        opened
            .filter(|opened| now < opened + per)
            .map_or(0, |opened| self.0.iter().filter(|at| **at >= opened).count())
    }

    fn in_last(&self, span: u128, now: u128) -> usize {
        self.0.iter().filter(|at| now < **at + span).count()
    }

    /// Whether a call with no deadline may be admitted, and whether it must be.
    fn admits(&self, rule: &Rule, now: u128) -> (bool, bool) {
        let (per, requests) = (rule.per.as_nanos(), rule.requests as usize);
        let exactly = |admits| (admits, admits);
        match rule.algorithm {
            Algorithm::TokenBucket => exactly(self.tokens(rule, now)),
            Algorithm::LeakyBucket => exactly(self.queue(rule, now).0 < rule.burst as usize),
            Algorithm::FixedWindow => exactly(self.in_fixed_window(rule, now) < requests),
            Algorithm::SlidingWindow => {
                (self.in_last(per, now) < requests, self.in_last(per + per.div_ceil(63), now) < requests)
            }
        }
    }

    fn check(&mut self, rule: &Rule, now: u128, max_wait: Option<Duration>, turn: Decision) {
        let leaky = rule.algorithm == Algorithm::LeakyBucket;
        let wait = if leaky { self.queue(rule, now).1 } else { Duration::ZERO };
        if !wait.is_zero() && max_wait.is_some_and(|max| wait >= max) {
            return assert_eq!(turn, Err(wait), "its turn is past its deadline");
        }
        match turn {
            Ok(given) => {
                assert!(self.admits(rule, now).0, "admitted over the limit");
                assert_eq!(given, wait);
                self.0.push(now);
            }
            Err(told) => {
                let then = now + told.as_nanos();
                assert!(!self.admits(rule, now).1, "refused within the limit");
                assert!(self.admits(rule, then).0, "told to come back too soon");
                assert!(!self.admits(rule, then - 1).1, "told to come back too late");
            }
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn replay(limit: RateLimit, calls: Vec<Call>) {
    let (bucket, rule, origin) = (Buckets::new(None).get("m", limit), limit.rule(), Instant::now());
    let mut histories = TENANTS.map(|_| History::default());
    let mut told = Duration::ZERO;
    for call in calls {
        advance(call.gap(rule.per, told, Duration::from_nanos(1))).await;
        let (now, max_wait) = (Instant::now(), call.max_wait(rule.per));
        let turn = bucket.take(Some(TENANTS[call.tenant]), now, max_wait.map(|wait| now + wait));
        histories[call.tenant].check(&rule, (now - origin).as_nanos(), max_wait, turn);
        told = turn.unwrap_or_else(|wait| wait);
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_algorithm_agrees_with_its_definition(limit in limits(Duration::from_millis(1)), calls in calls()) {
        replay(limit, calls);
    }
}
