//! What the proto says of each method, as the build writes it down.
//!
//! Generated code builds these values with `const` setters and sets only what the proto sets. The
//! defaults live in the runtime.

#![allow(missing_docs, clippy::return_self_not_must_use)]

use std::{fmt, hash, time::Duration};

use crate::base::setters;
use crate::db::Isolation;
use crate::dedup::{InFlight, Mode, Options, Versions};
use crate::format::fingerprint::types::{MessageType, Shape};

/// One rpc, named by the constant that the build generates for it: `ledger_service_methods::TRANSFER`.
#[derive(Clone, Copy)]
pub struct Method {
    pub(crate) service: &'static ServiceSpec,
    pub(crate) index: usize,
}

impl Method {
    /// The full name, such as `ledger.v1.LedgerService.Transfer`.
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    pub(crate) const fn spec(self) -> &'static MethodSpec {
        &self.service.methods[self.index]
    }

    /// `None` unless the method is idempotent.
    pub(crate) fn mode(self) -> Option<Mode> {
        self.spec().dedup.as_ref().map(|dedup| dedup.options.mode)
    }
}

// A package that is included twice has two constants for one rpc, so the name is the identity.
impl PartialEq for Method {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Method {}

impl hash::Hash for Method {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub const fn method(service: &'static ServiceSpec, index: usize) -> Method {
    Method { service, index }
}

pub struct ServiceSpec {
    pub(crate) methods: &'static [MethodSpec],
    pub(crate) shapes: &'static [Shape],
    pub(crate) types: &'static [MessageType],
}

impl ServiceSpec {
    pub const fn of(
        methods: &'static [MethodSpec],
        shapes: &'static [Shape],
        types: &'static [MessageType],
    ) -> Self {
        Self { methods, shapes, types }
    }
}

/// An option that can be left to be inherited, switched off, or set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Setting<T> {
    #[default]
    Unset,
    Off,
    On(T),
}

impl<T> Setting<T> {
    pub fn value(self) -> Option<T> {
        self.or(None)
    }

    /// This setting's value, or the `inherited` one if it is unset.
    pub fn or(self, inherited: Option<T>) -> Option<T> {
        self.over(inherited, |own, _| own)
    }

    /// The same, but where both have a value, `merge` joins them.
    pub fn over(self, inherited: Option<T>, merge: impl FnOnce(T, T) -> T) -> Option<T> {
        match (self, inherited) {
            (Self::Unset, inherited) => inherited,
            (Self::Off, _) => None,
            (Self::On(own), None) => Some(own),
            (Self::On(own), Some(inherited)) => Some(merge(own, inherited)),
        }
    }
}

impl<T> From<Option<T>> for Setting<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Off, Self::On)
    }
}

pub struct MethodSpec {
    pub(crate) name: &'static str,
    pub(crate) timeout: Setting<Duration>,
    pub(crate) safe_to_retry: bool,
    pub(crate) dedup: Option<DedupSpec>,
    #[cfg(feature = "resilience")]
    pub(crate) resilience: super::resilience::Spec,
}

impl MethodSpec {
    pub const fn unary(name: &'static str) -> Self {
        Self {
            name,
            timeout: Setting::Unset,
            safe_to_retry: false,
            dedup: None,
            #[cfg(feature = "resilience")]
            resilience: super::resilience::Spec::UNSET,
        }
    }

    pub const fn stream(name: &'static str) -> Self {
        Self::unary(name).no_timeout()
    }

    setters! {
        timeout(timeout: Duration) => timeout = Setting::On(timeout);
        no_timeout() => timeout = Setting::Off;
        safe_to_retry() => safe_to_retry = true;
        dedup(dedup: DedupSpec) => dedup = Some(dedup);
    }
}

pub struct DedupSpec {
    pub(crate) options: Options,
    /// The request's indices in the service's shapes and types.
    pub(crate) shape: u32,
    pub(crate) request_type: u32,
    /// Field numbers from the request down to its key. Empty if the key comes from metadata alone.
    pub(crate) key_field: &'static [u32],
    pub(crate) validate_only: Option<u32>,
    pub(crate) require_key: bool,
}

impl DedupSpec {
    pub const fn new(mode: Mode, shape: u32) -> Self {
        let options = Options::new(mode);
        Self { options, shape, request_type: 0, key_field: &[], validate_only: None, require_key: false }
    }

    #[cfg(feature = "admin")]
    pub const fn labels(mut self, labels: &'static [crate::format::LabelField]) -> Self {
        self.options.labels = labels;
        self
    }

    pub const fn version(mut self, current: u32, oldest: u32) -> Self {
        self.options.versions = Versions { current, oldest };
        self
    }

    setters! {
        request_type(index: u32) => request_type = index;
        isolation(isolation: Isolation) => options.isolation = Some(isolation);
        key_field(path: &'static [u32]) => key_field = path;
        validate_only(number: u32) => validate_only = Some(number);
        require_key() => require_key = true;
        ttl(ttl: Duration) => options.ttl = ttl;
        lease(lease: Duration) => options.lease = lease;
        in_flight(in_flight: InFlight) => options.in_flight = in_flight;
        no_fingerprint() => options.fingerprint = false;
        record_errors() => options.record_errors = true;
        max_response_bytes(bytes: u64) => options.max_response_bytes = bytes;
        recovery() => options.recovery = true;
        resume_after(after: Duration) => options.resume_after = after;
        max_attempts(attempts: u32) => options.max_attempts = attempts;
        cancellable() => options.cancellable = true;
        cancel_after(after: Duration) => options.cancel_after = Some(after);
    }
}
