//! One limit with its count, and the table through which a runtime's methods share such buckets.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::config::Rule;
use super::counter::Decision;
use super::tenants::Tenants;
use super::{Admission, Algorithm, LimitRequest, RateLimit, RateLimiter, tenants};
use crate::base::{Reason, Refusal, lock};

/// The buckets of one runtime.
pub(crate) struct Buckets {
    custom: Option<Arc<dyn RateLimiter>>,
    all: Mutex<Vec<Arc<Bucket>>>,
}

impl Buckets {
    pub fn new(custom: Option<Arc<dyn RateLimiter>>) -> Self {
        Self { custom, all: Mutex::default() }
    }

    /// The bucket that a checked `limit` names, or else the method's own.
    pub fn get(&self, method: &'static str, limit: RateLimit) -> Arc<Bucket> {
        let (name, rule) = (limit.bucket.unwrap_or(method), limit.rule());
        let mut all = lock(&self.all);
        if let Some(bucket) = all.iter().find(|bucket| bucket.name == name && bucket.rule == rule) {
            return bucket.clone();
        }
        if all.iter().any(|bucket| bucket.name == name) {
            tracing::warn!(
                method,
                bucket = name,
                "methods give one bucket different limits, so they do not share it"
            );
        }
        let bucket = Arc::new(Bucket::new(name, rule, self.custom.clone()));
        all.push(bucket.clone());
        bucket
    }
}

pub(crate) struct Bucket {
    pub(super) name: &'static str,
    pub(super) rule: Rule,
    custom: Option<Arc<dyn RateLimiter>>,
    origin: Instant,
    hasher: RandomState,
    count: Mutex<Count>,
}

struct Count {
    /// Calls read the clock before they take the lock, so their times can arrive out of order.
    latest: u128,
    tenants: Tenants,
}

impl Bucket {
    pub(super) fn new(name: &'static str, rule: Rule, custom: Option<Arc<dyn RateLimiter>>) -> Self {
        let count = Mutex::new(Count { latest: 0, tenants: Tenants::new(&rule, tenants::CAPACITY) });
        Self { name, rule, custom, origin: Instant::now(), hasher: RandomState::new(), count }
    }

    pub fn per_tenant(&self) -> bool {
        self.rule.per_tenant
    }

    /// Whether admission can take time. If not, [`admit_now`](Self::admit_now) does the same.
    pub fn may_wait(&self) -> bool {
        self.custom.is_some() || self.rule.algorithm == Algorithm::LeakyBucket
    }

    #[inline]
    pub fn admit_now(&self, tenant: Option<&str>, now: Instant) -> Result<(), Refusal> {
        self.take(tenant.filter(|_| self.rule.per_tenant), now, None).map(drop).map_err(refusal)
    }

    /// Counts a call and waits for its turn. A call that is dropped while it waits stays counted.
    #[inline]
    pub async fn admit(
        &self,
        tenant: Option<&str>,
        now: Instant,
        deadline: Option<Instant>,
    ) -> Result<(), Refusal> {
        let tenant = tenant.filter(|_| self.rule.per_tenant);
        let decision = match &self.custom {
            None => self.take(tenant, now, deadline),
            Some(custom) => self.ask(&**custom, tenant, now, deadline).await,
        };
        match decision {
            Ok(Duration::ZERO) => {}
            Ok(wait) => sleep(wait).await,
            Err(wait) => return Err(refusal(wait)),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take(&self, tenant: Option<&str>, now: Instant, deadline: Option<Instant>) -> Decision {
        let tenant = self.rule.per_tenant.then(|| self.hasher.hash_one(tenant));
        let since_origin = (now - self.origin).as_nanos();
        let count = &mut *lock(&self.count);
        count.latest = count.latest.max(since_origin);
        let max_wait = || deadline.map_or(Duration::MAX, |deadline| deadline - now);
        count.tenants.counter(tenant, &self.rule, count.latest).take(&self.rule, count.latest, max_wait)
    }

    async fn ask(
        &self,
        custom: &dyn RateLimiter,
        tenant: Option<&str>,
        now: Instant,
        deadline: Option<Instant>,
    ) -> Decision {
        let Rule { algorithm, requests, per, burst, .. } = self.rule;
        let max_wait = deadline.map(|deadline| deadline - now);
        let request = LimitRequest { bucket: self.name, tenant, algorithm, requests, per, burst, max_wait };
        match custom.admit(request).await {
            Admission::Admit | Admission::AdmitAfter(Duration::ZERO) => Ok(Duration::ZERO),
            Admission::AdmitAfter(wait) if deadline.is_none_or(|end| wait < end - Instant::now()) => Ok(wait),
            Admission::AdmitAfter(wait) | Admission::Refuse(wait) => Err(wait),
            Admission::DecideLocally => self.take(tenant, Instant::now(), deadline),
        }
    }
}

fn refusal(wait: Duration) -> Refusal {
    Refusal::new(Reason::RateLimited, "too many calls").with_wait(wait)
}
