//! What a relay does to the outbox's tables: finding the calls that are due, leasing them, and writing what came of them.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::orders::{self, Head};
use super::{CallId, CallRow, Leased, OutboxTables, Position, Postponed, StoredCall};
use crate::base::DbResult;
use crate::db::{Begin, Database, Engine, Purpose, Query, Session, Sql, query};
use crate::format::Time;

/// How long a transaction waits for a row that another holds. All that is in its batch waits with it.
pub(super) const LOCK_LIMIT: Duration = Duration::from_secs(1);

/// How long a lease outlasts its attempt's timeout, for the result to be written in.
const LEASE_MARGIN: Duration = Duration::from_secs(2);

/// What follows from a settlement.
#[derive(Default)]
pub(crate) struct Settled {
    /// The destinations that have a call falling due as a result, and in how long.
    pub due: Vec<(String, Duration)>,
    /// Whether it has left a call that is done at the head of its order.
    pub leaves_done: bool,
}

/// Which calls to lease.
struct Lease<'a> {
    destination: &'a str,
    from: Position,
    limit: usize,
    owner: [u8; 16],
    /// In place of each call's own.
    timeout: Option<Duration>,
}

impl OutboxTables {
    /// Each destination that has calls, and in how many milliseconds the first is due. An overdue one is negative.
    pub async fn next_due(&self) -> DbResult<Vec<(String, Option<i64>)>> {
        let next_due = query! { self.0.sql, {
            // One look-up in the index for each destination, where GROUP BY would read all of it.
            Postgres | Sqlite => "WITH RECURSIVE d (name) AS (\
                SELECT min(destination) FROM {schema}onceward_outbox WHERE due_at IS NOT NULL UNION ALL \
                SELECT (SELECT min(destination) FROM {schema}onceward_outbox WHERE due_at IS NOT NULL AND destination > d.name) \
                FROM d WHERE d.name IS NOT NULL) \
                SELECT name, (SELECT due_at FROM {schema}onceward_outbox WHERE due_at IS NOT NULL AND destination = d.name \
                AND (lease_owner IS NULL OR lease_until <= {now}) ORDER BY due_at LIMIT 1) - {now} FROM d WHERE name IS NOT NULL",
            Mysql => "SELECT destination, min(due_at) - {now} FROM onceward_outbox FORCE INDEX (onceward_outbox_due) GROUP BY destination",
        }};
        self.transaction(Begin::background(Purpose::Poll, "relay"), async |mut session| {
            session.fetch_and_commit(next_due).await
        })
        .await
    }

    /// Takes up to `limit` calls that are due, at `from` or later, each for `timeout` or else for its own. It skips those that
    /// another relay is taking, or that a transaction is withdrawing.
    ///
    /// It counts the attempt, and takes it to have had an effect, in case the relay dies without saying.
    pub async fn lease(
        &self,
        destination: &str,
        from: Position,
        limit: usize,
        timeout: Option<Duration>,
    ) -> DbResult<Vec<Leased>> {
        let lease = &Lease { destination, from, limit, owner: uuid::Uuid::new_v4().into_bytes(), timeout };
        self.transaction(Begin::background(Purpose::Relay, "relay"), async |mut session| {
            let read_at = Instant::now();
            let (rows, taken_at) = match self.0.sql.engine {
                Engine::Postgres => (lease.in_one_statement(&self.0.sql, &mut session).await?, read_at),
                Engine::Mysql | Engine::Sqlite => lease.in_two_statements(&self.0.sql, &mut session).await?,
            };
            let leased = |row: (CallRow, Bytes, Time)| {
                let position = Position(row.0.due_at.unwrap_or_default().0);
                Leased { call: StoredCall::new(row), owner: lease.owner, position, read_at, taken_at }
            };
            Ok(rows.into_iter().map(leased).collect())
        })
        .await
    }

