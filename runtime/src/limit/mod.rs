//! Rate limits: how many calls may begin, and when a refused one should come back.
//!
//! A [`Bucket`] holds one limit. It keeps its own count, exactly and in bounded memory, or asks a
//! [`RateLimiter`], which can share the count between processes.

mod bucket;
mod config;
mod limiter;
mod meter;
mod shared;
mod tenants;

pub(crate) use bucket::{Bucket, Buckets};
pub use config::{Algorithm, RateLimit};
pub use limiter::Limiter;
pub use shared::{Admission, LimitRequest, RateLimiter};
