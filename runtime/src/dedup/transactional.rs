//! The transactional protocol: begin, claim the key, run the handler, store its reply, commit.
//!
//! The claim and the handler's writes are one transaction, so a crash at any point leaves both or
//! neither. A rival's claim waits on ours in the database, and then finds our reply or a free key.

use std::{future::pending, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{TryFutureExt, future::BoxFuture};
use tonic::{Response, Status};

use super::{
    acquire::{Contest, acquire},
    attempt::{Answer, Attempt, completed},
    key_locks::Turn,
    outcome,
};
use crate::{
    base::{DbErrorKind, Effect, Error, Refusal, Result, Undone, refusal_for, wire::Wire},
    exec::{Stage, timed_out},
    grpc::fingerprint::Fingerprint,
    policy::breaker::catching,
    sql::{Begin, Commit, Connection, Database, DbError, Transaction},
    store::Claim,
};

pub(crate) type Handler<C> =
    Box<dyn for<'a> FnOnce(&'a mut C) -> BoxFuture<'a, Result<Response<Wire>>> + Send>;

pub(crate) async fn run<C: Connection>(
    attempt: Attempt,
    database: Arc<Database<C>>,
    handler: Handler<C>,
) -> Result<Answer, Refusal> {
    match attempt.keyed() {
        Some((claim, fingerprint)) => keyed(&attempt, claim, fingerprint, &database, handler).await,
        None => unkeyed(&attempt, &database, handler).await,
    }
}

async fn keyed<C: Connection>(
    attempt: &Attempt,
    claim: &Claim,
    fingerprint: &Fingerprint,
    database: &Database<C>,
    handler: Handler<C>,
) -> Result<Answer, Refusal> {
    let mut turn = attempt.turns.take((*claim.key().id(), Bytes::new()), &attempt.permit).await?;
    let bid =
        |replacing| database.claim(claim, replacing, begin(attempt), attempt.spec.record_errors).err_into();
    match acquire(attempt, fingerprint, Some(&mut turn), bid).await? {
        Contest::Won { prize: tx, resumed } => {
            let executed = execute(attempt, claim, database, tx, &mut turn, handler).await;
            executed.map_err(|refusal| refusal.after_earlier_run(resumed))
        }
        Contest::Replayed(answer) => Ok(answer),
    }
}

/// Runs the handler in the transaction that holds the claim, and ends that transaction.
async fn execute<C: Connection>(
    attempt: &Attempt,
    claim: &Claim,
    database: &Database<C>,
    mut tx: Transaction<C>,
    turn: &mut Turn<'_>,
    handler: Handler<C>,
) -> Result<Answer, Refusal> {
    attempt.progress.enter(Stage::Running);
    let result = handle(attempt, &mut tx, handler).await;
    let Some(outcome) = result.as_ref().ok().and_then(|result| attempt.outcome(result, database)) else {
        tx.roll_back().await;
        return result.map(|result| attempt.answer(result));
    };
    let result = result?;
    if result.is_err() {
        // In a transaction of its own, the error could lose to a duplicate that then succeeds.
        tx.undo_work().await.map_err(|error| refuse(attempt, &error))?;
    }
    attempt.progress.enter(Stage::Settling);
    tx.complete(claim, outcome.clone()).await.map_err(|error| refuse(attempt, &error))?;
    turn.share(&completed(claim, outcome));
    Ok(attempt.answer(result))
}

async fn unkeyed<C: Connection>(
    attempt: &Attempt,
    database: &Database<C>,
    handler: Handler<C>,
) -> Result<Answer, Refusal> {
    let mut tx = database.begin(begin(attempt)).await.map_err(|error| attempt.store_failed(&error))?;
    let result = handle(attempt, &mut tx, handler).await;
    if matches!(result, Ok(Ok(_))) && !attempt.validate_only {
        attempt.progress.enter(Stage::Settling);
        tx.commit().await.map_err(|error| refuse(attempt, &error))?;
    } else {
        tx.roll_back().await;
    }
    result.map(|result| attempt.answer(result))
}

fn begin(attempt: &Attempt) -> Begin {
    Begin::for_handler(attempt.tenant.clone(), attempt.spec.isolation, attempt.timeout)
        .with_patience(attempt.deadline.allowed() / 2)
}

/// Runs the handler. A reply comes back only if the transaction is fit to commit.
async fn handle<C: Connection>(
    attempt: &Attempt,
    tx: &mut Transaction<C>,
    handler: Handler<C>,
) -> Result<Result<Response<Wire>, Status>, Refusal> {
    let trial = attempt.trial()?;
    let result = {
        let (connection, loan) = tx.lend();
        let mut running = pin!(loan.during(catching(handler(connection))));
        let Some(result) = attempt.in_time(&mut running).await else {
            drop(trial);
            // A statement may be running, and only the supervisor can drop that safely.
            return pending().await;
        };
        result
    };
    let result = result.and_then(|response| match tx.check_depth() {
        Ok(()) if attempt.time_left().is_zero() => Err(Error::refused(timed_out())),
        checked => checked.map(|()| response),
    });
    trial.end(&result);
    match result {
        Ok(response) => Ok(Ok(response)),
        Err(error) => {
            tx.borrower_failed(&error);
            error.into_answer(Undone::Yes).map(Err)
        }
    }
}

/// What the caller hears when the transaction would not commit.
fn refuse(attempt: &Attempt, error: &DbError) -> Refusal {
    if error.may_have_committed() {
        attempt.store_failed(error);
        return outcome::commit_unknown();
    }
    match error.fault {
        DbErrorKind::Conflict => refusal_for(DbErrorKind::Conflict, Undone::Yes),
        DbErrorKind::Unavailable | DbErrorKind::Other => attempt.store_failed(error),
        DbErrorKind::Data if error.commit == Commit::Rejected => {
            tracing::error!(%error, "a deferred constraint or trigger rolled the handler's transaction back");
            refusal_for(DbErrorKind::Data, Undone::Yes).with_effect(Effect::None)
        }
        DbErrorKind::Broken | DbErrorKind::Data => {
            tracing::error!(%error, "the handler returned, but its transaction had failed or ended");
            refusal_for(DbErrorKind::Broken, Undone::Yes)
        }
    }
}
