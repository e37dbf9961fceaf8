//! Finding calls. These statements work on the records alone if the database lacks recovery's table.
//!
//! The records have no index for operators, since every keyed call would pay for one. So a search is one scan of the table, unless it
//! is by label, is for overdue calls, or fits an index that the user has added. It looks at little more than the columns that it
//! filters on, and reads the rest only for the calls on its page.

use std::time::Duration;

use super::{InstalledTables, LabelSearch};
use crate::admin::CallState;
use crate::base::DbResult;
use crate::db::query::{all_of, has_text};
use crate::db::{Query, query, row};
use crate::format::{RecoveryId, Time};

/// Which calls to find.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    pub id: Option<[u8; 32]>,
    pub method: Option<String>,
    pub tenant: Option<String>,
    pub state: Option<CallState>,
    /// As it is stored, with escapes.
    pub key: Option<String>,
    pub labels: Vec<LabelSearch>,
    /// A key, or the value of any label.
    pub text: Option<String>,
    pub error_code: Option<String>,
    pub older_than: Option<Duration>,
    pub newer_than: Option<Duration>,
    /// The moment that the search is of, if that is not now. It finds no call that began or was completed later, and counts ages from then.
    pub as_of: Option<Time>,
    /// Stored states that it leaves out.
    pub except: &'static [&'static str],
    pub after: Option<Position>,
    pub limit: usize,
}

/// A time and an id, which together place a row in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position(pub i64, pub [u8; 32]);

row! {
    pub(crate) struct Listed {
        id: [u8; 32],
        tenant: String,
        method: String,
        /// With bytes that are not printable ASCII escaped.
        idempotency_key: String,
        call_state: String,
        recovery_id: Option<RecoveryId>,
        attempts: u32,
        handler_version: u32,
        last_error: String,
        error_code: String,
        created_at: Time,
        keep_until: Time,
        /// When it was completed, if it has been, unless release 0.1 did that.
        lease_until: Time,
        retry_until: Option<Time>,
        /// When recovery next looks at it.
        due_at: Option<Time>,
        is_orphan: bool,
        read_at: Time,
    }
}

row! {
    /// All that decides whether an operator may do something to a call.
    pub(crate) struct Facts {
        state: String,
        has_outcome: bool,
        is_past_ttl: bool,
        is_recovering: bool,
        is_orphan: bool,
        is_cancellable: bool,
        is_past_no_return: bool,
        has_compensations: bool,
    }
}

impl InstalledTables {
    /// Recovery's table, or an empty one with the columns that are read here.
    fn recovery(&self) -> Query {
        if self.has_recovery {
            return query! { self.sql(), "{schema}onceward_recovery" };
        }
        query! { self.sql(),
            "(SELECT recovery_id AS id, id AS record_id, created_at AS due_at, attempts AS is_orphan, state AS cancel \
             FROM {schema}onceward_records WHERE 1 = 0)"
        }
    }

    /// The name of the [`CallState`] of the record `r`.
    ///
    /// A call is overdue a minute after recovery should have resumed or parked it. A worker that takes a call and cannot start it makes
    /// it due again within a minute. Only format 1 has the state `released`.
    pub(super) fn state(&self, at: Time) -> Query {
        query! { self.sql(),
            "CASE WHEN r.state NOT IN ('reserved', 'unfinished', 'waiting', 'released') THEN r.state \
             WHEN r.state = 'reserved' AND r.lease_until > {at} THEN 'running' \
             WHEN r.recovery_id IS NOT NULL AND EXISTS (SELECT 1 FROM {recovery} late WHERE late.id = r.recovery_id /*citus AND late.tenant = r.tenant*/ \
                AND (late.due_at < {at} - 60000 OR late.due_at <= {at} + 60000 AND r.retry_until < {at} - 60000)) THEN 'overdue' \
             WHEN r.state = 'waiting' THEN 'waiting' \
             WHEN r.state = 'released' AND r.lease_until = 0 THEN 'failed' ELSE 'unfinished' END",
            recovery = self.recovery(), at = at,
        }
    }

    /// The condition that the record `r` has not expired, and is one that the operator may see.
    pub(super) fn is_visible(&self, at: Time) -> Query {
        query! { self.sql(),
            "(r.keep_until > {at} OR r.recovery_id IS NOT NULL) AND {is_in_scope}", at = at, is_in_scope = self.is_in_scope("r.tenant"),
        }
    }

