//! Where a reservation is kept: in the database, or in a [`Store`].

use std::sync::Arc;

use async_trait::async_trait;

use super::machine::{Call, End, Event, Rules, Verdict, Written};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::dedup::{Attempt, Versions};
use crate::exec::Stage;
use crate::format::Time;
use crate::store::{Claim, Claimed, Owner, Store, StoreError};

/// Stores what the [machine](super::machine) decides.
#[async_trait]
pub(crate) trait LeaseStore: Send + Sync {
    /// Takes the call over from `replacing`, or reserves a key that has no record, or else finds the record in the way.
    ///
    /// The attempt is in [`Stage::Running`] while a reservation may commit. Cancelled then, it would have nobody to release it.
    async fn reserve(
        &self,
        attempt: &Attempt,
        claim: &Claim,
        rules: &Rules,
        replacing: Option<Owner>,
    ) -> DbResult<Claimed<Call>>;

    /// Starts the lease anew. Returns `false` if the reservation is no longer `claim`'s.
    async fn renew(&self, claim: &Claim, rules: &Rules) -> Result<bool, StoreError>;

    /// `call` is as the attempt has reserved it.
    async fn end(&self, claim: &Claim, call: Call, end: End) -> Result<Written, StoreError>;

    fn max_outcome_bytes(&self) -> usize;
}

/// The call that `claim` has if it has won, as far as that can be known without reading it.
pub(super) fn presumed_call(claim: &Claim, rules: &Rules, replacing: Option<Owner>) -> Call {
    Call { attempts: if replacing.is_some() { 2 } else { 1 }, ..Call::first(claim.owner(), rules, Time(0)) }
}

pub(super) fn unavailable(error: StoreError) -> DbError {
    DbError::new(DbErrorKind::Unavailable, error)
}

/// A store counts no attempts and has no steps, and each of its writes is fenced by the owner.
#[async_trait]
impl LeaseStore for Arc<dyn Store> {
    async fn reserve(
        &self,
        attempt: &Attempt,
        claim: &Claim,
        rules: &Rules,
        replacing: Option<Owner>,
    ) -> DbResult<Claimed<Call>> {
        if rules.versions != Versions::FIRST {
            let fix = "a method with `version` needs its records in the database: have its handler take `&Reservation<C>`";
            return Err(DbError::new(DbErrorKind::Other, fix));
        }
        #[cfg(feature = "admin")]
        if !attempt.labels.is_empty() {
            let fix = "a method with `dedup.labels` needs its records in the database: have its handler take `&Reservation<C>`";
            return Err(DbError::new(DbErrorKind::Other, fix));
        }
        attempt.progress.enter(Stage::Running);
        let found = Store::reserve(self, claim, replacing).await.map_err(unavailable)?;
        Ok(found.map_or_else(|| Claimed::Won(presumed_call(claim, rules, replacing)), Claimed::Lost))
    }

    async fn renew(&self, claim: &Claim, _: &Rules) -> Result<bool, StoreError> {
        Store::renew(self, claim).await
    }

    async fn end(&self, claim: &Claim, mut call: Call, end: End) -> Result<Written, StoreError> {
        let verdict = call.apply(Event::End(end), Time(0));
        let is_ours = match call.outcome.take() {
            _ if verdict == Verdict::Delete => self.free(claim).await?,
            Some(outcome) => self.complete(claim, outcome).await?,
            None => self.release(claim).await?,
        };
        Ok(if is_ours { Written::of(verdict, &call) } else { Written::NotOwner })
    }

    fn max_outcome_bytes(&self) -> usize {
        Store::max_outcome_bytes(self)
    }
}
