//! Looking at the outbox's calls, for operators, gauges and tests.

use bytes::Bytes;

use super::{CallRow, OutboxTables, StoredCall};
use crate::base::DbResult;
use crate::db::{Begin, Purpose, Query, query};
use crate::format::Time;

/// The conditions on a call for its being dead, stranded and listed. A stranded compensation names no call, so none will ever
/// release it. Any other that is dormant is shown only with its call.
#[cfg(any(feature = "admin", feature = "metrics"))]
pub(crate) const IS_DEAD: &str = "state = 'dead'";
#[cfg(any(feature = "admin", feature = "metrics"))]
pub(crate) const IS_STRANDED: &str = "state = 'dormant' AND recovery_id IS NULL";
pub(crate) const IS_LISTED: &str = "state <> 'done' AND (state <> 'dormant' OR recovery_id IS NULL)";

/// A call is undelivered a minute after it could first have gone, or after it was sent if it is ordered. One whose first attempt
/// is still running is not, however long that takes. `at` is the time.
#[cfg(any(feature = "admin", feature = "metrics"))]
pub(crate) fn is_undelivered(sql: &crate::db::Sql, at: &Query) -> Query {
    query! { sql,
        "CASE WHEN length(order_key) > 0 THEN created_at ELSE eligible_at END < {at} - 60000 AND state = 'pending' \
         AND (lease_owner IS NULL OR lease_until <= {at} OR attempts > 1)",
        at = *at,
    }
}

/// A call's method by its full name, or a message's destination.
#[cfg(feature = "admin")]
pub(crate) fn target(destination: &str, method: &str) -> String {
    if method.is_empty() { destination.to_owned() } else { format!("{destination}.{method}") }
}

impl OutboxTables {
    /// The first `limit` calls that meet `condition`, in the order of their ids.
    pub async fn list(
        &self,
        condition: &Query,
        limit: usize,
        with_payloads: bool,
    ) -> DbResult<Vec<StoredCall>> {
        let list: Query<(CallRow, Option<Bytes>, Time)> = query! { self.0.sql,
            "SELECT {columns}, CASE WHEN {with_payloads} = 1 THEN payload END, {now} FROM {schema}onceward_outbox \
             WHERE {condition} ORDER BY id LIMIT {limit}",
            columns = CallRow::COLUMNS, with_payloads = with_payloads, condition = *condition, limit = limit,
        };
        let rows = self.0.fetch(Begin::own(Purpose::AdminRead, ""), list).await?;
        Ok(rows.into_iter().map(|row| StoredCall::new(row, &self.0.options.cipher)).collect())
    }

    pub async fn list_all(&self, with_payloads: bool) -> DbResult<Vec<StoredCall>> {
        self.list(&Query::plain(IS_LISTED), usize::MAX, with_payloads).await
    }

    /// Runs one statement as the relay would, and says whether it found a row.
    pub async fn write(&self, write: Query) -> DbResult<bool> {
        Ok(self.0.execute(Begin::own(Purpose::Relay, ""), write).await? > 0)
    }

    /// For the relay's gauges. It counts the calls that are `dead`, `stranded` or `undelivered`, and the schedules that have `stopped`,
    /// each with the age of the oldest.
    #[cfg(feature = "metrics")]
    pub async fn tallies(&self, begin: Begin) -> DbResult<Vec<(String, i64, Option<std::time::Duration>)>> {
        let sql = &self.0.sql;
        let tallies = query! { sql,
            "SELECT 'dead', count(*), {now} - min(created_at) FROM {schema}onceward_outbox WHERE {is_dead} UNION ALL \
             SELECT 'stranded', count(*), {now} - min(created_at) FROM {schema}onceward_outbox WHERE {is_stranded} UNION ALL \
             SELECT 'undelivered', count(*), {now} - min(created_at) FROM {schema}onceward_outbox WHERE {is_undelivered} UNION ALL \
             SELECT 'stopped', count(*), {now} - min(seen_at) FROM {schema}onceward_schedules WHERE seen_at < {now} - {stopped_after}",
            is_dead = Query::<()>::plain(IS_DEAD), is_stranded = Query::<()>::plain(IS_STRANDED),
            is_undelivered = is_undelivered(sql, &query! { sql, "{now}" }), stopped_after = super::schedules::STOPPED_AFTER,
        };
        self.0.fetch(begin, tallies).await
    }
}
