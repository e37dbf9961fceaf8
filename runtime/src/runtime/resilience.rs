//! The builder's settings for rate limits and circuit breakers.

use std::sync::Arc;

use super::RuntimeBuilder;
use crate::pipeline::spec::{Method, Setting};
use crate::policy::{Circuit, CircuitBreaker, RateLimit, RateLimiter};

impl<C: 'static> RuntimeBuilder<C> {
    /// Has `limiter` count every rate limit, in place of this process.
    pub fn rate_limiter(mut self, limiter: impl RateLimiter) -> Self {
        self.config.settings.rate_limiter = Some(Arc::new(limiter));
        self
    }

    /// The limit of each method whose proto sets none. If it names a bucket, they share it.
    pub fn default_rate_limit(mut self, limit: RateLimit) -> Self {
        self.config.settings.defaults.resilience.rate_limit = Setting::On(limit);
        self
    }

    /// Gives each method a breaker like this one. What a method's proto sets still wins.
    pub fn default_circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.config.settings.defaults.resilience.circuit_breaker = Setting::On(breaker);
        self
    }

    /// Overrides a method's rate limit, field by field. `None` switches it off.
    ///
    /// An override sets the rate, so it inherits no burst. It keeps the proto's bucket, but not the
    /// default limit's.
    pub fn rate_limit(self, method: Method, limit: impl Into<Option<RateLimit>>) -> Self {
        self.override_with(method, |own| own.resilience.rate_limit = limit.into().into())
    }

    /// Overrides a method's circuit breaker, field by field. `None` switches it off.
    pub fn circuit_breaker(self, method: Method, breaker: impl Into<Option<CircuitBreaker>>) -> Self {
        self.override_with(method, |own| own.resilience.circuit_breaker = breaker.into().into())
    }

    /// Has `circuit` decide when a method's breaker is open. The breaker's `codes` still say what fails.
    pub fn circuit(self, method: Method, circuit: impl Circuit) -> Self {
        self.override_with(method, |own| own.resilience.circuit = Some(Arc::new(circuit)))
    }
}
