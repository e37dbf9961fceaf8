//! Every statement of the protocol. All times come from the database's clock.
//!
//! A process can die at any moment after a step commits. So a handler with steps reserves its key for
//! the whole retention period, and the record's expiry comes down to the TTL when the call ends. If
//! the process dies before any step, the [sweep](super::sweep) finds that out.

use std::sync::Arc;

use crate::sql::query::named;
use crate::sql::{
    Capabilities,
    Column::{self, Blob, Int, Text},
    Dialect, Query, Statement, Value,
};
use crate::store::Claim;

/// How many records one transaction of the sweep deletes.
pub(super) const SWEEP_BATCH: usize = 1000;

/// The columns of [`Statements::read`].
const RECORD: &[Column] = &[Text, Blob, Blob, Blob, Int, Int, Int, Int];

/// A record whose call has not ended in an outcome or a client fault. It is unfinished if it has steps.
const MAY_BE_UNFINISHED: &str = "(state = 'reserved' OR state = 'released' AND lease_until > 0)";

/// The ways to make a record ours.
pub(in crate::sql) struct ClaimStatements {
    /// The primary key decides between concurrent claims: the loser waits for the winner's transaction to
    /// end, and then inserts nothing, or wins after all.
    ///
    /// A transactional claim is inserted as `spent`. Should it ever commit without its outcome, the
    /// handler still cannot run twice.
    pub(in crate::sql) insert: Arc<Statement>,
    /// The same, where WITH can write. It gives a row of NULLs if it wins, and otherwise what [`Statements::read`]
    /// would have found as the statement began. That is nothing if the winner has committed since.
    pub(super) insert_or_read: Option<Arc<Statement>>,
    /// Of the calls that saw the same vacant record, the first changes its owner and the others miss.
    pub(super) take_over: Arc<Statement>,
}

pub(in crate::sql) struct Statements {
    pub(in crate::sql) claim: ClaimStatements,
    /// The same, for a transaction that began with the shortest wait for locks.
    pub(super) claim_without_waiting: ClaimStatements,
    /// Releases a vacant record, once any step of its owner's that is committing has done so. After
    /// that, none can commit.
    pub(super) evict: Arc<Statement>,
    /// Misses if another call has reclaimed the key since we saw it expired. Steps go with their record.
    pub(super) delete_expired: Arc<Statement>,
    /// Finds nothing while another call has the key's named lock. A serializable read would wait for its row.
    pub(super) read: Arc<Statement>,
    /// Misses if the handler ended our transaction, for the claim went with it.
    pub(super) complete_claim: Arc<Statement>,
    /// These five miss for a stale owner. `complete` can be repeated after a lost acknowledgement.
    pub(in crate::sql) renew: Arc<Statement>,
    pub(super) complete: Arc<Statement>,
    /// Zeroes `lease_until`, which marks a released record as not unfinished.
    pub(super) release: Arc<Statement>,
    /// The same, unless a step has committed: then the record is kept for the retention period.
    pub(super) release_or_retain: Arc<Statement>,
    pub(in crate::sql) free: Arc<Statement>,
    pub(super) forget: Arc<Statement>,
    /// Waits for any step that is committing, so that the next statement sees it.
    pub(super) lock: Arc<Statement>,
    /// Locks the record if `$holder` still owns it, without blocking others that do the same.
    pub(super) lock_shared: Arc<Statement>,
    pub(super) count_steps: Arc<Statement>,
    pub(super) find_step: Arc<Statement>,
    /// Misses for a stale owner, and keeps a takeover waiting until the step has committed.
    pub(super) save_step: Arc<Statement>,
    /// Deletes a batch of the expired records that cannot be unfinished.
    ///
    /// The sweep's statements start at the `sweep_at` of `$from`. While an old snapshot can see deleted
    /// rows they stay in the index, and each batch would otherwise step over all the earlier ones.
    pub(super) sweep: Arc<Statement>,
    /// The `sweep_at` at which the next batch starts.
    pub(super) next_due: Arc<Statement>,
    /// Locks one record that is due unless it has steps, or that has expired and may have them.
    pub(super) lock_abandoned: Arc<Statement>,
    pub(super) delete: Arc<Statement>,
    /// Has the sweep pass a record over until it expires.
    pub(super) postpone: Arc<Statement>,
}

