//! One call of an idempotent method, with its types erased, and the parts of it that both protocols
//! share.

use std::{error::Error, future::poll_fn, pin::Pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;
use tonic::{Code, Response, Status};

use super::{
    key_locks::KeyLocks,
    outcome::{Outcome, is_client_fault, not_stored},
};
use crate::{
    base::{
        Refusal, Result, store_unavailable,
        telemetry::{self, Event},
        wire::Wire,
    },
    exec::{Deadline, Permit, Progress},
    grpc::{fingerprint::Fingerprint, plan::Plan, spec::DedupSpec},
    policy::breaker::{BreakerGuard, PacedBy},
    sql::PoolBusy,
    store::{Claim, Record, State, Store},
};

pub(crate) struct Attempt {
    pub(crate) plan: Arc<Plan>,
    pub(crate) spec: &'static DedupSpec,
    pub(crate) deadline: Deadline,
    /// When the method's timeout ends the attempt.
    pub(crate) timeout: Instant,
    pub(crate) progress: Progress,
    /// Empty for a single tenant, and for a call that needs none.
    pub(crate) tenant: Arc<str>,
    pub(crate) key: Option<Vec<u8>>,
    /// These two are present if there is a key and the call is for real.
    pub(crate) claim: Option<Arc<Claim>>,
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) validate_only: bool,
    pub(crate) turns: Arc<KeyLocks>,
    pub(crate) permit: Arc<Permit>,
}

/// An answer that is not a refusal.
pub(crate) struct Answer<T = Wire> {
    pub(crate) served: Served,
    pub(crate) result: Result<Response<T>, Status>,
}

impl<T> Answer<T> {
    pub(crate) fn rejected(status: Status) -> Self {
        Self { served: Served::Rejected, result: Err(status) }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Served {
    /// The handler ran for a key.
    Executed,
    Replayed,
    /// The handler ran with no key, or for a method that is not idempotent.
    Unkeyed,
    /// The authorize hook said no, or the request did not decode.
    Rejected,
}

impl Attempt {
    pub(super) fn method(&self) -> &'static str {
        self.plan.method.name()
    }

    /// What a keyed call bids for its key with.
    pub(super) fn keyed(&self) -> Option<(&Arc<Claim>, &Fingerprint)> {
        self.claim.as_ref().zip(self.fingerprint.as_ref())
    }

    pub(super) fn time_left(&self) -> Duration {
        self.timeout - Instant::now()
    }

    pub(super) fn trial(&self) -> Result<BreakerGuard<'_>, Refusal> {
        BreakerGuard::begin(self.plan.breaker.as_ref(), &self.deadline, PacedBy::Handler(Instant::now()))
    }

    /// Polls `handler` only while there is time, so a process that wakes from a freeze does not
    /// carry on. It sets no timer: the supervisor polls the call when the time is up.
    pub(super) async fn in_time<F: Future + Unpin>(&self, mut handler: F) -> Option<F::Output> {
        poll_fn(|cx| {
            if self.time_left().is_zero() {
                Poll::Ready(None)
            } else {
                Pin::new(&mut handler).poll(cx).map(Some)
            }
        })
        .await
    }

    /// What to put in `store` of a handler's result, if anything.
    pub(super) fn outcome(
        &self,
        result: &Result<Response<Wire>, Status>,
        store: &dyn Store,
    ) -> Option<Bytes> {
        let cap = self.spec.max_response_bytes;
        let (code, outcome) = match result {
            Ok(response) if cap > 0 && response.get_ref().0.len() as u64 > cap => {
                return Some(not_stored(self.method(), Code::Ok, response.get_ref().0.len()));
            }
            Ok(response) => (Code::Ok, Outcome::of_reply(response)),
            Err(status) if self.spec.record_errors && is_client_fault(status) => {
                (status.code(), Outcome::of_error(status))
            }
            Err(_) => return None,
        };
        let fits = outcome.len() <= store.max_outcome_bytes();
        Some(if fits { outcome } else { not_stored(self.method(), code, outcome.len()) })
    }

    pub(super) fn answer(&self, result: Result<Response<Wire>, Status>) -> Answer {
        Answer { served: if self.claim.is_some() { Served::Executed } else { Served::Unkeyed }, result }
    }

    pub(super) fn store_failed(&self, error: &dyn Error) -> Refusal {
        if error.source().is_some_and(<dyn Error>::is::<PoolBusy>) {
            return self.permit.refuse("too many calls are waiting for the database");
        }
        telemetry::count(Event::StoreError, self.method());
        tracing::error!(%error, "the store failed");
        store_unavailable()
    }
}

/// The record that `claim` has just completed, for the duplicates queued behind it.
pub(super) fn completed(claim: &Claim, outcome: Bytes) -> Record {
    Record::new(
        State::Completed { outcome },
        claim.fingerprint().clone(),
        claim.owner(),
        Duration::ZERO,
        claim.ttl(),
    )
}
