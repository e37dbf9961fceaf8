//! The transactional protocol: begin, claim the key, run the handler, store its reply, commit.
//!
//! The claim and the handler's writes are one transaction, so a crash at any point leaves both or
//! neither. A duplicate's claim waits on ours in the database, and then finds our reply or a free key.

use std::{future::pending, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::acquire::{Acquired, acquire};
use super::key_locks::KeyLock;
use super::{Answer, Attempt, Deduplicator, Reply};
use crate::base::{DbError, Effects, Error, Failure, Result, timed_out};
use crate::exec::{Stage, handler};
use crate::sql::{Connection, SqlStore, Transaction};
use crate::store::Claim;

pub(crate) type Handler<C> = Box<dyn for<'a> FnOnce(&'a mut C) -> BoxFuture<'a, Result<Reply>> + Send>;

pub(crate) async fn run<C: Connection>(
    dedup: Arc<Deduplicator>,
    store: Arc<SqlStore<C>>,
    attempt: Attempt,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    let protocol = async move |attempt: Attempt| {
        // Wait at most half of the time for a connection, and leave the rest to the handler.
        let begin = attempt.begin().with_queue_timeout(attempt.deadline.allowed() / 2);
        let Some((claim, fingerprint)) = attempt.claim() else {
            let tx = Transaction::begin(&store.database, begin)
                .await
                .map_err(|error| attempt.store_failed(error))?;
            return execute_unkeyed(&attempt, tx, handler).await;
        };
        let mut lock = dedup.key_locks.lock((*claim.key().id(), Bytes::new()), &attempt.permit).await?;
        let undoable = attempt.operation.options.record_errors;
        let begin_and_claim = |replacing| store.begin_and_claim(&claim, replacing, begin.clone(), undoable);
        match acquire(&attempt, fingerprint, Some(&mut lock), begin_and_claim).await? {
            Acquired::Key { guard: tx, resumed } => {
                let executed = execute(&attempt, &store, &claim, tx, &mut lock, handler).await;
                executed.map_err(|failure| failure.after_earlier_run(resumed))
            }
            Acquired::Replay(answer) => Ok(answer),
        }
    };
    attempt.supervise(protocol).await
}

/// Runs the handler in the transaction that holds the claim, and commits its outcome if it has one.
async fn execute<C: Connection>(
    attempt: &Attempt,
    store: &SqlStore<C>,
    claim: &Claim,
    mut tx: Transaction<C>,
    lock: &mut KeyLock<'_>,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    attempt.progress.enter(Stage::Running);
    let result = run_handler(attempt, &mut tx, handler).await;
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

async fn execute_unkeyed<C: Connection>(
    attempt: &Attempt,
    mut tx: Transaction<C>,
    handler: Handler<C>,
) -> Result<Answer, Failure> {
    let result = run_handler(attempt, &mut tx, handler).await;
    if result.is_ok() && !attempt.validate_only {
        commit(attempt, tx).await?;
    } else {
        tx.roll_back().await;
    }
    result.map(Answer::Executed)
}

/// A reply comes back only if it is in time, and the transaction is fit to commit.
async fn run_handler<C: Connection>(
    attempt: &Attempt,
    tx: &mut Transaction<C>,
    handler: Handler<C>,
) -> Result<Reply, Failure> {
    let on_end = attempt.enter_gate()?;
    let mut running = pin!(async {
        let reply = tx.lend(handler).await?;
        if attempt.is_out_of_time() { Err(Error::refused(timed_out())) } else { Ok(reply) }
    });
    match attempt.in_time(handler::run(&mut running, on_end, Effects::RolledBack)).await {
        Some(result) => result,
        // The handler may be in the middle of a statement, and only the supervisor can drop that safely.
        None => pending().await,
    }
}

async fn commit<C: Connection>(attempt: &Attempt, tx: Transaction<C>) -> Result<(), Failure> {
    attempt.progress.enter(Stage::Finishing);
    tx.commit().await.map_err(|error| failed(attempt, error))
}

fn failed(attempt: &Attempt, error: DbError) -> Failure {
    Error::of_transaction(error, attempt.operation.name).into_failure(Effects::RolledBack)
}
