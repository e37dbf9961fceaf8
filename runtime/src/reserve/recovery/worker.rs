//! The task that finds one method's abandoned calls, and runs their handler again.
//!
//! It takes only as many calls as it can run at once, so neither its memory nor its use of the pool depends on the
//! backlog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::room::Place;
use super::sql::{self, Due, Queue, Saved};
use super::{POLL_EVERY, Recovery, telemetry};
use crate::base::telemetry::{CallReport, name_record};
use crate::base::{BoxError, DbResult, Failure, Refusal, lock, parked};
use crate::dedup::{Attempt, Operation};
use crate::exec::{Deadline, Progress};
use crate::format::{RecordKey, RecoveryId, cipher::Undecryptable};
use crate::reserve::lease::{Lease, Terms};
use crate::reserve::machine::{Claimant, Ending};
use crate::reserve::protocol::{self, Handler};
use crate::reserve::store::presumed_call;
use crate::store::{Claim, Claimed};

/// Makes the handler's run out of what was saved. An error parks the call.
pub(crate) type Restore = Box<dyn Fn(&Attempt, Saved) -> Result<Handler, BoxError> + Send + Sync>;

/// A method whose calls this process resumes.
pub(crate) struct Resumable {
    pub operation: Arc<Operation>,
    pub timeout: Duration,
    pub restore: Restore,
}

pub(crate) struct Worker {
    recovery: Arc<Recovery>,
    method: Resumable,
    /// Until when it takes no calls, because the method's breaker is open or the server is full.
    paused_until: Mutex<Instant>,
}

impl Worker {
    pub(super) fn new(recovery: Arc<Recovery>, method: Resumable) -> Arc<Self> {
        Arc::new(Self { recovery, method, paused_until: Instant::now().into() })
    }

    pub(super) async fn run(self: Arc<Self>) {
        let alarm = self.recovery.wakeups.add(self.queue(), self.method.operation.options.resume_after);
        loop {
            alarm.wait().await;
            loop {
                match self.take_due().await {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        self.recovery.database_failed(&error);
                        break self.pause(None);
                    }
                }
            }
            self.recovery.wakeups.poll_now();
        }
    }

    /// Waits for room, and starts an attempt at as many due calls as there is room for. Returns whether more may be due.
    pub async fn take_due(self: &Arc<Self>) -> DbResult<bool> {
        let (Recovery { records, resumes, .. }, operation) = (&*self.recovery, &self.method.operation);
        let paused_until = *lock(&self.paused_until);
        sleep_until(paused_until).await;
        // While steps wait for their share of the pool, a call that started would spend its timeout among them. So we queue in its place.
        let steps = &records.database.checkout.budget.steps;
        drop(steps.acquire(operation.name, 1).await);
        let free_for_steps = steps.available().max(1);
        let places = resumes.take(operation.name, free_for_steps).await;
        // The breaker is asked first, so that its refusal spends no attempt.
        if let Some(Err(wait)) = operation.gate.as_ref().map(|gate| gate.check()) {
            self.pause(Some(wait));
            return Ok(false);
        }
        let hold = operation.options.resume_after.clamp(POLL_EVERY, Duration::from_secs(60));
        let (due, is_full) = sql::take_due(&records.database, self.queue(), places.len(), hold).await?;
        for ((due, saved), place) in due.into_iter().zip(places) {
            let saved = saved.decrypt(&records.database.options.cipher, &due);
            if matches!(saved, Err(Undecryptable::KeyMissing)) {
                self.recovery.left_to_another_replica(operation.name);
            } else if let Err(refusal) = self.start(due, saved.ok(), place) {
                self.pause(refusal.retry_after());
            }
        }
        Ok(is_full)
    }

    /// Nothing is `saved` of a call whose request is damaged.
    fn start(self: &Arc<Self>, due: Due, saved: Option<Saved>, place: Place) -> Result<(), Refusal> {
        let (worker, tenant) = (self.clone(), Arc::<str>::from(due.tenant));
        let permit = self.recovery.in_flight.admit(
            (!tenant.is_empty()).then(|| tenant.clone()),
            saved.as_ref().map_or(0, |saved| saved.request.len()),
        )?;
        let attempt = Attempt {
            operation: self.method.operation.clone(),
            tenant,
            key: Some(due.idempotency_key.into()),
            fingerprint: None,
            validate_only: false,
            deadline: Deadline::new(Instant::now(), Some(self.method.timeout), None),
            permit: Arc::new(permit),
            progress: Progress::default(),
            key_locks: Arc::default(),
            is_background: true,
            _job_turn: None,
            labels: Vec::new(),
        };
        tokio::spawn(attempt.supervise(async move |attempt| {
            worker.resume(&attempt, due.id, saved).await;
            drop(place);
            Ok(())
        }));
        Ok(())
    }

    async fn resume(&self, attempt: &Attempt, call: RecoveryId, saved: Option<Saved>) {
        let Operation { name, options, .. } = &*attempt.operation;
        let key = RecordKey::new(attempt.tenant.clone(), name, attempt.key.as_deref().unwrap_or_default());
        let claim = Arc::new(Claim::new(key, Bytes::new(), options.lease, options.ttl));
        let (leases, rules) = (Arc::new(self.recovery.leases(None, None)), protocol::rules_of(attempt));
        let terms = &Terms {
            store: leases.clone(),
            records: Some(self.recovery.records.clone()),
            claim: claim.clone(),
            rules,
            is_resume: true,
        };
        let take_over = async {
            let taken = leases.take_over(attempt, &claim, &rules, Claimant::Worker(call)).await?;
            Ok(taken.map_or(Claimed::Lost(()), Claimed::Won))
        };
        let lease = match Lease::take(attempt, terms, presumed_call(&claim, &rules, None), take_over).await {
            Ok(Claimed::Won(lease)) => lease,
            Ok(Claimed::Lost(())) => return,
            Err(error) => return self.recovery.database_failed(&error),
        };
        telemetry::happened(name, "resumed");
        let mut report = CallReport::new(name, attempt.deadline.started);
        let running = async {
            name_record(claim.key().id());
            match self.restore(attempt, saved) {
                Ok(handler) => {
                    protocol::run_handler(attempt, terms, lease, Box::new(|_| {}), handler).await.0
                }
                Err(error) => {
                    lease.end(attempt, Ending::Stuck { error }).await;
                    Err(Failure::from(parked()))
                }
            }
        };
        let result = running.instrument(report.span.clone()).await;
        report.end("resumed", result.as_ref().err());
    }

    /// The error is why the call must be parked.
    fn restore(&self, attempt: &Attempt, saved: Option<Saved>) -> Result<Handler, String> {
        let saved = saved.ok_or("OUTCOME_LOST: its saved request is damaged, and does not decrypt")?;
        let restored = catch_unwind(AssertUnwindSafe(|| (self.method.restore)(attempt, saved)));
        restored
            .unwrap_or_else(|_| Err("it panicked".into()))
            .map_err(|error| format!("`restore_context` failed: {error}"))
    }

    fn queue(&self) -> Queue {
        Queue { name: self.method.operation.name, versions: self.method.operation.options.versions }
    }

    fn pause(&self, wait: Option<Duration>) {
        *lock(&self.paused_until) = Instant::now() + wait.unwrap_or(POLL_EVERY);
    }
}
