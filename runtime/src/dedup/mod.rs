//! Running a keyed operation once, and replaying its outcome to retries.
//!
//! It is given an [`Attempt`], which names an [`Operation`] and has a key and a [`Fingerprint`], and a
//! handler. It gives back bytes, and knows nothing of where the call came from.
//!
//! There are two protocols, [`transactional`] and [`reserve`]. Both [`acquire`] the key, decide what to do
//! about an [`existing`] record, and leave an [`outcome`] for the retries.

pub(crate) mod acquire;
mod attempt;
mod existing;
#[cfg(feature = "serde")]
mod json;
pub(crate) mod key_locks;
pub(crate) mod lease;
mod operation;
pub(crate) mod outcome;
pub(crate) mod renewer;
mod reservation;
pub(crate) mod reserve;
pub(crate) mod steps;
pub(crate) mod storable;
mod stores;
pub(crate) mod transactional;

use std::{sync::Arc, time::Duration};

pub(crate) use self::attempt::{Answer, Attempt};
pub(crate) use self::existing::{Comparison, Fingerprint};
#[cfg(feature = "serde")]
pub use self::json::Json;
use self::key_locks::{KeyLock, KeyLocks};
pub use self::operation::{InFlight, Mode};
pub(crate) use self::operation::{ONCE, Operation, Options};
pub use self::outcome::{Outcome, Reply};
pub use self::reservation::Reservation;
pub(crate) use self::reservation::random_seed;
pub(crate) use self::steps::{HandlerGuard, Steps};
pub use self::storable::Storable;
pub(crate) use self::stores::Stores;
use self::stores::Sweeper;
use crate::base::Refusal;
use crate::exec::{InFlightLimit, Usage};
use crate::store::Claim;

/// What all of a runtime's operations share.
pub(crate) struct Deduplicator {
    pub in_flight: Arc<InFlightLimit>,
    pub stores: Stores,
    key_locks: KeyLocks,
    pub retention: Duration,
    sweeper: Option<Sweeper>,
}

pub(crate) struct DedupConfig {
    pub stores: Stores,
    pub max_in_flight: Usage,
    /// How long the record of an unfinished call is kept.
    pub retention: Duration,
    pub sweep_every: Option<Duration>,
}

impl Default for DedupConfig {
    fn default() -> Self {
        Self {
            stores: Stores::default(),
            max_in_flight: Usage { calls: 10_000, bytes: 256 << 20 },
            retention: Duration::from_secs(30 * 24 * 60 * 60),
            sweep_every: Some(Duration::from_secs(15 * 60)),
        }
    }
}

impl Deduplicator {
    pub fn new(DedupConfig { stores, max_in_flight, retention, sweep_every }: DedupConfig) -> Self {
        let sweeper = sweep_every.map(|every| Sweeper::start(&stores, every));
        Self {
            in_flight: InFlightLimit::new(max_in_flight),
            stores,
            key_locks: KeyLocks::default(),
            retention,
            sweeper,
        }
    }

    /// For a reserve operation whose duplicates wait: waits for those in this process that came first.
    pub async fn wait_for_duplicates(
        &self,
        attempt: &Attempt,
        claim: &Claim,
    ) -> Result<Option<KeyLock<'_>>, Refusal> {
        if attempt.operation.options.in_flight != InFlight::Wait {
            return Ok(None);
        }
        self.key_locks
            .lock((*claim.key().id(), claim.fingerprint().clone()), &attempt.permit, || ())
            .await
            .map(Some)
    }

    /// Stops the sweep, refuses new calls, and waits for the others to end.
    pub async fn drain(&self) {
        self.sweeper.iter().for_each(Sweeper::stop);
        self.in_flight.drain().await;
    }
}
