//! The task that renews a lease and then ends its reservation.
//!
//! It is a task of its own, so that neither a busy handler nor a dropped call can leave a key blocked.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::Code;

use super::{Outcome, outcome::not_stored, stores::limited};
use crate::base::telemetry;
use crate::base::telemetry::Event;
use crate::crash_points::{self, Action};
use crate::exec::Permit;
use crate::store::{Claim, StoreError, StoreErrorKind};

/// No store is taken to have a limit below this many bytes, unless it says so.
const LARGE_OUTCOME: usize = 32 << 10;

/// How long a large outcome is offered to a store that takes renewals, and neither takes it nor says that it is too large.
const LARGE_OUTCOME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// The longest that one of those tries may take. It may have the one spare connection that other calls renew over.
const LARGE_WRITE_LIMIT: Duration = Duration::from_secs(20);

/// Writes to reservations, wherever they are kept.
pub(crate) trait Keeper: Clone + Send + Sync + 'static {
    /// How a reservation ends. The default is for one whose attempt was dropped.
    type Ending: Clone + Default + Send + Sync;

    /// Ends the reservation, or renews it if there is no ending. Returns `false` if it is no longer `claim`'s.
    fn write(
        &self,
        claim: &Claim,
        ending: Option<Self::Ending>,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// The outcome that `ending` stores, if it stores one.
    fn outcome(ending: &mut Self::Ending) -> Option<&mut Bytes>;
}

/// What came of a write to a reservation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Applied,
    /// The reservation is no longer ours.
    NotOwner,
    /// The store failed, or did not answer in time.
    Unconfirmed,
}

pub(super) struct EndRequest<K: Keeper> {
    pub ending: K::Ending,
    pub first_try: Option<oneshot::Sender<Written>>,
}

#[derive(Clone)]
pub(super) struct Renewer<K> {
    keeper: K,
    claim: Arc<Claim>,
    /// A shutdown waits for this task too.
    _permit: Arc<Permit>,
}

impl<K: Keeper> Renewer<K> {
    pub fn new(keeper: K, claim: Arc<Claim>, permit: Arc<Permit>) -> Self {
        Self { keeper, claim, _permit: permit }
    }

    /// Renews the lease each time a third of it has passed, until it is asked to end it. If nobody is left
    /// to ask, it releases it.
    pub async fn run(self, valid_until: watch::Sender<Instant>, mut ended: oneshot::Receiver<EndRequest<K>>) {
        let lease = self.claim.lease();
        let mut next = *valid_until.borrow() - lease + lease / 3;
        let request = loop {
            if let Ok(request) = timeout_at(next, &mut ended).await {
                break request;
            }
            let asked = Instant::now();
            next = match self.write(None).await {
                Written::Applied => {
                    valid_until.send_replace(asked + lease);
                    asked + lease / 3
                }
                Written::NotOwner => {
                    valid_until.send_replace(asked);
                    break ended.await;
                }
                Written::Unconfirmed => Instant::now() + self.pause(),
            };
        };
        let EndRequest { mut ending, first_try } =
            request.unwrap_or(EndRequest { ending: K::Ending::default(), first_try: None });
        let written = self.write(Some(ending.clone())).await;
        first_try.map(|sender| sender.send(written));
        if written != Written::Unconfirmed {
            return;
        }
        let size = K::outcome(&mut ending).map(|outcome| outcome.len());
        if size.is_some() {
            telemetry::count(Event::CompletionFailed, self.claim.key().method());
        }
        let valid_until = *valid_until.borrow();
        let is_written = if size > Some(LARGE_OUTCOME) {
            self.retry_large(ending, valid_until).await
        } else {
            self.retry(ending, valid_until).await
        };
        if !is_written && size.is_some() {
            tracing::error!(
                "the call's outcome was never stored, so its handler will run again if it is retried or resumed"
            );
        }
    }

    /// Goes on trying to end the reservation for as long as the lease lasts. Returns whether it did.
    async fn retry(&self, ending: K::Ending, valid_until: Instant) -> bool {
        while Instant::now() < valid_until {
            sleep(self.pause()).await;
            match self.write(Some(ending.clone())).await {
                Written::Applied => return true,
                Written::NotOwner => break,
                Written::Unconfirmed => {}
            }
        }
        false
    }

    /// The same for a large outcome, which a slow store may fail to take while it still takes renewals. So the lease is
    /// kept, and each try gets most of it. The pauses grow, since such a write can hold up other calls' too.
    ///
    /// An outcome that the store cannot take is recorded as not stored, which keeps its handler from running again.
    async fn retry_large(&self, mut ending: K::Ending, mut valid_until: Instant) -> bool {
        let limit = self.write_limit().max(self.claim.lease() * 2 / 3).min(LARGE_WRITE_LIMIT);
        let (started, mut pause) = (Instant::now(), self.pause());
        loop {
            // A renewal also misses if the last try has been applied after all. The next try tells which.
            let is_held = self.hold_for(pause, &mut valid_until).await;
            let error = match self.try_write(Some(ending.clone()), limit).await {
                Ok(is_ours) => return is_ours,
                Err(error) => error,
            };
            if !is_held {
                return false;
            } else if error.kind() == StoreErrorKind::TooLarge || started.elapsed() > LARGE_OUTCOME_LIMIT {
                break;
            }
            pause = (pause * 2).min(LARGE_OUTCOME_LIMIT / 10);
        }
        if self.hold_for(Duration::ZERO, &mut valid_until).await
            && let Some(outcome) = K::outcome(&mut ending)
        {
            let code = Outcome::decode(outcome).map_or(Code::Ok, |outcome| outcome.code());
            *outcome = not_stored(self.claim.key().method(), code, outcome.len());
        }
        self.retry(ending, valid_until).await
    }

    /// Keeps the lease for `period`, and ends with it just renewed. Returns `false` once it has been lost.
    async fn hold_for(&self, period: Duration, valid_until: &mut Instant) -> bool {
        let (lease, end) = (self.claim.lease(), Instant::now() + period);
        loop {
            let asked = Instant::now();
            match self.write(None).await {
                Written::Applied => {
                    *valid_until = asked + lease;
                    if asked >= end {
                        return true;
                    }
                    sleep_until(end.min(asked + lease / 3)).await;
                }
                Written::Unconfirmed if Instant::now() < *valid_until => sleep(self.pause()).await,
                Written::Unconfirmed | Written::NotOwner => return false,
            }
        }
    }

    /// Ends the reservation, or renews it if there is no ending.
    pub async fn write(&self, ending: Option<K::Ending>) -> Written {
        match self.try_write(ending, self.write_limit()).await {
            Ok(true) => Written::Applied,
            Ok(false) => Written::NotOwner,
            Err(_) => Written::Unconfirmed,
        }
    }

    async fn try_write(&self, ending: Option<K::Ending>, limit: Duration) -> Result<bool, StoreError> {
        let (keeper, claim) = (self.keeper.clone(), self.claim.clone());
        let write = async move {
            if ending.is_none() {
                return keeper.write(&claim, None).await;
            }
            crash_points::around(Action::EndReservation(&claim), keeper.write(&claim, ending)).await
        };
        limited(limit, write).await.inspect_err(|error| {
            telemetry::count(Event::StoreError, self.claim.key().method());
            tracing::warn!(error = error.to_string(), "the store failed to update a reservation");
        })
    }

    /// Short enough that a stalled connection leaves time to try another.
    fn write_limit(&self) -> Duration {
        (self.claim.lease() / 3).clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    fn pause(&self) -> Duration {
        (self.claim.lease() / 20).min(Duration::from_secs(1))
    }
}
