//! Taking calls under a lease, and keeping it while they are attempted.
//!
//! A lease is short, so that a dead relay's calls are taken over in seconds. It leaves `due_at` alone, since an update that changes
//! an indexed column would be a third of a call's cost. A renewal does move `due_at`, which takes a long attempt out of the way of
//! every later lease and poll.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::settle::LOCK_LIMIT;
use super::{BATCH, CallId, CallRow, Leased, OutboxTables, Owner, Scope, StoredCall};
use crate::base::{DbError, DbResult};
use crate::db::query::Columns;
use crate::db::{Begin, Engine, Purpose, Query, Session, Sql, query};
use crate::format::{Time, cipher::Cipher};

/// How long a lease lasts, from when it is taken or renewed. At first it has a millisecond more for every 512 bytes of its call's
/// payload, for that to reach us over a slow link.
pub(crate) const LEASE: Duration = Duration::from_secs(6);
pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(2);

/// A lease counts itself in its call's `crashes` up to this number. See [`crashes`](crate::outbox::crashes).
pub(crate) const CRASHES_TO_SUSPECT: u32 = 2;

/// The end of a queue that a lease takes its calls from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// Those that fell due first.
    Oldest,
    /// Those that fell due last, of the calls that have never failed.
    Newest,
}

/// Which of a destination's due calls to lease.
#[derive(Debug)]
pub(crate) struct Selection {
    pub scope: Scope,
    /// Narrower scopes to leave out.
    pub except: Vec<Scope>,
    pub end: End,
    /// The earliest `due_at`.
    pub from: Time,
    pub max_calls: usize,
    /// The call that brings the payloads to this size is the last.
    pub max_bytes: usize,
}

/// Who takes a lease.
pub(crate) struct Lessee {
    pub owner: Owner,
    /// The owners of the leases that it still works on. It does not take those calls again, even if it has failed to renew them.
    pub own: RangeInclusive<Owner>,
}

/// What a lease has taken.
#[derive(Default)]
pub(crate) struct Batch {
    /// In the order of the end that they were taken from.
    pub calls: Vec<Leased>,
    /// The size of their payloads.
    pub bytes: usize,
    /// Whether it stopped at a limit, and so may have left calls behind.
    pub is_full: bool,
    /// The latest `due_at` that it has seen.
    pub last: Time,
    /// The database's clock, if it has taken a call.
    pub now: Option<Time>,
    /// How long the database took.
    pub took: Duration,
}

pub(crate) struct LeaseError {
    pub error: DbError,
    /// Whether calls may have been leased all the same.
    pub was_sent: bool,
}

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
        let leasing = self.transaction(Begin::background(Purpose::Relay, "relay"), async |mut session| {
            was_sent = true;
            let read_at = Instant::now();
            let (mut rows, seen) = match sql.engine {
                Engine::Postgres => lease.in_one_statement(&mut session).await?,
                Engine::Mysql | Engine::Sqlite => lease.in_three_statements(&mut session).await?,
            };
            rows.sort_by_key(|(row, ..)| (row.due_at, row.id));
            if selection.end == End::Newest {
                rows.reverse();
            }
            let bytes = seen.iter().map(|(_, size)| size).sum();
            Ok(Batch {
                bytes,
                is_full: seen.len() == selection.max_calls || bytes >= selection.max_bytes,
                last: seen.iter().map(|(due_at, _)| *due_at).max().unwrap_or_default(),
                now: rows.first().map(|(.., now)| *now),
                calls: rows.into_iter().map(|row| lease.leased(row, read_at)).collect(),
                took: read_at.elapsed(),
            })
        });
        leasing.await.map_err(|error| LeaseError { error, was_sent })
    }

    /// Extends the leases that are still their owners', but for a row that someone has locked, and gives those. It is outside the
    /// pool's budget.
    ///
    /// `is_stopping` says that the process is about to end on purpose, which is then no call's fault.
    pub async fn renew(
        &self,
        leases: &[(CallId, Owner)],
        is_stopping: bool,
    ) -> DbResult<Vec<(CallId, Owner)>> {
        let mut renewed = Vec::new();
        for leases in leases.chunks(BATCH) {
            let (ids, mut owners): (Vec<_>, Vec<_>) = leases.iter().copied().unzip();
            owners.sort_unstable();
            owners.dedup();
            let lock: Query<(CallId, Owner)> = query! { self.0.sql, {
                Postgres | Sqlite => "SELECT id, lease_owner FROM {schema}onceward_outbox \
                    WHERE id IN ({ids}) AND lease_owner IN ({owners}) FOR UPDATE SKIP LOCKED",
                Mysql => "SELECT id, lease_owner FROM onceward_outbox FORCE INDEX (PRIMARY) \
                    WHERE id IN ({ids}) AND lease_owner IN ({owners}) FOR UPDATE SKIP LOCKED",
            }, ids = &ids[..], owners = &owners[..] };
            let renew = |ids: &[CallId]| -> Query {
                query! { self.0.sql, {
                    Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET lease_until = {now} + {lease}, due_at = {now} + {lease}, \
                        crashes = CASE WHEN {is_stopping} = 1 THEN 0 ELSE crashes END WHERE id IN ({ids})",
                    Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_until = {now} + {lease}, due_at = {now} + {lease}, \
                        crashes = CASE WHEN {is_stopping} = 1 THEN 0 ELSE crashes END WHERE id IN ({ids})",
                }, ids = ids, lease = LEASE, is_stopping = is_stopping }
            };
            let renewing = self.transaction(lease_update(), async |mut session| {
                let ours = session.fetch(lock).await?;
                let ids: Vec<_> = ours.iter().map(|(id, _)| *id).collect();
                session.queue_all((!ids.is_empty()).then(|| renew(&ids).into())).commit().await.map(|_| ours)
            });
            renewed.extend(renewing.await?);
        }
        Ok(renewed)
    }

    /// Sets how many crashes a leased call is blamed for. Returns whether the lease is still this owner's.
    pub async fn set_crashes(&self, id: CallId, owner: Owner, crashes: u32) -> DbResult<bool> {
        let set: Query = query! { self.0.sql,
            "UPDATE {schema}onceward_outbox SET crashes = {crashes} WHERE id = {id} AND lease_owner = {owner}",
            id = id, owner = owner, crashes = crashes,
        };
        let written = self.transaction(lease_update(), async |mut session| session.queue(set).commit().await);
        Ok(written.await?.count > 0)
    }
}

