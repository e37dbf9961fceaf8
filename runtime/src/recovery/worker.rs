//! The task that finds one method's abandoned calls, and runs their handler again.
//!
//! It takes only as many calls as it can run at once, so neither its memory nor its use of the pool depends on the
//! backlog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::ending::{Ending, Reservations};
use super::run::{Running, parked};
use super::transitions::{self, FOREVER, NotBegun, Starter, Turn};
use super::{POLL_EVERY, Recovery};
use crate::base::telemetry::{self, CallReport};
use crate::base::{BoxError, DbResult, Failure, Refusal, lock};
use crate::dedup::lease::Lease;
use crate::dedup::reserve::Handler;
use crate::dedup::{Attempt, Operation};
use crate::exec::{Deadline, Progress};
use crate::sql::recovery::{Due, Saved, Target, Who};
use crate::sql::{NoDatabase, RecoveryId};
use crate::store::{Claim, Claimed, RecordKey};

/// The most calls that are taken in one transaction.
const MAX_BATCH: usize = 64;

/// Makes the handler's run out of what was saved. An error parks the call.
pub(crate) type Restore = Box<dyn Fn(&Attempt, Saved) -> Result<Handler<NoDatabase>, BoxError> + Send + Sync>;

/// A method whose calls this process resumes.
pub(crate) struct Resumable {
    pub operation: Arc<Operation>,
    pub timeout: Duration,
    pub restore: Restore,
}

pub(crate) struct Worker {
    reservations: Reservations,
    method: Resumable,
    /// Until when it takes no calls, because the method's breaker is open or the server is full.
    paused_until: Mutex<Instant>,
}

impl Worker {
    pub(super) fn new(recovery: Arc<Recovery>, method: Resumable) -> Arc<Self> {
        let reservations = Reservations { recovery, operation: method.operation.clone() };
        Arc::new(Self { reservations, method, paused_until: Instant::now().into() })
    }

    pub(super) async fn run(self: Arc<Self>) {
        let (recovery, Operation { name, options, .. }) =
            (&self.reservations.recovery, &*self.method.operation);
        loop {
            recovery.wait_until_due(Some(name), options.resume_after.min(POLL_EVERY)).await;
            loop {
                match self.take_due().await {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        recovery.database_failed(&error);
                        break self.pause(None);
                    }
                }
            }
        }
    }

    /// Waits for room, and starts an attempt at as many due calls as there is room for. Returns whether more may be due.
    pub async fn take_due(self: &Arc<Self>) -> DbResult<bool> {
        let (Recovery { tables, resumes, .. }, operation) =
            (&*self.reservations.recovery, &self.method.operation);
        let paused_until = *lock(&self.paused_until);
        sleep_until(paused_until).await;
        let first = resumes.clone().acquire_owned().await.ok();
        let more = std::iter::from_fn(|| resumes.clone().try_acquire_owned().ok());
        let permits: Vec<_> = first.into_iter().chain(more).take(MAX_BATCH).collect();
        let hold = operation.options.resume_after.clamp(POLL_EVERY, Duration::from_secs(60));
        let due = tables.take_due(Some(operation.name), permits.len(), hold).await?;
        let is_full = due.len() == permits.len();
        for (due, permit) in due.into_iter().zip(permits) {
            if let Err(refusal) = self.start(due, permit) {
                self.pause(refusal.retry_after());
            }
        }
        Ok(is_full)
    }

    fn start(self: &Arc<Self>, Due { row, saved }: Due, room: OwnedSemaphorePermit) -> Result<(), Refusal> {
        let (worker, operation, started) = (self.clone(), self.method.operation.clone(), Instant::now());
        let tenant: Arc<str> = row.tenant.into();
        let in_flight = &self.reservations.recovery.dedup.in_flight;
        let permit = in_flight.admit((!tenant.is_empty()).then(|| tenant.clone()), saved.request.len())?;
        let key = RecordKey::new(tenant.clone(), operation.name, &row.key);
        let claim = Arc::new(Claim::new(key, Bytes::new(), operation.options.lease, FOREVER));
        let attempt = Attempt {
            operation,
            tenant,
            key: Some(row.key.into()),
            fingerprint: None,
            validate_only: false,
            deadline: Deadline::new(started, Some(self.method.timeout), None),
            permit: Arc::new(permit),
            progress: Progress::default(),
        };
        tokio::spawn(attempt.supervise(async move |attempt| {
            worker.resume(&attempt, &claim, row.id, saved).await;
            drop(room);
            Ok(())
        }));
        Ok(())
    }

    async fn resume(&self, attempt: &Attempt, claim: &Arc<Claim>, call: RecoveryId, saved: Saved) {
        let (reservations, name) = (&self.reservations, attempt.operation.name);
        // The breaker is asked first, so that its refusal spends no attempt. The call falls due again.
        let on_end = match attempt.enter_gate() {
            Ok(on_end) => on_end,
            Err(refusal) => return self.pause(refusal.retry_after()),
        };
        let (lease, turn) = match Lease::take(
            attempt,
            reservations,
            claim,
            Ending::Unused,
            self.take_over(claim, call),
        )
        .await
        {
            Ok(Claimed::Won(won)) => won,
            Ok(Claimed::Lost(_)) => return,
            Err(error) => return reservations.recovery.database_failed(&error),
        };
        telemetry::recovery::happened(name, "resumed");
        let mut report = CallReport::new(name, attempt.deadline.started);
        let running = async {
            telemetry::name_record(claim.key().id());
            let restored = catch_unwind(AssertUnwindSafe(|| (self.method.restore)(attempt, saved)));
            match restored.unwrap_or_else(|_| Err("it panicked".into())) {
                Ok(handler) => {
                    Running { reservations, attempt, claim, turn }.run(lease, on_end, handler).await
                }
                Err(error) => {
                    lease.end(attempt, Ending::Park(format!("`restore_context` failed: {error}"))).await;
                    Err(Failure::from(parked()))
                }
            }
        };
        let result = running.instrument(report.span.clone()).await;
        report.end("resumed", result.as_ref().err());
    }

    async fn take_over(&self, claim: &Claim, call: RecoveryId) -> DbResult<Claimed<Turn, NotBegun>> {
        let (tables, key) = (&self.reservations.recovery.tables, claim.key());
        let locked =
            &mut tables.lock(Who::Worker { tenant: key.tenant() }, *key.id(), Target::Row(call)).await?;
        let begun =
            transitions::begin_attempt(locked, claim, &self.method.operation.options, Starter::Worker);
        transitions::commit(locked).await?;
        Ok(begun.map_or_else(Claimed::Lost, Claimed::Won))
    }

    fn pause(&self, wait: Option<Duration>) {
        *lock(&self.paused_until) = Instant::now() + wait.unwrap_or(POLL_EVERY);
    }
}
