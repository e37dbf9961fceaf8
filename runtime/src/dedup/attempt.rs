//! One call of an operation, and the parts of serving it that both protocols share.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::outcome::{is_client_fault, not_stored};
use super::{Fingerprint, Operation, Outcome, Reply};
use crate::base::{DbError, Failure, HandlerWrites, Refusal, Result, telemetry, timed_out};
use crate::crash_points::{self, Event};
use crate::exec::handler::{self, OnEnd};
use crate::exec::{Deadline, Permit, Progress, SafeDrop, Stage, supervise};
use crate::sql::{Begin, Phase};
use crate::store::{Claim, RecordKey, Store};

pub(crate) struct Attempt {
    pub operation: Arc<Operation>,
    /// Empty for a single tenant, and for a call that needs none.
    pub tenant: Arc<str>,
    pub key: Option<Vec<u8>>,
    /// Present if the call is to be deduplicated: it has a key, and is not a dry run.
    pub fingerprint: Option<Box<dyn Fingerprint>>,
    pub validate_only: bool,
    /// It must have a timeout of the operation's own.
    pub deadline: Deadline,
    /// The call's place among those in flight.
    pub permit: Arc<Permit>,
    pub progress: Progress,
}

/// What the caller gets, unless the handler has just failed or the call is refused.
pub(crate) enum Answer {
    Executed(Reply),
    Replayed(Reply),
    /// An earlier attempt's error, which was recorded.
    ReplayedError(Status),
}

impl Attempt {
    /// Runs a protocol for as long as the caller waits, and past that if the protocol says that it must.
    pub async fn supervise<T: 'static, F>(self, protocol: impl FnOnce(Self) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let (progress, timeout, caller) = (self.progress.clone(), self.timeout(), self.deadline.caller);
        supervise(SafeDrop::new(protocol(self)), progress, timeout, caller).await.ok_or_else(timed_out)?
    }

    /// A claim to the key with a new owner, if the call is to be deduplicated.
    pub fn claim(&self) -> Option<(Claim, &dyn Fingerprint)> {
        let (Operation { name, options, .. }, fingerprint) = (&*self.operation, self.fingerprint.as_deref()?);
        let key = RecordKey::new(self.tenant.clone(), name, self.key.as_ref()?);
        telemetry::name_record(key.id());
        Some((Claim::new(key, fingerprint.to_stored(), options.lease, options.ttl), fingerprint))
    }

    /// How a transaction for the handler, or for one of its steps, begins.
    pub(super) fn begin(&self) -> Begin {
        Begin::for_handler(self.tenant.clone(), self.operation.options.isolation, self.timeout())
    }

    /// When the operation's timeout ends the attempt.
    pub(super) fn timeout(&self) -> Instant {
        self.deadline.method.expect("a deduplicated operation has a timeout")
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        Instant::now() >= self.timeout()
    }

    pub fn enter_gate(&self) -> Result<OnEnd<'_>, Refusal> {
        self.operation.gate.as_ref().map_or(Ok(Box::new(|_| {})), |gate| gate.enter(&self.deadline))
    }

    /// Polls `handler` only while there is time, so a process that wakes from a freeze does not
    /// carry on. It sets no timer: the supervisor polls the call when the time is up.
    pub(super) async fn in_time(
        &self,
        handler: impl Future<Output = Result<Reply, Failure>>,
    ) -> Option<Result<Reply, Failure>> {
        crash_points::note(|| Event::HandlerBegan(self.for_crash_test()));
        let mut handler = pin!(handler);
        let result = poll_fn(|cx| {
            if self.is_out_of_time() { Poll::Ready(None) } else { handler.as_mut().poll(cx).map(Some) }
        })
        .await;
        let is_ok = matches!(result, Some(Ok(_)));
        crash_points::note(|| Event::HandlerEnded { handler: self.for_crash_test(), is_ok });
        result
    }

    fn for_crash_test(&self) -> crash_points::Handler {
        let operation = self.operation.name;
        let key = self.key.as_ref().map(|key| RecordKey::new(self.tenant.clone(), operation, key));
        crash_points::Handler { operation, key, validate_only: self.validate_only }
    }

    /// Runs a handler whose work no transaction of ours encloses. `None` means that the time ran out.
    pub async fn run_handler(
        &self,
        on_end: OnEnd<'_>,
        handler: BoxFuture<'static, Result<Reply>>,
    ) -> Option<Result<Reply, Failure>> {
        self.in_time(handler::run(SafeDrop::from(handler), on_end, HandlerWrites::MayRemain)).await
    }

    /// A reservation waits for a connection for at most a quarter of the time, since each step queues for one too.
    pub fn reserve_queue_timeout(&self) -> Duration {
        self.deadline.allowed() / 4
    }

    /// Cancelled halfway, a reservation could commit with nobody to release it.
    pub fn enter_phase(&self, phase: Phase) {
        self.progress.enter(if phase == Phase::Writing { Stage::Running } else { Stage::Cancellable });
    }

    /// What to put in `store` of a handler's result, if anything.
    pub fn outcome(&self, result: &Result<Reply, Failure>, store: &dyn Store) -> Option<Bytes> {
        let Operation { name, options, .. } = &*self.operation;
        let cap = options.max_response_bytes;
        match result {
            Ok(reply) if cap > 0 && reply.body.len() as u64 > cap => {
                Some(not_stored(name, Code::Ok, reply.body.len()))
            }
            Ok(reply) => Some(self.fitted(Code::Ok, Outcome::of_reply(reply), store)),
            Err(Failure::Status(status)) if options.record_errors && is_client_fault(status) => {
                Some(self.error_outcome(status, store))
            }
            Err(_) => None,
        }
    }

    pub fn error_outcome(&self, status: &Status, store: &dyn Store) -> Bytes {
        self.fitted(status.code(), Outcome::of_error(status), store)
    }

    fn fitted(&self, code: Code, outcome: Bytes, store: &dyn Store) -> Bytes {
        let fits = outcome.len() <= store.max_outcome_bytes();
        if fits { outcome } else { not_stored(self.operation.name, code, outcome.len()) }
    }

    /// What the caller hears when the store fails before the handler has begun.
    pub fn store_failed(&self, error: DbError) -> Refusal {
        self.permit.log_if_overloaded(error.ignoring_commit().report_as_store_failure(self.operation.name))
    }
}
