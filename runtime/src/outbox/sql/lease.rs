//! The lease that calls are [taken](super::take) under, and keeping it while they are attempted.
//!
//! A lease is short, so that a dead relay's calls are taken over in seconds. It leaves `due_at` alone, since an update that changes
//! an indexed column would be a third of a call's cost. A renewal does move `due_at`, which takes a long attempt out of the way of
//! every later lease and poll.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::settle::LOCK_LIMIT;
use super::{BATCH, CallId, Content, Leased, OutboxTables, Owner, Scope};
use crate::base::{DbError, DbResult};
use crate::db::{Begin, Purpose, Query, Shard, query, shard};
use crate::format::Time;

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
    /// Whether it has failed on some shards, where calls may have been leased all the same.
    pub is_partial: bool,
}

pub(crate) struct LeaseError {
    pub error: DbError,
    /// Whether calls may have been leased all the same.
    pub was_sent: bool,
}

/// A leased call, the owner that its lease names, and its tenant.
pub(crate) type Renewal = ((CallId, Owner), String);

impl OutboxTables {
    /// Extends the leases that are still their owners', but for a row that someone has locked, and gives those. It is outside the
    /// pool's budget.
    ///
    /// `is_stopping` says that the process is about to end on purpose, which is then no call's fault.
    pub async fn renew(&self, mut leases: Vec<Renewal>, is_stopping: bool) -> DbResult<Vec<(CallId, Owner)>> {
        let groups = self.0.by_shard(&mut leases, |(_, tenant)| tenant).await?;
        let batches = groups.iter().flat_map(|group| group.chunks(BATCH)).map(<[_]>::to_vec).collect();
        Ok(shard::for_each(batches, |leases| self.renew_batch(leases, is_stopping)).await?.concat())
    }

    async fn renew_batch(&self, leases: Vec<Renewal>, is_stopping: bool) -> DbResult<Vec<(CallId, Owner)>> {
        let shard = Shard::of(&self.0.sql, leases.iter().map(|(_, tenant)| &**tenant));
        let (ids, mut owners): (Vec<_>, Vec<_>) = leases.iter().map(|(lease, _)| *lease).unzip();
        owners.sort_unstable();
        owners.dedup();
        let lock: Query<(CallId, Owner)> = query! { self.0.sql, {
            Postgres | Sqlite => "SELECT id, lease_owner FROM {schema}onceward_outbox \
                WHERE id IN ({ids}) AND lease_owner IN ({owners}){shard} FOR UPDATE SKIP LOCKED",
            Mysql => "SELECT id, lease_owner FROM onceward_outbox FORCE INDEX (PRIMARY) \
                WHERE id IN ({ids}) AND lease_owner IN ({owners}) FOR UPDATE SKIP LOCKED",
        }, ids = &ids[..], owners = &owners[..], shard = shard };
        let renew = |ids: &[CallId]| -> Query {
            query! { self.0.sql, {
                Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET lease_until = {now} + {lease}, due_at = {now} + {lease}, \
                    crashes = CASE WHEN {is_stopping} = 1 THEN 0 ELSE crashes END WHERE id IN ({ids}){shard}",
                Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_until = {now} + {lease}, due_at = {now} + {lease}, \
                    crashes = CASE WHEN {is_stopping} = 1 THEN 0 ELSE crashes END WHERE id IN ({ids})",
            }, ids = ids, lease = LEASE, is_stopping = is_stopping, shard = shard }
        };
        self.transaction(lease_update(), async |mut session| {
            let ours = session.fetch(lock).await?;
            let ids: Vec<_> = ours.iter().map(|(id, _)| *id).collect();
            session.queue_all((!ids.is_empty()).then(|| renew(&ids).into())).commit().await.map(|_| ours)
        })
        .await
    }

    /// Sets how many crashes a leased call is blamed for. Returns whether the lease is still this owner's.
    pub async fn set_crashes(&self, call: &Content, owner: Owner, crashes: u32) -> DbResult<bool> {
        let set: Query = query! { self.0.sql,
            "UPDATE {schema}onceward_outbox SET crashes = {crashes} WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner}",
            id = call.id, tenant = call.tenant, owner = owner, crashes = crashes,
        };
        let written = self.transaction(lease_update(), async |mut session| session.queue(set).commit().await);
        Ok(written.await?.count > 0)
    }
}

fn lease_update() -> Begin {
    Begin { sees_outbox: true, lock_limit: Some(LOCK_LIMIT), ..Begin::own(Purpose::LeaseUpdate, "") }
}
