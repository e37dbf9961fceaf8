//! Local transactions inside a reserve handler, each of which commits once for its key.
//!
//! A step's result is written last, in the step's own transaction, and only if the record still
//! names this attempt as its owner, read under a lock that a takeover must wait for. So a successor either sees
//! the step or has made it fail.

#[cfg(feature = "recovery")]
mod compensations;
mod names;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

#[cfg(feature = "recovery")]
pub(crate) use self::compensations::Compensations;
use self::names::StepNames;
use super::{Attempt, Storable, lease, outcome, storable};
use crate::base::{Commit, DbError, DbErrorKind, DbResult, Error, Result, SendFnOnce, lock};
use crate::crash_points::{self, Action, Event, Step};
use crate::sql::{Begin, Connection, SqlStore, Transaction};
use crate::store::{Claim, Store};

pub(crate) struct Steps {
    operation: &'static str,
    pub(super) claim: Option<Arc<Claim>>,
    attempt: AtomicU32,
    begin: Begin,
    pub(super) validate_only: bool,
    /// How many sources there are of steps that the database may hold and `results` does not: the
    /// earlier attempts, and each COMMIT of ours whose fate we have not heard.
    unknown: AtomicUsize,
    /// The results so far. Without a key, the database has none to give back.
    results: Mutex<HashMap<String, Bytes>>,
    names: StepNames,
    /// In a user's test, where one value serves many attempts: how many handlers are running with it.
    test_handlers: Option<AtomicUsize>,
    /// In such a test: whether a handler has been called for the current attempt.
    test_attempt_began: AtomicBool,
    #[cfg(feature = "recovery")]
    pub compensations: Compensations,
}

impl Steps {
    /// `number` counts attempts from 1. Those before this one may have committed steps.
    pub fn new(attempt: &Attempt, claim: Option<Arc<Claim>>, number: u32) -> Self {
        // A frozen owner must not keep its locks from the successor that the lease lets in.
        let begin = attempt.begin().idle_at_most(attempt.operation.options.lease);
        let unrecorded = Self::without_record(attempt.operation.name, begin, attempt.validate_only);
        Self {
            claim,
            attempt: number.into(),
            unknown: usize::from(number > 1).into(),
            test_handlers: None,
            #[cfg(feature = "recovery")]
            compensations: Compensations::Refused,
            ..unrecorded
        }
    }

    /// Steps with no record behind them, as a user's test has.
    pub fn without_record(operation: &'static str, begin: Begin, validate_only: bool) -> Self {
        Self {
            operation,
            claim: None,
            attempt: 1.into(),
            begin,
            validate_only,
            unknown: 0.into(),
            results: Mutex::default(),
            names: StepNames::default(),
            test_handlers: Some(0.into()),
            test_attempt_began: false.into(),
            #[cfg(feature = "recovery")]
            compensations: Compensations::in_memory(),
        }
    }

    /// In a test, forgets which names have been used. The steps' results stay.
    pub fn next_attempt(&self) {
        if self.test_handlers.is_some() {
            self.names.clear();
            self.attempt.fetch_add(1, SeqCst);
            self.test_attempt_began.store(false, SeqCst);
        }
    }