    /// The condition that `search` finds the record `r`, when the time is `at`.
    pub fn matches(&self, search: &Search, at: Time) -> Query {
        let (sql, as_of) = (self.sql(), search.as_of.unwrap_or(at));
        let has_text = |column, text: &Option<String>| text.as_ref().map(|text| has_text(sql, column, text));
        let conditions = [
            search.id.map(|id| query! { sql, "r.id = {id}", id = id }),
            search.state.map(|state| self.is_in(state, at)),
            (!search.except.is_empty()).then(|| query! { sql, "r.state NOT IN ({states})", states = search.except }),
            has_text("r.method", &search.method),
            has_text("r.tenant", &search.tenant),
            has_text("r.idempotency_key", &search.key),
            has_text("r.error_code", &search.error_code),
            search.text.as_deref().map(|text| self.has_key_or_label(text)),
            search.as_of.map(|as_of| query! { sql, "r.created_at <= {as_of} AND (r.state <> 'completed' OR r.lease_until <= {as_of})", as_of = as_of }),
            search
                .older_than
                .map(|age| query! { sql, "r.created_at <= {as_of} - {age}", as_of = as_of, age = age }),
            search
                .newer_than
                .map(|age| query! { sql, "r.created_at > {as_of} - {age}", as_of = as_of, age = age }),
        ];
        let labels = search.labels.iter().map(|label| Some(self.has_label(label)));
        all_of(sql, conditions.into_iter().chain(labels).chain([Some(self.is_visible(at))]))
    }

    /// Nearly all records are completed, and the first test passes those over cheaply.
    fn is_in(&self, state: CallState, at: Time) -> Query {
        if state == CallState::Completed {
            return Query::plain("r.state = 'completed'");
        }
        query! { self.sql(), "r.state <> 'completed' AND {state} = {name}", state = self.state(at), name = state.as_str() }
    }

    /// The first test lets the planner start from the labels' index. The second leaves out a label of an earlier call with the key.
    fn has_label(&self, label: &LabelSearch) -> Query {
        query! { self.sql(),
            "r.id IN (SELECT record_id FROM {schema}onceward_labels WHERE {label}) \
             AND (SELECT max(labelled_at) FROM {schema}onceward_labels WHERE record_id = r.id /*citus AND tenant = r.tenant*/ AND {label}) >= r.created_at",
            label = self.is_label(label),
        }
    }

    /// The key may be as its caller sent it, or as a list shows it.
    fn has_key_or_label(&self, text: &str) -> Query {
        let (sql, escaped) = (self.sql(), text.as_bytes().escape_ascii().to_string());
        let as_shown = (text.is_ascii() && escaped != text).then(|| has_text(sql, "r.idempotency_key", text));
        query! { sql,
            "{as_sent} OR {as_shown} OR {has_label}",
            as_sent = has_text(sql, "r.idempotency_key", &escaped), as_shown = as_shown.unwrap_or(Query::plain("1 = 0")),
            has_label = self.has_label(&LabelSearch { name: None, value: text.to_owned() }),
        }
    }

    /// The same as [`matches`](Self::matches), for a search of the whole table. It finds overdue calls through the index of recovery's queues.
    async fn finds(&self, search: &Search, at: Time) -> DbResult<Query> {
        let matches = self.matches(search, at);
        if search.state != Some(CallState::Overdue) {
            return Ok(matches);
        }
        let queues = if self.has_recovery { self.queues().await? } else { Vec::new() };
        if queues.is_empty() {
            return Ok(Query::plain("1 = 0"));
        }
        Ok(query! { self.sql(),
            "r.id IN (SELECT record_id FROM {schema}onceward_recovery WHERE queue IN ({queues}) AND due_at <= {at} + 60000) AND {matches}",
            queues = &queues[..], at = at, matches = matches,
        })
    }

    /// The methods that have calls in recovery's table. It takes a look-up in the index for each.
    async fn queues(&self) -> DbResult<Vec<String>> {
        let mut queues: Vec<String> = Vec::new();
        loop {
            let next = query! { self.sql(),
                "SELECT queue FROM {schema}onceward_recovery WHERE queue > {after} ORDER BY queue LIMIT 1",
                after = queues.last().cloned().unwrap_or_default(),
            };
            let Some(queue) = self.read("", next).await?.pop() else { return Ok(queues) };
            queues.push(queue);
        }
    }

