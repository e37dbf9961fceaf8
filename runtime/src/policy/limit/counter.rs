//! Counting calls under each of the four algorithms, each a function of its state and the time.
//!
//! A time is a count of nanoseconds since some origin, and never goes back. All arithmetic is on
//! integers, so a rate such as 3 a second does not drift. A refused call leaves no trace.

use std::{collections::VecDeque, time::Duration};

use super::{Algorithm, config::Rule};

/// A sliding window remembers its calls in at most this many groups.
pub(super) const SLICES: u32 = 64;

/// `Ok` with the wait before an admitted call may begin, or `Err` with when to come back.
pub(super) type Decision = Result<Duration, Duration>;

/// What one limit remembers of one tenant.
#[derive(Clone, Debug)]
pub(super) enum Counter {
    Gcra(Gcra),
    Fixed(Fixed),
    Sliding(Sliding),
}

impl Counter {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => Self::Gcra(Gcra::default()),
            Algorithm::FixedWindow => Self::Fixed(Fixed::default()),
            Algorithm::SlidingWindow => Self::Sliding(Sliding::default()),
        }
    }

    /// Counts a call if the rule admits it with a wait of less than `max_wait`, or with none.
    #[inline]
    pub fn take(&mut self, rule: &Rule, now: u128, max_wait: impl FnOnce() -> Duration) -> Decision {
        match self {
            Self::Gcra(leaky) if rule.algorithm == Algorithm::LeakyBucket => {
                leaky.queue(rule, now, max_wait())
            }
            Self::Gcra(tokens) => tokens.spend(rule, now),
            Self::Fixed(window) => window.take(rule, now),
            Self::Sliding(window) => window.take(rule, now),
        }
    }

    /// Whether a new counter would answer just the same from now on.
    pub fn is_idle(&self, rule: &Rule, now: u128) -> bool {
        match self {
            Self::Gcra(schedule) => schedule.backlog(rule, now) == 0,
            Self::Fixed(window) => window.ends <= now,
            Self::Sliding(window) => window.slices.back().is_none_or(|slice| slice.ends <= now),
        }
    }
}

/// Both buckets, as the generic cell rate algorithm: the time at which the next call would be due
/// if all came evenly spaced. Its unit is a tick of 1/`requests` ns, so that calls are a whole
/// number of ticks apart: as many as `per` has nanoseconds.
#[derive(Clone, Debug, Default)]
pub(super) struct Gcra {
    due: u128,
}

impl Gcra {
    #[inline]
    fn backlog(&self, rule: &Rule, now: u128) -> u128 {
        self.due.saturating_sub(now * u128::from(rule.requests))
    }

    /// Admits a call unless more than `room` calls are ahead of it.
    #[inline]
    fn admit(&mut self, rule: &Rule, now: u128, room: u32) -> Result<(), Duration> {
        let (backlog, spacing) = (self.backlog(rule, now), rule.per.as_nanos());
        let most = spacing * u128::from(room);
        if backlog > most {
            return Err(ticks(rule, backlog - most));
        }
        self.due = now * u128::from(rule.requests) + backlog + spacing;
        Ok(())
    }

    #[inline]
    fn spend(&mut self, rule: &Rule, now: u128) -> Decision {
        self.admit(rule, now, rule.burst - 1).map(|()| Duration::ZERO)
    }

    fn queue(&mut self, rule: &Rule, now: u128, max_wait: Duration) -> Decision {
        let wait = ticks(rule, self.backlog(rule, now));
        if !wait.is_zero() && wait >= max_wait {
            return Err(wait);
        }
        self.admit(rule, now, rule.burst).map(|()| wait)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fixed {
    ends: u128,
    calls: u32,
}

impl Fixed {
    fn take(&mut self, rule: &Rule, now: u128) -> Decision {
        if self.ends <= now {
            *self = Self { ends: now + rule.per.as_nanos(), calls: 0 };
        }
        if self.calls == rule.requests {
            return Err(nanos(self.ends - now));
        }
        self.calls += 1;
        Ok(Duration::ZERO)
    }
}

/// A log of the admitted calls. Those that come close together share a slice and are forgotten with
/// the last of them, so the window errs only towards refusing, by at most 1/63 of its length.
#[derive(Clone, Debug, Default)]
pub(super) struct Sliding {
    slices: VecDeque<Slice>,
    /// When the newest slice stops taking calls.
    closes: u128,
    calls: u32,
}

#[derive(Clone, Copy, Debug)]
struct Slice {
    ends: u128,
    calls: u32,
}

impl Sliding {
    fn take(&mut self, rule: &Rule, now: u128) -> Decision {
        while let Some(&oldest) = self.slices.front() {
            if oldest.ends <= now {
                self.calls -= oldest.calls;
                self.slices.pop_front();
            } else if self.calls == rule.requests {
                return Err(nanos(oldest.ends - now));
            } else {
                break;
            }
        }
        let ends = now + rule.per.as_nanos();
        match self.slices.back_mut() {
            Some(newest) if now < self.closes => *newest = Slice { ends, calls: newest.calls + 1 },
            _ => {
                self.slices.push_back(Slice { ends, calls: 1 });
                self.closes = now + rule.per.as_nanos().div_ceil((SLICES - 1).into());
            }
        }
        self.calls += 1;
        Ok(Duration::ZERO)
    }
}

fn ticks(rule: &Rule, count: u128) -> Duration {
    nanos(count.div_ceil(rule.requests.into()))
}

fn nanos(count: u128) -> Duration {
    Duration::from_nanos(count.try_into().unwrap_or(u64::MAX))
}
