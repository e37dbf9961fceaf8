//! The statements about one key's record that every mode shares. All times come from the database's clock.
//!
//! Each names its tenant as well as its record, so that a database which is sharded by tenant can run it on one shard.

use std::time::Duration;

use bytes::Bytes;

use super::RecordRow;
use crate::db::{Database, Engine, Query, Sql, query};
use crate::format::{RecordKey, RecordState, RecoveryId, Time, storable::INTENT};
use crate::store::{Claim, Owner};

/// What a record starts with, beside its claim.
pub(crate) struct NewRecord {
    pub state: RecordState,
    /// How long it is kept after its lease has ended.
    pub keep_for: Duration,
    pub recovery_id: Option<RecoveryId>,
    pub version: u32,
    /// For how long another attempt may take it over, if this one dies.
    pub retry_for: Option<Duration>,
    /// Whether BEGIN has cut the wait for locks short, for this statement alone.
    pub waits_briefly: bool,
}

impl NewRecord {
    pub fn new(state: RecordState, claim: &Claim) -> Self {
        Self {
            state,
            keep_for: claim.ttl(),
            recovery_id: None,
            version: 1,
            retry_for: None,
            waits_briefly: false,
        }
    }
}

/// The primary key decides between concurrent claims: the loser waits for the winner's transaction to end, and then inserts
/// nothing, or wins after all. On MySQL it inserts nothing while another call has the key's named lock.
pub(crate) fn insert(database: &Database, claim: &Claim, new: &NewRecord) -> Query {
    let (sql, key) = (&database.sql, claim.key());
    let insert = query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_records (id, tenant, method, idempotency_key, state, fingerprint, \
            lease_owner, recovery_id, handler_version, ttl_ms, created_at, lease_until, keep_until, sweep_at, retry_until) \
            VALUES ({id}, {tenant}, {method}, {key}, {state}, {fingerprint}, \
            {owner}, {recovery_id}, {version}, {ttl}, {now}, {now} + {lease}, {now} + {keep}, {now} + {ttl}, {now} + {retry_for}) \
            ON CONFLICT DO NOTHING",
        // ON DUPLICATE KEY UPDATE counts one row for a new key and an old one alike.
        Mysql => "INSERT IGNORE INTO onceward_records (id, tenant, method, idempotency_key, state, fingerprint, \
            lease_owner, recovery_id, handler_version, ttl_ms, created_at, lease_until, keep_until, sweep_at, retry_until) \
            SELECT {id}, {tenant}, {method}, {key}, {state}, {fingerprint}, \
            {owner}, {recovery_id}, {version}, {ttl}, {now}, {now} + {lease}, {now} + {keep}, {now} + {ttl}, {now} + {retry_for} \
            FROM DUAL WHERE @onceward_has_key",
    },
        id = *key.id(), tenant = key.tenant(), method = key.method(), state = new.state,
        fingerprint = database.options.cipher.encrypt(("records.fingerprint", &[key.id()]), claim.fingerprint()),
        // Only for operators to read. A key may hold any byte, and a text column may not.
        key = key.key().escape_ascii().to_string(),
        owner = claim.owner(), recovery_id = new.recovery_id, ttl = claim.ttl(), lease = claim.lease(), keep = claim.lease() + new.keep_for,
        version = new.version, retry_for = new.retry_for,
    };
    if !new.waits_briefly || sql.engine != Engine::Postgres {
        return insert;
    }
    // The handler gets the connection's own limit back. A statement for that would cost some drivers a round trip.
    let limit = database.capabilities.lock_limit.unwrap_or_default().as_millis().to_string();
    query! { sql, "{insert} RETURNING set_config('lock_timeout', {limit}, true)", insert = insert, limit = limit }
}

/// Gives the record, the time, and whether a commit now waits for a standby.
///
/// On MySQL it finds nothing while another call has the key's named lock. A serializable read would wait for that call's row.
pub(crate) fn read(database: &Database, key: &RecordKey) -> Query<(RecordRow, Time, bool)> {
    query! { database.sql, {
        Postgres => "SELECT {columns}, {now}, (current_setting('synchronous_standby_names') <> '' \
            AND current_setting('synchronous_commit') NOT IN ('off', 'local'))::int::bigint \
            FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant}",
        Sqlite => "SELECT {columns}, {now}, 0 FROM onceward_records WHERE id = {id} AND tenant = {tenant}",
        Mysql => "SELECT {columns}, {now}, 0 FROM onceward_records WHERE id = {id} AND tenant = {tenant} AND @onceward_has_key",
    }, columns = RecordRow::COLUMNS, id = *key.id(), tenant = key.tenant() }
}