impl Statements {
    /// `schema` is empty, or a quoted name and a dot.
    #[expect(clippy::too_many_lines, reason = "it is one list")]
    pub(super) fn new(dialect: &Dialect, capabilities: &Capabilities, schema: &str) -> Self {
        let Dialect { now, insert_or_skip: (insert, or_skip), id_after_steps, step_lock, .. } = dialect;
        let (for_update, skip_locked) = dialect.row_locks;
        let has_key = dialect.key_lock.as_ref().map_or("TRUE", |lock| lock.is_held);
        let (records, steps) = ("{schema}onceward_records", "{schema}onceward_steps");
        let read = |columns: &'static [Column], sql: &str| {
            Statement::new(&sql.replace("{records}", records).replace("{now}", now), schema, columns)
        };
        let write = |sql: &str| read(&[], sql);

        let held = "id = $id AND owner = $owner AND state = 'reserved'";
        let vacant = format!(
            "id = {id_after_steps} AND owner = $replacing AND expires_at > {now} \
             AND (state = 'released' OR state = 'reserved' AND lease_until <= {now})"
        );
        let released = format!("state = 'released', lease_until = 0, expires_at = {now} + $ttl");
        let lease = format!("lease_until = {now} + $lease, expires_at = {now} + $lease + $retention");
        let complete = |states: &str| {
            format!(
                "UPDATE {records} SET state = 'completed', outcome = $payload, expires_at = {now} + $ttl \
                 WHERE id = $id AND owner = $owner AND state IN ({states})"
            )
        };
        let due = format!(
            "FROM {records} WHERE sweep_at BETWEEN $from AND {now} AND expires_at <= {now} \
             AND NOT {MAY_BE_UNFINISHED} ORDER BY sweep_at"
        );
        let if_steps = |then: &str, otherwise: &str| {
            format!(
                "CASE WHEN EXISTS (SELECT 1 FROM {steps} WHERE record_id = $id) THEN {then} ELSE {otherwise} END"
            )
        };
        let insert = format!(
            "{insert} {records} (id, tenant, method, idempotency_key, state, fingerprint, owner, \
                 created_at, lease_until, expires_at, sweep_at) \
                 SELECT $id, $tenant, $method, $key, $state, $fingerprint, $owner, \
                 t, t + $lease, t + $lease + $retention, t + $ttl FROM (SELECT {now} AS t) AS clock WHERE {has_key} {or_skip}"
        );
        let take_over = format!(
            "UPDATE {records} SET state = $state, owner = $owner, {lease}, sweep_at = {now} + $ttl WHERE {vacant}"
        );
        let lock_limit = capabilities.lock_limit.unwrap_or_default().as_millis().to_string();
        let restore = dialect.restore_lock_timeout.replace("{limit}", &lock_limit);
        let select = format!(
            "SELECT state, fingerprint, owner, outcome, created_at, lease_until, expires_at, {now} \
             FROM {records} WHERE id = $id AND {has_key}"
        );
        let claim = |returning: &str| {
            let (nulls, or_one) =
                (["NULL"; RECORD.len()].join(", "), if returning.is_empty() { "RETURNING 1" } else { "" });
            let insert_or_read = format!(
                "WITH won AS ({insert} {returning}{or_one}) SELECT {nulls} FROM won \
                 UNION ALL {select} AND NOT EXISTS (SELECT FROM won)"
            );
            ClaimStatements {
                insert: write(&format!("{insert} {returning}")),
                insert_or_read: dialect.has_writes_in_with.then(|| read(RECORD, &insert_or_read)),
                take_over: write(&format!("{take_over} {returning}")),
            }
        };
        Self {
            claim: claim(""),
            claim_without_waiting: claim(&restore),
            evict: write(&format!("UPDATE {records} SET {released} WHERE {vacant}")),
            delete_expired: write(&format!("DELETE FROM {records} WHERE id = $id AND expires_at <= {now}")),
            read: read(RECORD, &select),
            complete_claim: write(dialect.complete_claim.unwrap_or(&complete("'spent'"))),
            renew: write(&format!("UPDATE {records} SET {lease} WHERE {held}")),
            complete: write(&complete("'reserved', 'completed'")),
            release: write(&format!("UPDATE {records} SET {released} WHERE {held}")),
            release_or_retain: write(&format!(
                "UPDATE {records} SET state = 'released', lease_until = {}, expires_at = {now} + {}, sweep_at = {} \
                 WHERE {held}",
                if_steps(now, "0"),
                if_steps("$retention", "$ttl"),
                if_steps("{now} + $retention", "sweep_at"),
            )),
            free: write(&format!("DELETE FROM {records} WHERE {held}")),
            forget: write(&format!("DELETE FROM {records} WHERE id = $id AND expires_at > {now}")),
            lock: read(&[Blob], &format!("SELECT id FROM {records} WHERE id = $id {for_update}")),
            lock_shared: read(
                &[Blob],
                &format!("SELECT id FROM {records} WHERE id = $id AND owner = $holder {step_lock}"),
            ),
            count_steps: read(&[Int], &format!("SELECT count(*) FROM {steps} WHERE record_id = $id")),
            find_step: read(
                &[Blob],
                &format!("SELECT result FROM {steps} WHERE record_id = $id AND name = $name"),
            ),
            save_step: write(&format!(
                "{}INSERT INTO {steps} (record_id, name, tenant, result) \
                 SELECT id, $name, tenant, $payload FROM {records} WHERE {held} {step_lock}",
                capabilities.ignore_snapshot
            )),
            sweep: write(
                &dialect.sweep.replace("{due}", &format!("{due} LIMIT {SWEEP_BATCH} {skip_locked}")),
            ),
            next_due: read(&[Int], &format!("SELECT sweep_at {due} LIMIT 1")),
            // The row does not hold its TTL, but `sweep_at - created_at` is never less.
            lock_abandoned: read(
                &[Blob, Text, Text, Text, Int, Int, Int],
                &format!(
                    "SELECT id, tenant, method, idempotency_key, sweep_at, expires_at, {now} FROM {records} \
                     WHERE sweep_at BETWEEN $from AND {now} AND {MAY_BE_UNFINISHED} \
                     AND (expires_at <= {now} OR state = 'reserved' \
                     AND lease_until <= {now} AND lease_until + sweep_at - created_at <= {now}) \
                     ORDER BY sweep_at LIMIT 1 {skip_locked}"
                ),
            ),
            delete: write(&format!("DELETE FROM {records} WHERE id = $id")),
            postpone: write(&format!("UPDATE {records} SET sweep_at = expires_at WHERE id = $id")),
        }
    }
}

impl Statement {
    /// Takes the parameters from `claim`, and those that it does not have from `others`.
    pub(in crate::sql) fn of(self: &Arc<Self>, claim: &Claim, others: &[(&str, Value)]) -> Query {
        let key = claim.key();
        self.bind(|name| match name {
            "id" => Value::blob(key.id()),
            "tenant" => Value::text(key.tenant()),
            "method" => Value::text(key.method()),
            // Only for operators to read. A key may hold any byte, and a text column may not.
            "key" => Value::Text(key.key().escape_ascii().to_string()),
            "fingerprint" => Value::Blob(claim.fingerprint().clone()),
            "owner" => Value::blob(claim.owner().as_bytes()),
            "lease" => Value::millis(claim.lease()),
            "ttl" => Value::millis(claim.ttl()),
            "retention" => Value::millis(claim.retention.unwrap_or(claim.ttl())),
            _ => named(others, name),
        })
    }
}
