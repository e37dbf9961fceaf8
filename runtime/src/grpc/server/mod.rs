//! The serving side, and the only place that knows the order of policies:
//!
//! tenant → rate limit → authorize → dedup → circuit breaker → handler
//!
//! [`entry`] does the first three for every method. [`plain`] and [`idempotent`] do the rest.

pub(crate) mod admission;
pub(crate) mod call;
pub(crate) mod decoding;
pub(crate) mod idempotent;
mod observe;
pub(crate) mod plain;
mod stream;