/// Locks the record, and gives the order of its last step and whether a `remote` is unresolved. It waits for any step that is committing, and holds up any that is
/// about to. On PostgreSQL only a later statement sees such a step, so run this twice if it must be counted.
pub(crate) fn lock(sql: &Sql, id: &[u8; 32], tenant: &str) -> Query<(RecordRow, Time, Option<u32>, bool)> {
    query! { sql,
        "SELECT {columns}, {now}, (SELECT max(step_order) FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant}), \
         (SELECT count(*) FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant} AND result = {intent}) \
         FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} FOR UPDATE",
        columns = RecordRow::COLUMNS, id = *id, tenant = tenant, intent = INTENT,
    }
}

/// Locks the record if `owner` still has it, without blocking others that do the same. Only PostgreSQL needs it.
pub(super) fn lock_shared(sql: &Sql, key: &RecordKey, owner: Owner) -> Query<bool> {
    query! { sql,
        "SELECT 1::bigint FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} FOR KEY SHARE",
        id = *key.id(), tenant = key.tenant(), owner = owner,
    }
}

/// Misses for an attempt that has lost the record, or whose handler has ended the transaction that held the claim. It can be
/// repeated after a lost acknowledgement. It changes no indexed column.
pub(crate) fn complete(database: &Database, claim: &Claim, was: RecordState, outcome: &Bytes) -> Query {
    query! { database.sql,
        "UPDATE {schema}onceward_records SET state = 'completed', outcome = {outcome}, lease_until = {now}, keep_until = {now} + {ttl}, \
         recovery_id = NULL, last_error = NULL, error_code = NULL \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state IN ({was}, 'completed')",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(), was = was, ttl = claim.ttl(),
        outcome = stored_outcome(database, claim.key().id(), outcome),
    }
}

/// Completes a transactional claim on PostgreSQL, where COMMIT is already on its way. So a miss has to fail the transaction: it
/// casts a word to a number.
///
/// An upsert finds its row with no scan. A serializable UPDATE would lock a page of the index, and so conflict with other keys.
pub(super) fn complete_or_fail(database: &Database, claim: &Claim, outcome: &Bytes) -> Query {
    query! { database.sql,
        "INSERT INTO {schema}onceward_records AS r (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, \
         created_at, lease_until, keep_until, sweep_at) VALUES ({id}, {tenant}, '', '', '', '', '', 0, {now}, {now} + {ttl}, 0) \
         ON CONFLICT (id/*citus , tenant*/) DO UPDATE SET state = 'completed', outcome = {outcome}, lease_until = excluded.lease_until, keep_until = excluded.keep_until \
         RETURNING CASE WHEN r.lease_owner <> {owner} THEN 'onceward_matched_no_row' END::int",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(), ttl = claim.ttl(),
        outcome = stored_outcome(database, claim.key().id(), outcome),
    }
}

pub(crate) fn stored_outcome(database: &Database, id: &[u8; 32], outcome: &Bytes) -> Bytes {
    database.options.cipher.encrypt(("records.outcome", &[id]), outcome)
}

/// For a record that is locked. After this, no step of its last owner's can commit.
pub(super) fn set_owner(sql: &Sql, claim: &Claim) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_records SET lease_owner = {owner} WHERE id = {id} AND tenant = {tenant}",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(),
    }
}

/// Misses for an attempt that has lost the record.
pub(crate) fn delete_own(sql: &Sql, claim: &Claim) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner}",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(),
    }
}

/// For a record that is locked. Its steps go with it.
pub(crate) fn delete(sql: &Sql, id: &[u8; 32], tenant: &str) -> Query {
    query! { sql, "DELETE FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant}", id = *id, tenant = tenant }
}

/// Misses if another call has reclaimed the key since we saw it expired.
pub(super) fn delete_expired(sql: &Sql, key: &RecordKey) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND keep_until <= {now} AND recovery_id IS NULL",
        id = *key.id(), tenant = key.tenant(),
    }
}

pub(super) fn forget(sql: &Sql, key: &RecordKey) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND keep_until > {now} AND recovery_id IS NULL",
        id = *key.id(), tenant = key.tenant(),
    }
}

pub(super) fn count_steps(sql: &Sql, id: &[u8; 32], tenant: &str) -> Query<u32> {
    query! { sql, "SELECT count(*) FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant}", id = *id, tenant = tenant }
}

/// Has the sweep pass a record over until it expires.
pub(super) fn postpone_sweep(sql: &Sql, id: &[u8; 32], tenant: &str) -> Query {
    query! { sql, "UPDATE {schema}onceward_records SET sweep_at = keep_until WHERE id = {id} AND tenant = {tenant}", id = *id, tenant = tenant }
}
