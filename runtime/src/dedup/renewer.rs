//! The task that renews a lease and then ends its reservation.
//!
//! It is a task of its own, so that neither a busy handler nor a dropped call can leave a key blocked.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;

use super::{Outcome, outcome::not_stored, stores::limited};
use crate::base::telemetry;
use crate::base::telemetry::Event;
use crate::crash_points::{self, Action};
use crate::exec::Permit;
use crate::store::{Claim, StoreError};

/// No store is taken to have a limit below this many bytes, unless it says so.
const LARGE_OUTCOME: usize = 32 << 10;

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
        let EndRequest { ending, first_try } =
            request.unwrap_or(EndRequest { ending: K::Ending::default(), first_try: None });
        let written = self.write(Some(ending.clone())).await;
        first_try.map(|sender| sender.send(written));
        if written == Written::Unconfirmed {
            let valid_until = *valid_until.borrow();
            self.retry(ending, valid_until).await;
        }
    }

    /// Goes on trying to end the reservation for as long as the lease lasts.
    async fn retry(&self, mut ending: K::Ending, mut valid_until: Instant) {
        let method = self.claim.key().method();
        let completing = K::outcome(&mut ending).is_some();
        if completing {
            telemetry::count(Event::CompletionFailed, method);
        }
        // A store may have a limit on size that it has not stated. If it takes a renewal and then fails
        // on a large outcome, and does so twice, it is not down: it will never take that outcome.
        let mut renewals = 0;
        while Instant::now() < valid_until {
            sleep(self.pause()).await;
            let asked = Instant::now();
            let is_large = K::outcome(&mut ending).is_some_and(|outcome| outcome.len() > LARGE_OUTCOME);
            if is_large && self.write(None).await == Written::Applied {
                valid_until = asked + self.claim.lease();
                renewals += 1;
            }
            if let Some(outcome) = K::outcome(&mut ending)
                && is_large
                && renewals > 2
            {
                let code = Outcome::decode(outcome).map_or(Code::Ok, |outcome| outcome.code());
                *outcome = not_stored(method, code, outcome.len());
            }
            match self.write(Some(ending.clone())).await {
                Written::Applied => return,
                Written::NotOwner => break,
                Written::Unconfirmed => {}
            }
        }
        if completing {
            tracing::error!(
                "the call's outcome was never stored, so its handler will run again if it is retried or resumed"
            );
        }
    }

    /// Ends the reservation, or renews it if there is no ending.
    pub async fn write(&self, ending: Option<K::Ending>) -> Written {
        let (keeper, claim) = (self.keeper.clone(), self.claim.clone());
        let write = async move {
            if ending.is_none() {
                return keeper.write(&claim, None).await;
            }
            crash_points::around(Action::EndReservation(&claim), keeper.write(&claim, ending)).await
        };
        // Short enough that a stalled connection leaves time to try another.
        let limit = (self.claim.lease() / 3).clamp(Duration::from_secs(1), Duration::from_secs(10));
        match limited(limit, write).await {
            Ok(true) => Written::Applied,
            Ok(false) => Written::NotOwner,
            Err(error) => {
                telemetry::count(Event::StoreError, self.claim.key().method());
                tracing::warn!(%error, "the store failed to update a reservation");
                Written::Unconfirmed
            }
        }
    }

    fn pause(&self) -> Duration {
        (self.claim.lease() / 20).min(Duration::from_secs(1))
    }
}
