//! What the proto says of each method, as the build writes it down.
//!
//! Generated code builds these values with `const` setters and sets only what the proto sets. The
//! defaults live in the runtime, and a new option is a new setter that older code does not call.

#![allow(missing_docs, clippy::return_self_not_must_use)]

use std::{fmt, hash, time::Duration};

use crate::{CircuitBreaker, RateLimit, Retry};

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
}

impl ServiceSpec {
    pub const fn new(methods: &'static [MethodSpec], shapes: &'static [Shape]) -> Self {
        Self { methods, shapes }
    }
}

/// An option that a layer can leave to the next one, switch off, or set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Setting<T> {
    #[default]
    Unset,
    Off,
    On(T),
}

impl<T> Setting<T> {
    pub(crate) fn value(self) -> Option<T> {
        self.over(None, |own, _| own)
    }

    /// This layer's word, or the `inherited` one. Where both have a value, `merge` joins them.
    pub(crate) fn over(self, inherited: Option<T>, merge: impl FnOnce(T, T) -> T) -> Option<T> {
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

/// The timeout of a unary method for which nothing sets one.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Defines `const` setters, each of which gives one field a value.
macro_rules! setters {
    ($($name:ident($($argument:ident: $type:ty)?) => $field:ident = $value:expr;)*) => {$(
        pub const fn $name(mut self, $($argument: $type)?) -> Self {
            self.$field = $value;
            self
        }
    )*};
}

pub struct MethodSpec {
    pub(crate) name: &'static str,
    pub(crate) timeout: Setting<Duration>,
    pub(crate) safe_to_retry: bool,
    pub(crate) dedup: Option<DedupSpec>,
    pub(crate) rate_limit: Setting<RateLimit>,
    pub(crate) circuit_breaker: Setting<CircuitBreaker>,
    pub(crate) retry: Setting<Retry>,
}

impl MethodSpec {
    pub const fn unary(name: &'static str) -> Self {
        Self {
            name,
            timeout: Setting::Unset,
            safe_to_retry: false,
            dedup: None,
            rate_limit: Setting::Unset,
            circuit_breaker: Setting::Unset,
            retry: Setting::Unset,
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
        rate_limit(limit: RateLimit) => rate_limit = Setting::On(limit);
        no_rate_limit() => rate_limit = Setting::Off;
        circuit_breaker(breaker: CircuitBreaker) => circuit_breaker = Setting::On(breaker);
        no_circuit_breaker() => circuit_breaker = Setting::Off;
        retry(retry: Retry) => retry = Setting::On(retry);
        no_retry() => retry = Setting::Off;
    }
}

pub struct DedupSpec {
    pub(crate) mode: Mode,
    pub(crate) shape: u32,
    pub(crate) isolation: Option<Isolation>,
    /// Field numbers from the request down to its key. Empty if the key comes from metadata alone.
    pub(crate) key_field: &'static [u32],
    pub(crate) validate_only: Option<u32>,
    pub(crate) require_key: bool,
    pub(crate) ttl: Duration,
    pub(crate) lease: Duration,
    pub(crate) in_flight: InFlight,
    pub(crate) fingerprint: bool,
    pub(crate) record_errors: bool,
    /// Zero for no cap.
    pub(crate) max_response_bytes: u64,
}

impl DedupSpec {
    pub const fn new(mode: Mode, shape: u32) -> Self {
        Self {
            mode,
            shape,
            isolation: None,
            key_field: &[],
            validate_only: None,
            require_key: false,
            ttl: match mode {
                Mode::BestEffort => Duration::from_secs(10 * 60),
                Mode::Transactional | Mode::Reserve => Duration::from_secs(24 * 60 * 60),
            },
            lease: Duration::from_secs(30),
            in_flight: match mode {
                Mode::Reserve => InFlight::Aborted,
                Mode::Transactional | Mode::BestEffort => InFlight::Wait,
            },
            fingerprint: true,
            record_errors: false,
            max_response_bytes: 0,
        }
    }

    setters! {
        isolation(isolation: Isolation) => isolation = Some(isolation);
        key_field(path: &'static [u32]) => key_field = path;
        validate_only(number: u32) => validate_only = Some(number);
        require_key() => require_key = true;
        ttl(ttl: Duration) => ttl = ttl;
        lease(lease: Duration) => lease = lease;
        in_flight(in_flight: InFlight) => in_flight = in_flight;
        no_fingerprint() => fingerprint = false;
        record_errors() => record_errors = true;
        max_response_bytes(bytes: u64) => max_response_bytes = bytes;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Transactional,
    Reserve,
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFlight {
    Wait,
    Aborted,
    AlreadyExists,
}

/// The fields of a message whose bytes cannot go into a fingerprint as they are, by field number.
pub type Shape = &'static [(u32, Field)];

/// What the fingerprint does with a field. The numbers are indices into the service's shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// The key, or an ignored field.
    Excluded,
    /// A singular message that holds an excluded field. It counts only if something else is in it.
    Parent(u32),
    /// Any other message that holds a map or an excluded field.
    Message(u32),
    /// A map, with the shape of its values if they hold a map in turn.
    Map(Option<u32>),
}
