//! A kind of work that is deduplicated, such as an rpc, and its options.

#![allow(missing_docs)]

use std::time::Duration;

use crate::{base::defaults, db::Isolation, exec::handler::Gate};

pub(crate) struct Operation {
    /// Keys are scoped to it. It is stored in each record, and labels logs and metrics.
    pub name: &'static str,
    pub options: Options,
    /// How long the record of an unfinished call is kept, if that is longer than its TTL.
    pub retention: Duration,
    /// Is asked just before the handler runs, so not for a replay. For an rpc it is the circuit breaker.
    pub gate: Option<Box<dyn Gate>>,
}

/// `options.proto` says what each means.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "recovery"), allow(dead_code))]
#[expect(clippy::struct_excessive_bools, reason = "each is an option")]
pub(crate) struct Options {
    pub mode: Mode,
    pub isolation: Option<Isolation>,
    pub ttl: Duration,
    pub lease: Duration,
    pub in_flight: InFlight,
    pub fingerprint: bool,
    pub record_errors: bool,
    /// Zero for no cap.
    pub max_response_bytes: u64,
    pub versions: Versions,
    #[cfg(feature = "admin")]
    pub labels: &'static [crate::format::LabelField],
    /// Those after it matter only if it is on.
    pub recovery: bool,
    pub resume_after: Duration,
    pub max_attempts: u32,
    pub cancellable: bool,
    pub cancel_after: Option<Duration>,
}

impl Options {
    pub const fn new(mode: Mode) -> Self {
        Self {
            mode,
            isolation: None,
            ttl: if matches!(mode, Mode::BestEffort) { defaults::BEST_EFFORT_TTL } else { defaults::TTL },
            lease: defaults::LEASE,
            in_flight: if matches!(mode, Mode::Reserve) { InFlight::Aborted } else { InFlight::Wait },
            fingerprint: true,
            record_errors: false,
            max_response_bytes: 0,
            versions: Versions::FIRST,
            #[cfg(feature = "admin")]
            labels: &[],
            recovery: false,
            resume_after: defaults::RESUME_AFTER,
            max_attempts: defaults::MAX_RECOVERY_ATTEMPTS,
            cancellable: false,
            cancel_after: None,
        }
    }
}

/// The versions of a handler that a replica can run. A new call gets `current`, and keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Versions {
    pub current: u32,
    pub oldest: u32,
}

impl Versions {
    pub const FIRST: Self = Self { current: 1, oldest: 1 };

    pub fn contains(self, version: u32) -> bool {
        (self.oldest..=self.current).contains(&version)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Transactional,
    Reserve,
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFlight {
    Wait,
    Aborted,
    AlreadyExists,
}
