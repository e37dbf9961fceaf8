//! One call of an operation, and the parts of serving it that both protocols share.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use bytes::Bytes;

use tokio::time::Instant;
use tonic::{Code, Status};

use super::Operation;
use super::key_locks::KeyLocks;
use crate::base::{DbError, Failure, Refusal, is_client_fault, telemetry, timed_out};
#[cfg(feature = "crash-test")]
use crate::crash_points::{self, Event};
use crate::db::{Begin, Purpose};
use crate::exec::handler::OnEnd;
#[cfg(feature = "outbox")]
use crate::exec::origin::Origin;
use crate::exec::{Deadline, Permit, Progress, SafeDrop, supervise};
use crate::format::outcome::not_stored;
use crate::format::{Fingerprint, Outcome, RecordKey, Reply};
use crate::store::Claim;

pub(crate) struct Attempt {
    pub operation: Arc<Operation>,
    /// Empty for a single tenant, and for a call that needs none.
    pub tenant: Arc<str>,
    pub key: Option<Vec<u8>>,
    /// Present if the call is to be deduplicated: it has a key, and is not a dry run.
    pub fingerprint: Option<Box<Fingerprint>>,
    pub validate_only: bool,
    /// It must have a timeout of the operation's own.
    pub deadline: Deadline,
    /// The call's place among those in flight.
    pub permit: Arc<Permit>,
    pub progress: Progress,
    pub key_locks: Arc<KeyLocks>,
    /// Whether it is a local job or a resumed call, which keep to the pool's budget for background work.
    pub is_background: bool,
    /// A transactional job's turn at that budget.
    #[cfg(feature = "outbox")]
    pub _job_turn: Option<tokio::sync::OwnedSemaphorePermit>,
    /// Those that the option `dedup.labels` finds in the request.
    #[cfg(feature = "admin")]
    pub labels: Vec<crate::format::Label>,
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
    pub fn claim(&self) -> Option<(Claim, &Fingerprint)> {
        let (Operation { name, options, .. }, fingerprint) = (&*self.operation, self.fingerprint.as_deref()?);
        let key = RecordKey::new(self.tenant.clone(), name, self.key.as_ref()?);
        telemetry::name_record(key.id());
        let stored = fingerprint.to_stored(key.id());
        Some((Claim::new(key, stored, options.lease, options.ttl), fingerprint))
    }

    /// How a transaction for the handler, or for one of its steps, begins.
    pub fn begin(&self) -> Begin {
        let begin = Begin::for_handler(self.tenant.clone(), self.operation.options.isolation, self.timeout());
        Begin { background: self.is_background.then_some(self.operation.name), ..begin }
    }

    /// How a short transaction of our own begins that is on the way to the key. It queues for its connection with new
    /// calls, for one part in `parts` of the call's time.
    pub fn begin_own(&self, parts: u32) -> Begin {
        Begin {
            queue_timeout: Some(self.deadline.allowed() / parts),
            background: self.is_background.then_some(self.operation.name),
            ..Begin::own(Purpose::Write, self.tenant.clone())
        }
    }

    /// When the operation's timeout ends the attempt.
    pub fn timeout(&self) -> Instant {
        self.deadline.method.expect("a deduplicated operation has a timeout")
    }

    pub fn is_out_of_time(&self) -> bool {
        Instant::now() >= self.timeout()
    }

    pub fn enter_gate(&self) -> Result<OnEnd<'_>, Refusal> {
        self.operation.gate.as_ref().map_or(Ok(Box::new(|_| {})), |gate| gate.enter(&self.deadline))
    }

    /// Polls `handler` only while there is time, so a process that wakes from a freeze does not
    /// carry on. It sets no timer: the supervisor polls the call when the time is up.
    /// What the handler labels and sends is linked to the record of `claim`.
    pub async fn in_time(
        &self,
        #[cfg_attr(not(feature = "outbox"), expect(unused_variables))] claim: Option<&Claim>,
        handler: impl Future<Output = Result<Reply, Failure>>,
    ) -> Option<Result<Reply, Failure>> {
        #[cfg(feature = "crash-test")]
        crash_points::note(|| Event::HandlerBegan(self.for_crash_test()));
        #[cfg(feature = "resilience")]
        let handler = crate::exec::rerun::scope(true, handler);
        #[cfg(feature = "outbox")]
        let handler =
            Origin { record_id: claim.map(|claim| *claim.key().id()), ..Origin::current() }.scope(handler);
        let mut handler = pin!(handler);
        let result = poll_fn(|cx| {
            if self.is_out_of_time() { Poll::Ready(None) } else { handler.as_mut().poll(cx).map(Some) }
        })
        .await;
        #[cfg(feature = "crash-test")]
        crash_points::note(|| Event::HandlerEnded {
            handler: self.for_crash_test(),
            is_ok: matches!(result, Some(Ok(_))),
        });
        result
    }

    #[cfg(feature = "crash-test")]
    fn for_crash_test(&self) -> crash_points::Handler {
        let operation = self.operation.name;
        let key = self.key.as_ref().map(|key| RecordKey::new(self.tenant.clone(), operation, key));
        crash_points::Handler { operation, key, validate_only: self.validate_only }
    }

    /// What to store of a handler's result, if anything, in a store that takes up to `max_bytes`.
    pub fn outcome(&self, result: &Result<Reply, Failure>, max_bytes: usize) -> Option<Bytes> {
        match result {
            Ok(reply) => Some(self.reply_outcome(reply, max_bytes)),
            Err(Failure::Status(status))
                if self.operation.options.record_errors && is_client_fault(status) =>
            {
                Some(self.error_outcome(status, max_bytes))
            }
            Err(_) => None,
        }
    }

    pub fn reply_outcome(&self, reply: &Reply, max_bytes: usize) -> Bytes {
        match self.operation.options.max_response_bytes {
            cap @ 1.. if reply.body.len() as u64 > cap => {
                not_stored(self.operation.name, Code::Ok, reply.body.len())
            }
            _ => self.fitted(Code::Ok, Outcome::of_reply(reply), max_bytes),
        }
    }

    pub fn error_outcome(&self, status: &Status, max_bytes: usize) -> Bytes {
        self.fitted(status.code(), Outcome::of_error(status), max_bytes)
    }

    fn fitted(&self, code: Code, outcome: Bytes, max_bytes: usize) -> Bytes {
        let fits = outcome.len() <= max_bytes;
        if fits { outcome } else { not_stored(self.operation.name, code, outcome.len()) }
    }

    /// What the caller hears when the store fails before the handler has begun.
    pub fn store_failed(&self, error: DbError) -> Refusal {
        self.permit.log_if_overloaded(error.ignoring_commit().report_as_store_failure(self.operation.name))
    }
}
