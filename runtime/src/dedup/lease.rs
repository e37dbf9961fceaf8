//! Holding a reservation: renewing its lease, noticing its loss, and ending it.
//!
//! Each lease has a keeper task, so that neither a busy handler nor a dropped call can leave a key
//! blocked. Our own clock counts a lease from before the request that started it was sent, so it
//! runs out here no later than in the store.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use tonic::Code;
use tracing::Instrument;

use super::outcome::{Outcome, not_stored};
use crate::{
    base::{
        Reason, Refusal,
        telemetry::{self, Event},
    },
    exec::{Permit, SafeDrop, Stage, in_background},
    store::{Claim, Owner, Record, Store, StoreError},
};

/// No store is taken to have a limit below this many bytes, unless it says so.
const LARGE_OUTCOME: usize = 32 << 10;

#[derive(Clone)]
pub(super) enum Ending {
    Complete(Bytes),
    /// The attempt failed. If a step has committed, the call is now unfinished.
    Release,
    /// The handler turned the request down, and this attempt or an earlier one may have acted.
    Decline,
    /// Nothing has happened under the key.
    Free,
}

impl Ending {
    /// Leaves the key as it was found, for a reservation whose handler never began.
    pub(super) fn unused(resumed: bool) -> Self {
        if resumed { Self::Release } else { Self::Free }
    }
}

/// A reservation of ours. Dropping it releases it.
pub(super) struct Lease {
    valid_until: watch::Receiver<Instant>,
    orders: oneshot::Sender<Order>,
}

struct Order {
    ending: Ending,
    /// Hears whether the first try applied, unless that try fails.
    applied: oneshot::Sender<bool>,
}

impl Lease {
    /// Reserves the key, or returns the record in the way.
    pub(super) async fn take(
        store: &Arc<dyn Store>,
        claim: &Arc<Claim>,
        replacing: Option<Owner>,
        permit: &Arc<Permit>,
    ) -> Result<Result<Self, Record>, StoreError> {
        let keeper = Renewer { store: store.clone(), claim: claim.clone(), _permit: permit.clone() };
        let mut unsure = Unsure { keeper: Some(keeper.clone()), resumed: replacing.is_some() };
        // Cancelled halfway, a reservation could land with nobody to release it.
        claim.progress.enter(Stage::Running);
        let mut asked = Instant::now();
        if let Some(record) = store.reserve(claim, replacing).await? {
            claim.progress.enter(Stage::Cancellable);
            return Ok(Err(record));
        }
        // After a long wait for the store, we cannot tell how much of the lease is left.
        if asked.elapsed() > claim.lease() / 3 {
            asked = Instant::now();
            if !store.renew(claim).await? {
                return Err(StoreError::new("the reservation was taken over before the store confirmed it"));
            }
        }
        unsure.keeper = None;

        let (renewed, valid_until) = watch::channel(asked + claim.lease());
        let (orders, order) = oneshot::channel();
        tokio::spawn(keeper.keep(renewed, order).in_current_span());
        Ok(Ok(Self { valid_until, orders }))
    }

    pub(super) fn has_lapsed(&self) -> bool {
        Instant::now() >= *self.valid_until.borrow()
    }

    /// Polls `work` only while the lease is certainly ours.
    pub(super) async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut changes = self.valid_until.clone();
        let lapse = async {
            loop {
                let valid_until = *changes.borrow_and_update();
                if !matches!(timeout_at(valid_until, changes.changed()).await, Ok(Ok(()))) {
                    return;
                }
            }
        };
        let (mut work, mut lapse) = (pin!(work), pin!(lapse));
        poll_fn(|cx| {
            // The clock comes first: after a freeze, the handler may be woken before any timer.
            if self.has_lapsed() {
                return Poll::Ready(None);
            }
            match work.as_mut().poll(cx) {
                Poll::Pending => lapse.as_mut().poll(cx).map(|()| None),
                Poll::Ready(output) => Poll::Ready(Some(output)),
            }
        })
        .await
    }

    /// Whether the reservation was still ours to end, or `None` if the store failed to say.
    pub(super) async fn end(self, ending: Ending) -> Option<bool> {
        let (applied, answer) = oneshot::channel();
        self.orders.send(Order { ending, applied }).ok()?;
        answer.await.ok()
    }
}

pub(super) fn lost(method: &'static str) -> Refusal {
    telemetry::count(Event::LeaseLost, method);
    tracing::warn!("the lease was lost");
    Refusal::new(Reason::LeaseLost, "the call lost its reservation; retry with the same key")
}

