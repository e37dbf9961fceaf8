//! One attempt at a reserve call, from its claim to its answer.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tonic::{Code, Status};

use super::lease::{self, Lease, Terms};
use super::machine::{self, Ending, Rules, Written};
use super::store::presumed_call;
use super::{LeaseStore, Reservation, Steps};
use crate::base::telemetry::code_name;
use crate::base::{
    Effect, Failure, HandlerWrites, Mark, Reason, Refusal, Result, handler_failed, is_client_fault, parked,
    timed_out,
};
use crate::dedup::acquire::{Acquired, acquire};
use crate::dedup::{Answer, Attempt, InFlight, Records};
use crate::exec::handler::{self, OnEnd};
use crate::exec::{SafeDrop, Stage};
use crate::format::{RecordState, Reply};

pub(crate) type Handler = Box<dyn FnOnce(Reservation) -> BoxFuture<'static, Result<Reply>> + Send>;

/// Serves a caller's attempt. `records` are given if the handler has steps, and then `store` is that database too.
pub(crate) async fn run(
    store: Arc<dyn LeaseStore>,
    records: Option<Arc<Records>>,
    attempt: Attempt,
    handler: Handler,
) -> Result<Answer, Failure> {
    attempt.supervise(async move |attempt| claim_and_run(store, records, &attempt, handler).await).await
}

pub(super) fn rules_of(attempt: &Attempt) -> Rules {
    let options = &attempt.operation.options;
    let margin = attempt.deadline.allowed_by_method().clamp(options.ttl / 10, options.ttl / 2);
    Rules {
        retry_for: options.ttl.saturating_sub(margin),
        versions: options.versions,
        lease: options.lease,
        ttl: options.ttl,
        retention: attempt.operation.retention.max(options.ttl),
        #[cfg(feature = "recovery")]
        recovery: options.recovery.then(|| super::recovery::rules_of(attempt)),
    }
}

async fn claim_and_run(
    store: Arc<dyn LeaseStore>,
    records: Option<Arc<Records>>,
    attempt: &Attempt,
    handler: Handler,
) -> Result<Answer, Failure> {
    let Some((claim, fingerprint)) = attempt.claim() else {
        let running = start(attempt, Steps::unkeyed(attempt, records).into(), attempt.enter_gate()?, handler);
        return attempt.in_time(None, running).await.ok_or_else(timed_out)?.map(Answer::Executed);
    };
    let rules = rules_of(attempt);
    let terms = &Terms { store, records, claim: claim.into(), rules, is_resume: false };
    let Terms { store, claim, rules, .. } = terms;
    // Recovery may yet run any call that has been reserved, whatever this caller is told.
    let refused = |refusal: Refusal| {
        let may_run = refusal.effect() == Effect::Earlier || attempt.progress.is(Stage::Running);
        if rules.has_recovery() && may_run && !refusal.is_final() {
            refusal.with_effect(Effect::Unknown)
        } else {
            refusal
        }
    };

    let mut lock = None;
    if attempt.operation.options.in_flight == InFlight::Wait {
        let key = (*claim.key().id(), claim.fingerprint().clone());
        lock = Some(attempt.key_locks.lock(key, &attempt.permit, || ()).await.map_err(refused)?);
    }
    let take_lease = |replacing| {
        Lease::take(
            attempt,
            terms,
            presumed_call(claim, rules, replacing),
            store.reserve(attempt, claim, rules, replacing),
        )
    };
    let (lease, resumed) =
        match acquire(attempt, claim, fingerprint, lock.as_mut(), take_lease).await.map_err(refused)? {
            Acquired::Key { guard, resumed } => (guard, resumed),
            Acquired::Replay(answer) => return Ok(answer),
        };
    let on_end = match attempt.enter_gate() {
        Ok(on_end) => on_end,
        Err(refusal) => {
            let is_freed = lease.end(attempt, Ending::NotRun).await == Written::Deleted;
            return Err(if is_freed {
                refusal
            } else {
                refused(refusal.after_earlier_run(resumed || rules.has_recovery()))
            }
            .into());
        }
    };
    let (result, outcome) = run_handler(attempt, terms, lease, on_end, handler).await;
    if let Some((lock, outcome)) = lock.as_mut().zip(outcome) {
        lock.share_outcome(claim, outcome);
    }
    result.map(Answer::Executed)
}

async fn start(
    attempt: &Attempt,
    steps: Arc<Steps>,
    on_end: OnEnd<'_>,
    handler: Handler,
) -> Result<Reply, Failure> {
    let running = SafeDrop::from(handler(Reservation::new(attempt.key.clone(), steps.clone())));
    #[cfg(feature = "recovery")]
    let (running, on_end) = steps.waits.until_stopped(running, on_end);
    let running = handler::run(running, on_end, HandlerWrites::MayRemain);
    #[cfg(all(feature = "steps", feature = "_sql"))]
    let running = steps.watch(running);
    running.await
}

