//! Moving orders along: past a call that is delivered or done, and past one that someone has deleted with SQL.

use super::settle::LOCK_LIMIT;
use super::{CallId, Content, Fate, OutboxTables, Outcome, Settled};
use crate::base::DbResult;
use crate::db::{Begin, Purpose, Query, Session, Shard, Sql, query, shard::Wanted};

/// A delivered call, with the id of its order.
pub(super) type Head = (CallId, [u8; 32]);

const DONE: Wanted = Wanted { table: "onceward_outbox", condition: "state = 'done'" };

impl OutboxTables {
    /// Makes one try to delete the calls that are done, for where no relay's task may be running.
    pub async fn delete_done(&self) -> DbResult<Settled> {
        self.settle_all("", self.find_done([0; 16], 1024).await?).await
    }

    /// Up to `limit` of the calls that are done and have none ahead of them, in the order of their ids.
    pub async fn find_done(&self, after: CallId, limit: usize) -> DbResult<Vec<Outcome>> {
        let find = |shard: Shard| {
            let find: Query<(CallId, String, String)> = query! { self.0.sql,
                "SELECT id, tenant/*citus ::text*/, order_key FROM {schema}onceward_outbox \
                 WHERE state = 'done' AND after_id IS NULL AND id > {after}{shard} ORDER BY id LIMIT {limit}",
                after = after, shard = shard, limit = limit,
            };
            let begin = Begin::background(Purpose::Poll, "relay");
            self.transaction(begin, async |mut session| session.fetch_and_commit(find).await)
        };
        let found = self.0.across_shards(DONE, find).await?;
        let as_delivered = |(id, tenant, order_key)| {
            let call = Content { tenant, order_key, ..Content::default() };
            let fate = Fate::Delivered { order: call.order_id(), is_of_step: false };
            Outcome { id, tenant: call.tenant, owner: [0; 16], fate }
        };
        Ok(found.into_iter().map(as_delivered).collect())
    }

    /// Makes due the earliest call of each order that has lost its first, as after someone has deleted a dead letter with SQL.
    ///
    /// A call that is cut off within an order stays where it is, until those ahead of it have gone.
    pub async fn mend_orders(&self) -> DbResult<Settled> {
        let (sql, begin) = (
            &self.0.sql,
            Begin { lock_limit: Some(LOCK_LIMIT), ..Begin::background(Purpose::Relay, "relay") },
        );
        self.transaction(begin, async |mut session| {
            let mut settled = Settled::default();
            if !session.fetch(any_cut_off(sql)).await?.is_empty() {
                let heads = session.fetch(new_heads(sql)).await?;
                promote(sql, &mut session, heads, &mut settled, &Shard::any());
            }
            session.commit().await.map(|_| settled)
        })
        .await
    }
}

/// A call's id, its destination and its state.
type Successor = (CallId, String, String);

/// For each delivered call in `heads`, makes its successor due, or ends its order if it has none.
///
/// The calls that it leaves in `heads` must stay in the table. A sender is appending to their order, and
/// its call would be cut off behind one that is gone. No relay waits for that sender's locks.
pub(super) async fn advance(
    sql: &Sql,
    session: &mut Session,
    heads: &mut Vec<Head>,
    shard: &Shard,
) -> DbResult<Settled> {
    let mut settled = Settled::default();
    if !heads.is_empty() {
        let (moved, successors): (Vec<_>, _) =
            session.fetch(lock_successors(sql, heads, shard)).await?.into_iter().unzip();
        heads.retain(|(id, _)| !moved.contains(id));
        promote(sql, session, successors, &mut settled, shard);
    }
    if !heads.is_empty() {
        let (ended, orders): (Vec<_>, Vec<_>) =
            session.fetch(lock_finished_orders(sql, heads, shard)).await?.into_iter().unzip();
        heads.retain(|(id, _)| !ended.contains(id));
        session.queue_all((!orders.is_empty()).then(|| delete_orders(sql, &orders, shard).into()));
    }
    if !heads.is_empty() {
        // A head that nothing links to is not locked by a sender: its successor was deleted.
        let linked = session.fetch(find_linked(sql, heads, shard)).await?;
        heads.retain(|(id, _)| linked.contains(id));
    }
    Ok(settled)
}

/// Puts `calls` at the heads of their orders.
fn promote(sql: &Sql, session: &mut Session, calls: Vec<Successor>, settled: &mut Settled, shard: &Shard) {
    let mut ids = Vec::new();
    for (id, destination, state) in calls {
        ids.push(id);
        settled.leaves_done |= state == "done";
        settled.due.push((destination, std::time::Duration::ZERO));
    }
    if ids.is_empty() {
        return;
    }
    let promote: Query = query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET after_id = NULL, eligible_at = {now}, \
            due_at = {now} * CASE WHEN state <> 'done' THEN 1 END WHERE id IN ({ids}) AND after_id IS NOT NULL{shard}",
        Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET after_id = NULL, eligible_at = {now}, \
            due_at = CASE WHEN state <> 'done' THEN {now} END WHERE id IN ({ids}) AND after_id IS NOT NULL",
    }, ids = &ids[..], shard = *shard };
    session.queue(promote);
}

