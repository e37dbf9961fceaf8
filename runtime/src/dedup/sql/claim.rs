//! Trying to claim a key until it is ours, or a live record is in the way.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::sleep;

use super::{Found, Records, statements};
use crate::base::{DbErrorKind, DbResult};
use crate::db::{Begin, Session};
use crate::store::{Claim, Claimed, Record, State};

impl Records {
    /// Repeats `try_claim`. The call's deadline bounds the loop. `between` begins
    /// the short transactions that are needed between tries.
    pub async fn claim_until_decided<T, F>(
        &self,
        claim: &Claim,
        between: &Begin,
        try_claim: impl Fn() -> F,
    ) -> DbResult<Claimed<T>>
    where
        F: Future<Output = DbResult<Claimed<T, Found>>>,
    {
        let (mut tries, mut has_reported) = (0, false);
        loop {
            match try_claim().await {
                Ok(Claimed::Won(won)) => return Ok(Claimed::Won(won)),
                Ok(Claimed::Lost(Found::Live(record)))
                    if self.wait_until_replicated(claim, &record, between).await? =>
                {
                    return Ok(Claimed::Lost(record));
                }
                Ok(Claimed::Lost(Found::Expired { is_unfinished })) => {
                    if is_unfinished && !std::mem::replace(&mut has_reported, true) {
                        self.report_replaced(claim.key()).await?;
                    }
                    self.delete_expired(claim, between).await?;
                }
                Ok(Claimed::Lost(_)) => {}
                // PostgreSQL above READ COMMITTED fails the loser's claim, InnoDB deadlocks the
                // waiters of a winner that rolls back, and a claim that may not wait times out.
                Err(error) if error.kind == DbErrorKind::Conflict => {}
                Err(error) => return Err(error),
            }
            tries += 1;
            if tries > 2 {
                sleep(Duration::from_millis(fastrand::u64(1..=tries.min(100)))).await;
            }
        }
    }

    /// Reads the record that a claim has lost to, and rolls back. Only a statement of its own sees a duplicate that committed
    /// while the claim waited.
    pub async fn read_winner(&self, session: &mut Session, claim: &Claim) -> DbResult<Found> {
        let rows =
            session.queue(statements::read(&self.database, claim.key())).roll_back().await?.into_rows();
        rows.first().inspect(|(_, _, has_standby)| self.has_standby.store(*has_standby, Relaxed));
        Ok(Found::of(rows, &self.database.options.cipher, claim.key().id()))
    }

    /// It is a transaction of its own. In the handler's, a DELETE that a sweep has beaten would leave
    /// InnoDB with a lock on the gap where the record was.
    async fn delete_expired(&self, claim: &Claim, begin: &Begin) -> DbResult<()> {
        match self
            .database
            .execute(begin.clone(), statements::delete_expired(&self.database.sql, claim.key()))
            .await
        {
            Err(error) if error.kind != DbErrorKind::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// Where there is a synchronous standby, waits until the record of a completed call is replicated. Returns
    /// `false` if the record has gone meanwhile.
    ///
    /// A commit becomes visible without its standby's answer if the primary restarts. Locking the record
    /// writes to the log behind that commit, so our own commit waits for the standby to have both.
    async fn wait_until_replicated(&self, claim: &Claim, record: &Record, begin: &Begin) -> DbResult<bool> {
        let waits = self.database.options.synchronous_replays.unwrap_or(self.has_standby.load(Relaxed));
        if !waits || !matches!(record.state, State::Completed { .. }) {
            return Ok(true);
        }
        let lock = statements::lock_shared(&self.database.sql, claim.key(), record.owner);
        let locked = async { self.database.session(begin.clone()).await?.fetch_and_commit(lock).await };
        Ok(!locked.await.map_err(|error| error.after_earlier_run(true))?.is_empty())
    }
}