/// Runs the handler of an attempt that has its call, a caller's or a worker's, and ends the reservation. Gives what a caller may
/// hear, and the outcome if that is now stored.
pub(super) async fn run_handler(
    attempt: &Attempt,
    terms: &Terms,
    lease: Lease,
    on_end: OnEnd<'_>,
    handler: Handler,
) -> (Result<Reply, Failure>, Option<Bytes>) {
    // An internal error's text is kept from the caller, but is just what an operator needs.
    let cause = OnceLock::new();
    let on_end: OnEnd = Box::new(|error| {
        _ = error.filter(|error| error.status().is_none()).map(|error| cause.set(error.to_string()));
        on_end(error);
    });
    let result = lease.run_handler(attempt, start(attempt, lease.steps.clone(), on_end, handler)).await;
    let mut ending = ending_of(attempt, terms, &result, cause.into_inner());
    #[cfg(feature = "recovery")]
    if let Some(&due_in) = lease.steps.waits.suspended_for.get() {
        ending = Ending::Waiting { due_in };
    }

    let written = lease.end(attempt, ending.clone()).await;
    let result = match written.answer(&ending, &terms.rules) {
        // Such as another service's `ALREADY_EXISTS`, for a call that is in flight there.
        machine::Answer::Result if ending.outcome().is_none() => result.map_err(|failure| match &failure {
            Failure::Status(status) if sounds_final(status) => not_final(failure).into(),
            _ => failure,
        }),
        machine::Answer::Result => result,
        machine::Answer::NotFinal => result.map_err(|failure| not_final(failure).into()),
        machine::Answer::Parked => Err(parked().into()),
        #[cfg(feature = "recovery")]
        machine::Answer::Waiting => Err(crate::base::refusal::waiting(std::time::Duration::ZERO).into()),
        machine::Answer::LeaseLost => Err(lease::lost(attempt.operation.name).into()),
        machine::Answer::CommitUnknown => {
            let message = "the database or store did not confirm the call's outcome; retry with the same key";
            Err(Refusal::new(Reason::CommitUnknown, message).into())
        }
    };
    (result, ending.outcome().filter(|_| written == Written::Stored(RecordState::Completed)).cloned())
}

fn ending_of(
    attempt: &Attempt,
    terms: &Terms,
    result: &Result<Reply, Failure>,
    cause: Option<String>,
) -> Ending {
    let max_bytes = terms.store.max_outcome_bytes();
    match result {
        Err(Failure::Status(status)) if Mark::Compensate.is_on(status) => {
            Ending::Compensate { outcome: attempt.error_outcome(status, max_bytes), error: describe(status) }
        }
        Err(Failure::Status(status)) if is_client_fault(status) => {
            let (outcome, is_recorded) =
                (attempt.error_outcome(status, max_bytes), attempt.operation.options.record_errors);
            Ending::ClientFault { outcome, is_recorded, error: describe(status) }
        }
        Err(Failure::Status(status)) => Ending::Failure { error: describe(status) },
        Err(Failure::Refused(refusal)) if refusal.reason() == Reason::HandlerChanged => {
            Ending::Stuck { error: refusal.to_string() }
        }
        Err(Failure::Refused(refusal)) => {
            Ending::Failure { error: cause.unwrap_or_else(|| refusal.to_string()) }
        }
        Ok(reply) => Ending::Reply(attempt.reply_outcome(reply, max_bytes)),
    }
}

/// A status as it is stored for operators.
pub(crate) fn describe(status: &Status) -> String {
    format!("{}: {}", code_name(status.code()), status.message())
}

/// What a caller hears of an attempt that has failed, when the call may yet run again.
fn not_final(failure: Failure) -> Refusal {
    match failure {
        // Such as a step's result that this release cannot read, and another may.
        Failure::Refused(refusal) if refusal.is_final() => handler_failed().with_code(Code::Unavailable),
        Failure::Refused(refusal) => refusal.with_effect(Effect::Unknown),
        Failure::Status(status) => {
            let code = if sounds_final(&status) { Code::Unavailable } else { status.code() };
            Refusal::new(Reason::HandlerFailed, status.message().to_owned()).with_code(code)
        }
    }
}

/// Whether a caller would take it for a client fault, which it can tell only by the code.
fn sounds_final(status: &Status) -> bool {
    is_client_fault(&Status::new(status.code(), ""))
}