fn lease_update() -> Begin {
    Begin { sees_outbox: true, lock_limit: Some(LOCK_LIMIT), ..Begin::own(Purpose::LeaseUpdate, "") }
}

struct Lease<'a> {
    sql: &'a Sql,
    cipher: &'a Cipher,
    destination: &'a str,
    selection: &'a Selection,
    lessee: &'a Lessee,
}

/// The calls that a lease has taken; and the `due_at` and size of each that it has picked, even if another relay then took it.
type Taken = (Vec<Row>, Vec<(Time, usize)>);

impl Lease<'_> {
    /// A ctid finds its row with no index. It misses one that changed as it was being locked, which is then not given. As a
    /// subquery, the time is worked out once and not for each row.
    async fn in_one_statement(&self, session: &mut Session) -> DbResult<Taken> {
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
        let rows: Vec<Row> = session.fetch_and_commit(lease).await?.into_iter().map(as_it_was).collect();
        let seen =
            rows.iter().map(|(row, payload, _)| (row.due_at.unwrap_or_default(), payload.len())).collect();
        Ok((rows, seen))
    }

    /// It picks the calls with no lock, since InnoDB would lock each row that it reads past.
    async fn in_three_statements(&self, session: &mut Session) -> DbResult<Taken> {
        let pick: Query<(CallId, Time, u32)> = query! { self.sql, {
            Mysql => "SELECT id, due_at, length(payload) FROM onceward_outbox FORCE INDEX (onceward_outbox_due) \
                WHERE {is_due} AND {is_selected} ORDER BY {order} LIMIT {max_calls}",
            Postgres | Sqlite => "SELECT id, due_at, length(payload) FROM onceward_outbox INDEXED BY onceward_outbox_due \
                WHERE {is_due} AND {is_selected} ORDER BY {order} LIMIT {max_calls}",
        }, is_due = self.is_due(), is_selected = self.is_selected(), order = self.order(), max_calls = self.selection.max_calls };
        let (mut ids, mut seen, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (id, due_at, size) in session.fetch(pick).await? {
            if bytes < self.selection.max_bytes {
                ids.push(id);
                seen.push((due_at, size as usize));
                bytes += size as usize;
            }
        }
        let rows = if ids.is_empty() { Vec::new() } else { session.fetch(self.lock(&ids)).await? };
        let ids: Vec<CallId> = rows.iter().map(|(row, ..)| row.id).collect();
        session.queue_all((!ids.is_empty()).then(|| self.take(&ids).into())).commit().await?;
        Ok((rows, seen))
    }

    /// On SQLite nothing can have changed since they were picked.
    fn lock(&self, ids: &[CallId]) -> Query<Row> {
        query! { self.sql, {
            Mysql => "SELECT {columns}, payload, {now} FROM onceward_outbox FORCE INDEX (PRIMARY) \
                WHERE id IN ({ids}) AND {is_due} FOR UPDATE SKIP LOCKED",
            Postgres | Sqlite => "SELECT {columns}, payload, {now} FROM onceward_outbox WHERE id IN ({ids})",
        }, columns = CallRow::COLUMNS, ids = ids, is_due = self.is_due() }
    }

    fn take(&self, ids: &[CallId]) -> Query {
        query! { self.sql, {
            Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_owner = {owner}, \
                lease_until = {now} + {lease} + (length(payload) >> 9), attempts = attempts + 1, \
                first_effect_at = coalesce(first_effect_at, {now}), \
                crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END WHERE id IN ({ids})",
            Postgres | Sqlite => "UPDATE onceward_outbox SET lease_owner = {owner}, \
                lease_until = {now} + {lease} + (length(payload) >> 9), attempts = attempts + 1, \
                first_effect_at = coalesce(first_effect_at, {now}), \
                crashes = CASE WHEN crashes < {suspect} THEN crashes + 1 ELSE crashes END WHERE id IN ({ids})",
        }, owner = self.lessee.owner, lease = LEASE, suspect = CRASHES_TO_SUSPECT, ids = ids }
    }

    /// The condition that a call of the destination is due, and that no relay has it.
    fn is_due(&self) -> Query {
        query! { self.sql, {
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
                AND ({has_no_exception} = 1 OR method NOT IN ({methods}) AND method || '/' || tenant NOT IN ({tenants})) \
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
