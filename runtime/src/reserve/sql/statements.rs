//! The statements about a reservation. Each names its tenant as well as its record.

use crate::db::{Database, Query, Sql, query};
use crate::dedup::sql::statements::stored_outcome;
use crate::format::{RecordState, Time};
use crate::reserve::machine::{Call, Rules};
use crate::store::Claim;

/// Misses for an attempt that has lost the record.
pub(super) fn renew(sql: &Sql, claim: &Claim, rules: &Rules) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_records SET lease_until = {now} + {lease}, keep_until = {now} + {keep} \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} AND state = 'reserved'",
        id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(), lease = rules.lease, keep = rules.lease + rules.retention,
    }
}

/// Stores `call`, unless the record has changed owners meanwhile. It can be repeated after a lost acknowledgement.
///
/// `read` is the call as it was read, and the time that the machine was given. An attempt that has read nothing gave it zero, which
/// stands for the time of this statement.
pub(super) fn save(
    database: &Database,
    id: &[u8; 32],
    tenant: &str,
    read: Option<(&Call, Time)>,
    call: &Call,
) -> Query {
    let (before, read_at) = read.unzip();
    let error = database.capabilities.error_text(&call.last_error);
    // A completion leaves `sweep_at` alone, so that must be no later than one TTL from now.
    let is_reserved = call.state == RecordState::Reserved;
    let sweep_at = if is_reserved { read_at.unwrap_or(Time(0)) + call.ttl } else { call.keep_until };
    query! { database.sql,
        "UPDATE {schema}onceward_records SET state = {state}, lease_owner = {owner}, attempts = {attempts}, ttl_ms = {ttl}, \
         outcome = {outcome}, recovery_id = {recovery_id}, \
         last_error = CASE WHEN {keeps_error} = 1 THEN last_error ELSE {error} END, error_code = CASE WHEN {keeps_error} = 1 THEN error_code ELSE {code} END, \
         lease_until = {lease_until} + {now} * {is_relative}, keep_until = {keep_until} + {now} * {is_relative}, \
         sweep_at = {sweep_at} + {now} * {is_relative}, has_sent_key = {has_sent_key}, \
         retry_until = CASE WHEN {keeps_deadline} = 1 THEN retry_until ELSE {retry_until} END \
         WHERE id = {id} AND tenant = {tenant} AND lease_owner = {previous}",
        id = *id, tenant = tenant, previous = before.unwrap_or(call).owner, state = call.state, owner = call.owner, attempts = call.attempts, ttl = Some(call.ttl).filter(|ttl| !ttl.is_zero()),
        outcome = call.outcome.as_ref().map(|outcome| stored_outcome(database, id, outcome)), recovery_id = call.recovery_id(),
        // Whoever lacks the key of the last error has read a stand-in for it.
        keeps_error = before.is_some_and(|before| before.last_error == call.last_error),
        error = database.options.cipher.encrypt_text(("records.last_error", &[id]), error),
        lease_until = call.lease_until, keep_until = call.keep_until, sweep_at = sweep_at, is_relative = read_at.is_none(),
        has_sent_key = call.has_sent_key, code = crate::base::error_code(&call.last_error), retry_until = call.retry_until, keeps_deadline = read_at.is_none() && call.retry_until.is_some(),
    }
}
