//! Finding the calls that are due. Each method's calls that are to be resumed are a queue, and all that are being compensated
//! are one more.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::Saved;
use crate::base::DbResult;
use crate::db::shard::{self, Wanted};
use crate::db::{Begin, Database, IDLE_LIMIT, OWN_LIMIT, Purpose, Query, Session, Shard, Sql, query, row};
use crate::dedup::Versions;
use crate::exec::within;
use crate::format::RecoveryId;
use crate::outbox::sql::{BATCH_BYTES, RECENT};

/// A method's queue, as far as one replica can serve it.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub name: &'static str,
    pub versions: Versions,
}

/// The name of that last queue. Every other has its method's.
pub(crate) const COMPENSATING: &str = "";

/// The calls that are due, or soon will be.
const DUE: Wanted = Wanted { table: "onceward_recovery", condition: "due_at <= now + 10000" };

row! {
    /// A call that has been taken from its queue.
    pub(crate) struct Due { id: RecoveryId, record_id: [u8; 32], tenant: String, idempotency_key: Bytes, encoding: i64, }
}

/// Each of `queues` that has a call due `within` this time, and how long that is; and the same for the calls being compensated. It is
/// one statement, with one look-up in the index for each, however many calls are asleep.
pub(crate) async fn next_due(
    database: &Arc<Database>,
    queues: &[Queue],
    within: Duration,
) -> DbResult<Vec<(String, Duration)>> {
    let sql = &database.sql;
    let first_in = |Queue { name, versions }: &Queue, shard: &Shard| -> Query<(String, Duration)> {
        query! { sql,
            "SELECT queue, due_at - {now} FROM (SELECT queue, due_at FROM {schema}onceward_recovery \
             WHERE queue = {queue} AND due_at <= {now} + {within} AND handler_version BETWEEN {oldest} AND {current}{shard} \
             ORDER BY due_at LIMIT 1) AS first_due",
            queue = *name, within = within, oldest = versions.oldest, current = versions.current, shard = *shard,
        }
    };
    // Compensating needs no handler, and so no version of one.
    let compensating = Queue { name: COMPENSATING, versions: Versions { current: u32::MAX, oldest: 0 } };
    let read = |shard: Shard| {
        let add =
            |all, queue| query! { sql, "{all} UNION ALL {one}", all = all, one = first_in(queue, &shard) };
        database.fetch(begin_polling(), queues.iter().fold(first_in(&compensating, &shard), add))
    };
    database.across_shards(DUE, read).await
}

/// Takes up to `limit` calls that are due in `queue`, by making them due again only after `hold_for`, and says whether more may be
/// due. It skips the rows that another replica is taking, and stops at the call that brings the requests to [`BATCH_BYTES`].
///
/// That just keeps replicas from doing the same work. Who runs a call is decided under its record's lock.
pub(crate) async fn take_due(
    database: &Arc<Database>,
    queue: Queue,
    limit: usize,
    hold_for: Duration,
) -> DbResult<(Vec<(Due, Saved)>, bool)> {
    let is_due = &query! { database.sql,
        "queue = {queue} AND due_at <= {now} AND handler_version BETWEEN {oldest} AND {current}",
        queue = queue.name, oldest = queue.versions.oldest, current = queue.versions.current,
    };
    let tenants = |shard: &Shard| {
        query! { database.sql,
            "SELECT tenant::text FROM {schema}onceward_recovery WHERE {is_due}{shard} ORDER BY due_at LIMIT {limit}",
            is_due = *is_due, shard = *shard, limit = limit,
        }
    };
    let shards = database.shards_with(&begin_polling(), (DUE, limit), tenants).await?;
    let max_bytes = BATCH_BYTES / shards.len().max(1);
    let take = |(shard, limit)| take_on_shard(database, is_due, shard, (limit, max_bytes), hold_for);
    let (due, are_cut_short): (Vec<_>, Vec<_>) = shard::for_each(shards, take).await?.into_iter().unzip();
    let due: Vec<_> = due.into_iter().flatten().collect();
    let may_be_more = due.len() == limit || are_cut_short.contains(&true);
    Ok((due, may_be_more))
}

/// Also says whether it has reached `max_bytes`.
async fn take_on_shard(
    database: &Arc<Database>,
    is_due: &Query,
    shard: Shard,
    (limit, max_bytes): (usize, usize),
    hold_for: Duration,
) -> DbResult<(Vec<(Due, Saved)>, bool)> {
    let lock: Query<(RecoveryId, u32)> = query! { database.sql, {
        Postgres | Sqlite => "SELECT id, CAST(length(request) + length(context) AS BIGINT) FROM {schema}onceward_recovery \
            WHERE {is_due}{shard} ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT id, length(request) + length(context) FROM onceward_recovery FORCE INDEX (onceward_recovery_due) \
            WHERE {is_due} ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
    }, is_due = *is_due, shard = shard, limit = limit };
    within(OWN_LIMIT, async {
        let mut session = begin_taking(database).await?;
        let (mut ids, mut bytes) = (Vec::new(), 0);
        for (id, size) in session.fetch(lock).await? {
            if bytes < max_bytes {
                ids.push(id);
                bytes += size as usize;
            }
        }
        if ids.is_empty() {
            return session.commit().await.map(|_| (Vec::new(), false));
        }
        let read = query! { database.sql,
            "SELECT {columns}, {saved} FROM {schema}onceward_recovery WHERE id IN ({ids}){shard}",
            columns = Due::COLUMNS, saved = Saved::COLUMNS, ids = &ids[..], shard = shard,
        };
        let due = session.queue(hold(&database.sql, &ids, hold_for, &shard)).fetch_and_commit(read).await?;
        Ok((due, bytes >= max_bytes))
    })
    .await
}

