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
    pub fn begin(rule: Rule, budget: &'a Budget) -> Self {
        budget.call_began();
        Self { rule, budget, retries: 0, backoff: rule.initial_backoff }
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn succeeded(&self) {
        self.budget.call_succeeded();
    }

    /// The wait before the next attempt, unless the attempts, the time or the budget would run out.
    pub fn next(&mut self, advice: Advice, time_left: Duration) -> Option<Duration> {
        let Rule { max_attempts, initial_backoff, max_backoff, multiplier, jitter, .. } = self.rule;
        let wait = match advice {
            Advice::GiveUp => return None,
            Advice::BackOff => {
                let wait = self.backoff.min(max_backoff);
                self.backoff = scale(wait, multiplier);
                scale(wait, 1.0 + jitter * (2.0 * fastrand::f64() - 1.0))
            }
            Advice::Wait(wait) => {
                self.backoff = initial_backoff;
                self.spread(wait, time_left)
            }
        };
        self.retries += 1;
        (self.retries < max_attempts && wait < time_left && self.budget.pay_for_retry()).then_some(wait)
    }

    /// The wait before asking again after a key that is in flight. Its owner may have died, and then
    /// the lease outlasts any sensible number of attempts. So only the time bounds these.
    pub fn next_in_flight(&mut self, advice: Advice, time_left: Duration) -> Option<Duration> {
        match advice {
            Advice::Wait(wait) if !self.rule.counts_in_flight => {
                Some(self.spread(wait.max(self.rule.initial_backoff), time_left))
                    .filter(|wait| *wait < time_left)
            }
            _ => self.next(advice, time_left),
        }
    }

    /// Never sooner than the server asked, and not all at once with everyone else whom it asked.
    fn spread(&self, wait: Duration, time_left: Duration) -> Duration {
        let extra = scale(wait, self.rule.jitter * fastrand::f64());
        wait.saturating_add(extra.min(time_left.saturating_sub(wait) / 2))
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
