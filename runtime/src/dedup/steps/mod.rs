//! Local transactions inside a reserve handler, each of which commits once for its key.
//!
//! A step's result is written last, in the step's own transaction, and only if the record still
//! carries our token, read under a lock that a takeover must wait for. So a successor either sees
//! the step or has made it fail.

mod names;
mod result;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;

use self::names::StepNames;
use super::{attempt::Attempt, lease, outcome};
use crate::{
    base::{
        DbErrorKind, Error, Result, SendFnOnce, send_fn, store_unavailable,
        telemetry::{self, Event},
    },
    sql::{Begin, Connection, Database, DbError},
    store::{Claim, Store},
};

pub(crate) struct Steps {
    method: &'static str,
    claim: Option<Arc<Claim>>,
    begin: Begin,
    pub(super) validate_only: bool,
    /// Whether the database may hold a step of this key, from this attempt or an earlier one.
    stored: AtomicBool,
    /// How many sources there are of steps that the database may hold and `results` does not: the
    /// earlier attempts, and each COMMIT of ours that has not been acknowledged.
    unknown: AtomicUsize,
    /// The results so far. Without a key, the database has none to give back.
    results: Mutex<HashMap<String, Bytes>>,
    names: StepNames,
    /// In a user's test, where one value serves many attempts: how many handlers are running with it.
    test_handlers: Option<AtomicUsize>,
}

impl Steps {
    pub(super) fn new(attempt: &Attempt, resumed: bool) -> Arc<Self> {
        let begin = Begin::for_handler(attempt.tenant.clone(), attempt.spec.isolation, attempt.timeout);
        Arc::new(Self {
            method: attempt.method(),
            claim: attempt.claim.clone(),
            // A frozen owner must not keep its locks from the successor that the lease lets in.
            begin: begin.idle_at_most(attempt.plan.lease.unwrap_or(attempt.spec.lease)),
            validate_only: attempt.validate_only,
            stored: resumed.into(),
            unknown: usize::from(resumed).into(),
            results: Mutex::default(),
            names: StepNames::default(),
            test_handlers: None,
        })
    }

    /// Steps with no record behind them.
    pub(crate) fn for_test(
        method: &'static str,
        tenant: Arc<str>,
        validate_only: bool,
        timeout: Instant,
    ) -> Arc<Self> {
        let begin = Begin::for_handler(tenant, None, timeout);
        Arc::new(Self {
            method,
            claim: None,
            begin,
            validate_only,
            stored: false.into(),
            unknown: 0.into(),
            results: Mutex::default(),
            names: StepNames::default(),
            test_handlers: Some(0.into()),
        })
    }

    /// In a test, forgets which names have been used. The steps' results stay.
    pub(crate) fn next_attempt(&self) {
        if self.test_handlers.is_some() {
            self.names.clear();
        }
    }

    /// In a test, each call of a handler is an attempt, unless another handler made the call.
    pub(crate) fn enter_handler(&self) -> HandlerGuard<'_> {
        if self.test_handlers.as_ref().is_some_and(|running| running.fetch_add(1, SeqCst) == 0) {
            self.next_attempt();
        }
        HandlerGuard(self.test_handlers.as_ref())
    }

    pub(super) fn any_may_have_committed(&self) -> bool {
        self.stored.load(SeqCst)
    }

    pub(super) async fn find<C: Connection, T: Message + Default>(
        &self,
        database: &Database<C>,
        name: &str,
    ) -> Result<Option<T>> {
        names::check(name)?;
        let stored = self.stored_result(database, name).await?;
        stored.map(|result| result::peek(&result).map_err(|error| unreadable(name, &error))).transpose()
    }

    async fn stored_result<C: Connection>(
        &self,
        database: &Database<C>,
        name: &str,
    ) -> Result<Option<Bytes>> {
        let known = self.results().get(name).cloned();
        match &self.claim {
            Some(claim) if known.is_none() && self.unknown.load(SeqCst) > 0 => {
                database.find_step(claim, name).await.map_err(|error| self.failed(error))
            }
            _ => Ok(known),
        }
    }

    pub(super) async fn run<C, T, F>(&self, database: &Database<C>, name: &str, work: F) -> Result<T>
    where
        C: Connection,
        T: Message + Default,
        F: for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    {
        let mut guard = self.names.take(name)?;
        if let Some(result) = self.stored_result(database, name).await? {
            let value = result::decode(&result).map_err(|error| unreadable(name, &error))?;
            guard.keep = true;
            return Ok(value);
        }
        let failed = |error| self.failed(error);
        let mut tx = database.begin(self.begin.clone()).await.map_err(failed)?;
        let (connection, loan) = tx.lend();
        let result = loan.during(send_fn::call(work, connection)).await;
        let value = match result.and_then(|value| tx.check_depth().map(|()| value)) {
            Ok(value) => value,
            Err(error) => {
                tx.borrower_failed(&error);
                tx.roll_back().await;
                return Err(error);
            }
        };
        let result = result::encode(&value);
        if let Some(claim) = &self.claim {
            if result.len() > database.max_outcome_bytes() {
                tx.roll_back().await;
                let error = format!("the result of the step {name:?} is too large for the database to store");
                return Err(Error::fault(DbErrorKind::Data, error));
            }
            if !tx.save_step(claim, name, result.clone()).await.map_err(failed)? {
                tx.roll_back().await;
                return Err(Error::refused(lease::lost(self.method)));
            }
            self.stored.store(true, SeqCst);
        }
        self.unknown.fetch_add(1, SeqCst);
        if self.validate_only {
            tx.roll_back().await;
        } else {
            // With no key, a second try could not find out whether this COMMIT took effect.
            guard.keep = self.claim.is_none();
            tx.commit()
                .await
                .inspect_err(|error| guard.keep &= error.may_have_committed())
                .map_err(failed)?;
        }
        guard.keep = true;
        self.results().insert(name.to_owned(), result);
        self.unknown.fetch_sub(1, SeqCst);
        Ok(value)
    }

    fn results(&self) -> MutexGuard<'_, HashMap<String, Bytes>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failed(&self, error: DbError) -> Error {
        if !matches!(error.fault, DbErrorKind::Unavailable | DbErrorKind::Other) {
            return Error::fault(error.fault, error);
        }
        telemetry::count(Event::StoreError, self.method);
        tracing::error!(%error, "the database failed during a step");
        Error::refused(if error.may_have_committed() {
            outcome::commit_unknown()
        } else {
            store_unavailable()
        })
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

fn unreadable(name: &str, error: &result::Unreadable) -> Error {
    tracing::error!(step = name, "a step's stored result cannot be read: {error}");
    Error::refused(outcome::lost())
}
