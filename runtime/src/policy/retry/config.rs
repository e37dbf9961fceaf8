//! A retry policy's settings as the user gives them, and as a [`Rule`], with the defaults filled in.

use std::time::Duration;

use tonic::Code;

use crate::base::{CodeSet, InvalidSetting, defaults, setters};

/// How often to try a call, and how long to wait in between.
///
/// ```
/// # use std::time::Duration;
/// let every_second = onceward::retry::Retry::new().initial_backoff(Duration::from_secs(1)).multiplier(1.0);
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

    setters! {
        /// The most attempts, the first included. The default is 5, beside those of a generated client
        /// that meet `IN_FLIGHT`.
        max_attempts(attempts: u32) => max_attempts = Some(attempts);
        /// The wait before the second attempt. The default is 100 ms.
        initial_backoff(wait: Duration) => initial_backoff = Some(wait);
        /// The longest wait, before jitter. The default is 5 s.
        max_backoff(wait: Duration) => max_backoff = Some(wait);
        /// How much longer each wait is than the last. The default is 2; 1 is a fixed interval.
        multiplier(multiplier: f64) => multiplier = Some(multiplier);
        /// The share, from 0 to 1, by which a wait is made longer or shorter at random. The default is 0.2.
        jitter(jitter: f64) => jitter = Some(jitter);
        /// How long one attempt may take. By default, all the time that is left.
        attempt_timeout(timeout: Duration) => attempt_timeout = Some(timeout);
        /// The codes that are worth a retry. The default is `UNAVAILABLE`. Broken connections, attempt
        /// timeouts and refusals that give a wait are worth one whatever their code.
        codes(codes: &[Code]) => codes = Some(CodeSet::of(codes));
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
        let Rule { max_attempts, initial_backoff, max_backoff, multiplier, jitter, codes, .. } = self.rule();
        InvalidSetting::unless(max_attempts > 0, "retry.max_attempts", "be at least 1")?;
        InvalidSetting::check_duration("retry.initial_backoff", initial_backoff)?;
        InvalidSetting::check_duration("retry.max_backoff", max_backoff)?;
        let rule = format!("be at most `max_backoff`, which is {max_backoff:?}");
        InvalidSetting::unless(initial_backoff <= max_backoff, "retry.initial_backoff", &rule)?;
        let grows = (1.0..f64::INFINITY).contains(&multiplier);
        InvalidSetting::unless(grows, "retry.multiplier", "be a finite number, at least 1")?;
        InvalidSetting::unless((0.0..=1.0).contains(&jitter), "retry.jitter", "be between 0 and 1")?;
        InvalidSetting::check_duration("retry.attempt_timeout", self.attempt_timeout)?;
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
    pub max_attempts: u32,
    /// Whether an attempt that meets `IN_FLIGHT` is one of those. It is if the user chose the number.
    pub counts_in_flight: bool,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub multiplier: f64,
    pub jitter: f64,
    pub attempt_timeout: Option<Duration>,
    pub codes: CodeSet,
}
