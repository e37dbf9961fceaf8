//! The table of long-running operations: a row beside the record of each, with its owner and its latest progress.
//!
//! The row is written with the reservation, and the database deletes it with the record. How the operation has ended is the
//! record's outcome.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use crate::base::DbResult;
use crate::db::schema::row_security::hidden;
use crate::db::{Begin, Database, Purpose, Query, Shard, Sql, query, retry_conflicts, row};
use crate::dedup::sql::statements::{self as records, NewRecord};
use crate::dedup::sql::{RecordRow, trial_claim};
use crate::format::{RecordKey, RecordState, RecoveryId, Time, hash_parts};
use crate::store::{Owner as LeaseOwner, Record, StoreError};

/// Whose an operation is. It is a hash, so that no caller's name is stored and no collation can merge two tenants.
pub(crate) type Owner = [u8; 32];

/// `caller` is `None` where callers share their keys.
pub(crate) fn owner(tenant: &str, caller: Option<&str>) -> Owner {
    let parts: Vec<_> = [tenant].into_iter().chain(caller).map(str::as_bytes).collect();
    hash_parts("onceward.operation.v2", &parts)
}

row! {
    struct OperationRow { id: RecoveryId, record_id: [u8; 32], tenant: String, owner: Option<Owner>, progress: Option<Bytes>, is_announced: bool, }
}

pub(crate) struct StoredOperation {
    pub id: RecoveryId,
    /// `None` once it has been deleted.
    pub owner: Option<Owner>,
    pub progress: Option<Bytes>,
    pub record: Record,
    /// Whether an error could still free its key, and so leave its name naming nothing.
    may_vanish: bool,
}

/// An operation in a list, and the size of its outcome. That is zero while it has none, and `None` if it is deleted or expired.
pub(crate) type Candidate = (RecoveryId, Option<u32>);

/// One tenant's operations.
pub(crate) struct Operations<'a> {
    pub database: &'a Arc<Database>,
    pub tenant: Arc<str>,
    /// How long each transaction may queue with new calls for a connection. With none, it skips that queue.
    pub queue_timeout: Option<Duration>,
}

