//! A rate limit's settings as the user gives them, and as a [`Rule`], with the defaults filled in.

use std::time::Duration;

use crate::base::{InvalidSetting, setters};

/// How a rate limit spreads its calls over time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Admits up to `burst` calls at once, and earns them back at a steady rate.
    #[default]
    TokenBucket,
    /// Lets calls through evenly spaced. Up to `burst` wait their turn; one whose turn would come
    /// after its deadline is refused at once.
    LeakyBucket,
    /// Admits `requests` calls in a window that opens with the first of them.
    FixedWindow,
    /// Admits at most `requests` calls in any span of `per`.
    SlidingWindow,
}

impl Algorithm {
    const fn has_burst(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

/// A limit on how often calls may begin.
///
/// ```
/// # use std::time::Duration;
/// let limit = onceward::limit::RateLimit::new(100, Duration::from_secs(1)).burst(20).per_tenant(true);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RateLimit {
    requests: u32,
    per: Duration,
    burst: Option<u32>,
    algorithm: Option<Algorithm>,
    per_tenant: Option<bool>,
    pub(super) bucket: Option<&'static str>,
}

impl RateLimit {
    /// `requests` calls in each `per`.
    pub const fn new(requests: u32, per: Duration) -> Self {
        Self { requests, per, burst: None, algorithm: None, per_tenant: None, bucket: None }
    }

    setters! {
        /// The size of a token bucket, or the length of a leaky bucket's queue. The default is
        /// `requests`, and never an inherited burst. The windows have none.
        burst(burst: u32) => burst = Some(burst);
        /// The default is a token bucket.
        algorithm(algorithm: Algorithm) => algorithm = Some(algorithm);
        /// Whether each tenant has the whole limit to itself. By default they share it.
        per_tenant(per_tenant: bool) => per_tenant = Some(per_tenant);
        /// Shares the limit among the methods that give the same name and the same settings. By default
        /// each method has its own.
        bucket(name: &'static str) => bucket = Some(name);
    }

    /// Fills in what is unset, except the burst, which was chosen for the inherited rate. Under a burst
    /// of 500, a limit of 5 a minute would admit 500 at once.
    pub(crate) fn or(self, inherited: Self) -> Self {
        Self {
            algorithm: self.algorithm.or(inherited.algorithm),
            per_tenant: self.per_tenant.or(inherited.per_tenant),
            bucket: self.bucket.or(inherited.bucket),
            ..self
        }
    }

    /// What a method with a rate of its own can still take from the runtime's default.
    pub(crate) fn without_bucket(self) -> Self {
        Self { bucket: None, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(self.requests > 0, "rate_limit.requests", "be at least 1")?;
        InvalidSetting::check_duration("rate_limit.per", self.per)?;
        InvalidSetting::unless(self.burst != Some(0), "rate_limit.burst", "be at least 1")?;
        let fits = self.burst.is_none() || self.algorithm.unwrap_or_default().has_burst();
        InvalidSetting::unless(fits, "rate_limit.burst", "not be set for a fixed or sliding window")?;
        InvalidSetting::unless(self.bucket != Some(""), "rate_limit.bucket", "not be empty")
    }

    pub(super) fn rule(&self) -> Rule {
        let algorithm = self.algorithm.unwrap_or_default();
        Rule {
            algorithm,
            requests: self.requests,
            per: self.per,
            burst: self.burst.filter(|_| algorithm.has_burst()).unwrap_or(self.requests),
            per_tenant: self.per_tenant.unwrap_or(false),
        }
    }
}

/// A checked limit with nothing left unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub algorithm: Algorithm,
    pub requests: u32,
    pub per: Duration,
    pub burst: u32,
    pub per_tenant: bool,
}
