//! A retry policy as it is written, and the rule that it comes to once the defaults are in.

use std::time::Duration;

use tonic::Code;

use crate::base::{CodeSet, InvalidSetting, defaults};

/// How often to try a call, and how long to wait in between.
///
/// ```
/// # use std::time::Duration;
/// let every_second = onceward::Retry::new().initial_backoff(Duration::from_secs(1)).multiplier(1.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Retry {
    max_attempts: Option<u32>,
    initial_backoff: Option<Duration>,
    max_backoff: Option<Duration>,
    multiplier: Option<f64>,
    jitter: Option<f64>,
    attempt_timeout: Option<Duration>,
    codes: Option<CodeSet>,
}

impl Retry {
    /// 5 attempts, with waits that double from 100 ms to at most 5 s, give or take 20%.
    pub const fn new() -> Self {
        Self {
            max_attempts: None,
            initial_backoff: None,
            max_backoff: None,
            multiplier: None,
            jitter: None,
            attempt_timeout: None,
            codes: None,
        }
    }

    /// The most attempts, the first included. The default is 5, beside those of a generated client
    /// that meet `IN_FLIGHT`.
    pub const fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    /// The wait before the second attempt. The default is 100 ms.
    pub const fn initial_backoff(self, wait: Duration) -> Self {
        Self { initial_backoff: Some(wait), ..self }
    }

    /// The longest wait, before jitter. The default is 5 s.
    pub const fn max_backoff(self, wait: Duration) -> Self {
        Self { max_backoff: Some(wait), ..self }
    }

    /// How much longer each wait is than the last. The default is 2; 1 is a fixed interval.
    pub const fn multiplier(self, multiplier: f64) -> Self {
        Self { multiplier: Some(multiplier), ..self }
    }

    /// The share, from 0 to 1, by which a wait is made longer or shorter at random. The default is 0.2.
    pub const fn jitter(self, jitter: f64) -> Self {
        Self { jitter: Some(jitter), ..self }
    }

    /// How long one attempt may take. By default, all the time that is left.
    pub const fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: Some(timeout), ..self }
    }

    /// The codes that are worth a retry. The default is `UNAVAILABLE`. Broken connections, attempt
    /// timeouts and refusals that give a wait are worth one whatever their code.
    pub const fn codes(self, codes: &[Code]) -> Self {
        Self { codes: Some(CodeSet::of(codes)), ..self }
    }

    /// Fills in what is unset.
    pub(crate) fn or(self, inherited: Self) -> Self {
        Self {
            max_attempts: self.max_attempts.or(inherited.max_attempts),
            initial_backoff: self.initial_backoff.or(inherited.initial_backoff),
            max_backoff: self.max_backoff.or(inherited.max_backoff),
            multiplier: self.multiplier.or(inherited.multiplier),
            jitter: self.jitter.or(inherited.jitter),
            attempt_timeout: self.attempt_timeout.or(inherited.attempt_timeout),
            codes: self.codes.or(inherited.codes),
        }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        let Rule {
            max_attempts,
            initial_backoff,
            max_backoff,
            multiplier,
            jitter,
            attempt_timeout,
            codes,
            ..
        } = self.rule();
        InvalidSetting::unless(max_attempts > 0, "retry.max_attempts", "be at least 1")?;
        InvalidSetting::check_duration("retry.initial_backoff", initial_backoff)?;
        InvalidSetting::check_duration("retry.max_backoff", max_backoff)?;
        let rule = format!("be at most `max_backoff`, which is {max_backoff:?}");
        InvalidSetting::unless(initial_backoff <= max_backoff, "retry.initial_backoff", &rule)?;
        let grows = (1.0..f64::INFINITY).contains(&multiplier);
        InvalidSetting::unless(grows, "retry.multiplier", "be a finite number, at least 1")?;
        InvalidSetting::unless((0.0..=1.0).contains(&jitter), "retry.jitter", "be between 0 and 1")?;
        attempt_timeout
            .map_or(Ok(()), |timeout| InvalidSetting::check_duration("retry.attempt_timeout", timeout))?;
        codes.check("retry.codes")
    }

    pub(crate) fn rule(&self) -> Rule {
        Rule {
            max_attempts: self.max_attempts.unwrap_or(defaults::MAX_ATTEMPTS),
            counts_in_flight: self.max_attempts.is_some(),
            initial_backoff: self.initial_backoff.unwrap_or(defaults::INITIAL_BACKOFF),
            max_backoff: self.max_backoff.unwrap_or(defaults::MAX_BACKOFF),
            multiplier: self.multiplier.unwrap_or(defaults::MULTIPLIER),
            jitter: self.jitter.unwrap_or(defaults::JITTER),
            attempt_timeout: self.attempt_timeout,
            codes: self.codes.unwrap_or(CodeSet::of(&[Code::Unavailable])),
        }
    }
}

/// A policy with nothing left unset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) max_attempts: u32,
    /// Whether an attempt that meets `IN_FLIGHT` is one of those. It is if the user chose the number.
    pub(crate) counts_in_flight: bool,
    pub(crate) initial_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) multiplier: f64,
    pub(crate) jitter: f64,
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) codes: CodeSet,
}
