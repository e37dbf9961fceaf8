//! The statements about a call's steps. Each names its tenant as well as its record.

use bytes::Bytes;

use crate::db::query::Payload;
use crate::db::{Database, Engine, Query, Sql, query, row};
use crate::store::Claim;

row! {
    /// A step less its result. [`order`](super::order) says what the last two are for.
    pub(super) struct StepRow { name: String, attempt: u32, also_begun: String, }
}

/// It gives the small results too. A call that waits in a loop would otherwise read each of them again, each time that it wakes.
pub(super) fn list(sql: &Sql, claim: &Claim) -> Query<(StepRow, Option<Bytes>)> {
    query! { sql,
        "SELECT {columns}, CASE WHEN length(result) <= 256 THEN result END FROM {schema}onceward_steps \
         WHERE record_id = {id} AND tenant = {tenant} ORDER BY step_order, name",
        columns = StepRow::COLUMNS, id = *claim.key().id(), tenant = claim.key().tenant(),
    }
}

pub(super) fn find(sql: &Sql, claim: &Claim, name: &str) -> Query<Bytes> {
    query! { sql,
        "SELECT result FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant} AND name = {name}",
        id = *claim.key().id(), tenant = claim.key().tenant(), name = name,
    }
}

/// On PostgreSQL, it goes ahead of either write below and fails the transaction of an attempt that has lost the record. On the
/// other engines the write itself misses. Both ways keep a takeover waiting until the write has committed.
pub(super) fn guard(sql: &Sql, claim: &Claim) -> Option<Query> {
    // FOR KEY SHARE lets the lease be renewed during a step. Only FOR UPDATE waits for it.
    (sql.engine == Engine::Postgres).then(|| query! { sql,
        "SELECT CASE count(*) WHEN 0 THEN 'onceward_matched_no_row' END::int FROM (SELECT FROM {schema}onceward_records \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' FOR KEY SHARE) AS held",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(),
    })
}

pub(super) fn insert(
    database: &Database,
    claim: &Claim,
    step: &StepRow,
    order: u32,
    result: &Payload,
) -> Query {
    let (sql, key) = (&database.sql, claim.key());
    let result = Payload { bytes: stored_result(database, claim, &step.name, &result.bytes), ..*result };
    let insert: Query = query! { sql, {
        Postgres => "INSERT INTO {schema}onceward_steps (record_id, name, tenant, result, step_order, committed_at, attempt, also_begun) \
            VALUES ({id}, {name}, {tenant}, {result}, {order}, {now}, {attempt}, {also_begun})",
        Mysql => "INSERT INTO onceward_steps (record_id, name, tenant, result, step_order, committed_at, attempt, also_begun) \
            SELECT id, {name}, tenant, {result}, {order}, {now}, {attempt}, {also_begun} FROM onceward_records \
            WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' LOCK IN SHARE MODE",
        Sqlite => "INSERT INTO onceward_steps (record_id, name, tenant, result, step_order, committed_at, attempt, also_begun) \
            SELECT id, {name}, tenant, {result}, {order}, {now}, {attempt}, {also_begun} FROM onceward_records \
            WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved'",
    },
        id = *key.id(), tenant = key.tenant(), owner = claim.owner(), order = order, result = result,
        name = step.name, attempt = step.attempt, also_begun = step.also_begun,
    };
    if !database.capabilities.has_snapshot_isolation {
        return insert;
    }
    // The lease may have been renewed since the step's snapshot, and MariaDB would then refuse to lock the record.
    query! { sql, "SET STATEMENT innodb_snapshot_isolation = OFF FOR {insert}", insert = insert }
}

/// Puts the result of a `remote` or a wait in the place of what it `was` until then.
pub(super) fn resolve(database: &Database, claim: &Claim, name: &str, was: &Bytes, result: &Bytes) -> Query {
    query! { database.sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_steps SET result = {result}, committed_at = {now} \
            WHERE record_id = {id} AND tenant = {tenant} AND name = {name} AND result = {was} AND EXISTS (SELECT 1 \
            FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved')",
        Mysql => "UPDATE onceward_steps SET result = {result}, committed_at = {now} \
            WHERE record_id = {id} AND tenant = {tenant} AND name = {name} AND result = {was} AND EXISTS (SELECT 1 \
            FROM onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' LOCK IN SHARE MODE)",
    }, id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(), name = name, was = *was,
    result = stored_result(database, claim, name, result) }
}

fn stored_result(database: &Database, claim: &Claim, name: &str, result: &Bytes) -> Bytes {
    database.options.cipher.encrypt(("steps.result", &[claim.key().id(), name.as_bytes()]), result)
}

/// Decrypts a result that [`list`] or [`find`] gave.
pub(super) fn clear_result(database: &Database, claim: &Claim, name: &str, stored: Bytes) -> Bytes {
    database.options.cipher.decrypt(("steps.result", &[claim.key().id(), name.as_bytes()]), stored)
}

/// Counts the call's `remote`s that have no result.
#[cfg(feature = "recovery")]
pub(super) fn count_unresolved(sql: &Sql, claim: &Claim) -> Query<u32> {
    query! { sql,
        "SELECT count(*) FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant} AND result = {intent}",
        id = *claim.key().id(), tenant = claim.key().tenant(), intent = crate::format::storable::INTENT,
    }
}
