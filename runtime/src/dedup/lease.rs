//! A reservation as its attempt holds it: taking it, noticing its loss, and ending it.
//!
//! Our own clock counts a lease from before the request that started it was sent, so it runs out here no
//! later than in the store.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::Attempt;
use super::renewer::{EndRequest, Ending, Renewer, Written};
use super::stores::ReserveStore;
use crate::base::telemetry::Event;
use crate::base::{DbError, DbErrorKind, DbResult, Reason, Refusal, telemetry};
use crate::exec::{Progress, Stage, in_background};
use crate::sql::Phase;
use crate::store::{Claim, Claimed, Owner, StoreError};

/// A reservation of ours. Dropping it releases it.
pub(super) struct Lease {
    valid_until: watch::Receiver<Instant>,
    end_request: oneshot::Sender<EndRequest>,
}

impl Lease {
    /// Reserves the key, or finds the record in the way.
    pub async fn take(
        attempt: &Attempt,
        store: &ReserveStore,
        claim: &Arc<Claim>,
        replacing: Option<Owner>,
    ) -> DbResult<Claimed<Self>> {
        let (progress, renewer) =
            (&attempt.progress, Renewer::new(store.as_store(), claim.clone(), attempt.permit.clone()));
        let mut undo = UndoOnDrop { renewer: Some(renewer.clone()), progress, resumed: replacing.is_some() };
        // Cancelled halfway, a reservation could commit with nobody to release it.
        let enter =
            |phase| progress.enter(if phase == Phase::Writing { Stage::Running } else { Stage::Cancellable });
        enter(Phase::Writing);
        let mut asked = Instant::now();
        let claimed = match store {
            // Wait at most a quarter of the time: each step queues for a connection too.
            ReserveStore::Sql(store) => {
                store.queue_and_reserve(claim, replacing, attempt.deadline.allowed() / 4, &enter).await?
            }
            ReserveStore::Other(store) => store
                .reserve(claim, replacing)
                .await
                .map_err(unavailable)?
                .map_or(Claimed::Won(()), Claimed::Lost),
        };
        if let Claimed::Lost(record) = claimed {
            enter(Phase::Waiting);
            return Ok(Claimed::Lost(record));
        }
        // After a long wait for the store, we cannot tell how much of the lease is left.
        if asked.elapsed() > claim.lease() / 3 {
            asked = Instant::now();
            if !store.as_store().renew(claim).await.map_err(unavailable)? {
                return Err(unavailable(StoreError::new(
                    "the reservation was taken over before the store confirmed it",
                )));
            }
        }
        undo.renewer = None;

        let (extend, valid_until) = watch::channel(asked + claim.lease());
        let (end_request, ended) = oneshot::channel();
        tokio::spawn(renewer.run(extend, ended).in_current_span());
        Ok(Claimed::Won(Self { valid_until, end_request }))
    }

    pub fn has_lapsed(&self) -> bool {
        Instant::now() >= *self.valid_until.borrow()
    }

    /// Polls `work` only while the lease is certainly ours.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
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

    /// Has the renewer end the reservation, and waits for its first try.
    pub async fn end(self, ending: Ending) -> Written {
        let (first_try, written) = oneshot::channel();
        _ = self.end_request.send(EndRequest { ending, first_try: Some(first_try) });
        written.await.unwrap_or(Written::Unconfirmed)
    }
}

fn unavailable(error: StoreError) -> DbError {
    DbError::new(DbErrorKind::Unavailable, error)
}

pub(super) fn lost(operation: &'static str) -> Refusal {
    telemetry::count(Event::LeaseLost, operation);
    tracing::warn!("the lease was lost");
    Refusal::new(Reason::LeaseLost, "the call lost its reservation; retry with the same key")
}

/// Makes one try to take back a reservation that the store may have made without confirming it.
struct UndoOnDrop<'a> {
    renewer: Option<Renewer>,
    progress: &'a Progress,
    resumed: bool,
}

impl Drop for UndoOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(renewer) = self.renewer.take().filter(|_| !self.progress.is(Stage::Cancellable)) {
            let ending = Ending::unused(self.resumed);
            in_background(async move { _ = renewer.write(Some(ending)).await });
        }
    }
}
