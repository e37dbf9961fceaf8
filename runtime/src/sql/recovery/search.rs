//! An operator's lists and counts. They work on the records alone if the database lacks recovery's tables.
//!
//! The records have one index beside their key, on `sweep_at`, and a released replica would pay for any other. So a
//! page is looked for among the next few thousand records in that index, and failing that by one scan of the table.

use std::time::Duration;

use super::{Present, SqlRecovery};
use crate::base::DbResult;
use crate::sql::Column::{self, Blob, Int, Text};
use crate::sql::outbox::statements::STRANDED;
use crate::sql::{Fields, Purpose, RecoveryId, Row, Value};

/// How many records a search reads through the index before it turns to a scan.
const WINDOW: usize = 10_000;

/// How long a call has been due, in milliseconds, when it counts as overdue.
const OVERDUE_MS: u32 = 60_000;

/// `r` is the record, and `v` the row in recovery's table.
const RECORDS: &str = "{records} r LEFT JOIN {calls} v ON v.record_id = r.id AND v.created_at = r.created_at";
const ROWS: &str = "{calls} v LEFT JOIN {records} r ON v.record_id = r.id AND v.created_at = r.created_at AND r.expires_at > {now}";

const COLUMNS: &[Column] = &[Int, Blob, Blob, Text, Text, Text, Text, Int, Int, Blob, Blob, Int, Text];

/// Which calls to list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    pub record_id: Option<[u8; 32]>,
    pub recovery_id: Option<RecoveryId>,
    pub method: Option<String>,
    pub tenant: Option<String>,
    pub state: Option<&'static str>,
    pub older_than: Option<Duration>,
    pub newer_than: Option<Duration>,
    /// Whether to go through recovery's table, which has the calls that have lost their records.
    pub in_recovery: bool,
    pub after: Option<Position>,
    pub limit: usize,
}

impl Search {
    /// A name that no text column can hold is in none.
    pub fn may_match(&self) -> bool {
        !self.method.iter().chain(&self.tenant).any(|name| name.contains('\0'))
    }
}

/// A call's place in a list, which runs from the highest down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position(pub i64, pub Vec<u8>);

#[derive(Clone)]
pub(crate) struct Listed {
    pub position: Position,
    pub record_id: [u8; 32],
    pub tenant: String,
    pub method: String,
    /// With bytes that are not printable ASCII escaped.
    pub key: String,
    pub state: String,
    pub age: Duration,
    /// `None` if it has lost its record.
    pub expires_in: Option<Duration>,
    pub recovery_id: Option<RecoveryId>,
    pub attempts: u32,
    pub last_error: String,
}

/// How many calls are in a state, and the age of the oldest.
pub(crate) struct Tally {
    pub state: String,
    pub count: u64,
    pub oldest: Option<Duration>,
}

/// The name of a call's state, as SQL.
fn state(present: Present) -> String {
    let if_recovery = |sql: String| if present.recovery { sql } else { String::new() };
    format!(
        "CASE {} WHEN r.state = 'completed' THEN 'completed' \
         WHEN r.state = 'reserved' AND r.lease_until > {{now}} THEN 'running' {} \
         WHEN r.state = 'reserved' OR r.state = 'released' AND r.lease_until > 0 THEN 'unfinished' \
         WHEN r.state = 'released' THEN 'failed' ELSE 'spent' END",
        if_recovery(
            "WHEN v.state NOT IN ('pending', 'parked') THEN v.state WHEN r.id IS NULL THEN 'orphaned'".into()
        ),
        if_recovery(format!(
            "WHEN v.state = 'parked' THEN 'parked' \
             WHEN v.due_at < {{now}} - {OVERDUE_MS} OR v.park_at < {{now}} - {OVERDUE_MS} THEN 'overdue' \
             WHEN v.state = 'pending' THEN 'unfinished'"
        )),
    )
}

impl SqlRecovery {
    pub async fn search(&self, present: Present, search: &Search) -> DbResult<Vec<Listed>> {
        if search.in_recovery {
            return if present.recovery {
                self.page(present, search, "v.created_at", None).await
            } else {
                Ok(Vec::new())
            };
        }
        let from = Value::Int(search.after.as_ref().map_or(i64::MAX, |after| after.0));
        let edge = format!(
            "SELECT sweep_at FROM {{records}} WHERE sweep_at <= $from ORDER BY sweep_at DESC LIMIT 1 OFFSET {WINDOW}"
        );
        let edge = match search.record_id {
            Some(_) => None,
            None => self
                .read(Purpose::AdminRead, "", self.statements.sql.read(&[Int], &edge).bind(|_| from.clone()))
                .await?
                .pop(),
        };
        let edge = edge.and_then(|row| Fields::of(row).int());
        let page = self.page(present, search, "r.sweep_at", edge).await?;
        if page.len() == search.limit || edge.is_none() {
            return Ok(page);
        }
        // The sum keeps the index out of it: following that to the table would read each page many times.
        self.page(present, search, "r.sweep_at + 0", None).await
    }

