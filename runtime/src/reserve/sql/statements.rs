//! The statements about a reservation and its steps. Each names its tenant as well as its record.

use bytes::Bytes;

use crate::db::{Database, Engine, Query, Sql, query};
use crate::format::{RecordState, Time};
use crate::reserve::machine::{Call, Rules};
use crate::store::{Claim, Owner};

/// Misses for an attempt that has lost the record.
pub(super) fn renew(sql: &Sql, claim: &Claim, rules: &Rules) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_records SET lease_until = {now} + {lease}, keep_until = {now} + {keep} \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved'",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(), lease = rules.lease, keep = rules.lease + rules.retention,
    }
}

/// Stores `call`, unless the record has another owner than `previous` by then. It can be repeated after a lost acknowledgement.
///
/// `read_at` is the time that the machine was given. With none it was given zero, which stands for the time of this statement.
pub(super) fn save(
    database: &Database,
    id: &[u8; 32],
    tenant: &str,
    previous: Owner,
    call: &Call,
    read_at: Option<Time>,
) -> Query {
    // A completion leaves `sweep_at` alone, so that must be no later than one TTL from now.
    let is_reserved = call.state == RecordState::Reserved;
    let sweep_at = if is_reserved { read_at.unwrap_or(Time(0)) + call.ttl } else { call.keep_until };
    query! { database.sql,
        "UPDATE {schema}onceward_records SET state = {state}, lease_owner = {owner}, attempts = {attempts}, ttl_ms = {ttl}, \
         outcome = {outcome}, last_error = {error}, recovery_id = {recovery_id}, \
         lease_until = {lease_until} + {now} * {is_relative}, keep_until = {keep_until} + {now} * {is_relative}, \
         sweep_at = {sweep_at} + {now} * {is_relative} \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {previous}",
        id = *id, tenant = tenant, previous = previous, state = call.state, owner = call.owner, attempts = call.attempts, ttl = call.ttl,
        outcome = call.outcome, error = database.capabilities.error_text(&call.last_error), recovery_id = call.recovery_id(),
        lease_until = call.lease_until, keep_until = call.keep_until, sweep_at = sweep_at, is_relative = read_at.is_none(),
    }
}

pub(in crate::reserve) fn find_step(sql: &Sql, claim: &Claim, name: &str) -> Query<Bytes> {
    query! { sql,
        "SELECT result FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant} AND name = {name}",
        id = *claim.key().id(), tenant = claim.key().tenant(), name = name,
    }
}

/// Gives the guard and the write for [`commit_with`](crate::db::Transaction::commit_with). They miss for an attempt that has lost
/// the record, and keep a takeover waiting until the step has committed.
pub(in crate::reserve) fn save_step(
    database: &Database,
    claim: &Claim,
    name: &str,
    order: u32,
    result: &Bytes,
) -> (Option<Query>, Query) {
    let (sql, key) = (&database.sql, claim.key());
    // FOR KEY SHARE lets the lease be renewed during a step. Only FOR UPDATE waits for it.
    let guard = (sql.engine == Engine::Postgres).then(|| query! { sql,
        "SELECT CASE count(*) WHEN 0 THEN 'onceward_matched_no_row' END::int FROM (SELECT FROM {schema}onceward_records \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' FOR KEY SHARE) AS held",
        id = *key.id(), tenant = key.tenant(), owner = claim.owner(),
    });
    let insert: Query = query! { sql, {
        Postgres => "INSERT INTO {schema}onceward_steps (record_id, name, tenant, result, step_order, committed_at) \
            VALUES ({id}, {name}, {tenant}, {result}, {order}, {now})",
        Mysql => "INSERT INTO onceward_steps (record_id, name, tenant, result, step_order, committed_at) \
            SELECT id, {name}, tenant, {result}, {order}, {now} FROM onceward_records \
            WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved' LOCK IN SHARE MODE",
        Sqlite => "INSERT INTO onceward_steps (record_id, name, tenant, result, step_order, committed_at) \
            SELECT id, {name}, tenant, {result}, {order}, {now} FROM onceward_records \
            WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved'",
    }, id = *key.id(), tenant = key.tenant(), owner = claim.owner(), name = name, order = order, result = *result };
    if !database.capabilities.has_snapshot_isolation {
        return (guard, insert);
    }
    // The lease may have been renewed since the step's snapshot, and MariaDB would then refuse to lock the record.
    (guard, query! { sql, "SET STATEMENT innodb_snapshot_isolation = OFF FOR {insert}", insert = insert })
}
