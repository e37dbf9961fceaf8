//! The statements about a reservation. Each names its tenant as well as its record.

use crate::db::{Database, Query, Sql, query};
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
         outcome = {outcome}, last_error = {error}, last_code = {code}, recovery_id = {recovery_id}, \
         lease_until = {lease_until} + {now} * {is_relative}, keep_until = {keep_until} + {now} * {is_relative}, \
         sweep_at = {sweep_at} + {now} * {is_relative}, has_sent_key = {has_sent_key}, \
         retry_until = CASE WHEN {keeps_deadline} = 1 THEN retry_until ELSE {retry_until} END \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {previous}",
        id = *id, tenant = tenant, previous = previous, state = call.state, owner = call.owner, attempts = call.attempts, ttl = Some(call.ttl).filter(|ttl| !ttl.is_zero()),
        outcome = call.outcome, error = database.capabilities.error_text(&call.last_error), recovery_id = call.recovery_id(),
        lease_until = call.lease_until, keep_until = call.keep_until, sweep_at = sweep_at, is_relative = read_at.is_none(),
        has_sent_key = call.has_sent_key, code = crate::base::error_code(&call.last_error), retry_until = call.retry_until, keeps_deadline = read_at.is_none() && call.retry_until.is_some(),
    }
}
