//! Deleting expired records, and reporting the unfinished calls among them.
//!
//! Most records go in batches. One whose call died or failed is looked at by itself, so that it can be reported.
//!
//! A process can die at any moment after an effect. So a key is reserved for the whole retention period, and the sweep, which
//! meets a dead attempt's record one TTL later, passes it over until then.
//!
//! Each statement starts at the `sweep_at` where the last one ended. While an old snapshot can see deleted rows they stay in the
//! index, and each batch would otherwise step over all the earlier ones.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{RecordRow, Records, statements};
use crate::base::{DbError, DbErrorKind, DbResult, telemetry};
use crate::db::{Begin, OWN_LIMIT, Purpose, Query, Sql, query, retry_conflicts, row};
use crate::exec::within;
use crate::format::{RecordKey, Time};
use crate::store::StoreError;

/// How many records one transaction deletes. Its statement has the number as a literal, for the planner to see.
const BATCH: usize = 1000;

/// Deletes a batch of the expired records that cannot be unfinished, and none that a call has reclaimed since it was found.
fn delete_finished(sql: &Sql, from: Time) -> Query {
    let due: Query = query! { sql, {
        Postgres => "SELECT tableoid, ctid FROM {schema}onceward_records WHERE sweep_at BETWEEN {from} AND {now} AND keep_until <= {now} \
            AND recovery_id IS NULL AND state NOT IN ('reserved', 'unfinished', 'parked', 'released') ORDER BY sweep_at LIMIT 1000 FOR UPDATE SKIP LOCKED",
        Mysql | Sqlite => "SELECT id FROM onceward_records WHERE sweep_at BETWEEN {from} AND {now} AND keep_until <= {now} \
            AND recovery_id IS NULL AND state NOT IN ('reserved', 'unfinished', 'parked', 'released') ORDER BY sweep_at LIMIT 1000 FOR UPDATE SKIP LOCKED",
    }, from = from };
    query! { sql, {
        // A row is found by its ctid with no index, but each partition of a table has the same ctids.
        Postgres => "WITH due AS ({due}) DELETE FROM {schema}onceward_records \
            WHERE ctid = ANY (ARRAY (SELECT ctid FROM due)) AND ((tableoid, ctid) IN (SELECT * FROM due)) IS TRUE",
        Mysql => "DELETE r FROM ({due}) AS due STRAIGHT_JOIN onceward_records AS r ON r.id = due.id WHERE r.keep_until <= {now}",
        Sqlite => "DELETE FROM onceward_records WHERE id IN ({due})",
    }, due = due }
}

/// Where the next batch starts.
fn next_finished(sql: &Sql, from: Time) -> Query<Time> {
    query! { sql,
        "SELECT sweep_at FROM {schema}onceward_records WHERE sweep_at BETWEEN {from} AND {now} AND keep_until <= {now} \
         AND recovery_id IS NULL AND state NOT IN ('reserved', 'unfinished', 'parked', 'released') ORDER BY sweep_at LIMIT 1",
        from = from,
    }
}

row! {
    struct Abandoned { id: [u8; 32], tenant: String, idempotency_key: String, sweep_at: Time, }
}

/// Locks one record that has expired and may be unfinished, or whose attempt died a TTL ago. `among` is any further conditions. A record of format 1 does not hold
/// its TTL, but `sweep_at - created_at` is never less.
fn lock_abandoned(sql: &Sql, from: Time, among: &Query) -> Query<(Abandoned, RecordRow, Time)> {
    query! { sql,
        "SELECT {names}, {columns}, {now} FROM {schema}onceward_records WHERE sweep_at BETWEEN {from} AND {now} \
         AND recovery_id IS NULL AND state IN ('reserved', 'unfinished', 'parked', 'released') \
         AND (keep_until <= {now} OR state = 'reserved' AND lease_until + coalesce(ttl_ms, sweep_at - created_at) <= {now}){among} \
         ORDER BY sweep_at LIMIT 1 FOR UPDATE SKIP LOCKED",
        names = Abandoned::COLUMNS, columns = RecordRow::COLUMNS, from = from, among = *among,
    }
}

