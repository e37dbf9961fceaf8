//! The policies that apply to each method. The builder's overrides win over the proto, and that over defaults.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[cfg(feature = "resilience")]
use super::resilience::{self, Policies};
use super::spec::{Method, ServiceSpec, Setting};
use crate::base::{InvalidSetting, MAX_DURATION, defaults};
use crate::dedup::{Mode, Operation, Options};
use crate::format::fingerprint::{Fingerprinter, Rules, Schema};
#[cfg(feature = "resilience")]
use crate::policy::limit::{Buckets, RateLimiter};

/// What the runtime's builder says of one method, or of all.
#[derive(Clone, Default)]
pub(crate) struct MethodSettings {
    pub timeout: Setting<Duration>,
    pub ttl: Option<Duration>,
    pub lease: Option<Duration>,
    #[cfg(feature = "resilience")]
    pub resilience: resilience::Settings,
}

#[derive(Default)]
pub(crate) struct Settings {
    pub defaults: MethodSettings,
    pub overrides: HashMap<Method, MethodSettings>,
    #[cfg(feature = "resilience")]
    pub rate_limiter: Option<Arc<dyn RateLimiter>>,
    pub retention: Option<Duration>,
    #[cfg(feature = "recovery")]
    pub max_resumes: Option<usize>,
}

impl Settings {
    /// Merges the overrides, the proto and the defaults. A policy that none of them sets is off.
    fn merge(&self, method: Method) -> MethodSettings {
        let (spec, defaults) = (method.spec(), &self.defaults);
        let overrides = self.overrides.get(&method).cloned().unwrap_or_default();

        let timeout = defaults.timeout.or(Some(defaults::TIMEOUT));
        let timeout = overrides.timeout.or(spec.timeout.or(timeout));
        MethodSettings {
            timeout: timeout.or(spec.dedup.is_some().then_some(defaults::TIMEOUT)).into(),
            #[cfg(feature = "resilience")]
            resilience: overrides.resilience.merge(&spec.resilience, &defaults.resilience),
            ..overrides
        }
    }

    /// How long the record of an unfinished call is kept.
    pub fn retention(&self) -> Duration {
        self.retention.unwrap_or(Duration::from_secs(30 * 24 * 60 * 60))
    }

    /// The TTLs that the builder has overridden, by their methods' full names.
    #[cfg(feature = "outbox")]
    pub fn overridden_ttls(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.overrides.iter().filter_map(|(method, overrides)| Some((method.name(), overrides.ttl?)))
    }

    pub fn check(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::check_duration("retention", self.retention)?;
        self.defaults.check().map_err(|invalid| invalid.of("the runtime's defaults"))?;
        self.overrides.iter().try_for_each(|(&method, overrides)| {
            self.check_override(method, overrides).map_err(|invalid| invalid.of(method))
        })
    }

    fn check_override(&self, method: Method, overrides: &MethodSettings) -> Result<(), InvalidSetting> {
        if method.spec().dedup.is_some() {
            let finite = !matches!(overrides.timeout, Setting::Off);
            InvalidSetting::unless(finite, "timeout", "be finite on an idempotent method")?;
        } else {
            InvalidSetting::unless(overrides.ttl.is_none(), "ttl", "be set on an idempotent method")?;
        }
        let reserves = method.mode() == Some(Mode::Reserve);
        InvalidSetting::unless(reserves || overrides.lease.is_none(), "lease", "be set on a reserve method")?;
        if let Some(proto) = method.spec().dedup.as_ref().map(|dedup| dedup.options).filter(|it| it.recovery)
        {
            let first_resume = overrides.lease.unwrap_or(proto.lease).saturating_add(proto.resume_after);
            let rule = "be more than twice the lease and `recovery.after` together, or no call could be resumed in time";
            InvalidSetting::unless(first_resume < overrides.ttl.unwrap_or(proto.ttl) / 2, "ttl", rule)?;
        }
        self.merge(method).check()
    }
}

impl MethodSettings {
    fn check(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::check_duration("timeout", self.timeout.value())?;
        InvalidSetting::check_duration("ttl", self.ttl)?;
        #[cfg(feature = "resilience")]
        self.resilience.check()?;
        let renewable = |lease| (Duration::from_millis(100)..=MAX_DURATION).contains(&lease);
        InvalidSetting::unless(self.lease.is_none_or(renewable), "lease", "be between 100 ms and 10 years")
    }
}

/// One method's policies, with their state.
pub(crate) struct Plan {
    pub timeout: Option<Duration>,
    #[cfg(feature = "resilience")]
    pub policies: Policies,
    /// Present if the method is idempotent. The operation's gate is the breaker.
    pub dedup: Option<(Arc<Operation>, Fingerprinter)>,
}

/// The plans of the methods called so far. A runtime learns of a service only when it is called, so
/// this is a linked list that grows on first use, and is read without a lock.
pub(crate) struct Plans {
    pub settings: Settings,
    #[cfg(feature = "resilience")]
    buckets: Buckets,
    services: OnceLock<Box<ServicePlans>>,
}

struct ServicePlans {
    service: &'static ServiceSpec,
    plans: Box<[OnceLock<Plan>]>,
    next: OnceLock<Box<ServicePlans>>,
}

impl Plans {
    pub fn new(settings: Settings) -> Self {
        Self {
            #[cfg(feature = "resilience")]
            buckets: Buckets::new(settings.rate_limiter.clone()),
            settings,
            services: OnceLock::new(),
        }
    }

    /// The timeout of idempotent work for which nothing sets one.
    pub fn default_timeout(&self) -> Duration {
        self.settings.defaults.timeout.value().unwrap_or(defaults::TIMEOUT)
    }

    pub fn of(&self, method: Method) -> &Plan {
        let mut next = &self.services;
        loop {
            let node = next.get_or_init(|| {
                let plans = method.service.methods.iter().map(|_| OnceLock::new()).collect();
                Box::new(ServicePlans { service: method.service, plans, next: OnceLock::new() })
            });
            if ptr::eq(node.service, method.service) {
                return node.plans[method.index].get_or_init(|| self.plan(method));
            }
            next = &node.next;
        }
    }

    fn plan(&self, method: Method) -> Plan {
        let (name, merged) = (method.name(), self.settings.merge(method));
        let MethodSettings { timeout, ttl, lease, .. } = merged;
        #[cfg(feature = "resilience")]
        let policies = Policies::new(name, merged.resilience, &self.buckets);
        let dedup = method.spec().dedup.as_ref().map(|spec| {
            let proto = spec.options;
            let options =
                Options { ttl: ttl.unwrap_or(proto.ttl), lease: lease.unwrap_or(proto.lease), ..proto };
            #[cfg(feature = "resilience")]
            let gate = policies.gate();
            #[cfg(not(feature = "resilience"))]
            let gate = None;
            let rules = Rules { shapes: method.service.shapes, root: spec.shape };
            let schema = Schema { types: method.service.types, root: spec.request_type };
            (
                Arc::new(Operation { name, options, retention: self.settings.retention(), gate }),
                Fingerprinter::new(rules, schema),
            )
        });
        Plan {
            timeout: timeout.value(),
            #[cfg(feature = "resilience")]
            policies,
            dedup,
        }
    }
}
