//! Rate limits, circuit breakers and retries. Each works around any future, and knows nothing of the others.

mod breaker;
pub(crate) mod limit;
pub(crate) mod retry;

pub use self::breaker::{Breaker, Circuit, CircuitBreaker, Verdict};
pub(crate) use self::breaker::{BreakerGuard, PacedBy};
pub use self::limit::{Admission, Algorithm, LimitRequest, Limiter, RateLimit, RateLimiter};
pub use self::retry::{Retrier, Retry, RetryError};