/// What one transaction of the sweep has done.
pub(super) struct Pass {
    pub deleted: usize,
    /// Where the next one starts, if there may be more to do.
    next: Option<Time>,
}

impl Records {
    /// Returns how many records it deleted.
    pub async fn sweep(&self) -> Result<u64, StoreError> {
        self.check_sweep()?;
        let (mut total, any) = (0, Query::plain(""));
        for is_batch in [true, false] {
            #[cfg(feature = "citus")]
            if self.database.sql.is_distributed() {
                total += Box::pin(self.sweep_shards(is_batch)).await?;
                continue;
            }
            let mut from = Some(Time(i64::MIN));
            while let Some(start) = from {
                let started = Instant::now();
                let Pass { deleted, next } = if is_batch {
                    retry_conflicts(|| within(OWN_LIMIT, self.sweep_batch(start))).await?
                } else {
                    retry_conflicts(|| within(OWN_LIMIT, self.sweep_abandoned(start, &any))).await?
                };
                telemetry::records_swept(deleted as u64);
                (total, from) = (total + deleted as u64, next);
                if from.is_some() {
                    // That leaves four fifths of the database's time to calls.
                    sleep((started.elapsed() * 4).min(Duration::from_secs(1))).await;
                }
            }
        }
        #[cfg(feature = "admin")]
        super::annotations::sweep(&self.database).await?;
        Ok(self.database.check_layout().await.map(|()| total)?)
    }

    /// Reports the expired record of an unfinished call. A retry is about to delete it in the sweep's place.
    pub(super) async fn report_replaced(&self, key: &RecordKey) -> DbResult<()> {
        let count = statements::count_steps(&self.database.sql, key.id(), key.tenant());
        let steps =
            self.database.fetch(Begin::own(Purpose::Read, key.tenant()), count).await?.pop().unwrap_or(0);
        report_unfinished(key.method(), key.tenant(), &key.key().escape_ascii().to_string(), steps);
        Ok(())
    }

    async fn sweep_batch(&self, from: Time) -> DbResult<Pass> {
        let sql = &self.database.sql;
        let mut session = self.database.session(Begin::background(Purpose::Sweep, "sweep")).await?;
        let output =
            session.queue(delete_finished(sql, from)).queue(next_finished(sql, from)).commit().await?;
        let deleted = output.count;
        Ok(Pass { deleted, next: output.into_rows().pop().filter(|_| deleted == BATCH) })
    }

    /// Deletes one record whose call died or failed, or finds that it must be kept for longer.
    pub(super) async fn sweep_abandoned(&self, from: Time, among: &Query) -> DbResult<Pass> {
        let sql = &self.database.sql;
        let mut session = self.database.session(Begin::background(Purpose::Sweep, "sweep")).await?;
        let Some((Abandoned { id, tenant, idempotency_key, sweep_at }, row, now)) =
            session.fetch(lock_abandoned(sql, from, among)).await?.pop()
        else {
            session.roll_back_or_close().await;
            return Ok(Pass { deleted: 0, next: None });
        };
        let count = statements::count_steps(sql, &id, &tenant);
        let steps = session.set_tenant(&tenant).fetch(count).await?.pop().unwrap_or(0);
        let keep = !row.has_expired(now);
        if row.is_unfinished() && !keep {
            // Before the delete, so that a crash repeats this line rather than loses it.
            report_unfinished(&row.method, &tenant, &idempotency_key, steps);
        }
        let write = if keep {
            statements::postpone_sweep(sql, &id, &tenant)
        } else {
            statements::delete(sql, &id, &tenant)
        };
        if session.queue(write).commit().await?.count == 0 {
            // The same record would be found again for ever.
            let why = "a trigger or a policy keeps the sweep from changing a record";
            return Err(DbError::new(DbErrorKind::Other, why));
        }
        Ok(Pass { deleted: usize::from(!keep), next: Some(sweep_at) })
    }
}

fn report_unfinished(method: &str, tenant: &str, key: &str, steps: u32) {
    tracing::warn!(
        method,
        tenant,
        key,
        steps,
        "deleting the record of an unfinished call: nothing has completed or undone what it did, and a retry \
         would now do that again"
    );
    telemetry::unfinished_swept(method);
}
