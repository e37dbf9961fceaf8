//! Running a step in the database, or finding the result that it has left there.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use bytes::Bytes;

use super::{Steps, names};
use crate::base::{Commit, DbError, DbErrorKind, DbResult, Error, Result, SendFnOnce, lock, outcome_lost};
use crate::crash_points::crash_point;
#[cfg(feature = "crash-test")]
use crate::crash_points::{self, Event, Step};
use crate::db::{Begin, Connection, Database, Purpose, Transaction};
use crate::format::{Storable, storable};
use crate::reserve::{lease, sql::statements};

impl Steps {
    pub fn database(&self) -> Result<&Arc<Database>> {
        Ok(&self.records.as_ref().ok_or_else(|| Error::internal("the reservation has no database"))?.database)
    }

    pub async fn find<T: Storable>(&self, name: &str) -> Result<Option<T>> {
        names::check(name)?;
        let stored = self.stored_result(name).await?;
        stored.map(|result| storable::peek(&result).map_err(|error| unreadable(name, &error))).transpose()
    }

    /// It reads in a transaction of its own. In a serializable step, the read would lock the part of
    /// the index where other keys write their steps, and those steps would conflict with this one.
    async fn stored_result(&self, name: &str) -> Result<Option<Bytes>> {
        let (database, known) = (self.database()?, lock(&self.results).get(name).cloned());
        let may_be_stored = known.is_none() && (self.has_earlier || self.unconfirmed.load(SeqCst) > 0);
        let Some(claim) = self.claim.as_deref().filter(|_| may_be_stored) else { return Ok(known) };
        let begin =
            Begin { background: self.begin.background, ..Begin::own(Purpose::Read, claim.key().tenant()) };
        let found = database.fetch(begin, statements::find_step(&database.sql, claim, name)).await;
        let found = found.map_err(|error| self.failed(error.ignoring_commit()))?.pop();
        #[cfg(feature = "crash-test")]
        if found.is_some() {
            crash_points::note(|| Event::StepFound(Step { claim: Some(claim), name }));
        }
        Ok(found)
    }

    pub async fn run<C: Connection, T: Storable>(
        &self,
        name: &str,
        work: impl for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    ) -> Result<T> {
        let (database, mut guard) = (self.database()?, self.names.take(name)?);
        if let Some(result) = self.stored_result(name).await? {
            let value = storable::decode(&result).map_err(|error| unreadable(name, &error))?;
            guard.keep = true;
            return Ok(value);
        }
        let mut tx = Transaction::begin_step(database, self.begin.clone())
            .await
            .map_err(|error| self.failed(error))?;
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
        if self.claim.is_some() && result.len() > database.max_payload_bytes() {
            tx.roll_back().await;
            let error = format!("the result of the step {name:?} is too large for the database to store");
            return Err(Error::database(DbErrorKind::Data, error));
        }
        self.unconfirmed.fetch_add(1, SeqCst);
        if self.validate_only {
            tx.roll_back().await;
        } else {
            // With no key, a second try could not find out whether this COMMIT took effect.
            guard.keep = self.claim.is_none();
            let committing = self.commit(database, tx, name, &result);
            if let Err(error) =
                crash_point!(CommitStep(Step { claim: self.claim.as_deref(), name }), committing).await
            {
                if error.commit != Commit::Unknown {
                    guard.keep = false;
                    self.unconfirmed.fetch_sub(1, SeqCst);
                }
                return Err(self.failed(error));
            }
        }
        guard.keep = true;
        lock(&self.results).insert(name.to_owned(), result);
        self.unconfirmed.fetch_sub(1, SeqCst);
        Ok(value)
    }

    /// It fails with `NoRow` if the reservation is no longer ours.
    async fn commit(&self, database: &Database, tx: Transaction, name: &str, result: &Bytes) -> DbResult<()> {
        let Some(claim) = &self.claim else { return tx.commit().await };
        let order = self.last_order.fetch_add(1, SeqCst).saturating_add(1);
        let (guard, write) = statements::save_step(database, claim, name, order, result);
        tx.commit_with(guard, write, claim.key().tenant()).await
    }

    fn failed(&self, error: DbError) -> Error {
        match error.kind {
            DbErrorKind::NoRow => Error::refused(lease::lost(self.operation)),
            _ => Error::of_transaction(error, self.operation),
        }
    }
}

fn unreadable(name: &str, error: &storable::Unreadable) -> Error {
    tracing::error!(step = name, "a step's stored result cannot be read: {error}");
    Error::refused(outcome_lost())
}
