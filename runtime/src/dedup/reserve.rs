//! The reserve protocol: commit a reservation, run the handler holding no connection, then complete.
//!
//! The handler may have acted remotely however it ends, so a failed attempt is released and not
//! forgotten: its fingerprint and steps stay, and only the same request may try again.
//!
//! Best-effort mode is this protocol on the memory store.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::acquire::{Acquired, acquire};
use super::lease::Lease;
use super::outcome::is_client_fault;
use super::renewer::{Ending, Written};
use super::{Answer, Attempt, Deduplicator, InFlight, Reply, Reservation, lease};
use crate::base::{Failure, HandlerWrites, Result, timed_out};
use crate::exec::handler::OnEnd;
use crate::exec::{GRACE, SafeDrop, Stage, handler};
use crate::sql::SqlStore;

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
        let reservation = Reservation::new(attempt, None, steps_store, false);
        return run_handler(attempt, attempt.enter_gate()?, handler(reservation), None)
            .await
            .map(Answer::Executed);
    };
    claim.retention = has_steps.then(|| dedup.retention.max(options.ttl));
    let claim = Arc::new(claim);

    let mut lock = match options.in_flight {
        InFlight::Wait => Some(
            dedup
                .key_locks
                .lock((*claim.key().id(), claim.fingerprint().clone()), &attempt.permit, || ())
                .await?,
        ),
        InFlight::Aborted | InFlight::AlreadyExists => None,
    };
    let take_lease = |replacing| Lease::take(attempt, &store, &claim, replacing);
    let (lease, resumed) = match acquire(attempt, fingerprint, lock.as_mut(), take_lease).await? {
        Acquired::Key { guard, resumed } => (guard, resumed),
        Acquired::Replay(answer) => return Ok(answer),
    };
    let on_end = match attempt.enter_gate() {
        Ok(on_end) => on_end,
        Err(refusal) => {
            end_lease(attempt, lease, Ending::unused(resumed)).await;
            return Err(refusal.after_earlier_run(resumed).into());
        }
    };

    let reservation = Reservation::new(attempt, Some(claim.clone()), steps_store, resumed);
    let steps = reservation.steps.clone();
    let result = run_handler(attempt, on_end, handler(reservation), Some(&lease)).await;
    if let Some(outcome) = attempt.outcome(&result, &*store.as_store()) {
        match (end_lease(attempt, lease, Ending::Complete(outcome.clone())).await, &mut lock) {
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
        end_lease(attempt, lease, ending).await;
    }
    result.map(Answer::Executed)
}

/// Runs the handler while there is time and the lease holds.
async fn run_handler(
    attempt: &Attempt,
    on_end: OnEnd<'_>,
    handler: BoxFuture<'static, Result<Reply>>,
    lease: Option<&Lease>,
) -> Result<Reply, Failure> {
    let running = attempt.in_time(handler::run(SafeDrop::from(handler), on_end, HandlerWrites::MayRemain));
    let lost = || lease::lost(attempt.operation.name);
    let result = match lease {
        Some(lease) => lease.while_held(running).await.ok_or_else(lost)?,
        None => running.await,
    };
    match result.ok_or_else(timed_out)? {
        // A process can freeze in the middle of a poll, and wake to find its step's connection closed.
        Err(Failure::Refused(_)) if lease.is_some_and(Lease::has_lapsed) => Err(lost().into()),
        result => result,
    }
}

/// If the store is slow to confirm, the caller is answered all the same, and the renewer goes on trying.
async fn end_lease(attempt: &Attempt, lease: Lease, ending: Ending) -> Written {
    attempt.progress.enter(Stage::Finishing);
    tokio::time::timeout_at(attempt.timeout() + GRACE / 2, lease.end(ending))
        .await
        .unwrap_or(Written::Unconfirmed)
}