    /// A page of calls, newest first. A call's place never changes, so paging neither skips nor repeats one.
    pub async fn search(&self, search: &Search) -> DbResult<Vec<Listed>> {
        let at = match search.as_of {
            Some(as_of) => as_of,
            None => self.now().await?,
        };
        let is_next = search.after.clone().map(|Position(before, id)| {
            query! { self.sql(), "r.created_at <= {before} AND (r.created_at < {before} OR r.id < {id})", before = before, id = id }
        });
        let finds = all_of(self.sql(), [Some(self.finds(search, at).await?), is_next]);
        let page = query! { self.sql(),
            "SELECT r.id, r.tenant/*citus ::text*/, r.method, r.idempotency_key, {state}, r.recovery_id, r.attempts, r.handler_version, r.last_error, \
             r.error_code, r.created_at, r.keep_until, r.lease_until, r.retry_until, v.due_at, v.is_orphan, {at} \
             FROM (SELECT r.id FROM {schema}onceward_records r WHERE {finds} \
                ORDER BY r.created_at DESC, r.id DESC LIMIT {limit}) AS page \
             JOIN {schema}onceward_records r ON r.id = page.id LEFT JOIN {recovery} v ON v.id = r.recovery_id /*citus AND v.tenant = r.tenant*/ \
             ORDER BY r.created_at DESC, r.id DESC",
            state = self.state(at), at = at, finds = finds, limit = search.limit, recovery = self.recovery(),
        };
        let decrypt = |call: Listed| Listed {
            last_error: self.cipher().decrypt_text(("records.last_error", &[&call.id]), call.last_error),
            ..call
        };
        Ok(self.read("", page).await?.into_iter().map(decrypt).collect())
    }

    pub async fn find_record(&self, id: [u8; 32]) -> DbResult<Option<Listed>> {
        Ok(self.search(&Search { id: Some(id), limit: 1, ..Search::default() }).await?.pop())
    }

    pub async fn find_recovering(&self, id: RecoveryId) -> DbResult<Option<Listed>> {
        let find = query! { self.sql(), "SELECT record_id FROM {recovery} v WHERE id = {id}", recovery = self.recovery(), id = id };
        let Some(record_id) = self.read("", find).await?.pop() else { return Ok(None) };
        Ok(self.find_record(record_id).await?.filter(|call| call.recovery_id == Some(id)))
    }

    /// Counts the calls that `search` finds, by their facts.
    pub async fn count_by_facts(&self, search: &Search, at: Time) -> DbResult<Vec<(Facts, i64)>> {
        let compensations: Query = if self.has_recovery {
            query! { self.sql(),
                "r.recovery_id IS NOT NULL AND EXISTS (SELECT 1 FROM {schema}onceward_outbox o \
                 WHERE o.recovery_id = r.recovery_id /*citus AND o.tenant = r.tenant*/ AND o.undo_order > 0 AND o.state <> 'done')"
            }
        } else {
            Query::plain("1 = 0")
        };
        let finds = self.finds(search, at).await?;
        let count = query! { self.sql(),
            "SELECT {columns}, count(*) FROM (SELECT r.state, CASE WHEN r.outcome IS NOT NULL THEN {yes} END AS has_outcome, \
                CASE WHEN r.retry_until <= {at} THEN {yes} END AS is_past_ttl, CASE WHEN r.recovery_id IS NOT NULL THEN {yes} END AS is_recovering, \
                v.is_orphan, CASE WHEN v.cancel IN ('allowed', 'requested') THEN {yes} END AS is_cancellable, \
                CASE WHEN v.cancel = 'passed' THEN {yes} END AS is_past_no_return, \
                CASE WHEN {compensations} THEN {yes} END AS has_compensations \
                FROM {schema}onceward_records r LEFT JOIN {recovery} v ON v.id = r.recovery_id /*citus AND v.tenant = r.tenant*/ WHERE {finds}) AS facts GROUP BY {columns}",
            columns = Facts::COLUMNS, yes = true, at = at, compensations = compensations, recovery = self.recovery(), finds = finds,
        };
        self.read("", count).await
    }
}
