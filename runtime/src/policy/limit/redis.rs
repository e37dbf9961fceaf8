//! Rate limits that replicas share through Redis or Valkey.
//!
//! Each call is one script, so it is one round trip, atomic, and timed by the server's clock alone.
//! A limit lasts as long as Redis remembers it: after a restart that loses data, it starts afresh.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use redis::{Script, ScriptInvocation};

use super::{Admission, Algorithm, LimitRequest, RateLimiter, counter::SLICES};
use crate::base::{InvalidSetting, MAX_DURATION};
use crate::store::redis::client;
use crate::store::redis::client::RedisClient;
use crate::store::redis::target::{Target, from_clients};

pub(super) const SOURCE: &str = include_str!("redis.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// The longest span that the script is given, in microseconds: a century, which it can add to the
/// present without rounding.
const MAX_SPAN: u128 = 10 * MAX_DURATION.as_micros();

/// What happens to a call when Redis cannot be asked in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// Each process applies the whole limit by itself.
    #[default]
    LocalLimit,
    /// The call is admitted.
    Allow,
    /// The call is refused with `RATE_LIMITED`, and told to wait a second.
    Refuse,
}

/// A [`RateLimiter`] that keeps every count in Redis, so that all replicas admit one limit between
/// them. It connects on first use, and again whenever it has to. Clones share the connection.
///
/// ```
/// # use std::time::Duration;
/// # use onceward::limit::{Fallback, RedisLimiter};
/// let limiter = RedisLimiter::new("redis://127.0.0.1")?
///     .timeout(Duration::from_millis(50))?
///     .fallback(Fallback::Refuse);
/// # Ok::<_, onceward::InvalidSetting>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisLimiter {
    client: Arc<RedisClient>,
    prefix: String,
    timeout: Duration,
    fallback: Fallback,
}

impl RedisLimiter {
    /// A limiter on the server at `url`. For more control, or for Sentinel or Cluster, convert one
    /// of the redis crate's clients instead.
    ///
    /// # Errors
    /// If `url` is not a Redis URL.
    pub fn new(url: &str) -> Result<Self, InvalidSetting> {
        client::open(url).map(Self::from)
    }

    /// What every key starts with. The default is `onceward:`. Deployments that share a server but
    /// not their limits need different ones.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The longest that a call waits for Redis before the fallback decides. The default is 100 ms.
    ///
    /// # Errors
    /// If it is under 1 ms or over 10 years.
    pub fn timeout(self, timeout: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::check_duration("timeout", timeout)?;
        Ok(Self { timeout, ..self })
    }

    /// What happens to a call when Redis is slow or down. By default the local limit applies.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    fn on_target(target: Target) -> Self {
        Self {
            client: Arc::new(RedisClient::new(target, "limiter")),
            prefix: client::PREFIX.to_owned(),
            timeout: Duration::from_millis(100),
            fallback: Fallback::default(),
        }
    }
}

from_clients!(RedisLimiter);

#[async_trait]
impl RateLimiter for RedisLimiter {
    async fn admit(&self, request: LimitRequest<'_>) -> Admission {
        match self.client.run(&invocation(&SCRIPT, &self.prefix, &request), self.timeout).await {
            Ok((true, 0)) => Admission::Admit,
            Ok((true, wait)) => Admission::AdmitAfter(Duration::from_micros(wait)),
            Ok((false, wait)) => Admission::Refuse(Duration::from_micros(wait)),
            Err(_) => match self.fallback {
                Fallback::LocalLimit => Admission::DecideLocally,
                Fallback::Allow => Admission::Admit,
                Fallback::Refuse => Admission::Refuse(Duration::from_secs(1)),
            },
        }
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("fallback", &self.fallback)
            .finish_non_exhaustive()
    }
}

pub(super) fn invocation<'a>(
    script: &'a Script,
    prefix: &str,
    request: &LimitRequest<'_>,
) -> ScriptInvocation<'a> {
    let &LimitRequest { bucket, tenant, algorithm, requests, per, burst, max_wait } = request;
    let name = match algorithm {
        Algorithm::TokenBucket => "token",
        Algorithm::LeakyBucket => "leaky",
        Algorithm::FixedWindow => "fixed",
        Algorithm::SlidingWindow => "sliding",
    };
    let per = per.as_nanos().div_ceil(1000);

    // The settings are in the key, so replicas that disagree on them in a deploy do not misread each
    // other's state. The bucket's length is, so no tenant's name can pass for part of another key.
    let mut key = format!("{prefix}limit:{name}:{requests}:{per}:{burst}:{}:{bucket}", bucket.len());
    if let Some(tenant) = tenant {
        key.extend([":", tenant]);
    }

    let mut invocation = script.key(key);
    invocation.arg((name, requests, per));
    let span = |calls: u32| {
        let (ticks, requests) = (per * u128::from(calls), u128::from(requests));
        (MAX_SPAN.min(ticks / requests), ticks % requests)
    };
    let max_wait = max_wait.map_or(MAX_SPAN, |wait| wait.as_micros().min(MAX_SPAN));
    match algorithm {
        Algorithm::TokenBucket => invocation.arg((span(1), span(burst - 1))),
        Algorithm::LeakyBucket => invocation.arg((span(1), span(burst), max_wait)),
        Algorithm::SlidingWindow => invocation.arg(per.div_ceil((SLICES - 1).into())),
        Algorithm::FixedWindow => &mut invocation,
    };
    invocation
}
