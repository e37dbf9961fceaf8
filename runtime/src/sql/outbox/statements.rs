//! Every statement of the outbox. All times come from the database's clock.

use std::sync::Arc;

use super::{CallId, DONE, Payloads, StoredCall};
use crate::sql::{Column, Dialect, Query, Statement, Value};

/// How long a lease outlasts its attempt's timeout, for the result to be written in.
const LEASE_MARGIN_MS: u32 = 2000;

const UNTRIED: &str = "id = $id AND state = 'pending' AND attempts = 0";

/// A compensation that names no call, so that no call will ever release it or delete it.
pub(in crate::sql) const STRANDED: &str = "state = 'dormant' AND recovery_id IS NULL";

/// A call `c` that waits for one that is gone, as after someone has deleted a dead letter with SQL.
const CUT_OFF: &str =
    "c.after_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {calls} p WHERE p.id = c.after_id)";

pub(in crate::sql) struct Statements {
    pub insert: Arc<Statement>,
    pub insert_dormant: Arc<Statement>,
    /// Locks the order key's row, and inserts the call behind the key's last. It is one statement, or two.
    pub insert_ordered: Vec<Arc<Statement>>,
    /// Misses once a relay has taken the call. An ordered call must keep its place until its turn, so a
    /// withdrawn one is only marked, for a relay to delete.
    pub withdraw: Arc<Statement>,
    pub find_untried: Arc<Statement>,
    pub next_due: Arc<Statement>,
    pub lease: Lease,
    /// Misses for a relay whose lease another has taken over.
    pub postpone: Arc<Statement>,
    /// These two skip what a sender's open transaction holds, so that no relay waits for a handler.
    pub lock_successors: Arc<Statement>,
    pub lock_finished_orders: Arc<Statement>,
    /// Of the calls `$ids`, those that a call waits for or that their order ends with, locked or not.
    pub find_linked: Arc<Statement>,
    pub promote_successors: Arc<Statement>,
    /// Finds a call that waits for one that is gone. It reads only the calls that wait.
    pub any_cut_off: Arc<Statement>,
    /// For each order that has lost its first call, the earliest that is left. It reads every call.
    pub find_new_heads: Arc<Statement>,
    pub delete_orders: Arc<Statement>,
    pub delete: Arc<Statement>,
    /// Whether `delete` takes its ids joined into one blob.
    pub joins_ids: bool,
    /// For a delivered call that cannot be deleted yet. It falls due again, and is then not sent.
    pub mark_done: Arc<Statement>,
    /// Ends the backoff of a call that has failed, unless a relay has it.
    pub end_backoff: Arc<Statement>,
    /// Misses past the receiver's TTL, unless `$force` is 1.
    pub revive: Arc<Statement>,
    pub find: Arc<Statement>,
    /// Makes a stranded compensation due.
    pub release: Arc<Statement>,
    /// Misses while a relay has the call, and for a dormant one that is not stranded.
    pub discard: Arc<Statement>,
    pub make_due: Arc<Statement>,
    /// Changes nothing, and counts the row if it may be changed.
    pub touch: [Arc<Statement>; 2],
}

/// Locks the calls that are due, and gives each with its `due_at`. It skips those that another relay is taking,
/// or that a transaction is withdrawing.
///
/// Then it counts the attempt and takes it to have had an effect, in case the relay dies without saying.
pub(in crate::sql) enum Lease {
    OneStatement(Arc<Statement>),
    TwoStatements { lock: Arc<Statement>, update: Arc<Statement> },
}

impl Statements {
    /// `schema` is empty, or a quoted name and a dot.
    #[expect(clippy::too_many_lines, reason = "it is one list")]
    pub fn new(dialect: &Dialect, schema: &str) -> Self {
        let (now, (_, skip_locked), sql) = (dialect.now, dialect.row_locks, &dialect.outbox);
        let (calls, orders) = ("{schema}onceward_outbox", "{schema}onceward_outbox_orders");
        let (lease_end, unleased) = (sql.lease_end, unleased(dialect));
        let read = |columns: &'static [Column], text: &str| {
            let text = text.replace("{calls}", calls).replace("{unleased}", &unleased).replace("{now}", now);
            Statement::new(&text, schema, columns)
        };
        let write = |text: &str| read(&[], text);
        let columns = StoredCall::select_list(dialect, "", Payloads::Load);
        let [by_id, by_due, by_after] = ["PRIMARY", "onceward_outbox_due", "onceward_outbox_after"]
            .map(|index| sql.force_index.replace("{index}", index));
        let delete = |table| {
            write(&format!(
                "{} WHERE id IN ($ids)",
                sql.delete.replace("{table}", table).replace("{index}", "PRIMARY")
            ))
        };

