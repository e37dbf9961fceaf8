//! A reservation as its attempt holds it: taking it, noticing its loss, and ending it.
//!
//! Our own clock counts a lease from before the request that started it was sent, so it runs out here no
//! later than in the store.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use futures_util::future::BoxFuture;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::renewer::{EndRequest, Keeper, Renewer, Written};
use super::{Attempt, Reply};
use crate::base::telemetry::Event;
use crate::base::{DbError, DbErrorKind, DbResult, Failure, Reason, Refusal, telemetry, timed_out};
use crate::crash_points::{self, Action};
use crate::exec::handler::OnEnd;
use crate::exec::{GRACE, Progress, Stage, in_background};
use crate::sql::Phase;
use crate::store::{Claim, Claimed, StoreError};

/// A reservation of ours. Dropping it releases it.
pub(crate) struct Lease<K: Keeper> {
    valid_until: watch::Receiver<Instant>,
    end_request: oneshot::Sender<EndRequest<K>>,
}

impl<K: Keeper> Lease<K> {
    /// Runs `reserve`, and if that wins the key, keeps the lease renewed. `unused` takes back a reservation that
    /// `reserve` may have made without confirming it.
    pub async fn take<Won, Found>(
        attempt: &Attempt,
        keeper: &K,
        claim: &Arc<Claim>,
        unused: K::Ending,
        reserve: impl Future<Output = DbResult<Claimed<Won, Found>>>,
    ) -> DbResult<Claimed<(Self, Won), Found>> {
        let renewer = Renewer::new(keeper.clone(), claim.clone(), attempt.permit.clone());
        let mut undo = UndoOnDrop { undo: Some((renewer.clone(), unused)), progress: &attempt.progress };
        attempt.enter_phase(Phase::Writing);
        let mut asked = Instant::now();
        let won = match crash_points::around(Action::Reserve(claim), reserve).await? {
            Claimed::Won(won) => won,
            Claimed::Lost(found) => {
                attempt.enter_phase(Phase::Waiting);
                return Ok(Claimed::Lost(found));
            }
        };
        // After a long wait for the store, we cannot tell how much of the lease is left.
        if asked.elapsed() > claim.lease() / 3 {
            asked = Instant::now();
            if !keeper.write(claim, None).await.map_err(unavailable)? {
                return Err(unavailable(StoreError::new(
                    "the reservation was taken over before the store confirmed it",
                )));
            }
        }
        undo.undo = None;

        let (extend, valid_until) = watch::channel(asked + claim.lease());
        let (end_request, ended) = oneshot::channel();
        tokio::spawn(renewer.run(extend, ended).in_current_span());
        Ok(Claimed::Won((Self { valid_until, end_request }, won)))
    }

    /// Runs the handler while there is time and the lease holds.
    pub async fn run_handler(
        &self,
        attempt: &Attempt,
        on_end: OnEnd<'_>,
        handler: BoxFuture<'static, crate::base::Result<Reply>>,
    ) -> Result<Reply, Failure> {
        let lost = || lost(attempt.operation.name);
        match self
            .while_held(attempt.run_handler(on_end, handler))
            .await
            .ok_or_else(lost)?
            .ok_or_else(timed_out)?
        {
            // A process can freeze in the middle of a poll, and wake to find its step's connection closed.
            Err(Failure::Refused(_)) if self.has_lapsed() => Err(lost().into()),
            result => result,
        }
    }

    fn has_lapsed(&self) -> bool {
        Instant::now() >= *self.valid_until.borrow()
    }

    /// Polls `work` only while the lease is certainly ours.
    async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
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

    /// Has the renewer end the reservation, and waits for its first try. If the store is slow to confirm, the caller
    /// is answered all the same, and the renewer goes on trying.
    pub async fn end(self, attempt: &Attempt, ending: K::Ending) -> Written {
        attempt.progress.enter(Stage::Finishing);
        let (first_try, written) = oneshot::channel();
        _ = self.end_request.send(EndRequest { ending, first_try: Some(first_try) });
        match timeout_at(attempt.timeout() + GRACE / 2, written).await {
            Ok(Ok(written)) => written,
            _ => Written::Unconfirmed,
        }
    }
}

pub(super) fn unavailable(error: StoreError) -> DbError {
    DbError::new(DbErrorKind::Unavailable, error)
}

pub(crate) fn lost(operation: &'static str) -> Refusal {
    telemetry::count(Event::LeaseLost, operation);
    tracing::warn!("the lease was lost");
    Refusal::new(Reason::LeaseLost, "the call lost its reservation; retry with the same key")
}

/// Makes one try to take back a reservation that the store may have made without confirming it.
struct UndoOnDrop<'a, K: Keeper> {
    undo: Option<(Renewer<K>, K::Ending)>,
    progress: &'a Progress,
}

impl<K: Keeper> Drop for UndoOnDrop<'_, K> {
    fn drop(&mut self) {
        if let Some((renewer, ending)) = self.undo.take().filter(|_| !self.progress.is(Stage::Cancellable)) {
            in_background(async move { _ = renewer.write(Some(ending)).await });
        }
    }
}