    /// Deletes the `delivered` calls, each given with its order's id, and updates the `postponed`. It is outside the pool's
    /// budget, since a delivery that goes unwritten is made again.
    ///
    /// A delivery is a fact whoever holds the lease by now, so that alone does not depend on the owner.
    pub async fn settle(
        &self,
        destination: &str,
        delivered: &[(CallId, Option<[u8; 32]>)],
        postponed: &[&Postponed],
    ) -> DbResult<Settled> {
        let (sql, begin) =
            (&self.0.sql, Begin { lock_limit: Some(LOCK_LIMIT), ..Begin::own(Purpose::Relay, "") });
        self.transaction(begin, async |mut session| {
            let mut held: Vec<Head> =
                delivered.iter().filter_map(|&(id, order)| Some((id, order?))).collect();
            let has_orders = !held.is_empty();
            let mut settled = orders::advance(sql, &mut session, &mut held).await?;
            let (held, deletable): (Vec<CallId>, _) =
                delivered.iter().map(|(id, _)| id).partition(|id| held.iter().any(|(other, _)| other == *id));
            if !deletable.is_empty() {
                session.queue(delete(sql, &deletable));
            }
            if !held.is_empty() {
                session.queue(mark_done(sql, &held));
                settled.leaves_done = true;
            }
            session.queue_all(postponed.iter().map(|call| postpone(&self.0, call).into()));
            let first_retry = postponed.iter().filter_map(|call| call.wait).min();
            settled.due.extend(first_retry.map(|wait| (destination.to_owned(), wait)));
            if has_orders {
                // No order may depend on a COMMIT keeping its place in a pipeline.
                session.flush().await?;
            }
            session.commit().await.map(|_| settled)
        })
        .await
    }
}

impl Lease<'_> {
    /// An update that changes any indexed column writes to every index, which would be a third of a call's cost. So here a
    /// lease leaves `due_at` alone. A ctid finds its row with no index. It misses one that changed as it was being locked, which
    /// is then not given. As a subquery, the time is worked out once and not for each row.
    async fn in_one_statement(
        &self,
        sql: &Sql,
        session: &mut Session,
    ) -> DbResult<Vec<(CallRow, Bytes, Time)>> {
        let lease: Query<(CallRow, Bytes, Time, Option<Time>)> = query! { sql,
            "WITH due (place, due_id, old_first_effect_at) AS MATERIALIZED (SELECT ctid, id, first_effect_at FROM {schema}onceward_outbox \
             WHERE destination = {destination} AND due_at BETWEEN {from} AND (SELECT {now}) \
             AND (lease_owner IS NULL OR lease_until <= (SELECT {now})) ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED) \
             UPDATE {schema}onceward_outbox SET lease_owner = {owner}, attempts = attempts + 1, \
             first_effect_at = coalesce(first_effect_at, (SELECT {now})), \
             lease_until = (SELECT {now}) + coalesce({timeout}, timeout_ms) + {margin} \
             FROM due WHERE ctid = place AND (id = due_id) IS TRUE RETURNING {columns}, payload, (SELECT {now}), old_first_effect_at",
            destination = self.destination, from = self.from.0, limit = self.limit, owner = self.owner, timeout = self.timeout,
            margin = LEASE_MARGIN, columns = CallRow::COLUMNS,
        };
        let as_it_was = |(row, payload, now, first_effect_at): (CallRow, _, _, _)| {
            (CallRow { attempts: row.attempts - 1, first_effect_at, ..row }, payload, now)
        };
        Ok(session.fetch_and_commit(lease).await?.into_iter().map(as_it_was).collect())
    }

    /// Here a lease also moves its call down the queue. Gives a moment that is no later than the start of the leases.
    async fn in_two_statements(
        &self,
        sql: &Sql,
        session: &mut Session,
    ) -> DbResult<(Vec<(CallRow, Bytes, Time)>, Instant)> {
        let lock: Query<(CallRow, Bytes, Time)> = query! { sql, {
            // A scan would wait for senders' rows.
            Mysql => "SELECT {columns}, payload, {now} FROM onceward_outbox FORCE INDEX (onceward_outbox_due) \
                WHERE destination = {destination} AND due_at BETWEEN {from} AND {now} ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
            Postgres | Sqlite => "SELECT {columns}, payload, {now} FROM onceward_outbox \
                WHERE destination = {destination} AND due_at BETWEEN {from} AND {now} ORDER BY due_at LIMIT {limit}",
        }, columns = CallRow::COLUMNS, destination = self.destination, from = self.from.0, limit = self.limit };
        let (rows, taken_at) = (session.fetch(lock).await?, Instant::now());
        let ids: Vec<CallId> = rows.iter().map(|(row, ..)| row.id).collect();
        if !ids.is_empty() {
            let update: Query = query! { sql, {
                Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_owner = {owner}, attempts = attempts + 1, \
                    first_effect_at = coalesce(first_effect_at, {now}), due_at = {now} + coalesce({timeout}, timeout_ms) + {margin}, \
                    lease_until = {now} + coalesce({timeout}, timeout_ms) + {margin} WHERE id IN ({ids})",
                Postgres | Sqlite => "UPDATE onceward_outbox SET lease_owner = {owner}, attempts = attempts + 1, \
                    first_effect_at = coalesce(first_effect_at, {now}), due_at = {now} + coalesce({timeout}, timeout_ms) + {margin}, \
                    lease_until = {now} + coalesce({timeout}, timeout_ms) + {margin} WHERE id IN ({ids})",
            }, owner = self.owner, timeout = self.timeout, margin = LEASE_MARGIN, ids = &ids[..] };
            session.queue(update);
        }
        session.commit().await.map(|_| (rows, taken_at))
    }
}