        let insert = |state: &str, created_at: &str, due_at: &str, after_id: &str| {
            format!(
                "INSERT INTO {calls} (id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, \
                 payload, timeout_ms, ttl_ms, state, created_at, eligible_at, due_at, after_id, recovery_id, undo_order) \
                 SELECT $id, $destination, $method, $tenant, $order, $key, $traceparent, $tracestate, \
                 $payload, $timeout, $ttl, '{state}', {created_at}, {now} + $delay, {due_at}, {after_id}, \
                 $recovery, $undo"
            )
        };
        let append = format!(
            "INSERT INTO {orders} (id, tenant, last_id) VALUES ($orderid, $tenant, $id) {}",
            sql.append_to_order
        );
        // The time is read once the key's lock is held, so that it follows the order of the key's calls.
        let insert_last = insert(
            "pending",
            sql.clock.unwrap_or(now),
            &format!("CASE WHEN previous_id IS NULL THEN {now} END"),
            "previous_id",
        );
        let insert_ordered = if dialect.has_writes_in_with {
            vec![write(&format!(
                "WITH appended AS ({append} RETURNING previous_id) {insert_last} FROM appended"
            ))]
        } else {
            vec![write(&append), write(&format!("{insert_last} FROM {orders} WHERE id = $orderid"))]
        };
        let due = format!(
            "{calls} {by_due} WHERE destination = $destination AND due_at BETWEEN $from AND {now} AND {unleased} \
             ORDER BY due_at LIMIT $limit {skip_locked}"
        );
        let take = format!(
            "owner = $owner, attempts = attempts + 1, first_effect_at = coalesce(first_effect_at, {{now}}), \
             {lease_end} = {{now}} + coalesce(nullif($timeout, 0), timeout_ms) + {LEASE_MARGIN_MS}"
        );
        let lease = if dialect.has_writes_in_with {
            // A ctid finds its row with no index. It misses one that changed as it was being locked, which is then not given.
            let sql = format!(
                "WITH due (place, due_id, old_attempts, old_first_effect_at) AS MATERIALIZED \
                 (SELECT ctid, id, attempts, first_effect_at FROM {due}) \
                 UPDATE {calls} SET {take} FROM due WHERE ctid = place AND (id = due_id) IS TRUE RETURNING {}, due_at",
                StoredCall::select_list(dialect, "old_", Payloads::Load),
            );
            // As a subquery, the time is worked out once and not for each row.
            Lease::OneStatement(read(StoredCall::COLUMNS_AND_DUE_AT, &sql.replace("{now}", "(SELECT {now})")))
        } else {
            let lock = format!("SELECT {columns}, due_at FROM {due}");
            Lease::TwoStatements {
                lock: read(StoredCall::COLUMNS_AND_DUE_AT, &lock),
                update: write(&format!("UPDATE {calls} {by_id} SET {take} WHERE id IN ($ids)")),
            }
        };
        let done = done();
        Self {
            insert: write(&insert("pending", now, &format!("{now} + $delay"), "NULL")),
            insert_dormant: write(&insert("dormant", now, "NULL", "NULL")),
            insert_ordered,
            withdraw: write(&withdrawal(calls)),
            find_untried: read(&[Column::Text], &format!("SELECT tenant FROM {calls} WHERE {UNTRIED}")),
            next_due: read(&[Column::Text, Column::Int], sql.next_due),
            lease,
            postpone: write(&format!(
                "UPDATE {calls} SET state = $state, due_at = {now} + nullif($wait, -1), owner = NULL, \
                 last_error = $error, attempts = $attempts, ttl_ms = $ttl, \
                 first_effect_at = CASE WHEN $ran = 1 THEN first_effect_at END \
                 WHERE id = $id AND owner = $owner AND state = 'pending'"
            )),
            lock_successors: read(
                &[Column::Blob, Column::Blob, Column::Text],
                &format!(
                    "SELECT after_id, id, destination FROM {calls} {by_after} WHERE after_id IN ($ids) {skip_locked}"
                ),
            ),
            lock_finished_orders: read(
                &[Column::Blob, Column::Blob],
                &format!(
                    "SELECT last_id, id FROM {orders} {by_id} WHERE id IN ($orders) AND last_id IN ($ids) {skip_locked}"
                ),
            ),
            find_linked: read(
                &[Column::Blob],
                &format!(
                    "SELECT after_id FROM {calls} {by_after} WHERE after_id IN ($ids) \
                     UNION ALL SELECT last_id FROM {orders} {by_id} WHERE id IN ($orders)"
                ),
            ),
            promote_successors: write(&format!(
                "UPDATE {calls} {by_id} SET after_id = NULL, due_at = {now}, eligible_at = {now} \
                 WHERE id IN ($ids) AND after_id IS NOT NULL"
            )),
            any_cut_off: read(
                &[Column::Blob],
                &format!("SELECT c.after_id FROM {calls} c {by_after} WHERE {CUT_OFF} LIMIT 1"),
            ),
            find_new_heads: read(
                &[Column::Blob, Column::Text],
                &format!(
                    "SELECT id, destination FROM (SELECT id, destination, after_id, row_number() OVER \
                     (PARTITION BY {}, {} ORDER BY after_id IS NOT NULL, created_at, id) AS place \
                     FROM {calls} c WHERE length(order_key) > 0 AND (after_id IS NULL OR {CUT_OFF})) AS firsts \
                     WHERE place = 1 AND after_id IS NOT NULL LIMIT 4096",
                    dialect.exact("tenant"),
                    dialect.exact("order_key"),
                ),
            ),
            delete_orders: delete(orders),
            delete: sql.delete_joined.map_or_else(|| delete(calls), write),
            joins_ids: sql.delete_joined.is_some(),
            mark_done: write(&format!(
                "UPDATE {calls} {by_id} SET {done}, due_at = {now} + $wait WHERE id IN ($ids)"
            )),
            end_backoff: write(&format!(
                "UPDATE {calls} SET due_at = {now} \
                 WHERE id = $id AND state = 'pending' AND attempts > 0 AND owner IS NULL AND due_at > {now}"
            )),
            revive: write(&format!(
                "UPDATE {calls} SET state = 'pending', due_at = {now}, eligible_at = {now}, first_effect_at = \
                 CASE WHEN $force = 1 AND first_effect_at IS NOT NULL THEN {now} ELSE first_effect_at END \
                 WHERE id = $id AND state = 'dead' AND ($force = 1 OR first_effect_at IS NULL OR ttl_ms = 0 \
                 OR 10 * ({now} - first_effect_at) < 9 * ttl_ms)"
            )),
            find: read(
                StoredCall::COLUMNS,
                &format!("SELECT {columns} FROM {calls} WHERE id = $id AND state <> 'done'"),
            ),
            release: write(&format!(
                "UPDATE {calls} SET state = 'pending', due_at = {now}, eligible_at = {now} WHERE id = $id AND {STRANDED}"
            )),
            discard: write(&discarding(dialect, calls)),
            make_due: write(&format!(
                "UPDATE {calls} SET due_at = {now}, owner = NULL WHERE {} > {now} AND attempts >= $attempts",
                next_attempt_at(dialect)
            )),
            touch: [calls, orders]
                .map(|table| write(&format!("UPDATE {table} SET tenant = tenant WHERE id = $id"))),
        }
    }

    pub fn delete_all(&self, ids: &[CallId]) -> Query {
        let ids = if self.joins_ids { Value::blob(ids.as_flattened()) } else { Value::list(ids) };
        self.delete.with(&[("ids", ids)])
    }
}

