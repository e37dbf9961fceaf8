//! The reserve protocol: commit a reservation, run the handler holding no connection, then complete.
//!
//! The handler may have acted remotely however it ends, so a failed attempt is released and not
//! forgotten: its fingerprint and steps stay, and only the same request may try again.
//!
//! Best-effort mode is this protocol on the memory store.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::acquire::{Acquired, acquire};
use super::lease::{self, Lease, unavailable};
use super::outcome::is_client_fault;
use super::renewer::{Keeper, Written};
use super::stores::ReserveStore;
use super::{Answer, Attempt, Deduplicator, Reply, Reservation, Steps};
use crate::base::{DbResult, Failure, Result, timed_out};
use crate::sql::SqlStore;
use crate::store::{Claim, Claimed, Owner, StoreError};

pub(crate) type Handler<C> = Box<dyn FnOnce(Reservation<C>) -> BoxFuture<'static, Result<Reply>> + Send>;

/// `steps_store` is given if the handler has steps, and then it keeps the record too.
pub(crate) async fn run<C: Send + 'static>(
    dedup: Arc<Deduplicator>,
    steps_store: Option<Arc<SqlStore<C>>>,
    attempt: Attempt,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    attempt.supervise(async move |attempt| protocol(&dedup, steps_store, &attempt, handler).await).await
}

async fn protocol<C: Send + 'static>(
    dedup: &Deduplicator,
    steps_store: Option<Arc<SqlStore<C>>>,
    attempt: &Attempt,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    let (options, has_steps) = (&attempt.operation.options, steps_store.is_some());
    let store = dedup.stores.for_reserve(options.mode, has_steps);
    let Some((mut claim, fingerprint)) = attempt.claim() else {
        let reservation = Reservation::new(attempt, Steps::new(attempt, None, 1), steps_store);
        let result = attempt.run_handler(attempt.enter_gate()?, handler(reservation)).await;
        return result.ok_or_else(timed_out)?.map(Answer::Executed);
    };
    claim.retention = has_steps.then(|| dedup.retention.max(options.ttl));
    let claim = Arc::new(claim);

    let mut lock = dedup.wait_for_duplicates(attempt, &claim).await?;
    let take_lease = |replacing: Option<Owner>| {
        let unused = Ending::unused(replacing.is_some());
        Lease::take(attempt, &store, &claim, unused, reserve(attempt, &store, &claim, replacing))
    };
    let ((lease, ()), resumed) = match acquire(attempt, fingerprint, lock.as_mut(), take_lease).await? {
        Acquired::Key { guard, resumed } => (guard, resumed),
        Acquired::Replay(answer) => return Ok(answer),
    };
    let on_end = match attempt.enter_gate() {
        Ok(on_end) => on_end,
        Err(refusal) => {
            lease.end(attempt, Ending::unused(resumed)).await;
            return Err(refusal.after_earlier_run(resumed).into());
        }
    };

    let steps = Steps::new(attempt, Some(claim.clone()), if resumed { 2 } else { 1 });
    let reservation = Reservation::new(attempt, steps, steps_store);
    let steps = reservation.steps.clone();
    let result = lease.run_handler(attempt, on_end, handler(reservation)).await;
    if let Some(outcome) = attempt.outcome(&result, store.as_store()) {
        match (lease.end(attempt, Ending::Complete(outcome.clone())).await, &mut lock) {
            (Written::Applied, Some(lock)) => lock.share_outcome(&claim, outcome),
            // Our successor's reply is the one that retries will get, so ours must not be heard.
            (Written::NotOwner, _) => return Err(lease::lost(attempt.operation.name).into()),
            _ => {}
        }
    } else {
        let is_declined = matches!(&result, Err(Failure::Status(status)) if is_client_fault(status));
        let ending = match (is_declined, steps.any_may_have_committed()) {
            (true, true) => Ending::Decline,
            (true, false) => Ending::Free,
            (false, _) => Ending::Release,
        };
        lease.end(attempt, ending).await;
    }
    result.map(Answer::Executed)
}

/// Reserves the key, or finds the record in the way.
async fn reserve(
    attempt: &Attempt,
    store: &ReserveStore,
    claim: &Claim,
    replacing: Option<Owner>,
) -> DbResult<Claimed<()>> {
    match store {
        ReserveStore::Sql(store) => {
            let report = |phase| attempt.enter_phase(phase);
            store.queue_and_reserve(claim, replacing, None, attempt.reserve_queue_timeout(), &report).await
        }
        ReserveStore::Other(store) => Ok(store
            .reserve(claim, replacing)
            .await
            .map_err(unavailable)?
            .map_or(Claimed::Won(()), Claimed::Lost)),
    }
}

/// How a reservation ends.
#[derive(Clone, Default)]
pub(super) enum Ending {
    Complete(Bytes),
    /// The attempt failed. If a step has committed, the call is now unfinished.
    #[default]
    Release,
    /// The handler turned the request down, and this attempt or an earlier one may have acted.
    Decline,
    /// Nothing has happened under the key.
    Free,
}

impl Ending {
    /// Leaves the key as it was found, for a reservation whose handler never began.
    fn unused(resumed: bool) -> Self {
        if resumed { Self::Release } else { Self::Free }
    }
}

impl Keeper for ReserveStore {
    type Ending = Ending;

    async fn write(&self, claim: &Claim, ending: Option<Ending>) -> Result<bool, StoreError> {
        let store = self.as_store();
        match ending {
            None => store.renew(claim).await,
            Some(Ending::Complete(outcome)) => store.complete(claim, outcome).await,
            Some(Ending::Release) => store.release(claim).await,
            Some(Ending::Decline) => store.release(&claim.without_retention()).await,
            Some(Ending::Free) => store.free(claim).await,
        }
    }

    fn outcome(ending: &mut Ending) -> Option<&mut Bytes> {
        if let Ending::Complete(outcome) = ending { Some(outcome) } else { None }
    }
}
