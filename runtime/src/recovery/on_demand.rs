//! Recovery's background work, done at once for one call, because a crash test asks for it.

use super::{Recovery, housekeeping};
use crate::base::DbResult;
use crate::sql::recovery::{RecoveryState, Target, Time, Who};
use crate::store::RecordKey;

impl Recovery {
    /// Whether the call is stored, and waits to be resumed.
    pub async fn is_pending(&self, key: &RecordKey) -> DbResult<bool> {
        let mut locked =
            self.tables.lock(Who::Worker { tenant: key.tenant() }, *key.id(), Target::Current).await?;
        locked.commit().await?;
        Ok(locked.row.is_some_and(|row| row.state == RecoveryState::Pending))
    }

    /// Makes a pending call due, as if its last attempt had ended long ago, or moves its compensation along. No attempt
    /// may be running.
    pub async fn hasten(&self, key: &RecordKey) -> DbResult<()> {
        // Not zero, which has a meaning of its own in `lease_until`.
        const LONG_AGO: Time = Time(1);
        let mut locked =
            self.tables.lock(Who::Worker { tenant: key.tenant() }, *key.id(), Target::Current).await?;
        if let (Some(record), Some(row)) = (&mut locked.record, &mut locked.row)
            && row.state == RecoveryState::Pending
        {
            (record.lease_until, row.due_at) = (LONG_AGO, Some(LONG_AGO));
        }
        locked.commit().await?;
        let compensating = locked.row.take().filter(|row| row.state == RecoveryState::Compensating);
        drop(locked);
        match compensating {
            Some(row) => housekeeping::tend(self, &row).await,
            None => Ok(()),
        }
    }
}
