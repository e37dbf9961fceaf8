//! A method's rate limit and circuit breaker: what the proto and the builder say of them, and their state.

use std::sync::Arc;

use tokio::time::Instant;

use super::Hooks;
use super::spec::{MethodSpec, Setting};
use crate::base::{InvalidSetting, Refusal, setters};

use crate::exec::{Deadline, handler::Gate};
use crate::policy::limit::{Bucket, Buckets};
use crate::policy::{Breaker, BreakerGuard, Circuit, CircuitBreaker, PacedBy, RateLimit, Retry};

/// What the proto says of one method. Only clients read `retry`.
pub(crate) struct Spec {
    pub rate_limit: Setting<RateLimit>,
    pub circuit_breaker: Setting<CircuitBreaker>,
    pub retry: Setting<Retry>,
}

impl Spec {
    pub const UNSET: Self =
        Self { rate_limit: Setting::Unset, circuit_breaker: Setting::Unset, retry: Setting::Unset };
}

#[allow(missing_docs, clippy::return_self_not_must_use, reason = "only generated code calls these")]
impl MethodSpec {
    setters! {
        rate_limit(limit: RateLimit) => resilience.rate_limit = Setting::On(limit);
        no_rate_limit() => resilience.rate_limit = Setting::Off;
        circuit_breaker(breaker: CircuitBreaker) => resilience.circuit_breaker = Setting::On(breaker);
        no_circuit_breaker() => resilience.circuit_breaker = Setting::Off;
        retry(retry: Retry) => resilience.retry = Setting::On(retry);
        no_retry() => resilience.retry = Setting::Off;
    }
}

/// What the runtime's builder says of one method, or of all.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub rate_limit: Setting<RateLimit>,
    pub circuit_breaker: Setting<CircuitBreaker>,
    pub circuit: Option<Arc<dyn Circuit>>,
}

impl Settings {
    /// Merges these overrides, the proto and the defaults. A policy that none of them sets is off.
    pub fn merge(self, proto: &Spec, defaults: &Self) -> Self {
        // A default's bucket was chosen for the default's rate, so a method with a limit of its own
        // does not join it.
        let default_limit = match self.rate_limit {
            Setting::On(_) => defaults.rate_limit.value().map(RateLimit::without_bucket),
            Setting::Off | Setting::Unset => defaults.rate_limit.value(),
        };
        let rate_limit = proto.rate_limit.or(default_limit);
        let breaker = proto.circuit_breaker.over(defaults.circuit_breaker.value(), CircuitBreaker::or);
        let breaker = breaker.or_else(|| self.circuit.is_some().then(CircuitBreaker::new));
        Self {
            rate_limit: self.rate_limit.over(rate_limit, RateLimit::or).into(),
            circuit_breaker: self.circuit_breaker.over(breaker, CircuitBreaker::or).into(),
            circuit: self.circuit,
        }
    }

    pub fn check(&self) -> Result<(), InvalidSetting> {
        self.rate_limit.value().map_or(Ok(()), |limit| limit.check())?;
        self.circuit_breaker.value().map_or(Ok(()), |breaker| breaker.check())
    }
}

/// One method's limit and breaker, with their state.
pub(crate) struct Policies {
    bucket: Option<Arc<Bucket>>,
    breaker: Option<Breaker>,
}

impl Policies {
    pub fn new(method: &'static str, merged: Settings, buckets: &Buckets) -> Self {
        let Settings { rate_limit, circuit_breaker, circuit } = merged;
        Self {
            bucket: rate_limit.value().map(|limit| buckets.get(method, limit)),
            breaker: circuit_breaker.value().map(|breaker| Breaker::for_method(method, breaker, circuit)),
        }
    }

    /// Applies the rate limit.
    pub async fn admit(
        &self,
        hooks: &Hooks,
        tenant: Option<&str>,
        started: Instant,
        deadline: &Deadline,
    ) -> Result<(), Refusal> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        if bucket.per_tenant() {
            hooks.require_tenant(tenant)?;
        }
        if bucket.may_wait() {
            deadline.limit(Box::pin(bucket.admit(tenant, started, deadline.earliest()))).await
        } else {
            bucket.admit_now(tenant, started)
        }
    }

    /// The breaker of an idempotent method. Dedup asks it just before the handler runs, so that replays skip it.
    pub fn gate(&self) -> Option<Box<dyn Gate>> {
        self.breaker.clone().map(|breaker| Box::new(breaker) as _)
    }

    /// Asks the breaker of any other method, for a call that came in at `started`.
    pub fn enter_breaker<'a>(
        &'a self,
        hooks: &Hooks,
        started: Instant,
        deadline: &'a Deadline,
        streams_requests: bool,
    ) -> Result<BreakerGuard<'a>, Refusal> {
        // The clock is read again only if time can have passed.
        let may_have_waited =
            hooks.authorize.is_some() || self.bucket.as_ref().is_some_and(|bucket| bucket.may_wait());
        let paced_by = match (streams_requests, may_have_waited) {
            (true, _) => PacedBy::Caller,
            (false, true) => PacedBy::Handler(Instant::now()),
            (false, false) => PacedBy::Handler(started),
        };
        BreakerGuard::begin(self.breaker.as_ref(), deadline, paced_by)
    }
}
