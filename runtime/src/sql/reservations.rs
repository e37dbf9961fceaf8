//! The database as a [`Store`]: each operation is one short transaction.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    Begin, Connection, Database, DbError,
    begin::Purpose,
    engine::Command,
    query::{Query, Value},
    statements::{Found, Statements},
};
use crate::{
    exec::Stage,
    store::{Claim, Owner, Record, RecordKey, Store, StoreError},
};

#[async_trait]
impl<C: Connection> Store for Database<C> {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        let claimed = self.bid_until_decided(claim, replacing, |bid| async move {
            // Until there is a connection, nothing has been sent that a leaving caller could strand.
            claim.progress.enter(Stage::Cancellable);
            let begin = begin(Purpose::Write, claim).with_patience(claim.patience);
            let (mut session, mut commands) = self.session(begin).await?;
            if let Some(record) = self.read_if_recent(&mut session, bid, claim).await? {
                return Ok(Err(Found::Live(record)));
            }
            claim.progress.enter(Stage::Running);
            let mut read = commands.clone();
            bid.place(&mut commands, &self.statements, claim, "reserved");
            commands.push(Command::Commit);
            if session.exchange(commands).await?.count == 1 {
                return Ok(Ok(()));
            }
            read.extend([Command::Query(self.statements.read.of(claim, &[])), Command::Rollback]);
            Ok(Err(session.exchange(read).await?.row.into()))
        });
        Ok(claimed.await?.err())
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.upkeep(claim, [self.statements.renew.of(claim, &[])]).await
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        self.upkeep(claim, [self.statements.complete.of(claim, &[("outcome", Value::Blob(outcome))])]).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        let Statements { release, lock, release_or_retain, .. } = &*self.statements;
        match claim.retention {
            None => self.upkeep(claim, [release.of(claim, &[])]).await,
            Some(_) => self.upkeep(claim, [lock.of(claim, &[]), release_or_retain.of(claim, &[])]).await,
        }
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        self.upkeep(claim, [self.statements.free.of(claim, &[])]).await
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        let read = Command::Query(self.statements.read.bind(|_| Value::blob(key.id())));
        Ok(Found::from(self.run(Begin::own(Purpose::Read, key.tenant()), [read]).await?.row).live())
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        let forget = Command::Query(self.statements.forget.bind(|_| Value::blob(key.id())));
        Ok(self.run(Begin::own(Purpose::Write, key.tenant()), [forget]).await?.count == 1)
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        match &self.sweep_obstacle {
            Some(obstacle) => Err(StoreError::new(obstacle.clone())),
            None => Ok(self.sweep_records().await?),
        }
    }

    fn max_outcome_bytes(&self) -> usize {
        // PostgreSQL and SQLite take a gigabyte. The rest of the row needs room too.
        self.survey.packet_limit.unwrap_or(1_000_000_000).saturating_sub(1024)
    }
}

impl<C: Connection> Database<C> {
    /// Runs `queries` as one transaction, and says whether its write found the record.
    async fn upkeep<const N: usize>(&self, claim: &Claim, queries: [Query; N]) -> Result<bool, StoreError> {
        Ok(self.run(begin(Purpose::Upkeep, claim), queries.map(Command::Query)).await?.count == 1)
    }
}

fn begin(purpose: Purpose, claim: &Claim) -> Begin {
    Begin::own(purpose, claim.key().tenant()).idle_at_most(claim.lease().max(Duration::from_secs(1)))
}

impl From<DbError> for StoreError {
    fn from(error: DbError) -> Self {
        Self::new(error)
    }
}