    /// In a test, each call of a handler is an attempt, unless another handler made the call.
    pub fn enter_handler(&self) -> HandlerGuard<'_> {
        if self.test_handlers.as_ref().is_some_and(|running| running.fetch_add(1, SeqCst) == 0) {
            if self.test_attempt_began.load(SeqCst) {
                self.next_attempt();
            }
            self.names.clear();
            self.test_attempt_began.store(true, SeqCst);
        }
        HandlerGuard(self.test_handlers.as_ref())
    }

    pub(super) fn attempt(&self) -> u32 {
        self.attempt.load(SeqCst)
    }

    /// Whether the database may hold a step of this key, from this attempt or an earlier one.
    pub fn any_may_have_committed(&self) -> bool {
        // In this order, because a step enters `results` before it leaves `unknown`.
        self.claim.is_some() && (self.unknown.load(SeqCst) > 0 || !lock(&self.results).is_empty())
    }

    /// Whether a step of this attempt may still be on its way to the database.
    #[cfg(feature = "recovery")]
    pub fn any_may_yet_commit(&self) -> bool {
        self.unknown.load(SeqCst) > usize::from(self.attempt() > 1)
    }

    pub(super) async fn find<C: Connection, T: Storable>(
        &self,
        store: &SqlStore<C>,
        name: &str,
    ) -> Result<Option<T>> {
        names::check(name)?;
        let stored = self.stored_result(store, name).await?;
        stored.map(|result| storable::peek(&result).map_err(|error| unreadable(name, &error))).transpose()
    }

    async fn stored_result<C: Connection>(&self, store: &SqlStore<C>, name: &str) -> Result<Option<Bytes>> {
        let known = lock(&self.results).get(name).cloned();
        match self.claim.as_deref() {
            Some(claim) if known.is_none() && self.unknown.load(SeqCst) > 0 => {
                let found = store.find_step(claim, name).await.map_err(|error| self.failed(error))?;
                Ok(found
                    .inspect(|_| crash_points::note(|| Event::StepFound(Step { claim: Some(claim), name }))))
            }
            _ => Ok(known),
        }
    }

    pub(super) async fn run<C, T, F>(&self, store: &SqlStore<C>, name: &str, work: F) -> Result<T>
    where
        C: Connection,
        T: Storable,
        F: for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    {
        let mut guard = self.names.take(name)?;
        if let Some(result) = self.stored_result(store, name).await? {
            let value = storable::decode(&result).map_err(|error| unreadable(name, &error))?;
            guard.keep = true;
            return Ok(value);
        }
        let failed = |error| self.failed(error);
        let mut tx = Transaction::begin_step(&store.database, self.begin.clone()).await.map_err(failed)?;
        #[cfg(feature = "recovery")]
        {
            tx.step_of = self.compensations.call();
        }
        let (result, value) = match tx.lend(work).await.and_then(|value| storable::encode(&value)) {
            Ok(encoded) => encoded,
            Err(error) => {
                tx.roll_back().await;
                return Err(match error.database_kind() {
                    Some(kind @ (DbErrorKind::Unavailable | DbErrorKind::Stale)) => {
                        self.failed(DbError::new(kind, error))
                    }
                    _ => error,
                });
            }
        };
        if self.claim.is_some() && result.len() > store.max_outcome_bytes() {
            tx.roll_back().await;
            let error = format!("the result of the step {name:?} is too large for the database to store");
            return Err(Error::database(DbErrorKind::Data, error));
        }
        self.unknown.fetch_add(1, SeqCst);
        if self.validate_only {
            tx.roll_back().await;
        } else {
            // With no key, a second try could not find out whether this COMMIT took effect.
            guard.keep = self.claim.is_none();
            if let Err(error) = self.commit(store, tx, name, result.clone()).await {
                if error.commit != Commit::Unknown {
                    guard.keep = false;
                    self.unknown.fetch_sub(1, SeqCst);
                }
                return Err(self.failed(error));
            }
        }
        guard.keep = true;
        lock(&self.results).insert(name.to_owned(), result);
        self.unknown.fetch_sub(1, SeqCst);
        Ok(value)
    }

    async fn commit<C: Connection>(
        &self,
        store: &SqlStore<C>,
        tx: Transaction<C>,
        name: &str,
        result: Bytes,
    ) -> DbResult<()> {
        let claim = self.claim.as_deref();
        let committing = async {
            match claim {
                Some(claim) => store.commit_step(tx, claim, name, result).await,
                None => tx.commit().await,
            }
        };
        crash_points::around(Action::CommitStep(Step { claim, name }), committing).await
    }

    fn failed(&self, error: DbError) -> Error {
        match error.kind {
            DbErrorKind::NoRow => Error::refused(lease::lost(self.operation)),
            _ => Error::of_transaction(error, self.operation),
        }
    }
}

/// Held while a handler runs.
pub struct HandlerGuard<'a>(Option<&'a AtomicUsize>);

impl Drop for HandlerGuard<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.0 {
            running.fetch_sub(1, SeqCst);
        }
    }
}

fn unreadable(name: &str, error: &storable::Unreadable) -> Error {
    tracing::error!(step = name, "a step's stored result cannot be read: {error}");
    Error::refused(outcome::lost())
}
