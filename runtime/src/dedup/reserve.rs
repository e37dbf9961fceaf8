//! The reserve protocol: commit a reservation, run the handler holding nothing, then complete.
//!
//! The handler may have acted remotely however it ends, so a failed attempt is released and not
//! forgotten: its fingerprint and steps stay, and only the same request may try again.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tonic::{Response, Status};

use super::{
    acquire::{Contest, acquire},
    attempt::{Answer, Attempt, completed},
    lease::{self, Ending, Lease},
    outcome::is_client_fault,
    reservation::Reservation,
    steps::Steps,
};
use crate::{
    base::{Refusal, Result, Undone, wire::Wire},
    exec::{GRACE, SafeDrop, Stage, timed_out},
    grpc::spec::InFlight,
    policy::breaker::{BreakerGuard, catching},
    sql::Database,
    store::Store,
};

pub(crate) type Handler<C> =
    Box<dyn FnOnce(Reservation<C>) -> BoxFuture<'static, Result<Response<Wire>>> + Send>;

/// `database` is there if the handler has steps, and then it is the store too.
pub(crate) async fn run<C: Send + 'static>(
    attempt: Attempt,
    store: Arc<dyn Store>,
    database: Option<Arc<Database<C>>>,
    handler: Handler<C>,
) -> Result<Answer, Refusal> {
    let attempt = &attempt;
    let Some((claim, fingerprint)) = attempt.keyed() else {
        let reservation = Reservation::new(attempt, database, Steps::new(attempt, false));
        let result = handle(attempt, attempt.trial()?, handler(reservation), None).await?;
        return Ok(attempt.answer(result));
    };

    let mut turn = match attempt.spec.in_flight {
        InFlight::Wait => {
            Some(attempt.turns.take((*claim.key().id(), claim.fingerprint().clone()), &attempt.permit).await?)
        }
        InFlight::Aborted | InFlight::AlreadyExists => None,
    };
    let bid = |replacing| Lease::take(&store, claim, replacing, &attempt.permit);
    let (lease, resumed) = match acquire(attempt, fingerprint, turn.as_mut(), bid).await? {
        Contest::Won { prize, resumed } => (prize, resumed),
        Contest::Replayed(answer) => return Ok(answer),
    };
    let trial = match attempt.trial() {
        Ok(trial) => trial,
        Err(refusal) => {
            settle(attempt, lease, Ending::unused(resumed)).await;
            return Err(refusal.after_earlier_run(resumed));
        }
    };

    let steps = Steps::new(attempt, resumed);
    let reservation = Reservation::new(attempt, database, steps.clone());
    let result = handle(attempt, trial, handler(reservation), Some(&lease)).await;
    let outcome = result.as_ref().ok().and_then(|result| attempt.outcome(result, &*store));
    let ending = match (&outcome, &result) {
        (Some(outcome), _) => Ending::Complete(outcome.clone()),
        (None, Ok(Err(status))) if is_client_fault(status) => {
            if steps.any_may_have_committed() {
                Ending::Decline
            } else {
                Ending::Free
            }
        }
        (None, _) => Ending::Release,
    };
    match (settle(attempt, lease, ending).await, outcome, &mut turn) {
        // Our successor's reply is the one that retries will get, so ours must not be heard.
        (Some(false), Some(_), _) => return Err(lease::lost(attempt.method())),
        (Some(true), Some(outcome), Some(turn)) => turn.share(&completed(claim, outcome)),
        _ => {}
    }
    result.map(|result| attempt.answer(result))
}

/// Runs the handler while there is time and the lease holds.
async fn handle(
    attempt: &Attempt,
    trial: BreakerGuard<'_>,
    handler: BoxFuture<'static, Result<Response<Wire>>>,
    lease: Option<&Lease>,
) -> Result<Result<Response<Wire>, Status>, Refusal> {
    let running = attempt.in_time(catching(SafeDrop::from(handler)));
    let result = match lease {
        Some(lease) => lease.while_held(running).await.ok_or_else(|| lease::lost(attempt.method()))?,
        None => running.await,
    };
    let result = result.ok_or_else(timed_out)?;
    trial.end(&result);
    match result.map_err(|error| error.into_answer(Undone::No)) {
        Ok(response) => Ok(Ok(response)),
        Err(Ok(status)) => Ok(Err(status)),
        // A process can freeze in the middle of a poll, and wake to find its step's connection closed.
        Err(Err(_)) if lease.is_some_and(Lease::has_lapsed) => Err(lease::lost(attempt.method())),
        Err(Err(refusal)) => Err(refusal),
    }
}

/// Ends the lease, and tells whether it was still ours. `None` means that the store has not said:
/// the caller is answered all the same, and the lease's keeper goes on trying.
async fn settle(attempt: &Attempt, lease: Lease, ending: Ending) -> Option<bool> {
    attempt.progress.enter(Stage::Settling);
    tokio::time::timeout_at(attempt.timeout + GRACE / 2, lease.end(ending)).await.ok().flatten()
}