fn lock_successors(sql: &Sql, heads: &[Head], shard: &Shard) -> Query<(CallId, Successor)> {
    let ids: Vec<_> = heads.iter().map(|(id, _)| *id).collect();
    query! { sql, {
        Postgres | Sqlite => "SELECT after_id, id, destination, state FROM {schema}onceward_outbox \
            WHERE after_id IN ({ids}){shard} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT after_id, id, destination, state FROM onceward_outbox FORCE INDEX (onceward_outbox_after) \
            WHERE after_id IN ({ids}) FOR UPDATE SKIP LOCKED",
    }, ids = &ids[..], shard = *shard }
}

fn lock_finished_orders(sql: &Sql, heads: &[Head], shard: &Shard) -> Query<Head> {
    let (ids, orders): (Vec<_>, Vec<_>) = heads.iter().copied().unzip();
    query! { sql, {
        Postgres | Sqlite => "SELECT last_id, id FROM {schema}onceward_outbox_orders \
            WHERE id IN ({orders}) AND last_id IN ({ids}){shard} FOR UPDATE SKIP LOCKED",
        Mysql => "SELECT last_id, id FROM onceward_outbox_orders FORCE INDEX (PRIMARY) \
            WHERE id IN ({orders}) AND last_id IN ({ids}) FOR UPDATE SKIP LOCKED",
    }, ids = &ids[..], orders = &orders[..], shard = *shard }
}

pub(super) fn delete_orders(sql: &Sql, orders: &[[u8; 32]], shard: &Shard) -> Query {
    query! { sql, {
        Postgres | Sqlite => "DELETE FROM {schema}onceward_outbox_orders WHERE id IN ({orders}){shard}",
        Mysql => "DELETE onceward_outbox_orders FROM onceward_outbox_orders FORCE INDEX (PRIMARY) WHERE id IN ({orders})",
    }, orders = orders, shard = *shard }
}

/// The `heads` that a call waits for or that their order ends with, locked or not.
fn find_linked(sql: &Sql, heads: &[Head], shard: &Shard) -> Query<CallId> {
    let (ids, orders): (Vec<_>, Vec<_>) = heads.iter().copied().unzip();
    query! { sql, {
        Postgres | Sqlite => "SELECT after_id FROM {schema}onceward_outbox WHERE after_id IN ({ids}){shard} \
            UNION ALL SELECT last_id FROM {schema}onceward_outbox_orders WHERE id IN ({orders}){shard}",
        Mysql => "SELECT after_id FROM onceward_outbox FORCE INDEX (onceward_outbox_after) WHERE after_id IN ({ids}) \
            UNION ALL SELECT last_id FROM onceward_outbox_orders FORCE INDEX (PRIMARY) WHERE id IN ({orders})",
    }, ids = &ids[..], orders = &orders[..], shard = *shard }
}

/// Finds a call that waits for one that is gone. It reads only the calls that wait.
fn any_cut_off(sql: &Sql) -> Query<CallId> {
    query! { sql, {
        Postgres | Sqlite => "SELECT c.after_id FROM {schema}onceward_outbox c WHERE c.after_id IS NOT NULL \
            AND NOT EXISTS (SELECT 1 FROM {schema}onceward_outbox p WHERE p.id = c.after_id /*citus AND p.tenant = c.tenant*/) LIMIT 1",
        Mysql => "SELECT c.after_id FROM onceward_outbox c FORCE INDEX (onceward_outbox_after) WHERE c.after_id IS NOT NULL \
            AND NOT EXISTS (SELECT 1 FROM onceward_outbox p WHERE p.id = c.after_id) LIMIT 1",
    }}
}

/// For each order that has lost its first call, the earliest that is left. It reads every call.
fn new_heads(sql: &Sql) -> Query<Successor> {
    query! { sql, {
        Postgres | Sqlite => "SELECT id, destination, state FROM (SELECT id, destination, state, after_id, row_number() OVER \
            (PARTITION BY tenant, order_key ORDER BY after_id IS NOT NULL, created_at, id) AS place \
            FROM {schema}onceward_outbox c WHERE length(order_key) > 0 \
            AND NOT EXISTS (SELECT 1 FROM {schema}onceward_outbox p WHERE p.id = c.after_id /*citus AND p.tenant = c.tenant*/)) AS firsts \
            WHERE place = 1 AND after_id IS NOT NULL LIMIT 4096",
        // Every collation of our tables ignores trailing spaces.
        Mysql => "SELECT id, destination, state FROM (SELECT id, destination, state, after_id, row_number() OVER \
            (PARTITION BY CAST(tenant AS BINARY), CAST(order_key AS BINARY) ORDER BY after_id IS NOT NULL, created_at, id) AS place \
            FROM onceward_outbox c WHERE length(order_key) > 0 \
            AND NOT EXISTS (SELECT 1 FROM onceward_outbox p WHERE p.id = c.after_id)) AS firsts \
            WHERE place = 1 AND after_id IS NOT NULL LIMIT 4096",
    }}
}
