//! A rate limit on its own, for work that is not an incoming call.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Bucket, RateLimit, RateLimiter};
use crate::base::{InvalidSetting, Refusal};

/// A rate limit to put before any future. Clones share their count.
///
/// ```
/// # use std::time::Duration;
/// # use onceward::limit::{Limiter, RateLimit};
/// # use onceward::Reason;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let emails = Limiter::new(RateLimit::new(1, Duration::from_secs(60)))?;
/// assert_eq!(emails.run(async { "sent" }).await?, "sent");
/// assert_eq!(emails.run(async { "sent" }).await.unwrap_err().reason(), Reason::RateLimited);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Bucket>);

impl Limiter {
    /// A limit that this process counts by itself.
    ///
    /// # Errors
    /// If the limit makes no sense, such as a rate of zero.
    pub fn new(limit: RateLimit) -> Result<Self, InvalidSetting> {
        Self::build(limit, None)
    }

    /// A limit that `limiter` counts, under the name that [`RateLimit::bucket`] gives it.
    ///
    /// # Errors
    /// If the limit makes no sense, or names no bucket.
    pub fn shared(limit: RateLimit, limiter: impl RateLimiter) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(limit.bucket.is_some(), "rate_limit.bucket", "name a limit that is shared")?;
        Self::build(limit, Some(Arc::new(limiter)))
    }

    fn build(limit: RateLimit, custom: Option<Arc<dyn RateLimiter>>) -> Result<Self, InvalidSetting> {
        limit.check()?;
        Ok(Self(Arc::new(Bucket::new(limit.bucket.unwrap_or_default(), limit.rule(), custom))))
    }

    /// Runs `work` when its turn comes.
    ///
    /// # Errors
    /// `RATE_LIMITED`, with the time to wait. `work` has not been polled.
    pub async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output, Refusal> {
        self.admit(None, None).await?;
        Ok(work.await)
    }

    /// Counts one piece of work and returns when its turn comes, which under a leaky bucket is
    /// within `max_wait`. `tenant` matters to a limit that is per tenant.
    ///
    /// # Errors
    /// `RATE_LIMITED`, with the time to wait.
    pub async fn admit(&self, tenant: Option<&str>, max_wait: Option<Duration>) -> Result<(), Refusal> {
        let now = Instant::now();
        self.0.admit(tenant, now, max_wait.and_then(|wait| now.checked_add(wait))).await
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.0.rule).finish()
    }
}
