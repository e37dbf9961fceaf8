//! The [sweep](super::sweep) on Citus. It finds a batch of records across the shards, and then locks them on each shard in turn.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Records;
use crate::base::{DbResult, telemetry};
use crate::db::shard::{self, Wanted};
use crate::db::{Begin, OWN_LIMIT, Purpose, Query, Shard, query, retry_conflicts};
use crate::exec::within;
use crate::format::Time;

const BATCH: usize = 4096;
const DUE: Wanted = Wanted { table: "onceward_records", condition: "sweep_at <= now" };

/// A record's id, its tenant and its `sweep_at`.
type Due = ([u8; 32], String, Time);

impl Records {
    /// Sweeps either the records that are finished or the others, and returns how many it deleted.
    pub(super) async fn sweep_shards(&self, are_finished: bool) -> DbResult<u64> {
        let (database, sql) = (&self.database, &self.database.sql);
        let condition = &if are_finished {
            query! { sql, "recovery_id IS NULL AND state NOT IN ('reserved', 'unfinished', 'parked', 'released') AND keep_until <= {now}" }
        } else {
            query! { sql,
                "recovery_id IS NULL AND state IN ('reserved', 'unfinished', 'parked', 'released') \
                 AND (keep_until <= {now} OR state = 'reserved' AND lease_until + coalesce(ttl_ms, sweep_at - created_at) <= {now})"
            }
        };
        let (mut total, mut from) = (0, Time(i64::MIN));
        loop {
            let started = Instant::now();
            let find = |shard: Shard| -> Query<Due> {
                query! { sql,
                    "SELECT id, tenant::text, sweep_at FROM {schema}onceward_records \
                     WHERE sweep_at BETWEEN {from} AND {now} AND {condition}{shard} ORDER BY sweep_at LIMIT {limit}",
                    from = from, condition = *condition, shard = shard, limit = BATCH,
                }
            };
            let mut due = database.across_shards(DUE, |shard| database.fetch(begin(), find(shard))).await?;
            let next = due.get(BATCH - 1).map(|(.., sweep_at)| *sweep_at);
            let groups = database.by_shard(&mut due, |(_, tenant, _)| tenant).await?;
            let sweep = |group| async move {
                if are_finished {
                    self.delete_on_shard(group, condition).await
                } else {
                    self.look_at_each(group).await
                }
            };
            let deleted = shard::for_each(groups, sweep).await?.into_iter().sum::<usize>() as u64;
            telemetry::records_swept(deleted);
            total += deleted;
            let Some(next) = next.filter(|next| deleted > 0 || *next > from) else { return Ok(total) };
            from = next;
            // That leaves four fifths of the database's time to calls.
            sleep((started.elapsed() * 4).min(Duration::from_secs(1))).await;
        }
    }

    async fn delete_on_shard(&self, due: Vec<Due>, condition: &Query) -> DbResult<usize> {
        let sql = &self.database.sql;
        let ids: Vec<_> = due.iter().map(|(id, ..)| *id).collect();
        let delete: Query = query! { sql,
            "DELETE FROM {schema}onceward_records WHERE id IN (SELECT id FROM {schema}onceward_records \
             WHERE id IN ({ids}) AND {condition}{shard} FOR UPDATE SKIP LOCKED){shard}",
            ids = &ids[..], condition = *condition, shard = Shard::of(sql, due.iter().map(|(_, tenant, _)| &**tenant)),
        };
        retry_conflicts(|| self.database.execute(begin(), delete.clone())).await
    }

    async fn look_at_each(&self, due: Vec<Due>) -> DbResult<usize> {
        let mut deleted = 0;
        for (id, tenant, sweep_at) in due {
            let is_it = query! { self.database.sql, " AND id = {id} AND tenant = {tenant}", id = id, tenant = tenant };
            deleted +=
                retry_conflicts(|| within(OWN_LIMIT, self.sweep_abandoned(sweep_at, &is_it))).await?.deleted;
        }
        Ok(deleted)
    }
}

fn begin() -> Begin {
    Begin::background(Purpose::Sweep, "sweep")
}