    /// The calls that match, from the highest `order` down to `edge`.
    async fn page(
        &self,
        present: Present,
        search: &Search,
        order: &str,
        edge: Option<i64>,
    ) -> DbResult<Vec<Listed>> {
        let (table, from, record_id) = match (search.in_recovery, present.recovery) {
            (true, _) => ("v", ROWS, "record_id"),
            (false, true) => ("r", RECORDS, "id"),
            (false, false) => ("r", "{records} r", "id"),
        };
        let state = state(present);
        let after = search.after.as_ref();
        let exact = |column| self.statements.sql.dialect.exact(&format!("{table}.{column}"));
        let filters = [
            ("record", format!("{table}.{record_id} = $record"), search.record_id.map(|id| Value::blob(&id))),
            ("call", "v.id = $call".to_owned(), search.recovery_id.map(|id| Value::blob(&id))),
            ("method", format!("{} = $method", exact("method")), search.method.as_deref().map(Value::text)),
            ("tenant", format!("{} = $tenant", exact("tenant")), search.tenant.as_deref().map(Value::text)),
            ("state", format!("{state} = $state"), search.state.map(Value::text)),
            (
                "older",
                format!("{table}.created_at <= {{now}} - $older"),
                search.older_than.map(Value::millis),
            ),
            ("newer", format!("{table}.created_at > {{now}} - $newer"), search.newer_than.map(Value::millis)),
            ("edge", format!("{order} >= $edge"), edge.map(Value::Int)),
            ("at", format!("{order} <= $at"), after.map(|after| Value::Int(after.0))),
            ("id", format!("({order} < $at OR {table}.id < $id)"), after.map(|after| Value::blob(&after.1))),
        ];
        let mut conditions = vec![match (search.in_recovery, search.state) {
            (true, _) => "TRUE".to_owned(),
            (false, None | Some("completed")) => "r.expires_at > {now}".to_owned(),
            // Nearly all records are completed, and this passes them over before the join.
            (false, Some(_)) => "r.state <> 'completed' AND r.expires_at > {now}".to_owned(),
        }];
        let mut values = vec![("limit", Value::count(search.limit))];
        for (name, condition, value) in filters {
            conditions.extend(value.is_some().then_some(condition));
            values.extend(value.map(|value| (name, value)));
        }
        let (of_row, columns) = if present.recovery {
            (", v.id, v.idempotency_key, v.attempts, v.last_error", COLUMNS)
        } else {
            ("", &COLUMNS[..COLUMNS.len() - 4])
        };
        let text = format!(
            "SELECT {order}, {table}.id, {table}.{record_id}, {table}.tenant, {table}.method, r.idempotency_key, {state}, \
             {{now}} - {table}.created_at, r.expires_at - {{now}}{of_row} FROM {from} WHERE {} \
             ORDER BY {order} DESC, {table}.id DESC LIMIT $limit",
            conditions.join(" AND ")
        );
        let rows =
            self.read(Purpose::AdminRead, "", self.statements.sql.read(columns, &text).with(&values)).await?;
        Ok(rows.into_iter().map(Listed::read).collect())
    }

    /// Counts the calls that have no outcome or are in recovery's table, by state; and the outbox's calls that are
    /// `dead`, `stranded` or `undelivered`, which is to say overdue. A state may come twice.
    pub async fn tallies(&self, present: Present) -> DbResult<Vec<Tally>> {
        let state = state(present);
        let by_state = |table: &str, rest: &str| {
            format!(
                "SELECT name, count(*), {{now}} - min(created_at) \
                 FROM (SELECT {state} AS name, {table}.created_at FROM {rest}) AS calls GROUP BY name"
            )
        };
        let open = "r.state <> 'completed' AND r.expires_at > {now}";
        let mut queries = if present.recovery {
            vec![by_state("r", &format!("{RECORDS} WHERE {open} AND v.id IS NULL")), by_state("v", ROWS)]
        } else {
            vec![by_state("r", &format!("{{records}} r WHERE {open}"))]
        };
        if present.outbox {
            queries.extend([
                "SELECT 'dead', count(*), {now} - min(created_at) FROM {outbox} WHERE state = 'dead'"
                    .to_owned(),
                format!(
                    "SELECT 'stranded', count(*), {{now}} - min(created_at) FROM {{outbox}} WHERE {STRANDED}"
                ),
                format!(
                    "SELECT 'undelivered', count(*), {{now}} - min(created_at) FROM {{outbox}} \
                     WHERE state = 'pending' AND due_at IS NOT NULL AND eligible_at < {{now}} - {OVERDUE_MS}"
                ),
            ]);
        }
        let mut tallies = Vec::new();
        for text in queries {
            let query = self.statements.sql.read(&[Text, Int, Int], &text).unbound();
            for mut row in self.read(Purpose::AdminRead, "", query).await?.into_iter().map(Fields::of) {
                let (state, count) = (row.text(), row.int().unwrap_or(0).unsigned_abs());
                tallies.push(Tally { state, count, oldest: row.duration() });
            }
        }
        Ok(tallies)
    }
}

impl Listed {
    fn read(row: Row) -> Self {
        let mut row = Fields::of(row);
        let position = Position(row.int().unwrap_or_default(), row.blob().unwrap_or_default().into());
        let (record_id, tenant, method, key) =
            (row.id().unwrap_or_default(), row.text(), row.text(), row.text());
        Self {
            position,
            record_id,
            tenant,
            method,
            state: row.text(),
            age: row.duration().unwrap_or_default(),
            expires_in: row.duration(),
            recovery_id: row.id(),
            key: row.blob().map_or(key, |key| key.escape_ascii().to_string()),
            attempts: row.count(),
            last_error: row.text(),
        }
    }
}
