//! Checked policies: what the emitters take. `None` is a field that no layer sets, which leaves it
//! to the runtime's default.

use std::time::Duration;

use crate::diagnostic::Place;

onceward_macros::defaults!();

pub(crate) struct Service {
    /// `package.Service`.
    pub name: String,
    /// `file.proto:line`, for compile errors.
    pub written_at: String,
    /// The module of method constants has to step aside for one of prost's.
    pub methods_module_taken: bool,
    /// The same for the module of outbox calls.
    pub calls_module_taken: bool,
    /// In the proto's order.
    pub methods: Vec<Method>,
    pub shapes: Vec<Shape>,
    /// All that its idempotent requests can hold, in order of name.
    pub types: Vec<MessageType>,
}

impl Service {
    /// Whether any of its methods has `recovery`.
    pub fn recovers(&self) -> bool {
        self.methods.iter().any(Method::recovers)
    }
}

pub(crate) struct Method {
    /// As the proto spells it, without the service.
    pub name: String,
    pub place: Place,
    /// `file.proto:line`, for compile errors. It holds no path of this machine.
    pub written_at: String,
    pub streams: bool,
    /// Its `idempotency_level` allows a retry.
    pub safe_to_retry: bool,
    /// That level is `IDEMPOTENT`.
    pub is_level_idempotent: bool,
    pub timeout: Option<Switch<Duration>>,
    pub dedup: Option<Dedup>,
    pub rate_limit: Option<Switch<RateLimit>>,
    pub circuit_breaker: Option<Switch<CircuitBreaker>>,
    pub retry: Option<Switch<Retry>>,
}

impl Method {
    /// Whether the outbox may send it, and so repeat it.
    pub fn is_sendable(&self) -> bool {
        !self.streams
            && (self.is_level_idempotent || self.mode().is_some_and(|mode| mode != Mode::BestEffort))
    }

    pub fn mode(&self) -> Option<Mode> {
        self.dedup.as_ref().map(|dedup| dedup.mode)
    }

    pub fn operation(&self) -> Option<&Operation> {
        self.dedup.as_ref()?.operation.as_ref()
    }

    pub fn recovers(&self) -> bool {
        self.dedup.as_ref().is_some_and(|dedup| dedup.recovery.is_some())
    }
}

/// `Off` differs from unset: it also overrides the runtime's default.
pub(crate) enum Switch<T> {
    On(T),
    Off,
}

/// A value of one of our proto enums, without its prefix: `READ_COMMITTED`.
#[derive(Clone, PartialEq)]
pub(crate) struct Choice(pub String);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Transactional,
    Reserve,
    BestEffort,
}

#[expect(clippy::struct_excessive_bools, reason = "each is an option of its own")]
pub(crate) struct Dedup {
    pub mode: Mode,
    /// The request's index in the service's shapes.
    pub shape: usize,
    /// The request's full name, which is among the service's types.
    pub request_type: String,
    pub isolation: Option<Choice>,
    /// Field numbers from the request down to the key.
    pub key_field: Option<Vec<u32>>,
    /// Whether the key can be appended to an encoded request: the way to it has no oneof and no group.
    pub may_set_key_field: bool,
    pub validate_only: Option<u32>,
    pub require_key: bool,
    pub ttl: Option<Duration>,
    pub lease: Option<Duration>,
    pub in_flight: Option<Choice>,
    pub fingerprint: bool,
    pub record_errors: bool,
    pub max_response_bytes: Option<u64>,
    pub labels: Vec<LabelField>,
    /// Only in reserve mode, and only with `require_key`.
    pub recovery: Option<Recovery>,
    /// Only in reserve mode.
    pub version: Option<Version>,
    /// Only with `recovery`.
    pub operation: Option<Operation>,
}

/// A field of a request by which operators find its call.
pub(crate) struct LabelField {
    pub name: String,
    /// Field numbers from the request down to it.
    pub path: Vec<u32>,
    /// The runtime's name for its type.
    pub type_name: &'static str,
}

pub(crate) struct Operation {
    /// These two are the full names of messages.
    pub response_type: String,
    pub metadata_type: String,
    pub reply_within: Option<Duration>,
}

/// The versions of a handler that a replica runs: `1 <= oldest <= current`.
#[derive(Clone, Copy)]
pub(crate) struct Version {
    pub current: u32,
    pub oldest: u32,
}

pub(crate) struct Recovery {
    pub after: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub cancellable: bool,
    pub cancel_after: Option<Duration>,
}

/// The fields of a message that are maps or excluded from its fingerprint, or lead to one, by number.
pub(crate) type Shape = Vec<(u32, Field)>;

/// The numbers are indices of other shapes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    /// The key, or an ignored field.
    Excluded,
    /// A singular message on the way to an excluded field.
    Parent(usize),
    /// Any other message with something special inside.
    Message(usize),
    Map(Option<usize>),
}

pub(crate) struct MessageType {
    pub name: String,
    /// By ascending number.
    pub fields: Vec<(u32, Kind, Label)>,
}

/// The runtime's enum of this name says what each stands for. The numbers are indices of other types.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Bool,
    Int32,
    Uint32,
    Int64,
    Fixed32,
    Fixed64,
    Bytes,
    Message(usize),
    Group(usize),
}

/// The runtime's enum of this name says what each stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Label {
    Implicit,
    Optional,
    Oneof(u32),
    Repeated,
    Packed,
    Map,
}

pub(crate) struct RateLimit {
    pub requests: u32,
    pub per: Duration,
    pub burst: Option<u32>,
    pub algorithm: Option<Choice>,
    pub per_tenant: bool,
    pub bucket: Option<String>,
}

pub(crate) struct CircuitBreaker {
    pub consecutive_failures: Option<u32>,
    pub failure_rate: Option<f64>,
    pub window: Option<Duration>,
    pub minimum_calls: Option<u32>,
    pub open_for: Option<Duration>,
    pub half_open_calls: Option<u32>,
    pub codes: Vec<Choice>,
}

#[derive(Default)]
pub(crate) struct Retry {
    pub max_attempts: Option<u32>,
    pub initial_backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
    pub multiplier: Option<f64>,
    pub jitter: Option<f64>,
    pub attempt_timeout: Option<Duration>,
    pub codes: Vec<Choice>,
}
