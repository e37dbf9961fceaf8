//! Taking a destination's due calls under a [lease](super::lease).
//!
//! PostgreSQL does that in one statement. The other engines, and Citus, first pick the calls, and then lock and take those.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::{Batch, CRASHES_TO_SUSPECT, CallId, CallRow, DUE, End, LEASE, LeaseError, Leased, Lessee};
use super::{OutboxTables, Scope, Selection, StoredCall, with_limits};
use crate::base::DbResult;
use crate::db::{Begin, Engine, Purpose, Query, Session, Shard, Sql, query};
use crate::db::{query::Columns, shard::unless_all_failed};
use crate::format::{Time, cipher::Cipher};

/// A leased call as it was before, its payload, and the time.
type Row = (CallRow, Bytes, Time);

impl OutboxTables {
    /// Takes calls that are due. It skips those that another relay is taking, or that a transaction is withdrawing.
    ///
    /// In case the relay dies without saying, it counts the attempt, counts a crash, and takes the call to have had an effect.
    pub async fn lease(
        &self,
        destination: &str,
        selection: &Selection,
        lessee: &Lessee,
    ) -> Result<Batch, LeaseError> {
        let (sql, mut was_sent) = (&self.0.sql, false);
        let lease = Lease { sql, cipher: &self.0.options.cipher, destination, selection, lessee };
        if sql.is_distributed() {
            return Box::pin(lease.on_each_shard(self)).await;
        }
        let leasing = self.transaction(Begin::background(Purpose::Relay, "relay"), async |mut session| {
            was_sent = true;
            let read_at = Instant::now();
            if sql.engine == Engine::Postgres {
                let rows = lease.in_one_statement(&mut session).await?;
                let seen: Vec<_> = rows
                    .iter()
                    .map(|(row, payload, _)| (row.due_at.unwrap_or_default(), payload.len()))
                    .collect();
                return Ok(lease.batch(rows, &seen, read_at));
            }
            let picked = lease.pick(&mut session, &Shard::any()).await?;
            Ok(lease.batch(lease.take(&mut session, &picked).await?, &seen(&picked), read_at))
        });
        leasing.await.map_err(|error| LeaseError { error, was_sent })
    }
}

struct Lease<'a> {
    sql: &'a Sql,
    cipher: &'a Cipher,
    destination: &'a str,
    selection: &'a Selection,
    lessee: &'a Lessee,
}

/// A call that a lease has found due, and another relay may yet take: its id, its tenant, its `due_at` and its size.
type Picked = (CallId, String, Time, u32);

fn seen(picked: &[Picked]) -> Vec<(Time, usize)> {
    picked.iter().map(|(.., due_at, size)| (*due_at, *size as usize)).collect()
}

