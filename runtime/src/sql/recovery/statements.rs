//! Recovery's statements, but for an operator's searches. All times come from the database's clock.

use std::sync::Arc;

use super::{NewCall, RecordRow, RecoveryRow};
use crate::sql::Column::{self, Blob, Int, Text};
use crate::sql::outbox::statements::{discarding, withdrawal};
use crate::sql::outbox::{Payloads, StoredCall};
use crate::sql::{Capabilities, Dialect, Query, Statement, Value};
use crate::store::{Owner, RecordKey};

const LINKED: &str =
    "FROM {outbox} WHERE recovery_id = $call AND state <> 'done' ORDER BY undo_order DESC, id";

/// Makes statements in which `{records}`, `{steps}`, `{calls}` and `{outbox}` stand for the tables.
pub(super) struct Sql {
    pub dialect: &'static Dialect,
    schema: String,
}

impl Sql {
    pub fn read(&self, columns: &'static [Column], text: &str) -> Arc<Statement> {
        let text = text
            .replace("{records}", "{schema}onceward_records")
            .replace("{steps}", "{schema}onceward_steps")
            .replace("{calls}", "{schema}onceward_recovery")
            .replace("{outbox}", "{schema}onceward_outbox");
        Statement::new(&text.replace("{now}", self.dialect.now), &self.schema, columns)
    }

    fn write(&self, text: &str) -> Arc<Statement> {
        self.read(&[], text)
    }
}

pub(super) struct Statements {
    pub sql: Sql,
    pub capabilities: Capabilities,
    /// Takes the row's identity from the record, so it writes nothing unless `$owner` has that.
    insert: Arc<Statement>,
    /// The first waits for any step that is committing, and finds the record if `$owner` still has it. The rest
    /// change nothing unless it does.
    pub complete: [Arc<Statement>; 4],

    /// Waits for any step that is committing, so that the next statements see what it wrote.
    pub lock_record: Arc<Statement>,
    pub lock_call: Arc<Statement>,
    pub lock_call_of_record: Arc<Statement>,
    pub save_record: Arc<Statement>,
    pub save_outcome: Arc<Statement>,
    pub delete_record: Arc<Statement>,
    pub save_call: Arc<Statement>,
    pub erase_request: Arc<Statement>,
    pub delete_call: Arc<Statement>,

    /// The outbox calls that a call's steps wrote, and that are neither delivered nor withdrawn.
    pub linked: Arc<Statement>,
    pub withdraw: Arc<Statement>,
    pub discard: Arc<Statement>,
    pub release_compensation: Arc<Statement>,
    pub delete_dormant: Arc<Statement>,

    pub next_due: Arc<Statement>,
    /// These two skip the rows that another replica is taking.
    pub lock_due: Arc<Statement>,
    pub lock_due_and_saved: Arc<Statement>,
    pub hold: Arc<Statement>,

    pub show_record: Arc<Statement>,
    pub show_call: Arc<Statement>,
    pub show_steps: Arc<Statement>,
}

