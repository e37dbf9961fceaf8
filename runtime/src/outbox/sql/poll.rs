//! Finding which destinations have calls that are due, with one statement for all of them.

use std::time::Duration;

use tokio::time::Instant;

use super::{DUE, OutboxTables};
use crate::base::DbResult;
use crate::db::{Begin, Purpose, Query, Shard, query};
use crate::format::Time;

/// A call that fell due at most this long ago is found by every look at the queue, and an older one only by a full scan. It
/// outlasts a lease, and nearly every sender's transaction.
pub(crate) const RECENT: Duration = Duration::from_secs(10);

/// Keeps a scan that can grow costly to a twentieth of the time, though it is allowed at least twice a minute.
#[derive(Clone)]
pub(crate) struct ScanBudget {
    next_at: Instant,
}

impl ScanBudget {
    pub fn new(now: Instant) -> Self {
        Self { next_at: now }
    }

    pub fn allows(&self, now: Instant) -> bool {
        now >= self.next_at
    }

    pub fn spend(&mut self, took: Duration, now: Instant) {
        self.next_at = now + took.saturating_mul(20).min(Duration::from_secs(30));
    }
}

/// What a poll has found.
pub(crate) struct Poll {
    /// Each destination, and when its first call that no relay has falls due.
    pub due: Vec<(String, Time)>,
    /// The database's clock.
    pub now: Time,
    /// How long the database took.
    pub took: Duration,
}

/// A destination, its first `due_at`, and the time. A last row with only the time is there even if the table is empty.
type Row = (String, Option<Time>, Time);

impl OutboxTables {
    /// Looks at every destination that has calls. Its cost grows with their number, and with the delivered calls that an old
    /// snapshot keeps the database from cleaning up.
    pub async fn poll_all(&self) -> DbResult<Poll> {
        self.poll(|shard| query! { self.0.sql, {
            // It takes no recursive query across shards.
            Citus => "SELECT destination, min(due_at), {now} FROM {schema}onceward_outbox WHERE due_at IS NOT NULL \
                AND (lease_owner IS NULL OR lease_until <= {now}){shard} GROUP BY destination UNION ALL SELECT NULL, NULL, {now}",
            // One look-up in the index for each destination, where GROUP BY would read all of it.
            Postgres | Sqlite => "WITH RECURSIVE d (name) AS (\
                SELECT min(destination) FROM {schema}onceward_outbox WHERE due_at IS NOT NULL UNION ALL \
                SELECT (SELECT min(destination) FROM {schema}onceward_outbox WHERE due_at IS NOT NULL AND destination > d.name) \
                FROM d WHERE d.name IS NOT NULL) \
                SELECT name, (SELECT due_at FROM {schema}onceward_outbox WHERE due_at IS NOT NULL AND destination = d.name \
                AND (lease_owner IS NULL OR lease_until <= {now}) ORDER BY due_at LIMIT 1), {now} FROM d",
            // This also finds a call that a relay has, until its lease is first renewed.
            Mysql => "SELECT destination, min(due_at), {now} FROM onceward_outbox FORCE INDEX (onceward_outbox_due) GROUP BY destination \
                UNION ALL SELECT NULL, NULL, {now}",
        }, shard = shard })
        .await
    }

    /// Looks only at the calls that are [`RECENT`], or fall due `within` this time. Its cost grows with their number alone.
    pub async fn poll_recent(&self, within: Duration) -> DbResult<Poll> {
        self.poll(|shard| query! { self.0.sql, {
            Citus => "SELECT destination, min(due_at), {now} FROM {schema}onceward_outbox WHERE due_at + 0 BETWEEN {now} - {recent} AND {now} + {within} \
                AND (lease_owner IS NULL OR lease_until <= {now}){shard} GROUP BY destination UNION ALL SELECT NULL, NULL, {now}",
            Postgres => "SELECT destination, min(due_at), {now} FROM {schema}onceward_outbox \
                WHERE due_at + 0 BETWEEN (SELECT {now} - {recent}) AND (SELECT {now} + {within}) \
                AND (lease_owner IS NULL OR lease_until <= (SELECT {now})) GROUP BY destination UNION ALL SELECT NULL, NULL, {now}",
            Mysql => "SELECT destination, min(due_at), {now} FROM onceward_outbox FORCE INDEX (onceward_outbox_recent) \
                WHERE due_at BETWEEN {now} - {recent} AND {now} + {within} \
                AND (lease_owner IS NULL OR lease_until <= {now}) GROUP BY destination UNION ALL SELECT NULL, NULL, {now}",
            Sqlite => "SELECT destination, min(due_at), {now} FROM onceward_outbox INDEXED BY onceward_outbox_recent \
                WHERE due_at BETWEEN {now} - {recent} AND {now} + {within} \
                AND (lease_owner IS NULL OR lease_until <= {now}) GROUP BY destination UNION ALL SELECT NULL, NULL, {now}",
        }, recent = RECENT, within = within, shard = shard })
        .await
    }

    async fn poll(&self, query: impl Fn(Shard) -> Query<Row>) -> DbResult<Poll> {
        self.0.across_shards(DUE, |shard| self.poll_once(query(shard))).await
    }

    async fn poll_once(&self, query: Query<Row>) -> DbResult<Poll> {
        self.transaction(Begin::background(Purpose::Poll, "relay"), async |mut session| {
            let started = Instant::now();
            let rows = session.fetch_and_commit(query).await?;
            let now = rows.last().map(|(.., now)| *now).unwrap_or_default();
            let due = rows.into_iter().filter_map(|(destination, at, _)| Some((destination, at?))).collect();
            Ok(Poll { due, now, took: started.elapsed() })
        })
        .await
    }
}