/// A call that [`find_ready`] has found, and its tenant.
pub(crate) type Ready = (RecoveryId, String);

/// Up to `limit` of the calls being compensated that can move on, because the outbox has nothing left of theirs to deliver. A
/// delayed call that is not yet due is no obstacle, since it is to be withdrawn.
///
/// Those that are stuck cost a look-up in an index each, and no transaction. With `only_recent`, it leaves out the calls that have
/// not moved for a while, and so most of those.
pub(crate) async fn find_ready(
    database: &Arc<Database>,
    only_recent: bool,
    limit: usize,
) -> DbResult<Vec<Ready>> {
    let ready = |shard: Shard| {
        query! { database.sql, {
            Postgres | Sqlite => "SELECT id, tenant/*citus ::text*/ FROM {schema}onceward_recovery v \
                WHERE queue = {queue} AND due_at BETWEEN {only_recent} * ({now} - {recent}) AND {now}{shard} \
                AND (SELECT 1 FROM {schema}onceward_outbox o WHERE o.recovery_id = v.id /*citus AND o.tenant = v.tenant*/{shard} AND o.state IN ('pending', 'dead') \
                    AND (o.attempts > 0 OR o.eligible_at <= {now}) LIMIT 1) IS NULL ORDER BY due_at DESC LIMIT {limit}",
            Mysql => "SELECT id, tenant FROM onceward_recovery v FORCE INDEX (onceward_recovery_due) \
                WHERE queue = {queue} AND due_at BETWEEN {only_recent} * ({now} - {recent}) AND {now} \
                AND (SELECT 1 FROM onceward_outbox o FORCE INDEX (onceward_outbox_recovery) WHERE o.recovery_id = v.id \
                    AND o.state IN ('pending', 'dead') AND (o.attempts > 0 OR o.eligible_at <= {now}) LIMIT 1) IS NULL \
                ORDER BY due_at DESC LIMIT {limit}",
        }, queue = COMPENSATING, only_recent = only_recent, recent = RECENT, limit = limit, shard = shard }
    };
    database.across_shards(DUE, |shard| database.fetch(begin_polling(), ready(shard))).await
}

/// Takes those of the `ready` calls that no other replica has, as [`take_due`] does.
pub(crate) async fn take_ready(
    database: &Arc<Database>,
    mut ready: Vec<Ready>,
    hold_for: Duration,
) -> DbResult<Vec<Due>> {
    let groups = database.by_shard(&mut ready, |(_, tenant)| tenant).await?;
    let taken = shard::for_each(groups, |group| take_ready_on_shard(database, group, hold_for)).await?;
    Ok(taken.into_iter().flatten().collect())
}

async fn take_ready_on_shard(
    database: &Arc<Database>,
    ready: Vec<Ready>,
    hold_for: Duration,
) -> DbResult<Vec<Due>> {
    let shard = Shard::of(&database.sql, ready.iter().map(|(_, tenant)| &**tenant));
    let ids: Vec<_> = ready.iter().map(|(id, _)| *id).collect();
    let lock: Query<Due> = query! { database.sql, {
        Postgres | Sqlite => "SELECT {columns} FROM {schema}onceward_recovery WHERE id IN ({ids}) AND due_at <= {now}{shard} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT {columns} FROM onceward_recovery FORCE INDEX (PRIMARY) WHERE id IN ({ids}) AND due_at <= {now} FOR UPDATE SKIP LOCKED",
    }, columns = Due::COLUMNS, ids = &ids[..], shard = shard };
    within(OWN_LIMIT, async {
        let mut session = begin_taking(database).await?;
        let due = session.fetch(lock).await?;
        let ids: Vec<_> = due.iter().map(|due| due.id).collect();
        session.queue_all((!ids.is_empty()).then(|| hold(&database.sql, &ids, hold_for, &shard).into()));
        session.commit().await.map(|_| due)
    })
    .await
}

fn begin_polling() -> Begin {
    Begin::background(Purpose::Poll, "recovery")
}

async fn begin_taking(database: &Arc<Database>) -> DbResult<Session> {
    database.session(Begin::background(Purpose::Relay, "recovery").idle_at_most(IDLE_LIMIT)).await
}

pub(super) fn hold(sql: &Sql, ids: &[RecoveryId], hold_for: Duration, shard: &Shard) -> Query {
    query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_recovery SET due_at = {now} + {hold_for} WHERE id IN ({ids}){shard}",
        Mysql => "UPDATE onceward_recovery FORCE INDEX (PRIMARY) SET due_at = {now} + {hold_for} WHERE id IN ({ids})",
    }, ids = ids, hold_for = hold_for, shard = *shard }
}
