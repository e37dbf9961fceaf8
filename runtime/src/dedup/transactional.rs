//! The transactional protocol: begin, claim the key, run the handler, store its reply, commit.
//!
//! The claim and the handler's writes are one transaction, so a crash at any point leaves both or
//! neither. A duplicate's claim waits on ours in the database, and then finds our reply or a free key.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{future::pending, pin::pin, sync::Arc};

use bytes::Bytes;

use super::acquire::{Acquired, acquire};
use super::existing::{MAX_WAIT, in_flight};
use super::key_locks::KeyLock;
use super::{Answer, Attempt, Records};
use crate::base::{DbError, Error, Failure, HandlerWrites, Result, SendFnOnce, timed_out};
use crate::crash_points::crash_point;
use crate::db::{Begin, Connection, Transaction};
use crate::exec::{Stage, handler, wait};
use crate::format::Reply;
use crate::store::Claim;

/// Serves a call that may outlive its caller.
pub(crate) async fn run<C: Connection>(
    records: Arc<Records>,
    attempt: Attempt,
    handler: impl for<'a> SendFnOnce<&'a mut C, Result<Reply>> + Send + 'static,
) -> Result<Answer, Failure> {
    attempt.supervise(async move |attempt| protocol(&records, &attempt, (handler, Ok), None).await).await
}

/// Serves a call whose `work` borrows, and so ends with this future. `encode` makes its result a reply.
///
/// If the time runs out behind another call with the key, that is `IN_FLIGHT` and not a timeout.
pub(crate) async fn run_in_place<C: Connection, T>(
    records: &Records,
    attempt: &Attempt,
    work: impl for<'a> SendFnOnce<&'a mut C, Result<T>>,
    encode: fn(T) -> Result<Reply>,
) -> Result<Answer, Failure> {
    let has_waited = AtomicBool::new(false);
    let on_duplicate = || has_waited.store(true, Relaxed);
    let running = pin!(protocol(records, attempt, (work, encode), Some(&on_duplicate)));
    let answer = wait(running, &attempt.progress, attempt.timeout(), None).await;
    let is_behind = has_waited.load(Relaxed) && attempt.progress.is(Stage::Cancellable);
    answer.ok_or_else(|| if is_behind { in_flight().with_wait(MAX_WAIT) } else { timed_out() })?
}

/// Code that works in a transaction, and how its result becomes a reply.
type Work<F, T> = (F, fn(T) -> Result<Reply>);

async fn protocol<C: Connection, T>(
    records: &Records,
    attempt: &Attempt,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
    on_duplicate: Option<&(dyn Fn() + Sync)>,
) -> Result<Answer, Failure> {
    // Wait at most half of the time for a connection, and leave the rest to the handler.
    let begin = Begin { queue_timeout: Some(attempt.deadline.allowed() / 2), ..attempt.begin() };
    let Some((claim, fingerprint)) = attempt.claim() else {
        let tx = Transaction::begin(&records.database, begin).await;
        return execute_unkeyed(attempt, tx.map_err(|error| attempt.store_failed(error))?, work).await;
    };
    let on_wait = || on_duplicate.into_iter().for_each(|report| report());
    let mut lock =
        attempt.key_locks.lock((*claim.key().id(), Bytes::new()), &attempt.permit, on_wait).await?;
    let begin_and_claim =
        |replacing| records.begin_and_claim(attempt, &claim, replacing, &begin, on_duplicate);
    match acquire(attempt, &claim, fingerprint, Some(&mut lock), begin_and_claim).await? {
        Acquired::Key { guard: tx, resumed } => {
            let executed = execute(attempt, records, &claim, tx, &mut lock, work).await;
            executed.map_err(|failure| failure.after_earlier_run(resumed))
        }
        Acquired::Replay(answer) => Ok(answer),
    }
}

/// Runs the handler in the transaction that holds the claim, and commits its outcome if it has one.
async fn execute<C: Connection, T>(
    attempt: &Attempt,
    records: &Records,
    claim: &Claim,
    mut tx: Transaction,
    lock: &mut KeyLock<'_>,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Answer, Failure> {
    attempt.progress.enter(Stage::Running);
    #[cfg(feature = "admin")]
    let labels =
        || super::sql::annotations::labels::insert_all(&records.database, claim.key(), &attempt.labels);
    #[cfg(feature = "admin")]
    tx.write(labels()).await.map_err(|error| attempt.store_failed(error))?;
    let result = run_handler(attempt, Some(claim), &mut tx, work).await;
    if let Some(outcome) = attempt.outcome(&result, records.database.max_payload_bytes()) {
        if result.is_err() {
            // Recorded in a transaction of its own, the error could lose to a duplicate that then succeeds.
            tx.undo_work().await.map_err(|error| failed(attempt, error))?;
            #[cfg(feature = "admin")]
            tx.write(labels()).await.map_err(|error| failed(attempt, error))?;
        }
        records.complete_at_commit(&mut tx, claim, &outcome);
        commit(attempt, tx).await?;
        lock.share_outcome(claim, outcome);
    } else {
        tx.roll_back().await;
    }
    result.map(Answer::Executed)
}

async fn execute_unkeyed<C: Connection, T>(
    attempt: &Attempt,
    mut tx: Transaction,
    work: Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Answer, Failure> {
    let result = run_handler(attempt, None, &mut tx, work).await;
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
    claim: Option<&Claim>,
    tx: &mut Transaction,
    (work, encode): Work<impl for<'a> SendFnOnce<&'a mut C, Result<T>>, T>,
) -> Result<Reply, Failure> {
    let on_end = attempt.enter_gate()?;
    let mut running = pin!(async {
        let reply = encode(tx.lend(work).await?)?;
        if attempt.is_out_of_time() { Err(Error::refused(timed_out())) } else { Ok(reply) }
    });
    match attempt.in_time(claim, handler::run(&mut running, on_end, HandlerWrites::RolledBack)).await {
        Some(result) => result,
        // The handler may be in the middle of a statement, and only whoever set the timeout can drop that safely.
        None => pending().await,
    }
}

async fn commit(attempt: &Attempt, tx: Transaction) -> Result<(), Failure> {
    attempt.progress.enter(Stage::Finishing);
    let committing = crash_point!(Commit(attempt.operation.name), tx.commit());
    committing.await.map_err(|error| failed(attempt, error))
}

fn failed(attempt: &Attempt, error: DbError) -> Failure {
    Error::of_transaction(error, attempt.operation.name).into_failure(HandlerWrites::RolledBack)
}
