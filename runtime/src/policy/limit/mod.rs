//! Rate limits: how many calls may begin, and when a refused one should come back.
//!
//! A [`Bucket`] holds one limit. It keeps its own count, exactly and in bounded memory, or asks a
//! [`RateLimiter`], which can share the count between processes.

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
