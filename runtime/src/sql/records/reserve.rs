//! Reservations and their steps. This makes the database a [`Store`], each of whose operations is one
//! short transaction.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{found::Found, statements::Statements};
use crate::base::{DbError, DbResult, MAX_DURATION};
use crate::sql::{Begin, Connection, Purpose, Query, SetupError, SqlStore, Transaction, Value};
use crate::store::{Claim, Claimed, Owner, Record, RecordKey, Store, StoreError};

/// A [`SqlStore`] of any connection type. Unlike other stores, it has a pool to queue for.
#[async_trait]
pub(crate) trait AnySqlStore: Store {
    /// [`Store::reserve`], with a limit on the wait in the pool's queue. It reports each [`Phase`] that it enters.
    ///
    /// `if_won` commits with the reservation. It must write one row if the claim has won, and otherwise none.
    async fn queue_and_reserve(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        if_won: Option<&Query>,
        queue_timeout: Duration,
        report: &(dyn Fn(Phase) + Sync),
    ) -> DbResult<Claimed<()>>;

    /// Lets go of the connections that we keep for ourselves.
    fn close_spares(&self);

    #[cfg(feature = "recovery")]
    fn recovery(self: std::sync::Arc<Self>) -> crate::sql::recovery::SqlRecovery;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Nothing has been written, so giving up leaves nothing behind.
    Waiting,
    /// The reservation may commit, even if we give up.
    Writing,
}

#[async_trait]
impl<C: Connection> AnySqlStore for SqlStore<C> {
    async fn queue_and_reserve(
        &self,
        claim: &Claim,
        replacing: Option<Owner>,
        if_won: Option<&Query>,
        queue_timeout: Duration,
        report: &(dyn Fn(Phase) + Sync),
    ) -> DbResult<Claimed<()>> {
        let begin = &begin(Purpose::Write, claim).with_queue_timeout(queue_timeout);
        let try_claim = |replacing: Option<Owner>| async move {
            report(Phase::Waiting);
            let mut session = self.database.check_out(begin).await?;
            if replacing.is_none()
                && let Some(record) = self.read_if_likely_retry(&mut session, claim).await?
            {
                return Ok(Claimed::Lost(Found::Live(record)));
            }
            report(Phase::Writing);
            let queued = self.queue_claim(session.begin(begin.clone()), claim, replacing, "reserved", true);
            if let Some(write) = if_won {
                session.queue(write.clone());
            }
            let found = match queued.answer(session.commit().await?) {
                Some(Claimed::Won(())) => return Ok(Claimed::Won(())),
                Some(Claimed::Lost(found)) => found,
                None => {
                    let read = self.statements.read.of(claim, &[]);
                    session.begin(begin.clone()).queue(read).roll_back().await?.into()
                }
            };
            report(Phase::Waiting);
            Ok(Claimed::Lost(found))
        };
        self.claim_until_decided(claim, replacing, begin, try_claim).await
    }

    fn close_spares(&self) {
        self.database.close_spares();
    }

    #[cfg(feature = "recovery")]
    fn recovery(self: std::sync::Arc<Self>) -> crate::sql::recovery::SqlRecovery {
        crate::sql::recovery::SqlRecovery::new(self)
    }
}

#[async_trait]
impl<C: Connection> Store for SqlStore<C> {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        Ok(match self.queue_and_reserve(claim, replacing, None, MAX_DURATION, &drop).await? {
            Claimed::Won(()) => None,
            Claimed::Lost(record) => Some(record),
        })
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        Ok(self.update(claim, [self.statements.renew.of(claim, &[])]).await?)
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        let complete = self.statements.complete.of(claim, &[("payload", Value::Blob(outcome))]);
        self.update(claim, [complete]).await.map_err(StoreError::of_outcome)
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        let Statements { release, lock, release_or_retain, .. } = &self.statements;
        Ok(match claim.retention {
            None => self.update(claim, [release.of(claim, &[])]).await?,
            Some(_) => self.update(claim, [lock.of(claim, &[]), release_or_retain.of(claim, &[])]).await?,
        })
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        Ok(self.update(claim, [self.statements.free.of(claim, &[])]).await?)
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        let read = self.statements.read.bind(|_| Value::blob(key.id()));
        Ok(Found::from(self.database.run(Begin::own(Purpose::Read, key.tenant()), read).await?).live())
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        let forget = self.statements.forget.bind(|_| Value::blob(key.id()));
        Ok(self.database.run(Begin::own(Purpose::Write, key.tenant()), forget).await?.count == 1)
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        match &self.sweep_obstacle {
            Some(obstacle) => Err(SetupError::Hidden(obstacle.clone()).into()),
            None => Ok(self.sweep_records().await?),
        }
    }

    fn max_outcome_bytes(&self) -> usize {
        // PostgreSQL and SQLite take a gigabyte. The rest of the row needs room too.
        self.database.capabilities.packet_limit.unwrap_or(1_000_000_000).saturating_sub(1024)
    }
}

impl<C: Connection> SqlStore<C> {
    /// Runs `queries` as one transaction, and says whether its write found the record.
    async fn update<const N: usize>(&self, claim: &Claim, queries: [Query; N]) -> DbResult<bool> {
        let mut session = self.database.session(begin(Purpose::LeaseUpdate, claim)).await?;
        for query in queries {
            session.queue(query);
        }
        Ok(session.commit().await?.count == 1)
    }

    /// The stored result of a step.
    ///
    /// It is read in a transaction of its own. In a serializable step, the read would lock the part of
    /// the index where other keys write their steps, and those steps would conflict with this one.
    pub(crate) async fn find_step(&self, claim: &Claim, name: &str) -> DbResult<Option<Bytes>> {
        let find = self.statements.find_step.of(claim, &[("name", Value::text(name))]);
        let found = self.database.run(Begin::own(Purpose::Read, claim.key().tenant()), find).await;
        let row = found.map_err(DbError::ignoring_commit)?.into_row();
        Ok(row.map(|row| if let [Some(Value::Blob(result))] = &*row { result.clone() } else { Bytes::new() }))
    }

    /// Commits a step's transaction with its result. It fails with `NoRow` if the reservation is no longer `claim`'s.
    pub(crate) async fn commit_step(
        &self,
        tx: Transaction<C>,
        claim: &Claim,
        name: &str,
        result: Bytes,
    ) -> DbResult<()> {
        let values = [("name", Value::text(name)), ("payload", Value::Blob(result))];
        tx.commit_with(self.statements.save_step.of(claim, &values), claim.key().tenant()).await
    }
}

/// A frozen process must not keep its locks for much longer than its lease.
fn begin(purpose: Purpose, claim: &Claim) -> Begin {
    Begin::own(purpose, claim.key().tenant()).idle_at_most(claim.lease().max(Duration::from_secs(1)))
}
