//! Rate limits: how many calls may begin, and when a refused one should come back.
//!
//! | To | Use |
//! |---|---|
//! | Describe a limit, for the runtime's builder or a [`Limiter`] | [`RateLimit`], with an [`Algorithm`] |
//! | Limit any future, such as a call to a provider | [`Limiter`] |
//! | Share the count between replicas | `RedisLimiter` and its `Fallback`, under the feature `redis` |
//! | Decide for yourself | a [`RateLimiter`], which answers a [`LimitRequest`] with an [`Admission`] |
//!
//! Without a [`RateLimiter`], each process keeps its own count, exactly and in bounded memory.
//!
//! ```
//! use std::time::Duration;
//! use onceward::limit::{Algorithm, Limiter, RateLimit};
//!
//! let smooth = RateLimit::new(25, Duration::from_secs(1)).algorithm(Algorithm::LeakyBucket);
//! let limiter = Limiter::new(smooth)?;
//! # Ok::<(), onceward::InvalidSetting>(())
//! ```
//!
//! # The finer points
//!
//! - A refused call is not counted. A stream counts once, when it opens.
//! - A fixed window can admit twice its `requests` across a boundary. A sliding window may refuse for up to 1/63 of `per` longer than it must.
//! - A caller that leaves a leaky bucket's queue does not give its turn back.
//! - A process tells 50,000 busy tenants apart in each bucket. Further tenants share one allowance until there is room.
//! - Methods share a bucket only while their settings are the same. An override that differs splits it, with a warning.
//! - A limit in Redis starts afresh when its settings change. A call whose answer from Redis is lost may be counted twice.

mod bucket;
mod config;
mod counter;
mod custom;
mod limiter;
#[cfg(feature = "redis")]
mod redis;
mod tenants;
#[cfg(test)]
mod tests;

pub(crate) use bucket::{Bucket, Buckets};
pub use config::{Algorithm, RateLimit};
pub use custom::{Admission, LimitRequest, RateLimiter};
pub use limiter::Limiter;
#[cfg(feature = "redis")]
pub use redis::{Fallback, RedisLimiter};
