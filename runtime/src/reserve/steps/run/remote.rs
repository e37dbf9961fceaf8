//! A call to another system, between an intent and a result that each commit by themselves.
//!
//! The intent is a step's row with no result yet. It tells later attempts, the rule on steps and operators that the other system
//! may have acted, even if it never answered.

use std::sync::Arc;

use super::{Steps, decode, statements};
use crate::base::{DbError, DbErrorKind, DbResult, Error, Result, lock};
#[cfg(feature = "crash-test")]
use crate::crash_points::Step;
use crate::crash_points::crash_point;
use crate::db::query::Payload;
use crate::db::{Begin, Command, Database, Purpose, Query, Session};
use crate::format::{Storable, storable::INTENT};
use crate::store::Claim;

impl Steps {
    pub async fn remote<T: Storable, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        call: impl FnOnce() -> F,
    ) -> Result<T> {
        if self.validate_only {
            return Err(Error::internal(format!(
                "the remote {name:?} would have its effect in a dry run: skip it if `reservation.validate_only()`"
            )));
        }
        let (database, mut guard) = (self.database()?, self.take_name(name)?);
        let stored = self.ask_for(name).await?;
        lock(&self.remotes).insert(name.to_owned());
        match stored {
            Some(result) if result != INTENT => return decode(name, &result, &mut guard),
            Some(intent) => _ = lock(&self.results).insert(name.to_owned(), intent),
            None => self.store_intent(database, name).await?,
        }
        let value = self.enclose(name, async { call().await }).await?;
        let (result, value) = self.encode(name, &value)?;
        let resolving = async {
            let Some(claim) = &self.claim else { return Ok(()) };
            // An answer that goes unstored is asked for again, so it does not queue behind new calls.
            let begin = Begin::own(Purpose::LeaseUpdate, claim.key().tenant());
            let session = database.session(begin.idle_at_most(self.begin.idle)).await?;
            write(session, claim, statements::resolve(database, claim, name, &INTENT, &result)).await
        };
        self.record(
            name,
            result.clone(),
            crash_point!(CommitStep(Step { claim: self.claim.as_deref(), name }), resolving),
        )
        .await
        .map_err(|error| self.failed(error))?;
        guard.keep = true;
        Ok(value)
    }

    async fn store_intent(&self, database: &Arc<Database>, name: &str) -> Result<()> {
        let Some(claim) = &self.claim else { return Ok(()) };
        self.begin_new(name).await?;
        #[cfg(feature = "recovery")]
        self.stop_if_cancelled(claim).await?;
        let begin =
            Begin { background: self.begin.background, ..Begin::own(Purpose::Write, claim.key().tenant()) };
        let session = database
            .session(begin.idle_at_most(self.begin.idle))
            .await
            .map_err(|error| self.failed(error))?;
        // Only once it has a connection. Otherwise each of many joined remotes would name all the others in its row.
        let (row, insert) = self.insert(database, claim, name, &Payload { bytes: INTENT, has_data: false });
        let writing =
            crash_point!(CommitIntent(Step { claim: Some(claim), name }), write(session, claim, insert));
        self.record(name, INTENT, writing).await.map_err(|error| self.failed(error))?;
        self.order.recorded(&row);
        Ok(())
    }
}

/// Runs `statement` as a whole transaction. It fails with `NoRow` if the reservation is no longer ours.
async fn write(mut session: Session, claim: &Claim, statement: Query) -> DbResult<()> {
    let guard = statements::guard(&session.database().sql, claim).map(Command::from);
    match session.queue_all(guard).queue(statement).commit().await?.count {
        1 => Ok(()),
        _ => Err(DbError::new(DbErrorKind::NoRow, "the reservation has another owner")),
    }
}
