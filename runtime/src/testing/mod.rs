//! For your own tests.
//!
//! `CrashTest`, behind the feature `crash-test`, crashes a call at every point where that could matter. The rest is for
//! calling handlers directly. A transactional handler needs none of it: pass it any connection.

#[cfg(feature = "crash-test")]
mod crash;
#[cfg(feature = "outbox")]
mod outbox;
#[cfg(feature = "steps")]
mod replay;
#[cfg(feature = "recovery")]
mod script;

use std::time::Duration;

use tokio::time::Instant;
use tonic::Request;

#[cfg(feature = "crash-test")]
pub use self::crash::{CrashFailure, CrashReport, CrashTest, ReplyLost, remote_call};
#[cfg(feature = "outbox")]
pub use self::outbox::{TestOutbox, as_tenant};
#[cfg(feature = "recovery")]
pub use self::replay::compensations;
#[cfg(feature = "steps")]
pub(crate) use self::replay::enter_handler;
#[cfg(feature = "steps")]
pub use self::replay::next_attempt;
#[cfg(feature = "recovery")]
pub use self::script::ScriptedEvent;
use crate::pipeline::Context;
use crate::reserve::{Reservation, Steps, random_seed};
use crate::store::RecordKey;

/// The method that a [`TestReservation`] is for.
const METHOD: &str = "onceward.testing";

/// Sets what a handler gets from [`RequestExt::tenant`](crate::RequestExt::tenant).
///
/// ```
/// use onceward::{RequestExt, testing};
///
/// let mut request = tonic::Request::new(());
/// testing::set_tenant(&mut request, "acme");
/// testing::set_time_left(&mut request, std::time::Duration::from_secs(60));
/// assert_eq!(request.tenant(), Some("acme"));
/// assert!((50..=60).contains(&request.time_left().unwrap().as_secs()));
/// ```
pub fn set_tenant<T>(request: &mut Request<T>, name: &str) {
    request.extensions_mut().get_or_insert_default::<Context>().tenant = Some(name.into());
}

/// Sets what [`RequestExt::time_left`](crate::RequestExt::time_left) counts down from. Nothing stops the handler.
pub fn set_time_left<T>(request: &mut Request<T>, time: Duration) {
    request.extensions_mut().get_or_insert_default::<Context>().stop = Instant::now().checked_add(time);
}

/// Makes a [`Reservation`] with no server, lease or record behind it.
///
/// ```
/// # use onceward::testing::TestReservation;
/// let reservation = TestReservation::new().key("order-7").build();
/// assert_eq!(reservation.key(), Some(&b"order-7"[..]));
/// assert!(!reservation.validate_only());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TestReservation {
    key: Option<Vec<u8>>,
    tenant: String,
    validate_only: bool,
    version: Option<u32>,
    #[cfg(feature = "recovery")]
    script: crate::reserve::steps::waits::Script,
}

impl TestReservation {
    /// As for a call with no key.
    pub fn new() -> Self {
        Self::default()
    }

    /// The caller's key. Reservations with one key and tenant agree on [`Reservation::key_for`].
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()).filter(|key| !key.is_empty()), ..self }
    }

    /// The caller's tenant, which steps pass on to the runtime's `tenant_setting`.
    pub fn tenant(self, name: impl Into<String>) -> Self {
        Self { tenant: name.into(), ..self }
    }

    /// As for a dry run.
    pub fn validate_only(self) -> Self {
        Self { validate_only: true, ..self }
    }

    /// What [`Reservation::version`] gives. The default is 1, whatever the proto says.
    pub fn version(self, version: u32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// For a handler that takes plain `&Reservation`.
    pub fn build(self) -> Reservation {
        #[cfg(feature = "steps")]
        return self.build_with(None);
        #[cfg(not(feature = "steps"))]
        let (version, validate_only) = (self.version.unwrap_or(1), self.validate_only);
        #[cfg(not(feature = "steps"))]
        self.build_around(Steps { attempt: 1, version, validate_only, ..Steps::default() })
    }

    fn build_around<C>(self, steps: Steps) -> Reservation<C> {
        let key = self.key.as_ref().filter(|_| !self.validate_only);
        let seed = key.map_or_else(random_seed, |key| *RecordKey::new(&*self.tenant, METHOD, key).id());
        let mut reservation = Reservation::new(self.key, steps.into());
        reservation.seed = seed;
        reservation
    }
}
