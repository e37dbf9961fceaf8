//! A reservation as its attempt holds it: taking it, noticing its loss, and ending it.
//!
//! Our own clock counts a lease from before the request that started it was sent, so it runs out here no
//! later than in the store.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::machine::{Call, Ending, Rules, Written};
use super::renewer::{EndRequest, Renewer};
use super::store::unavailable;
use super::{LeaseStore, Steps};
use crate::base::telemetry::{self, Event};
use crate::base::{DbResult, Failure, Reason, Refusal, timed_out};
use crate::crash_points::crash_point;
use crate::dedup::{Attempt, Records};
use crate::exec::{GRACE, Progress, Stage, in_background};
use crate::format::Reply;
use crate::store::{Claim, Claimed, StoreError};

/// All that an attempt needs in order to ask for its key.
#[derive(Clone)]
pub(super) struct Terms {
    pub store: Arc<dyn LeaseStore>,
    /// Present if the handler has steps.
    pub records: Option<Arc<Records>>,
    pub claim: Arc<Claim>,
    pub rules: Rules,
    /// Whether recovery makes it, with no caller.
    pub is_resume: bool,
}

/// A reservation of ours. Dropping it releases it.
pub(super) struct Lease {
    pub steps: Arc<Steps>,
    valid_until: watch::Receiver<Instant>,
    end_request: oneshot::Sender<EndRequest>,
}

impl Lease {
    /// Runs `reserve`, and if that wins the key, keeps the lease renewed. `presumed` is the call that `reserve` may have won, should
    /// it fail or be dropped without saying.
    pub async fn take<Found>(
        attempt: &Attempt,
        terms: &Terms,
        presumed: Call,
        reserve: impl Future<Output = DbResult<Claimed<Call, Found>>>,
    ) -> DbResult<Claimed<Self, Found>> {
        let renewer =
            |call, steps| Renewer { terms: terms.clone(), call, steps, _permit: attempt.permit.clone() };
        let mut undo = UndoOnDrop { renewer: Some(renewer(presumed, None)), progress: &attempt.progress };
        let mut asked = Instant::now();
        let call = match crash_point!(Reserve(&terms.claim), reserve).await? {
            Claimed::Won(call) => call,
            Claimed::Lost(found) => {
                attempt.progress.enter(Stage::Cancellable);
                return Ok(Claimed::Lost(found));
            }
        };
        // After a long wait for the store, we cannot tell how much of the lease is left.
        if asked.elapsed() > terms.rules.lease / 3 {
            asked = Instant::now();
            if !terms.store.renew(&terms.claim, &terms.rules).await.map_err(unavailable)? {
                return Err(unavailable(StoreError::new(
                    "the reservation was taken over before the store confirmed it",
                )));
            }
        }
        undo.renewer = None;

        let steps = Arc::new(Steps::reserved(attempt, terms.records.clone(), terms.claim.clone(), &call));
        let (extend, valid_until) = watch::channel(asked + terms.rules.lease);
        let (end_request, ended) = oneshot::channel();
        tokio::spawn(renewer(call, Some(steps.clone())).run(extend, ended).in_current_span());
        Ok(Claimed::Won(Self { steps, valid_until, end_request }))
    }

    /// Runs the handler while there is time and the lease holds.
    pub async fn run_handler(
        &self,
        attempt: &Attempt,
        handler: impl Future<Output = Result<Reply, Failure>>,
    ) -> Result<Reply, Failure> {
        let lost = || lost(attempt.operation.name);
        let running = attempt.in_time(self.steps.claim.as_deref(), handler);
        match self.while_held(running).await.ok_or_else(lost)?.ok_or_else(timed_out)? {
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
    pub async fn end(self, attempt: &Attempt, ending: Ending) -> Written {
        attempt.progress.enter(Stage::Finishing);
        let (first_try, written) = oneshot::channel();
        _ = self.end_request.send(EndRequest { ending, first_try: Some(first_try) });
        match timeout_at(attempt.timeout() + GRACE / 2, written).await {
            Ok(Ok(written)) => written,
            _ => Written::Unconfirmed,
        }
    }
}

pub(crate) fn lost(operation: &'static str) -> Refusal {
    telemetry::count(Event::LeaseLost, operation);
    tracing::warn!("the lease was lost");
    Refusal::new(Reason::LeaseLost, "the call lost its reservation; retry with the same key")
}

/// Makes one try to take back a reservation that the store may have made without confirming it.
struct UndoOnDrop<'a> {
    renewer: Option<Renewer>,
    progress: &'a Progress,
}

impl Drop for UndoOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(renewer) = self.renewer.take().filter(|_| !self.progress.is(Stage::Cancellable)) {
            in_background(async move { _ = renewer.write(Some(Ending::NotRun)).await });
        }
    }
}
