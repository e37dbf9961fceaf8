//! Finding the calls that are due. Each method's pending calls are a queue, and all other calls are one more.

use std::time::Duration;

use super::locked::IDLE_LIMIT;
use super::{RecoveryRow, Saved, SqlRecovery, limited};
use crate::base::DbResult;
use crate::sql::{Begin, Fields, Purpose, Value};

/// A call that a worker has taken from its queue.
pub(crate) struct Due {
    pub row: RecoveryRow,
    /// Is read only from a method's queue.
    pub saved: Saved,
}

impl SqlRecovery {
    /// How long until the first call is due in the queue of `method`, or else in that of the calls that are not pending.
    pub async fn next_due(&self, method: Option<&str>) -> DbResult<Option<Duration>> {
        let query = self.statements.next_due.with(&[("queue", Value::text(method.unwrap_or_default()))]);
        Ok(self.read(Purpose::Poll, "", query).await?.pop().and_then(|row| Fields::of(row).duration()))
    }

    /// Takes up to `limit` calls that are due in that queue, by making them due again only after `hold`.
    ///
    /// That just keeps replicas from doing the same work. Who runs a call is decided under its record's lock.
    pub async fn take_due(&self, method: Option<&str>, limit: usize, hold: Duration) -> DbResult<Vec<Due>> {
        let statements = &self.statements;
        let lock = if method.is_some() { &statements.lock_due_and_saved } else { &statements.lock_due };
        let lock =
            lock.with(&[("queue", Value::text(method.unwrap_or_default())), ("limit", Value::count(limit))]);
        limited(async {
            let mut session =
                self.backend.session(Begin::own(Purpose::Relay, "").idle_at_most(IDLE_LIMIT)).await?;
            let rows = session.run(vec![lock]).await?.rows.into_iter().map(RecoveryRow::read);
            let due: Vec<_> =
                rows.map(|(row, _, saved)| Due { row, saved: saved.unwrap_or_default() }).collect();
            let ids: Vec<_> = due.iter().map(|due| due.row.id).collect();
            let hold = (!ids.is_empty())
                .then(|| statements.hold.with(&[("ids", Value::list(&ids)), ("hold", Value::millis(hold))]));
            session.commit(hold.into_iter().collect()).await.map(|_| due)
        })
        .await
    }
}
