//! The table of schedules. The migrations say what each column holds.

use std::time::Duration;

use super::CallId;
use crate::db::row;
#[cfg(any(feature = "schedule", feature = "admin"))]
use crate::db::{Query, Sql, query};
use crate::format::{Time, hash_parts};

/// A replica looks at each of its schedules at least this often.
pub(crate) const LOOK_EVERY: Duration = Duration::from_secs(30);

/// A schedule that no replica has looked at for this long has stopped.
pub(crate) const STOPPED_AFTER: Duration = LOOK_EVERY.saturating_mul(4);

row! {
    #[derive(Clone)]
    pub(crate) struct ScheduleRow {
        name: String,
        handled_until: Time,
        seen_at: Time,
        confirmed_at: Time,
        expression: String,
        time_zone: String,
        next_at: Option<Time>,
        last_sent_at: Option<Time>,
        last_call: Option<CallId>,
        sent: i64,
        missed: i64,
        skipped: i64,
    }
}

/// Every text collation of MySQL's merges some names, so a row is found by a hash.
pub(crate) fn id(name: &str) -> [u8; 32] {
    hash_parts("onceward.schedule.v2", &[name.as_bytes()])
}

/// Makes the row of a new schedule, which has missed nothing, or else waits for the lock on the one that is there.
#[cfg(feature = "schedule")]
pub(crate) fn create_or_lock(sql: &Sql, name: &str, expression: &str, time_zone: &str) -> Query {
    query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_schedules (id, name, handled_until, seen_at, confirmed_at, expression, time_zone) \
            VALUES ({id}, {name}, {now}, {now}, {now}, {expression}, {time_zone}) ON CONFLICT (id) DO UPDATE SET sent = onceward_schedules.sent",
        Mysql => "INSERT INTO onceward_schedules (id, name, handled_until, seen_at, confirmed_at, expression, time_zone) \
            VALUES ({id}, {name}, {now}, {now}, {now}, {expression}, {time_zone}) ON DUPLICATE KEY UPDATE sent = sent",
    }, id = id(name), name = name, expression = expression, time_zone = time_zone }
}

/// Gives a locked row, whether its last call is yet to be delivered, and the time.
#[cfg(feature = "schedule")]
pub(crate) fn read(sql: &Sql, name: &str) -> Query<(ScheduleRow, bool, Time)> {
    query! { sql,
        "SELECT {columns}, (SELECT count(*) FROM {schema}onceward_outbox WHERE state = 'pending' \
         AND id = (SELECT last_call FROM {schema}onceward_schedules WHERE id = {id})), {now} FROM {schema}onceward_schedules WHERE id = {id}",
        columns = ScheduleRow::COLUMNS, id = id(name),
    }
}

/// For a row that is locked. It commits with the call that it names, so no crash can send an occurrence twice or lose one.
#[cfg(feature = "schedule")]
pub(crate) fn save(sql: &Sql, row: &ScheduleRow) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_schedules SET handled_until = {handled_until}, seen_at = {seen_at}, confirmed_at = {confirmed_at}, \
         expression = {expression}, time_zone = {time_zone}, next_at = {next_at}, last_sent_at = {last_sent_at}, last_call = {last_call}, \
         sent = {sent}, missed = {missed}, skipped = {skipped} WHERE id = {id}",
        id = id(&row.name), handled_until = row.handled_until, seen_at = row.seen_at, confirmed_at = row.confirmed_at,
        expression = row.expression, time_zone = row.time_zone, next_at = row.next_at, last_sent_at = row.last_sent_at, last_call = row.last_call,
        sent = row.sent, missed = row.missed, skipped = row.skipped,
    }
}

#[cfg(feature = "admin")]
pub(crate) fn list(sql: &Sql) -> Query<(ScheduleRow, Time)> {
    query! { sql, "SELECT {columns}, {now} FROM {schema}onceward_schedules ORDER BY name", columns = ScheduleRow::COLUMNS }
}

/// Misses for a schedule that a replica has looked at lately.
#[cfg(feature = "admin")]
pub(crate) fn delete_stopped(sql: &Sql, name: &str) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_schedules WHERE id = {id} AND seen_at < {now} - {stopped_after}",
        id = id(name), stopped_after = STOPPED_AFTER,
    }
}
