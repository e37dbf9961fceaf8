//! The breaker against a model that keeps every call, and has no epochs, lock or fast path.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, advance};

use super::SECOND;
use crate::policy::breaker::Breaker;
use crate::policy::breaker::circuit::Verdict;
use crate::policy::breaker::config::{CircuitBreaker, Rule, Trigger};
use crate::policy::breaker::state_machine::PROBE_PATIENCE;

struct Model {
    rule: Rule,
    opened: Option<Instant>,
    /// The calls admitted since the last change of state that have not ended.
    running: Vec<usize>,
    last_admitted: Instant,
    /// When each call since then ended, and whether it failed.
    results: Vec<(Instant, bool)>,
}

impl Model {
    fn admit(&mut self, call: usize, now: Instant) -> Result<(), Duration> {
        if let Some(opened) = self.opened {
            if now < opened + self.rule.open_for {
                return Err(opened + self.rule.open_for - now);
            }
            let taken = self.running.len() + self.results.len() >= self.rule.probes as usize;
            if taken && now < self.last_admitted + PROBE_PATIENCE {
                return Err(SECOND);
            }
        }
        self.running.push(call);
        self.last_admitted = now;
        Ok(())
    }

    fn settle(&mut self, call: usize, verdict: Verdict, now: Instant) {
        let counts = self.running.contains(&call) && verdict != Verdict::Neutral;
        self.running.retain(|running| *running != call);
        if !counts {
            return;
        }
        self.results.push((now, verdict == Verdict::Failure));
        self.opened = match self.opened {
            None if self.trips(now) => Some(now),
            Some(_) if verdict == Verdict::Failure => Some(now),
            Some(_) if self.results.len() == self.rule.probes as usize => None,
            _ => return,
        };
        self.running.clear();
        self.results.clear();
    }

    fn trips(&self, now: Instant) -> bool {
        let newest_first = self.results.iter().rev();
        match self.rule.trigger {
            Trigger::Streak(length) => {
                newest_first.take_while(|(_, failed)| *failed).count() >= length as usize
            }
            Trigger::Rate { rate, window, minimum_calls } => {
                let recent = newest_first.filter(|(ended, _)| now < *ended + window);
                let (calls, failures) =
                    recent.fold((0, 0), |(all, bad), (_, failed)| (all + 1, bad + u32::from(*failed)));
                calls >= minimum_calls && f64::from(failures) >= rate * f64::from(calls)
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Begin,
    End(Index, Verdict),
    /// In whole seconds, which is no finer than a slice of any window tried here.
    Wait(u32),
}

fn configs() -> impl Strategy<Value = CircuitBreaker> {
    let trigger = prop_oneof![
        (1..5_u32).prop_map(|failures| CircuitBreaker::new().consecutive_failures(failures)),
        (select(&[0.25, 0.5, 1.0]), 1..=10_u32, 1..6_u32).prop_map(|(rate, window, calls)| {
            CircuitBreaker::new().failure_rate(rate).window(SECOND * window).minimum_calls(calls)
        }),
    ];
    (trigger, 1..4_u32, 1..4_u32)
        .prop_map(|(config, open, probes)| config.open_for(SECOND * open).half_open_calls(probes))
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let verdict = select(&[Verdict::Success, Verdict::Success, Verdict::Failure, Verdict::Neutral]);
    let step = prop_oneof![
        10 => Just(Step::Begin),
        9 => (any::<Index>(), verdict).prop_map(|(which, verdict)| Step::End(which, verdict)),
        3 => select(&[1, 1, 1, 1, 2, 3, 29]).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 1..250)
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn replay(config: CircuitBreaker, steps: Vec<Step>) {
    let breaker = Breaker::new("test", config).unwrap();
    let mut model = Model {
        rule: config.rule(),
        opened: None,
        running: vec![],
        last_admitted: Instant::now(),
        results: vec![],
    };
    let mut tickets = Vec::new();
    for (call, step) in steps.into_iter().enumerate() {
        match step {
            Step::Begin => {
                let answer = breaker.admit().map(|permit| tickets.push((call, permit)));
                assert_eq!(
                    answer.map_err(|refusal| refusal.retry_after().unwrap()),
                    model.admit(call, Instant::now())
                );
            }
            Step::End(..) if tickets.is_empty() => {}
            Step::End(which, verdict) => {
                let (call, permit) = tickets.remove(which.index(tickets.len()));
                permit.settle(verdict);
                model.settle(call, verdict, Instant::now());
            }
            Step::Wait(seconds) => advance(SECOND * seconds).await,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_breaker_agrees_with_its_model(config in configs(), steps in steps()) {
        replay(config, steps);
    }
}