/// The condition that no relay has a call.
fn unleased(dialect: &Dialect) -> String {
    format!("(owner IS NULL OR {} <= {{now}})", dialect.outbox.lease_end)
}

/// When a call is due, or when its lease ends if a relay has it.
pub(super) fn next_attempt_at(dialect: &Dialect) -> String {
    format!("CASE WHEN owner IS NULL THEN due_at ELSE {} END", dialect.outbox.lease_end)
}

/// The assignments that leave a call with nothing but to be deleted.
fn done() -> String {
    format!("state = 'done', destination = '{DONE}', payload = $empty, owner = NULL")
}

/// The text of [`Statements::withdraw`], for the table `calls`.
pub(in crate::sql) fn withdrawal(calls: &str) -> String {
    format!(
        "UPDATE {calls} SET {}, due_at = CASE WHEN due_at IS NOT NULL THEN {{now}} END WHERE {UNTRIED}",
        done()
    )
}

/// The text of [`Statements::discard`], for the table `calls`.
pub(in crate::sql) fn discarding(dialect: &Dialect, calls: &str) -> String {
    format!(
        "UPDATE {calls} SET {}, due_at = CASE WHEN after_id IS NULL THEN {{now}} END \
         WHERE id = $id AND (state = 'dead' OR {STRANDED} OR state = 'pending' AND {})",
        done(),
        unleased(dialect)
    )
}