impl Lease<'_> {
    /// A ctid finds its row with no index. It misses one that changed as it was being locked, which is then not given. As a
    /// subquery, the time is worked out once and not for each row.
    async fn in_one_statement(&self, session: &mut Session) -> DbResult<Vec<Row>> {
        let lease: Query<(Row, Option<Time>, u32)> = query! { self.sql,
            "WITH locked (place, due_id, old_first_effect_at, old_crashes, size) AS MATERIALIZED (\
                SELECT ctid, id, first_effect_at, crashes, length(payload) FROM {schema}onceward_outbox \
                WHERE {is_due} AND {is_selected} ORDER BY {order} LIMIT {max_calls} FOR UPDATE SKIP LOCKED), \
             due AS (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM locked) \
             UPDATE {schema}onceward_outbox SET lease_owner = {owner}, lease_until = (SELECT {now}) + {lease} + (size >> 9), \
             attempts = attempts + 1, first_effect_at = coalesce(first_effect_at, (SELECT {now})), \
             crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END \
             FROM due WHERE bytes_before < {max_bytes} AND ctid = place AND (id = due_id) IS TRUE \
             RETURNING {columns}, payload, (SELECT {now}), old_first_effect_at, old_crashes",
            is_due = self.is_due(), is_selected = self.is_selected(), order = self.order(), max_calls = self.selection.max_calls,
            max_bytes = self.selection.max_bytes, owner = self.lessee.owner, lease = LEASE, suspect = CRASHES_TO_SUSPECT,
            columns = CallRow::COLUMNS,
        };
        let as_it_was = |((row, payload, now), first_effect_at, crashes): (Row, _, _)| {
            (CallRow { attempts: row.attempts - 1, first_effect_at, crashes, ..row }, payload, now)
        };
        Ok(session.fetch_and_commit(lease).await?.into_iter().map(as_it_was).collect())
    }

    /// It picks across the shards, so that the oldest calls go first wherever they are. All is done on one connection: a lease that
    /// queued again for each shard would spend its time in the queue of a busy pool.
    async fn on_each_shard(&self, tables: &OutboxTables) -> Result<Batch, LeaseError> {
        let (database, was_sent) = (&tables.0, &AtomicBool::new(false));
        let lease = |reachable| {
            tables.transaction(Begin::background(Purpose::Poll, "relay"), async move |mut session| {
                let read_at = Instant::now();
                let mut picked = self.pick(&mut session, &reachable).await?;
                let seen = seen(&picked);
                let grouping = database.by_shard_with(
                    &mut picked,
                    |(_, tenant, ..)| tenant,
                    |shards| session.fetch(shards),
                );
                let groups = grouping.await?;
                session.commit().await?;
                was_sent.store(true, Relaxed);
                // A failure from here on is not the pick's, which would be tried again on fewer shards.
                let taken = self.take_each(&mut session, &groups).await;
                Ok(taken.map(|(rows, is_partial)| Batch { is_partial, ..self.batch(rows, &seen, read_at) }))
            })
        };
        let leased = database.across_shards(DUE, lease).await.and_then(|taken| taken);
        leased.map_err(|error| LeaseError { error, was_sent: was_sent.load(Relaxed) })
    }

    /// Takes each shard's calls in a transaction of their own, and says whether any of those has failed.
    async fn take_each(&self, session: &mut Session, groups: &[Vec<Picked>]) -> DbResult<(Vec<Row>, bool)> {
        let mut results = Vec::new();
        for picked in groups {
            let taken = self.take(session.begin(with_limits(Begin::own(Purpose::Relay, ""))), picked).await;
            let is_usable = taken.is_ok() || session.roll_back().await.is_ok();
            results.push(taken);
            if !is_usable {
                break;
            }
        }
        let taken = unless_all_failed(results)?;
        let is_partial = taken.len() < groups.len();
        Ok((taken.into_iter().flatten().collect(), is_partial))
    }

    /// It takes no lock, since InnoDB would lock each row that it reads past, and Citus can lock none across shards.
    async fn pick(&self, session: &mut Session, shard: &Shard) -> DbResult<Vec<Picked>> {
        let pick: Query<Picked> = query! { self.sql, {
            Postgres => "SELECT id, tenant::text, due_at, length(payload)::bigint FROM {schema}onceward_outbox \
                WHERE {is_due} AND {is_selected}{shard} ORDER BY {order} LIMIT {max_calls}",
            Mysql => "SELECT id, tenant, due_at, length(payload) FROM onceward_outbox FORCE INDEX (onceward_outbox_due) \
                WHERE {is_due} AND {is_selected} ORDER BY {order} LIMIT {max_calls}",
            Sqlite => "SELECT id, tenant, due_at, length(payload) FROM onceward_outbox INDEXED BY onceward_outbox_due \
                WHERE {is_due} AND {is_selected} ORDER BY {order} LIMIT {max_calls}",
        }, is_due = self.is_due(), is_selected = self.is_selected(), shard = *shard, order = self.order(), max_calls = self.selection.max_calls };
        let (mut picked, mut bytes) = (session.fetch(pick).await?, 0);
        picked.retain(|(.., size)| {
            let has_room = bytes < self.selection.max_bytes;
            bytes += *size as usize;
            has_room
        });
        Ok(picked)
    }

    /// Leases those of one shard's `picked` calls that are still free, and commits. On SQLite nothing can have changed since.
    async fn take(&self, session: &mut Session, picked: &[Picked]) -> DbResult<Vec<Row>> {
        let shard = Shard::of(self.sql, picked.iter().map(|(_, tenant, ..)| &**tenant));
        let lock = |ids: &[CallId]| -> Query<Row> {
            query! { self.sql, {
                Postgres => "SELECT {columns}, payload, {now} FROM {schema}onceward_outbox \
                    WHERE id IN ({ids}) AND {is_due}{shard} FOR UPDATE SKIP LOCKED",
                Mysql => "SELECT {columns}, payload, {now} FROM onceward_outbox FORCE INDEX (PRIMARY) \
                    WHERE id IN ({ids}) AND {is_due} FOR UPDATE SKIP LOCKED",
                Sqlite => "SELECT {columns}, payload, {now} FROM onceward_outbox WHERE id IN ({ids})",
            }, columns = CallRow::COLUMNS, ids = ids, is_due = self.is_due(), shard = shard }
        };
        let take = |ids: &[CallId]| -> Query {
            query! { self.sql, {
                // `least` passes over a NULL, and Citus takes no clock in a `coalesce`.
                Postgres => "UPDATE {schema}onceward_outbox SET lease_owner = {owner}, \
                    lease_until = {now} + {lease} + (length(payload) >> 9), attempts = attempts + 1, \
                    first_effect_at = least(first_effect_at, {now}), \
                    crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END WHERE id IN ({ids}){shard}",
                Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_owner = {owner}, \
                    lease_until = {now} + {lease} + (length(payload) >> 9), attempts = attempts + 1, \
                    first_effect_at = coalesce(first_effect_at, {now}), \
                    crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END WHERE id IN ({ids})",
                Sqlite => "UPDATE onceward_outbox SET lease_owner = {owner}, \
                    lease_until = {now} + {lease} + (length(payload) >> 9), attempts = attempts + 1, \
                    first_effect_at = coalesce(first_effect_at, {now}), \
                    crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END WHERE id IN ({ids})",
            }, owner = self.lessee.owner, lease = LEASE, suspect = CRASHES_TO_SUSPECT, ids = ids, shard = shard }
        };
        let ids: Vec<CallId> = picked.iter().map(|(id, ..)| *id).collect();
        let rows = if ids.is_empty() { Vec::new() } else { session.fetch(lock(&ids)).await? };
        let ids: Vec<CallId> = rows.iter().map(|(row, ..)| row.id).collect();
        session.queue_all((!ids.is_empty()).then(|| take(&ids).into())).commit().await.map(|_| rows)
    }

    /// `seen` has the `due_at` and size of each call that was picked, even if another relay then took it.
    fn batch(&self, mut rows: Vec<Row>, seen: &[(Time, usize)], read_at: Instant) -> Batch {
        rows.sort_by_key(|(row, ..)| (row.due_at, row.id));
        if self.selection.end == End::Newest {
            rows.reverse();
        }
        let bytes = seen.iter().map(|(_, size)| size).sum();
        Batch {
            bytes,
            is_full: seen.len() == self.selection.max_calls || bytes >= self.selection.max_bytes,
            last: seen.iter().map(|(due_at, _)| *due_at).max().unwrap_or_default(),
            now: rows.first().map(|(.., now)| *now),
            calls: rows.into_iter().map(|row| self.leased(row, read_at)).collect(),
            took: read_at.elapsed(),
            is_partial: false,
        }
    }

    /// The condition that a call of the destination is due, and that no relay has it.
    fn is_due(&self) -> Query {
        query! { self.sql, {
            Citus => "destination = {destination} AND due_at BETWEEN {from} AND {now} \
                AND (lease_owner IS NULL OR lease_until <= {now} AND lease_owner NOT BETWEEN {first} AND {last})",
            Postgres => "destination = {destination} AND due_at BETWEEN {from} AND (SELECT {now}) \
                AND (lease_owner IS NULL OR lease_until <= (SELECT {now}) AND lease_owner NOT BETWEEN {first} AND {last})",
            Mysql | Sqlite => "destination = {destination} AND due_at BETWEEN {from} AND {now} \
                AND (lease_owner IS NULL OR lease_until <= {now} AND lease_owner NOT BETWEEN {first} AND {last})",
        }, destination = self.destination, from = self.selection.from, first = *self.lessee.own.start(), last = *self.lessee.own.end() }
    }

    /// The condition that a call is within the selection. No method has a slash in its name, so each list begins with a name
    /// that matches nothing, and is never empty.
    fn is_selected(&self) -> Query {
        let Selection { scope, except, end, .. } = self.selection;
        let (mut methods, mut tenants) = (vec!["/".to_owned()], vec![String::new()]);
        for Scope { method, tenant } in except {
            let method = method.clone().unwrap_or_default();
            match tenant {
                Some(tenant) => tenants.push(format!("{method}/{tenant}")),
                None => methods.push(method),
            }
        }
        query! { self.sql, {
            Postgres | Sqlite => "({any_method} = 1 OR method = {method}) AND ({any_tenant} = 1 OR tenant = {tenant}) \
                AND ({has_no_exception} = 1 OR method NOT IN ({methods}) AND method || '/' || tenant/*citus ::text*/ NOT IN ({tenants})) \
                AND ({may_have_failed} = 1 OR last_error IS NULL)",
            // Every collation of our tables ignores trailing spaces.
            Mysql => "({any_method} = 1 OR method = {method}) AND ({any_tenant} = 1 OR CAST(tenant AS BINARY) = {tenant}) \
                AND ({has_no_exception} = 1 OR method NOT IN ({methods}) AND CAST(CONCAT(method, '/', tenant) AS BINARY) NOT IN ({tenants})) \
                AND ({may_have_failed} = 1 OR last_error IS NULL)",
        },
            any_method = scope.method.is_none(), method = scope.method.as_deref().unwrap_or_default(),
            any_tenant = scope.tenant.is_none(), tenant = scope.tenant.as_deref().unwrap_or_default(),
            has_no_exception = except.is_empty(), methods = &methods[..], tenants = &tenants[..], may_have_failed = *end == End::Oldest,
        }
    }

    fn order(&self) -> Columns {
        Columns(if self.selection.end == End::Oldest { "due_at" } else { "due_at DESC" })
    }

    fn leased(&self, (row, payload, now): Row, read_at: Instant) -> Leased {
        let for_payload = Duration::from_millis(payload.len() as u64 >> 9);
        Leased {
            due_at: row.due_at.unwrap_or_default(),
            call: StoredCall::new((row, Some(payload), now), self.cipher),
            owner: self.lessee.owner,
            read_at,
            lease_ends: read_at + LEASE + for_payload,
        }
    }
}
