//! The waits between one call's attempts, which follow gRPC's own retry design.

use std::time::Duration;

use super::{Budget, Rule};

/// What a failure says about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advice {
    GiveUp,
    BackOff,
    /// The server has said when to come back.
    Wait(Duration),
}

pub(crate) struct Schedule<'a> {
    rule: Rule,
    budget: &'a Budget,
    retries: u32,
    backoff: Duration,
}

impl<'a> Schedule<'a> {
    pub(crate) fn begin(rule: Rule, budget: &'a Budget) -> Self {
        budget.call_began();
        Self { rule, budget, retries: 0, backoff: rule.initial_backoff }
    }

    pub(crate) fn rule(&self) -> &Rule {
        &self.rule
    }

    pub(crate) fn succeeded(&self) {
        self.budget.call_succeeded();
    }

    /// The wait before the next attempt, unless the attempts, the time or the budget would run out.
    pub(crate) fn next(&mut self, advice: Advice, time_left: Duration) -> Option<Duration> {
        let Rule { max_attempts, initial_backoff, max_backoff, multiplier, jitter, .. } = self.rule;
        let wait = match advice {
            Advice::GiveUp => return None,
            Advice::BackOff => {
                let wait = self.backoff.min(max_backoff);
                self.backoff = scale(wait, multiplier);
                scale(wait, 1.0 + jitter * (2.0 * fastrand::f64() - 1.0))
            }
            // Never sooner than asked, and not all at once with everyone else who was asked.
            Advice::Wait(wait) => {
                self.backoff = initial_backoff;
                let spread = scale(wait, jitter * fastrand::f64()).min(time_left.saturating_sub(wait) / 2);
                wait.saturating_add(spread)
            }
        };
        self.retries += 1;
        (self.retries < max_attempts && wait < time_left && self.budget.pay_for_retry()).then_some(wait)
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
