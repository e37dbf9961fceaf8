//! Counting calls. Each count is one scan of its table, and gives a row for each kind of call and not for each call.

use std::time::Duration;

use super::InstalledTables;
use crate::admin::AGE_LIMITS;
use crate::base::DbResult;
use crate::db::{Query, query, row};
use crate::format::Time;
use crate::outbox::sql::operator::{IS_DEAD, IS_STRANDED, is_undelivered};
use crate::outbox::sql::schedules::STOPPED_AFTER;

row! {
    /// A kind of call in the backlog. The outbox's have a destination and a short method, and the others only a name.
    pub(crate) struct Kind { backlog_state: String, name: String, short_method: String, code: String, age_class: u32, }
}

impl InstalledTables {
    /// Each kind of call that has not reached its end, how many there are, and when the oldest was made.
    pub async fn count_backlog(&self, at: Time) -> DbResult<Vec<(Kind, i64, Time)>> {
        let sql = self.sql();
        let calls = query! { sql,
            "SELECT {state} AS backlog_state, r.method AS name, '' AS short_method, r.error_code AS code, r.created_at AS since \
             FROM {schema}onceward_records r WHERE r.state <> 'completed' AND {is_visible}",
            state = self.state(at), is_visible = self.is_visible(at),
        };
        let outgoing = query! { sql,
            "SELECT CASE state WHEN 'dead' THEN 'dead' WHEN 'dormant' THEN 'stranded' ELSE 'undelivered' END AS backlog_state, \
             destination AS name, method AS short_method, error_code AS code, created_at AS since FROM {schema}onceward_outbox \
             WHERE ({is_dead} OR {is_stranded} OR {is_undelivered}) AND {is_in_scope}",
            is_dead = Query::<()>::plain(IS_DEAD), is_stranded = Query::<()>::plain(IS_STRANDED),
            is_undelivered = is_undelivered(sql, &query! { sql, "{at}", at = at }), is_in_scope = self.is_in_scope("tenant"),
        };
        let signals = query! { sql,
            "SELECT 'unclaimed' AS backlog_state, name, '' AS short_method, '' AS code, changed_at AS since FROM ({unclaimed}) AS unclaimed",
            unclaimed = self.unclaimed_signals(),
        };
        let schedules = query! { sql,
            "SELECT 'stopped' AS backlog_state, name, '' AS short_method, '' AS code, seen_at AS since \
             FROM {schema}onceward_schedules WHERE seen_at < {at} - {stopped_after}",
            at = at, stopped_after = STOPPED_AFTER,
        };
        let sees_schedules = self.has_outbox && self.tenant.is_none();
        let mut counts = Vec::new();
        for (rows, is_there) in [
            (calls, true),
            (outgoing, self.has_outbox),
            (signals, self.has_recovery),
            (schedules, sees_schedules),
        ] {
            if is_there {
                counts.extend(self.read("", self.by_kind(&rows, at)).await?);
            }
        }
        Ok(counts)
    }

    fn by_kind(&self, rows: &Query, at: Time) -> Query<(Kind, i64, Time)> {
        let sql = self.sql();
        let class_of_oldest = query! { sql, "{class}", class = AGE_LIMITS.len() };
        let age_class = AGE_LIMITS.iter().enumerate().rfold(class_of_oldest, |older: Query, (class, limit)| {
            query! { sql, "CASE WHEN since > {at} - {limit} THEN {class} ELSE {older} END", at = at, limit = *limit, class = class, older = older }
        });
        query! { sql,
            "SELECT {columns}, count(*), min(since) FROM (SELECT backlog_state, name, short_method, code, since, {age_class} AS age_class \
             FROM ({rows}) AS backlog) AS classed GROUP BY {columns}",
            columns = Kind::COLUMNS, age_class = age_class, rows = *rows,
        }
    }

    /// For each minute of the last `period`, by its start: how many of the calls that were made in it are now in each state.
    pub async fn count_by_minute(&self, period: Duration, at: Time) -> DbResult<Vec<(Time, String, i64)>> {
        let count = query! { self.sql(),
            "SELECT made_in, call_state, count(*) FROM (SELECT r.created_at - r.created_at % 60000 AS made_in, {state} AS call_state \
             FROM {schema}onceward_records r WHERE r.created_at > {at} - {period} AND {is_visible}) AS calls GROUP BY made_in, call_state",
            state = self.state(at), at = at, period = period, is_visible = self.is_visible(at),
        };
        self.read("", count).await
    }

    /// The events whose signal no handler has read in a day.
    pub fn unclaimed_signals(&self) -> Query {
        query! { self.sql(),
            "SELECT id, tenant/*citus ::text*/, name, event_key, changed_at, keep_until FROM {schema}onceward_events \
             WHERE state = 'signalled' AND changed_at < {now} - 86400000 AND {is_in_scope}",
            is_in_scope = self.is_in_scope("tenant"),
        }
    }
}