/// A reservation that may or may not have been made. Dropping it makes one try to take it back.
struct Unsure {
    keeper: Option<Renewer>,
    resumed: bool,
}

impl Drop for Unsure {
    fn drop(&mut self) {
        if let Some(keeper) =
            self.keeper.take().filter(|keeper| !keeper.claim.progress.is(Stage::Cancellable))
        {
            let ending = Ending::unused(self.resumed);
            in_background(async move { _ = keeper.write(Some(ending)).await });
        }
    }
}

#[derive(Clone)]
struct Renewer {
    store: Arc<dyn Store>,
    claim: Arc<Claim>,
    /// A shutdown waits for this task too.
    _permit: Arc<Permit>,
}

impl Renewer {
    async fn keep(self, valid_until: watch::Sender<Instant>, mut order: oneshot::Receiver<Order>) {
        let lease = self.claim.lease();
        let mut next = *valid_until.borrow() - lease + lease / 3;
        let order = loop {
            if let Ok(order) = timeout_at(next, &mut order).await {
                break order;
            }
            let asked = Instant::now();
            next = match self.write(None).await {
                Some(true) => {
                    valid_until.send_replace(asked + lease);
                    asked + lease / 3
                }
                Some(false) => {
                    valid_until.send_replace(asked);
                    break order.await;
                }
                None => Instant::now() + self.pause(),
            };
        };
        let valid_until = *valid_until.borrow();
        match order {
            Ok(Order { ending, applied }) => self.finish(ending, Some(applied), valid_until).await,
            Err(_dropped) => self.finish(Ending::Release, None, valid_until).await,
        }
    }

    async fn finish(
        &self,
        mut ending: Ending,
        applied: Option<oneshot::Sender<bool>>,
        mut valid_until: Instant,
    ) {
        if let Some(answer) = self.write(Some(ending.clone())).await {
            applied.map(|applied| applied.send(answer));
            return;
        }
        drop(applied);
        let method = self.claim.key().method();
        let completing = matches!(ending, Ending::Complete(_));
        if completing {
            telemetry::count(Event::CompletionFailed, method);
        }
        // A store may have a limit on size that it has not stated. If it takes a renewal and then fails
        // on a large outcome, and does so twice, it is not down: it will never take that outcome.
        let mut renewals = 0;
        while Instant::now() < valid_until {
            sleep(self.pause()).await;
            let asked = Instant::now();
            let is_large = matches!(&ending, Ending::Complete(outcome) if outcome.len() > LARGE_OUTCOME);
            if is_large && self.write(None).await == Some(true) {
                valid_until = asked + self.claim.lease();
                renewals += 1;
            }
            if let Ending::Complete(outcome) = &ending
                && is_large
                && renewals > 2
            {
                let code = Outcome::decode(outcome).map_or(Code::Ok, |outcome| outcome.code());
                ending = Ending::Complete(not_stored(method, code, outcome.len()));
            }
            match self.write(Some(ending.clone())).await {
                Some(true) => return,
                Some(false) => break,
                None => {}
            }
        }
        if completing {
            tracing::error!("the call's outcome was never stored, so a retry will run its handler again");
        }
    }

    /// Ends the reservation, or renews it if there is no ending. `None` if the store failed.
    async fn write(&self, ending: Option<Ending>) -> Option<bool> {
        let (store, claim) = (self.store.clone(), self.claim.clone());
        let write = SafeDrop::new(async move {
            match ending {
                None => store.renew(&claim).await,
                Some(Ending::Complete(outcome)) => store.complete(&claim, outcome).await,
                Some(Ending::Release) => store.release(&claim).await,
                Some(Ending::Decline) => store.release(&claim.without_retention()).await,
                Some(Ending::Free) => store.free(&claim).await,
            }
        });
        // Short enough that a stalled connection leaves time to try another.
        let patience = (self.claim.lease() / 3).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let written = timeout(patience, write).await.unwrap_or_else(|elapsed| Err(StoreError::new(elapsed)));
        written
            .inspect_err(|error| {
                telemetry::count(Event::StoreError, self.claim.key().method());
                tracing::warn!(%error, "the store failed to update a reservation");
            })
            .ok()
    }

    fn pause(&self) -> Duration {
        (self.claim.lease() / 20).min(Duration::from_secs(1))
    }
}
