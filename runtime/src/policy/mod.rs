//! Rate limits, circuit breakers and retries. Each works around any future, and knows nothing of the others.

pub(crate) mod breaker;
pub(crate) mod limit;
pub(crate) mod retry;