impl Operations<'_> {
    /// The operation of a key, if it has one that `is_shown`.
    pub async fn of_record(
        &self,
        id: &[u8; 32],
        is_shown: impl Fn(&StoredOperation) -> bool,
    ) -> DbResult<Option<StoredOperation>> {
        Ok(self.show(&query! { self.database.sql, "o.record_id = {id}", id = *id }, is_shown).await?.pop())
    }

    /// Those of the operations that `is_shown`, newest first.
    pub async fn named(
        &self,
        ids: &[RecoveryId],
        is_shown: impl Fn(&StoredOperation) -> bool,
    ) -> DbResult<Vec<StoredOperation>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.show(&query! { self.database.sql, "o.id IN ({ids})", ids = ids }, is_shown).await
    }

    /// Reads operations for a caller, and makes sure that none of them can vanish afterwards.
    ///
    /// An attempt that would free the key locks the same row of recovery's that this marks. So either it sees the mark, or the
    /// operation is gone when this reads again.
    async fn show(
        &self,
        condition: &Query,
        is_shown: impl Fn(&StoredOperation) -> bool,
    ) -> DbResult<Vec<StoredOperation>> {
        loop {
            let mut found = self.read(condition).await?;
            found.retain(&is_shown);
            if !found.iter().any(|operation| operation.may_vanish) {
                return Ok(found);
            }
            for operation in found.iter().filter(|operation| operation.may_vanish) {
                self.write(|| {
                    query! { self.database.sql,
                        "UPDATE {schema}onceward_recovery SET is_announced = 1 WHERE id = {id} AND tenant = {tenant}",
                        id = operation.id, tenant = &*self.tenant,
                    }
                })
                .await?;
            }
        }
    }

    async fn read(&self, condition: &Query) -> DbResult<Vec<StoredOperation>> {
        let read: Query<(OperationRow, RecordRow, Time)> = query! { self.database.sql,
            "SELECT o.id, o.record_id, o.tenant/*citus ::text*/, o.owner, o.progress, \
             (SELECT is_announced FROM {schema}onceward_recovery v WHERE v.id = o.id AND v.tenant = {tenant}), {record}, {now} \
             FROM {schema}onceward_operations o CROSS JOIN {schema}onceward_records r \
             WHERE {condition} AND o.tenant = {tenant} AND r.id = o.record_id AND r.tenant = {tenant}",
            record = RecordRow::COLUMNS, condition = *condition, tenant = &*self.tenant,
        };
        let mut rows = self.database.fetch(self.begin(Purpose::Read), read).await?;
        // To MySQL's collations, a tenant is equal to itself with a space after it.
        rows.retain(|(row, record, now)| row.tenant == *self.tenant && !record.has_expired(*now));
        rows.sort_by_key(|(row, ..)| std::cmp::Reverse(row.id));
        let cipher = &self.database.options.cipher;
        let stored = |(OperationRow { id, record_id, owner, progress, is_announced, .. }, record, now): (
            _,
            RecordRow,
            _,
        )| {
            let may_vanish = !is_announced && record.state() == RecordState::Reserved && record.attempts == 1;
            let progress = progress.map(|stored| cipher.decrypt(("operations.progress", &[&id]), stored));
            let record = record.into_record(now, cipher, &record_id);
            StoredOperation { id, owner, progress, record, may_vanish }
        };
        Ok(rows.into_iter().map(stored).collect())
    }

    /// Up to `limit` of an owner's operations that are older than `before`, newest first. The cost depends on `limit` alone.
    ///
    /// With `only_unfinished` they are found through recovery's table, which has none of those that are long done.
    pub async fn candidates(
        &self,
        owner: Owner,
        only_unfinished: bool,
        before: RecoveryId,
        limit: usize,
    ) -> DbResult<Vec<Candidate>> {
        let (sql, tenant) = (&self.database.sql, &*self.tenant);
        let shard = Shard::of(sql, [tenant]);
        // Given `owner = ..`, PostgreSQL may walk the primary key instead, past all that other owners have.
        let ids: Query = if only_unfinished {
            query! { sql, {
                Postgres => "SELECT id FROM {schema}onceward_recovery WHERE (operation_owner, id) < ({owner}, {before}) \
                    AND operation_owner >= {owner}{shard} ORDER BY operation_owner DESC, id DESC LIMIT {limit}",
                Mysql => "SELECT id FROM onceward_recovery FORCE INDEX (onceward_recovery_operations) \
                    WHERE operation_owner = {owner} AND id < {before} ORDER BY id DESC LIMIT {limit}",
                Sqlite => "SELECT id FROM onceward_recovery INDEXED BY onceward_recovery_operations \
                    WHERE operation_owner = {owner} AND id < {before} ORDER BY id DESC LIMIT {limit}",
            }, owner = owner, before = before, limit = limit, shard = shard }
        } else {
            query! { sql, {
                Postgres => "SELECT id FROM {schema}onceward_operations WHERE (owner, id) < ({owner}, {before}) \
                    AND owner >= {owner}{shard} ORDER BY owner DESC, id DESC LIMIT {limit}",
                Mysql => "SELECT id FROM onceward_operations FORCE INDEX (onceward_operations_owner) \
                    WHERE owner = {owner} AND id < {before} ORDER BY id DESC LIMIT {limit}",
                Sqlite => "SELECT id FROM onceward_operations INDEXED BY onceward_operations_owner \
                    WHERE owner = {owner} AND id < {before} ORDER BY id DESC LIMIT {limit}",
            }, owner = owner, before = before, limit = limit, shard = shard }
        };
        let candidates = query! { sql,
            "SELECT id, (SELECT coalesce(length(outcome), {none}) FROM {schema}onceward_operations o CROSS JOIN {schema}onceward_records r \
             WHERE o.id = ids.id AND o.tenant = {tenant} AND o.owner IS NOT NULL AND r.id = o.record_id AND r.tenant = {tenant} \
             AND (keep_until > {now} OR recovery_id IS NOT NULL)) FROM ({ids}) AS ids ORDER BY id DESC",
            ids = ids, tenant = tenant, none = 0_i64,
        };
        self.database.fetch(self.begin(Purpose::Read), candidates).await
    }

    /// Leaves the operation with no owner, and its call and its key as they are.
    pub async fn disown(&self, id: RecoveryId) -> DbResult<()> {
        self.write(|| {
            query! { self.database.sql,
                "UPDATE {schema}onceward_operations SET owner = NULL WHERE id = {id} AND tenant = {tenant}", id = id, tenant = &*self.tenant,
            }
        })
        .await
    }

    async fn write(&self, statement: impl Fn() -> Query) -> DbResult<()> {
        retry_conflicts(|| self.database.execute(self.begin(Purpose::Write), statement())).await.map(drop)
    }

    pub fn begin(&self, purpose: Purpose) -> Begin {
        // SQLite's queue is for its one writer, which a read need not wait for.
        let queue_timeout =
            self.queue_timeout.filter(|_| self.database.sql.engine.is_remote() || purpose != Purpose::Read);
        Begin { queue_timeout, ..Begin::own(purpose, self.tenant.clone()) }
    }
}

/// Writes nothing unless the record has this `lease_owner`.
pub(super) fn insert(
    sql: &Sql,
    key: &RecordKey,
    lease_owner: LeaseOwner,
    id: RecoveryId,
    owner: Owner,
) -> Query {
    query! { sql,
        "INSERT INTO {schema}onceward_operations (id, record_id, tenant, owner) SELECT {id}, id, tenant, {owner} \
         FROM {schema}onceward_records WHERE id = {record_id} AND tenant = {tenant} AND lease_owner = {lease_owner}",
        id = id, owner = owner, record_id = *key.id(), tenant = key.tenant(), lease_owner = lease_owner,
    }
}

/// For a step's transaction, which commits only while its attempt has the call.
pub(crate) fn save_progress(database: &Database, id: RecoveryId, tenant: &str, progress: &Bytes) -> Query {
    query! { database.sql,
        "UPDATE {schema}onceward_operations SET progress = {progress} WHERE id = {id} AND tenant = {tenant}",
        id = id, tenant = tenant, progress = database.options.cipher.encrypt(("operations.progress", &[&id]), progress),
    }
}

/// Fails if the table could lose a write, or row-level security would keep a tenant from its own operations.
pub(crate) async fn check(database: &Arc<Database>) -> Result<(), StoreError> {
    database.check_that_writes_last("onceward_operations").await?;
    if !database.has_row_security("onceward_operations").await? {
        return Ok(());
    }
    let claim = trial_claim();
    let inserts = vec![
        records::insert(database, &claim, &NewRecord::new(RecordState::Reserved, &claim)),
        insert(&database.sql, claim.key(), claim.owner(), uuid::Uuid::now_v7().into_bytes(), [0; 32]),
    ];
    if database.reaches_tenants(Purpose::Write, inserts, Vec::new()).await? {
        return Ok(());
    }
    Err(hidden(
        "row-level security keeps tenants out of onceward_operations: give it the tenant's policy that onceward_steps has",
    ))
}