pub(super) fn delete(sql: &Sql, ids: &[CallId]) -> Query {
    query! { sql, {
        // A list of a thousand parameters takes longer to plan than to run.
        Postgres => "DELETE FROM {schema}onceward_outbox WHERE id = ANY (ARRAY (SELECT substr(ids, n, 16) \
            FROM (SELECT {joined} AS ids OFFSET 0) AS joined, generate_series(1, length(ids), 16) AS n))",
        Mysql => "DELETE onceward_outbox FROM onceward_outbox FORCE INDEX (PRIMARY) WHERE id IN ({ids})",
        Sqlite => "DELETE FROM onceward_outbox WHERE id IN ({ids})",
    }, ids = ids, joined = Bytes::copy_from_slice(ids.as_flattened()) }
}

/// For delivered calls that cannot be deleted yet.
fn mark_done(sql: &Sql, ids: &[CallId]) -> Query {
    query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET state = 'done', payload = {empty}, lease_owner = NULL, due_at = NULL \
            WHERE id IN ({ids})",
        Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET state = 'done', payload = {empty}, lease_owner = NULL, due_at = NULL \
            WHERE id IN ({ids})",
    }, ids = ids, empty = Bytes::new() }
}

/// Misses for a relay whose lease another has taken over.
fn postpone(database: &Database, call: &Postponed) -> Query {
    query! { database.sql,
        "UPDATE {schema}onceward_outbox SET state = {state}, due_at = {now} + {wait}, lease_owner = NULL, last_error = {error}, \
         attempts = {attempts}, ttl_ms = {ttl}, first_effect_at = CASE WHEN {may_have_run} = 1 THEN first_effect_at END \
         WHERE id = {id} AND lease_owner = {owner} AND state = 'pending'",
        id = call.id, owner = call.owner, state = if call.wait.is_some() { "pending" } else { "dead" }, wait = call.wait,
        error = database.capabilities.error_text(&call.error), attempts = call.attempts, ttl = call.ttl, may_have_run = call.may_have_run,
    }
}