impl Statements {
    /// `schema` is empty, or a quoted name and a dot.
    pub fn new(dialect: &'static Dialect, capabilities: Capabilities, schema: String) -> Self {
        let sql = Sql { dialect, schema };
        let (for_update, skip_locked) = dialect.row_locks;
        let by = |index: &str| dialect.outbox.force_index.replace("{index}", index);
        let (by_id, by_due) = (by("PRIMARY"), by("onceward_recovery_due"));

        let call = |rest: &str| {
            sql.read(RecoveryRow::COLUMNS, &format!("{} FROM {{calls}} {rest}", RecoveryRow::SELECT))
        };
        let call_and_saved = |rest: &str| {
            let text = format!("{}{} FROM {{calls}} {rest}", RecoveryRow::SELECT, RecoveryRow::AND_SAVED);
            sql.read(RecoveryRow::COLUMNS_AND_SAVED, &text)
        };
        let record = |lock: &str| {
            sql.read(
                RecordRow::COLUMNS,
                &format!("{} FROM {{records}} WHERE id = $id {lock}", RecordRow::SELECT),
            )
        };
        let due = format!(
            "{by_due} WHERE queue = $queue AND due_at <= {{now}} ORDER BY due_at LIMIT $limit {skip_locked}"
        );
        let delete_dormant = format!(
            "{} WHERE recovery_id = $call AND state = 'dormant'",
            dialect
                .outbox
                .delete
                .replace("{table}", "{outbox}")
                .replace("{index}", "onceward_outbox_recovery")
        );
        let delete_call = "DELETE FROM {calls} WHERE id = $call";
        let owned = "id = $id AND owner = $owner AND state IN ('reserved', 'completed')";
        let if_completed = "AND EXISTS (SELECT 1 FROM {records} r WHERE r.id = $id AND r.owner = $owner AND r.state = 'completed')";
        Self {
            insert: sql.write(
                "INSERT INTO {calls} (id, record_id, created_at, tenant, method, idempotency_key, state, changed_at, \
                 queue, due_at, attempts, counted_from, resumes, park_at, park_after_ms, retention_ms, last_error, \
                 traceparent, tracestate, context, request) \
                 SELECT $call, id, created_at, tenant, method, $key, 'pending', {now}, \
                 method, lease_until + $after, 1, 0, 0, created_at + $park, $park, $retention, '', \
                 $traceparent, $tracestate, $context, $request FROM {records} WHERE id = $id AND owner = $owner",
            ),
            complete: [
                sql.read(&[Blob], &format!("SELECT id FROM {{records}} WHERE {owned} {for_update}")),
                sql.write(&format!(
                    "UPDATE {{records}} SET state = 'completed', outcome = $outcome, \
                     expires_at = {{now}} + $ttl, sweep_at = {{now}} + $ttl WHERE {owned}"
                )),
                sql.write(&format!("{delete_dormant} {if_completed}")),
                sql.write(&format!("{delete_call} {if_completed}")),
            ],

            lock_record: record(for_update),
            lock_call: call(&format!("WHERE id = $call {for_update}")),
            lock_call_of_record: call(&format!("WHERE record_id = $id AND created_at = $created {for_update}")),
            save_record: sql.write(
                "UPDATE {records} SET state = $state, owner = $owner, lease_until = $lease, expires_at = $expires, \
                 sweep_at = $expires WHERE id = $id",
            ),
            save_outcome: sql.write("UPDATE {records} SET outcome = $outcome WHERE id = $id"),
            delete_record: sql.write("DELETE FROM {records} WHERE id = $id"),
            save_call: sql.write(
                "UPDATE {calls} SET state = $state, changed_at = $changed, queue = $queue, due_at = nullif($due, -1), \
                 attempts = $attempts, counted_from = $counted, resumes = $resumes, park_at = $park, \
                 last_error = $error WHERE id = $call",
            ),
            erase_request: sql.write("UPDATE {calls} SET request = NULL, context = $empty WHERE id = $call"),
            delete_call: sql.write(delete_call),

            linked: sql.read(&[Blob, Text, Text, Int, Int], &format!("SELECT id, destination, state, attempts, undo_order {LINKED}")),
            withdraw: sql.write(&withdrawal("{outbox}")),
            discard: sql.write(&discarding(dialect, "{outbox}")),
            release_compensation: sql.write(
                "UPDATE {outbox} SET state = 'pending', due_at = {now}, eligible_at = {now} \
                 WHERE id = $id AND state = 'dormant'",
            ),
            delete_dormant: sql.write(&delete_dormant),

            next_due: sql.read(&[Int], "SELECT min(due_at) - {now} FROM {calls} WHERE queue = $queue"),
            lock_due: call(&due),
            lock_due_and_saved: call_and_saved(&due),
            hold: sql.write(&format!("UPDATE {{calls}} {by_id} SET due_at = {{now}} + $hold WHERE id IN ($ids)")),

            show_record: record(""),
            show_call: call_and_saved("WHERE id = $call"),
            show_steps: sql.read(&[Text], "SELECT name FROM {steps} WHERE record_id = $id ORDER BY name"),
            sql,
            capabilities,
        }
    }

    /// The calls of [`linked`](Self::linked), whole.
    pub fn show_linked(&self, payloads: Payloads) -> Arc<Statement> {
        let columns = StoredCall::select_list(self.sql.dialect, "", payloads);
        self.sql.read(StoredCall::COLUMNS, &format!("SELECT {columns} {LINKED}"))
    }

    pub fn insert(&self, key: &RecordKey, owner: Owner, call: &NewCall) -> Query {
        self.insert.with(&[
            ("call", Value::blob(&call.id)),
            ("id", Value::blob(key.id())),
            ("key", Value::blob(key.key())),
            ("owner", Value::blob(owner.as_bytes())),
            ("after", Value::millis(call.resume_after)),
            ("park", Value::millis(call.park_after)),
            ("retention", Value::millis(call.retention)),
            ("traceparent", Value::text(&call.saved.traceparent)),
            ("tracestate", Value::text(&call.saved.tracestate)),
            ("context", Value::Blob(call.saved.context.clone())),
            ("request", Value::Blob(call.saved.request.clone())),
        ])
    }
}
