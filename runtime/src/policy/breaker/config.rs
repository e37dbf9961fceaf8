//! A circuit breaker's settings as the user gives them, and as a [`Rule`], with the defaults filled in.

use std::time::Duration;

use tonic::Code;

use crate::base::{CodeSet, InvalidSetting, defaults, setters};

const SERVER_FAULTS: CodeSet =
    CodeSet::of(&[Code::Unknown, Code::Internal, Code::Unavailable, Code::DataLoss, Code::DeadlineExceeded]);

/// When to stop calling something that keeps failing, and how to try it again.
///
/// ```
/// # use std::time::Duration;
/// let breaker = onceward::breaker::CircuitBreaker::new().failure_rate(0.5).open_for(Duration::from_secs(5));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct CircuitBreaker {
    consecutive_failures: Option<u32>,
    failure_rate: Option<f64>,
    window: Option<Duration>,
    minimum_calls: Option<u32>,
    open_for: Option<Duration>,
    half_open_calls: Option<u32>,
    codes: Option<CodeSet>,
}

impl CircuitBreaker {
    /// Opens for 10 s after 5 failures in a row.
    pub const fn new() -> Self {
        Self {
            consecutive_failures: None,
            failure_rate: None,
            window: None,
            minimum_calls: None,
            open_for: None,
            half_open_calls: None,
            codes: None,
        }
    }

    setters! {
        /// Opens after this many failures with no success between them.
        consecutive_failures(failures: u32) => consecutive_failures = Some(failures);
        /// Opens instead when at least this share of the recent calls failed: above 0 and at most 1.
        failure_rate(rate: f64) => failure_rate = Some(rate);
        /// How far back the failure rate looks. The default is 30 s.
        window(window: Duration) => window = Some(window);
        /// How many calls the window must hold before its failure rate counts. The default is 20.
        minimum_calls(calls: u32) => minimum_calls = Some(calls);
        /// How long every call is refused once it opens. The default is 10 s.
        open_for(duration: Duration) => open_for = Some(duration);
        /// How many calls are then let through, all of which must succeed to close it. The default is 1.
        half_open_calls(calls: u32) => half_open_calls = Some(calls);
        /// The codes that are failures. The default is `UNKNOWN`, `INTERNAL`, `UNAVAILABLE`, `DATA_LOSS`
        /// and `DEADLINE_EXCEEDED`.
        codes(codes: &[Code]) => codes = Some(CodeSet::of(codes));
    }

    /// Fills in what is unset. A layer that sets one trigger inherits nothing of the other.
    pub(crate) fn or(self, inherited: Self) -> Self {
        let streak = if self.failure_rate.is_some() { Self::new() } else { inherited };
        let rate = if self.consecutive_failures.is_some() { Self::new() } else { inherited };
        Self {
            consecutive_failures: self.consecutive_failures.or(streak.consecutive_failures),
            failure_rate: self.failure_rate.or(rate.failure_rate),
            window: self.window.or(rate.window),
            minimum_calls: self.minimum_calls.or(rate.minimum_calls),
            open_for: self.open_for.or(inherited.open_for),
            half_open_calls: self.half_open_calls.or(inherited.half_open_calls),
            codes: self.codes.or(inherited.codes),
        }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        for (option, count) in [
            ("circuit_breaker.consecutive_failures", self.consecutive_failures),
            ("circuit_breaker.minimum_calls", self.minimum_calls),
            ("circuit_breaker.half_open_calls", self.half_open_calls),
        ] {
            InvalidSetting::unless(count != Some(0), option, "be at least 1")?;
        }
        InvalidSetting::check_duration("circuit_breaker.window", self.window)?;
        InvalidSetting::check_duration("circuit_breaker.open_for", self.open_for)?;
        let option = "circuit_breaker.failure_rate";
        if let Some(rate) = self.failure_rate {
            InvalidSetting::unless(rate > 0.0 && rate <= 1.0, option, "be above 0 and at most 1")?;
            let alone = self.consecutive_failures.is_none();
            InvalidSetting::unless(alone, option, "not be set together with `consecutive_failures`")?;
        } else {
            let unused = self.window.is_none() && self.minimum_calls.is_none();
            let rule = "be set for `window` or `minimum_calls` to have an effect";
            InvalidSetting::unless(unused, option, rule)?;
        }
        InvalidSetting::unless(!self.failures().is_empty(), "circuit_breaker.codes", "not be empty")?;
        self.failures().check("circuit_breaker.codes")
    }

    pub(super) fn failures(&self) -> CodeSet {
        self.codes.unwrap_or(SERVER_FAULTS)
    }

    pub(super) fn rule(&self) -> Rule {
        let trigger = match self.failure_rate {
            None => Trigger::Streak(self.consecutive_failures.unwrap_or(defaults::CONSECUTIVE_FAILURES)),
            Some(rate) => Trigger::Rate {
                rate,
                window: self.window.unwrap_or(defaults::FAILURE_WINDOW),
                minimum_calls: self.minimum_calls.unwrap_or(defaults::MINIMUM_CALLS),
            },
        };
        Rule {
            trigger,
            open_for: self.open_for.unwrap_or(defaults::OPEN_FOR),
            probes: self.half_open_calls.unwrap_or(defaults::HALF_OPEN_CALLS),
        }
    }
}

/// A checked breaker with nothing left unset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rule {
    pub trigger: Trigger,
    pub open_for: Duration,
    pub probes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trigger {
    Streak(u32),
    Rate { rate: f64, window: Duration, minimum_calls: u32 },
}
