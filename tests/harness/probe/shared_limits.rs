//! Rate limits that probe servers share through Redis.

use std::time::Duration;

use onceward::Method;
use onceward::limit::{Algorithm, RateLimit, RedisLimiter};

use super::{Builder, Probe};
use crate::MAX_WAIT;

/// How many calls a tenant may make in a month, so that no test earns one back.
pub const REQUESTS: u32 = 30;

/// The methods that are limited, and how.
pub const METHODS: [(Method, Algorithm); 4] = [
    (crate::RESERVE, Algorithm::TokenBucket),
    (crate::RESERVE_WAITING, Algorithm::LeakyBucket),
    (crate::RESERVE_BRIEF, Algorithm::FixedWindow),
    (crate::BEST_EFFORT, Algorithm::SlidingWindow),
];

impl Probe {
    /// Limits each of [`METHODS`] to [`REQUESTS`] for each tenant, as counted by the Redis at `url`.
    pub fn shared_limits(self, url: &str) -> Self {
        self.set(|settings| settings.limiter_url = Some(url.to_owned()))
    }
}

pub(super) fn apply(builder: Builder, url: &str) -> Builder {
    // A busy machine must not pass for an outage.
    let limiter = RedisLimiter::new(url).and_then(|limiter| limiter.timeout(MAX_WAIT));
    let limit = RateLimit::new(REQUESTS, Duration::from_secs(30 * 24 * 3600)).per_tenant(true);
    METHODS
        .into_iter()
        .fold(builder.rate_limiter(limiter.expect("the URL is valid")), |builder, (method, how)| {
            builder.rate_limit(method, limit.algorithm(how))
        })
}
