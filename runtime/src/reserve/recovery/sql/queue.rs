//! Finding the calls that are due. Each method's calls that are to be resumed are a queue, and all that are being compensated
//! are one more.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{IDLE_LIMIT, Saved};
use crate::base::DbResult;
use crate::db::{Begin, Database, OWN_LIMIT, Purpose, Query, Sql, query, row};
use crate::dedup::Versions;
use crate::exec::within;
use crate::format::RecoveryId;

/// A queue, as far as one replica can serve it.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub name: &'static str,
    pub versions: Versions,
}

/// That last queue. Every other has its method's name. Compensating needs no handler, and so no version of one.
pub(crate) const COMPENSATING: Queue =
    Queue { name: "", versions: Versions { current: u32::MAX, oldest: 0 } };

row! {
    /// A call that has been taken from its queue.
    pub(crate) struct Due { id: RecoveryId, record_id: [u8; 32], tenant: String, idempotency_key: Bytes, encoding: i64, }
}

/// How long until the first call is due in `queue`.
pub(crate) async fn next_due(database: &Arc<Database>, queue: Queue) -> DbResult<Option<Duration>> {
    let next = query! { database.sql,
        "SELECT due_at - {now} FROM {schema}onceward_recovery \
         WHERE queue = {queue} AND due_at IS NOT NULL AND handler_version BETWEEN {oldest} AND {current} ORDER BY due_at LIMIT 1",
        queue = queue.name, oldest = queue.versions.oldest, current = queue.versions.current,
    };
    Ok(database.fetch(Begin::background(Purpose::Poll, "recovery"), next).await?.pop())
}

/// Takes up to `limit` calls that are due in `queue`, by making them due again only after `hold_for`. It skips the rows that
/// another replica is taking.
///
/// That just keeps replicas from doing the same work. Who runs a call is decided under its record's lock.
pub(crate) async fn take_due(
    database: &Arc<Database>,
    queue: Queue,
    limit: usize,
    hold_for: Duration,
) -> DbResult<Vec<(Due, Saved)>> {
    let lock: Query<(Due, Saved)> = query! { database.sql, {
        Postgres | Sqlite => "SELECT {columns}, {saved} FROM {schema}onceward_recovery \
            WHERE queue = {queue} AND due_at <= {now} AND handler_version BETWEEN {oldest} AND {current} \
            ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT {columns}, {saved} FROM onceward_recovery FORCE INDEX (onceward_recovery_due) \
            WHERE queue = {queue} AND due_at <= {now} AND handler_version BETWEEN {oldest} AND {current} \
            ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
    }, columns = Due::COLUMNS, saved = Saved::COLUMNS, limit = limit,
        queue = queue.name, oldest = queue.versions.oldest, current = queue.versions.current,
    };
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
