//! The transactional protocol: begin, claim the key, run the handler, store its reply, commit.
//!
//! The claim and the handler's writes are one transaction, so a crash at any point leaves both or
//! neither. A duplicate's claim waits on ours in the database, and then finds our reply or a free key.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{future::pending, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::acquire::{Acquired, acquire};
use super::existing::{MAX_WAIT, in_flight};
use super::key_locks::KeyLock;
use super::{Answer, Attempt, Deduplicator, Reply};
use crate::base::{DbError, Error, Failure, HandlerWrites, Result, SendFnOnce, timed_out};
use crate::crash_points::{self, Action};
use crate::exec::{Stage, handler, wait};
use crate::sql::{ClaimOptions, Connection, SqlStore, Transaction};
use crate::store::Claim;

pub(crate) type Handler<C> = Box<dyn for<'a> FnOnce(&'a mut C) -> BoxFuture<'a, Result<Reply>> + Send>;

/// Serves a call that may outlive its caller.
pub(crate) async fn run<C: Connection>(
    dedup: Arc<Deduplicator>,
    store: Arc<SqlStore<C>>,
    attempt: Attempt,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    attempt
        .supervise(async move |attempt| protocol(&dedup, &store, &attempt, (handler, Ok), None).await)
        .await
}

/// Serves a call whose `work` borrows, and so ends with this future. `encode` makes its result a reply.
///
/// If the time runs out behind another call with the key, that is `IN_FLIGHT` and not a timeout.
pub(crate) async fn run_in_place<C: Connection, T>(
    dedup: &Deduplicator,
    store: &SqlStore<C>,
    attempt: &Attempt,
    work: impl for<'a> SendFnOnce<&'a mut C, Result<T>>,
    encode: fn(T) -> Result<Reply>,
) -> Result<Answer, Failure> {
    let has_waited = AtomicBool::new(false);
    let on_duplicate = || has_waited.store(true, Relaxed);
    let running = pin!(protocol(dedup, store, attempt, (work, encode), Some(&on_duplicate)));
    let answer = wait(running, &attempt.progress, attempt.timeout(), None).await;
    let is_behind = has_waited.load(Relaxed) && attempt.progress.is(Stage::Cancellable);
    answer.ok_or_else(|| if is_behind { in_flight().with_wait(MAX_WAIT) } else { timed_out() })?
}

/// Code that works in a transaction, and how its result becomes a reply.
type Work<F, T> = (F, fn(T) -> Result<Reply>);

async fn protocol<C: Connection, T>(
    dedup: &Deduplicator,
    store: &SqlStore<C>,
    attempt: &Attempt,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
    on_duplicate: Option<&(dyn Fn() + Sync)>,
) -> Result<Answer, Failure> {
    // Wait at most half of the time for a connection, and leave the rest to the handler.
    let begin = attempt.begin().with_queue_timeout(attempt.deadline.allowed() / 2);
    let Some((claim, fingerprint)) = attempt.claim() else {
        let tx = Transaction::begin(&store.database, begin).await;
        return execute_unkeyed(attempt, tx.map_err(|error| attempt.store_failed(error))?, work).await;
    };
    let on_wait = || on_duplicate.into_iter().for_each(|report| report());
    let mut lock = dedup.key_locks.lock((*claim.key().id(), Bytes::new()), &attempt.permit, on_wait).await?;
    let options = ClaimOptions { undoable: attempt.operation.options.record_errors, on_duplicate };
    let begin_and_claim = |replacing| store.begin_and_claim(&claim, replacing, begin.clone(), options);
    match acquire(attempt, fingerprint, Some(&mut lock), begin_and_claim).await? {
        Acquired::Key { guard: tx, resumed } => {
            let executed = execute(attempt, store, &claim, tx, &mut lock, work).await;
            executed.map_err(|failure| failure.after_earlier_run(resumed))
        }
        Acquired::Replay(answer) => Ok(answer),
    }
}

/// Runs the handler in the transaction that holds the claim, and commits its outcome if it has one.
async fn execute<C: Connection, T>(
    attempt: &Attempt,
    store: &SqlStore<C>,
    claim: &Claim,
    mut tx: Transaction<C>,
    lock: &mut KeyLock<'_>,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Answer, Failure> {
    attempt.progress.enter(Stage::Running);
    let result = run_handler(attempt, &mut tx, work).await;
    if let Some(outcome) = attempt.outcome(&result, store) {
        if result.is_err() {
            // Recorded in a transaction of its own, the error could lose to a duplicate that then succeeds.
            tx.undo_work().await.map_err(|error| failed(attempt, error))?;
        }
        store.complete_at_commit(&mut tx, claim, outcome.clone());
        commit(attempt, tx).await?;
        lock.share_outcome(claim, outcome);
    } else {
        tx.roll_back().await;
    }
    result.map(Answer::Executed)
}

async fn execute_unkeyed<C: Connection, T>(
    attempt: &Attempt,
    mut tx: Transaction<C>,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Answer, Failure> {
    let result = run_handler(attempt, &mut tx, work).await;
    if result.is_ok() && !attempt.validate_only {
        commit(attempt, tx).await?;
    } else {
        tx.roll_back().await;
    }
    result.map(Answer::Executed)
}

/// A reply comes back only if it is in time, and the transaction is fit to commit.
async fn run_handler<C: Connection, T>(
    attempt: &Attempt,
    tx: &mut Transaction<C>,
    (work, encode): Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Reply, Failure> {
    let on_end = attempt.enter_gate()?;
    let mut running = pin!(async {
        let reply = encode(tx.lend(work).await?)?;
        if attempt.is_out_of_time() { Err(Error::refused(timed_out())) } else { Ok(reply) }
    });
    match attempt.in_time(handler::run(&mut running, on_end, HandlerWrites::RolledBack)).await {
        Some(result) => result,
        // The handler may be in the middle of a statement, and only whoever set the timeout can drop that safely.
        None => pending().await,
    }
}

async fn commit<C: Connection>(attempt: &Attempt, tx: Transaction<C>) -> Result<(), Failure> {
    attempt.progress.enter(Stage::Finishing);
    let committing = crash_points::around(Action::Commit(attempt.operation.name), tx.commit());
    committing.await.map_err(|error| failed(attempt, error))
}

fn failed(attempt: &Attempt, error: DbError) -> Failure {
    Error::of_transaction(error, attempt.operation.name).into_failure(HandlerWrites::RolledBack)
}
