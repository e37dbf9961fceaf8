//! Finding the calls that are due. Each method's calls that are to be resumed are a queue, and all that are being compensated
//! are one more.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{IDLE_LIMIT, Saved};
use crate::base::DbResult;
use crate::db::{Begin, Database, OWN_LIMIT, Purpose, Query, Sql, query, row};
use crate::exec::within;
use crate::format::RecoveryId;

/// The name of that last queue. Every other has its method's.
pub(crate) const COMPENSATING: &str = "";

row! {
    /// A call that has been taken from its queue.
    pub(crate) struct Due { id: RecoveryId, record_id: [u8; 32], tenant: String, idempotency_key: Bytes, encoding: i64, }
}

/// How long until the first call is due in `queue`.
pub(crate) async fn next_due(database: &Arc<Database>, queue: &str) -> DbResult<Option<Duration>> {
    let next = query! { database.sql, "SELECT min(due_at) - {now} FROM {schema}onceward_recovery WHERE queue = {queue}", queue = queue };
    Ok(database
        .fetch::<Option<Duration>>(Begin::background(Purpose::Poll, "recovery"), next)
        .await?
        .pop()
        .flatten())
}

/// Takes up to `limit` calls that are due in `queue`, by making them due again only after `hold_for`. It skips the rows that
/// another replica is taking.
///
/// That just keeps replicas from doing the same work. Who runs a call is decided under its record's lock.
pub(crate) async fn take_due(
    database: &Arc<Database>,
    queue: &str,
    limit: usize,
    hold_for: Duration,
) -> DbResult<Vec<(Due, Saved)>> {
    let lock: Query<(Due, Saved)> = query! { database.sql, {
        Postgres | Sqlite => "SELECT {columns}, {saved} FROM {schema}onceward_recovery \
            WHERE queue = {queue} AND due_at <= {now} ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT {columns}, {saved} FROM onceward_recovery FORCE INDEX (onceward_recovery_due) \
            WHERE queue = {queue} AND due_at <= {now} ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
    }, columns = Due::COLUMNS, saved = Saved::COLUMNS, queue = queue, limit = limit };
    within(OWN_LIMIT, async {
        let mut session =
            database.session(Begin::background(Purpose::Relay, "recovery").idle_at_most(IDLE_LIMIT)).await?;
        let due = session.fetch(lock).await?;
        let ids: Vec<_> = due.iter().map(|(due, _)| due.id).collect();
        session.queue_all((!ids.is_empty()).then(|| hold(&database.sql, &ids, hold_for).into()));
        session.commit().await.map(|_| due)
    })
    .await
}

pub(super) fn hold(sql: &Sql, ids: &[RecoveryId], hold_for: Duration) -> Query {
    query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_recovery SET due_at = {now} + {hold_for} WHERE id IN ({ids})",
        Mysql => "UPDATE onceward_recovery FORCE INDEX (PRIMARY) SET due_at = {now} + {hold_for} WHERE id IN ({ids})",
    }, ids = ids, hold_for = hold_for }
}
