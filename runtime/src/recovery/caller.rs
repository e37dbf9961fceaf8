//! An attempt that a caller makes: the first, which stores the request, or a retry, which takes the call over.

use std::{sync::Arc, time::Duration};

use super::Recovery;
use super::ending::{Ending, Reservations};
use super::run::{Running, parked};
use super::transitions::{self, FOREVER, NotBegun, Starter, Turn};
use crate::base::{DbResult, Effect, Failure, Refusal, timed_out};
use crate::dedup::acquire::{Acquired, acquire};
use crate::dedup::lease::Lease;
use crate::dedup::renewer::Written;
use crate::dedup::reserve::Handler;
use crate::dedup::steps::Compensations;
use crate::dedup::{Answer, Attempt, Reservation, Steps};
use crate::exec::Stage;
use crate::sql::NoDatabase;
use crate::sql::recovery::{NewCall, Saved, Target, Who};
use crate::store::{Claim, Claimed, Owner};

pub(crate) async fn serve(
    recovery: Arc<Recovery>,
    attempt: Attempt,
    saved: Saved,
    handler: Handler<NoDatabase>,
) -> Result<Answer, Failure> {
    let reservations = Reservations { recovery, operation: attempt.operation.clone() };
    attempt.supervise(async move |attempt| protocol(&reservations, &attempt, saved, handler).await).await
}

async fn protocol(
    reservations: &Reservations,
    attempt: &Attempt,
    saved: Saved,
    handler: Handler<NoDatabase>,
) -> Result<Answer, Failure> {
    let Some((claim, fingerprint)) = attempt.claim() else { return dry_run(attempt, handler).await };
    let (dedup, options) = (&reservations.recovery.dedup, &attempt.operation.options);
    let claim =
        &Arc::new(Claim::new(claim.key().clone(), claim.fingerprint().clone(), options.lease, FOREVER));
    let park_after = park_after(options.ttl, attempt.deadline.allowed_by_method());
    let call = NewCall::new(saved, [options.resume_after, park_after, dedup.retention.max(options.ttl)]);
    let caller = Caller { reservations, attempt, claim, call };

    let mut lock =
        dedup.wait_for_duplicates(attempt, claim).await.map_err(|refusal| caller.refused(refusal))?;
    let acquired = acquire(attempt, fingerprint, lock.as_mut(), |replacing| caller.take(replacing)).await;
    let (lease, turn) = match acquired.map_err(|refusal| caller.refused(refusal))? {
        Acquired::Key { guard: Taken::Call(lease, turn), .. } => (lease, turn),
        Acquired::Key { guard: Taken::Parked, .. } => return Err(parked().into()),
        Acquired::Replay(answer) => return Ok(answer),
    };
    match attempt.enter_gate() {
        Ok(on_end) => Running { reservations, attempt, claim, turn }
            .run(lease, on_end, handler)
            .await
            .map(Answer::Executed),
        Err(refusal) => {
            let is_first = turn.number == 1;
            let written = lease.end(attempt, if is_first { Ending::Free } else { Ending::Unused }).await;
            let is_freed = is_first && written == Written::Applied;
            Err(if is_freed { refusal } else { refusal.with_effect(Effect::Unknown) }.into())
        }
    }
}

/// A remote may forget `key_for` one TTL after the first attempt. So the last must begin early enough to end by then.
fn park_after(ttl: Duration, timeout: Duration) -> Duration {
    ttl.saturating_sub(timeout.clamp(ttl / 10, ttl / 2))
}

/// A dry run has no record, and its steps are rolled back.
async fn dry_run(attempt: &Attempt, handler: Handler<NoDatabase>) -> Result<Answer, Failure> {
    let mut steps = Steps::new(attempt, None, 1);
    steps.compensations = Compensations::in_memory();
    let result =
        attempt.run_handler(attempt.enter_gate()?, handler(Reservation::new(attempt, steps, None))).await;
    result.ok_or_else(timed_out)?.map(Answer::Executed)
}

struct Caller<'a> {
    reservations: &'a Reservations,
    attempt: &'a Attempt,
    claim: &'a Arc<Claim>,
    /// What to store, if the key's record has no row yet.
    call: NewCall,
}

enum Taken {
    Call(Lease<Reservations>, Turn),
    Parked,
}

impl Caller<'_> {
    /// Takes the call over from `replacing`. Failing that it reserves the key afresh, or finds the record in the way.
    async fn take(&self, replacing: Option<Owner>) -> DbResult<Claimed<Taken>> {
        let Self { reservations, attempt, claim, call } = self;
        if let Some(owner) = replacing {
            match Lease::take(attempt, *reservations, claim, Ending::Unused, self.take_over(owner)).await? {
                Claimed::Won((lease, turn)) => return Ok(Claimed::Won(Taken::Call(lease, turn))),
                Claimed::Lost(NotBegun::Parked) => return Ok(Claimed::Won(Taken::Parked)),
                Claimed::Lost(NotBegun::NotNow) => {}
            }
        }
        let report = |phase| attempt.enter_phase(phase);
        let reserve =
            reservations.recovery.tables.reserve(claim, call, attempt.reserve_queue_timeout(), &report);
        let first = Turn { call: call.id, number: 1, is_last: attempt.operation.options.max_attempts <= 1 };
        Ok(match Lease::take(attempt, *reservations, claim, Ending::Free, reserve).await? {
            Claimed::Won((lease, ())) => Claimed::Won(Taken::Call(lease, first)),
            Claimed::Lost(record) => Claimed::Lost(record),
        })
    }

    async fn take_over(&self, replacing: Owner) -> DbResult<Claimed<Turn, NotBegun>> {
        let (Self { reservations, attempt, claim, call }, key) = (self, self.claim.key());
        let who = Who::Claimant(claim, attempt.reserve_queue_timeout());
        let lock = reservations.recovery.tables.lock(who, *key.id(), Target::Current);
        let locked = &mut lock.await.map_err(|error| error.after_earlier_run(true))?;
        let mut begun = Err(NotBegun::NotNow);
        // A record with another owner may be another request's, whose fingerprint we have not compared.
        if let Some(record) = locked.record.as_ref().filter(|record| record.owner == replacing) {
            if locked.row.is_none() && !record.has_ended() && !record.is_held(locked.now) {
                // Its earlier attempts were made without recovery. They count as one.
                locked.adopt(key, replacing, call).await?;
            }
            begun = transitions::begin_attempt(locked, claim, &attempt.operation.options, Starter::Caller);
        }
        transitions::commit(locked).await?;
        Ok(begun.map_or_else(Claimed::Lost, Claimed::Won))
    }

    /// What the caller hears if it does not get the key. Recovery may yet run any call that has been reserved.
    fn refused(&self, refusal: Refusal) -> Refusal {
        let may_run = refusal.effect() == Effect::Earlier || self.attempt.progress.is(Stage::Running);
        if may_run && !refusal.is_final() { refusal.with_effect(Effect::Unknown) } else { refusal }
    }
}
