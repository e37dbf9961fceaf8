//! What a closed circuit remembers of recent calls, and whether that is enough to open it.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::config::Trigger;

/// Calls that end within this fraction of the window share a slice, and leave it with the first.
const SLICES: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct FailureCounter {
    calls: u64,
    failures: u64,
    slices: VecDeque<Slice>,
}

#[derive(Clone, Copy, Debug)]
struct Slice {
    closes: Instant,
    ends: Instant,
    calls: u64,
    failures: u64,
}

impl FailureCounter {
    /// Counts a call, and says whether the trigger is now met.
    pub fn record(&mut self, trigger: Trigger, failed: bool, now: Instant) -> bool {
        let (rate, window, minimum_calls) = match trigger {
            Trigger::Streak(length) => {
                self.failures = if failed { self.failures + 1 } else { 0 };
                return self.failures >= length.into();
            }
            Trigger::Rate { rate, window, minimum_calls } => (rate, window, minimum_calls),
        };
        while let Some(&oldest) = self.slices.front().filter(|slice| slice.ends <= now) {
            self.calls -= oldest.calls;
            self.failures -= oldest.failures;
            self.slices.pop_front();
        }
        let failures = u64::from(failed);
        match self.slices.back_mut() {
            Some(newest) if now < newest.closes => {
                newest.calls += 1;
                newest.failures += failures;
            }
            _ => self.slices.push_back(Slice {
                closes: now + window / SLICES,
                ends: now + window,
                calls: 1,
                failures,
            }),
        }
        self.calls += 1;
        self.failures += failures;
        // Divided, not multiplied: 3 of 30 must meet a rate of 0.1, and 0.1 * 30.0 is more than 3.
        #[expect(clippy::cast_precision_loss, reason = "no window holds 2^53 calls")]
        let share = self.failures as f64 / self.calls as f64;
        self.calls >= minimum_calls.into() && share >= rate
    }

    /// Whether recording a success would change nothing.
    pub fn ignores_success(&self, trigger: Trigger) -> bool {
        matches!(trigger, Trigger::Streak(_)) && self.failures == 0
    }
}
