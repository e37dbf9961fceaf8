//! What a relay and an operator do to the outbox's tables, each in a short transaction of our own.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::statements::Lease;
use super::{CallId, DONE, Leased, Listing, Position, Postponed, SqlOutbox, StoredCall};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::sql::{BatchOutput, Begin, Connection, Purpose, Query, Row, Session, Value, within};

/// How long one transaction may take, with its wait for the pool.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// A lease is sent with its COMMIT, so we never cancel it. The database must, or it could commit long after we gave up.
const STATEMENT_LIMIT: Duration = Duration::from_secs(10);

/// How long a frozen relay keeps its locks.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// How long a transaction waits for a row that another holds. All that is in its batch waits with it.
const LOCK_LIMIT: Duration = Duration::from_secs(1);

/// When to try again to delete an ordered call whose key a sender has locked.
const LOCKED_ORDER_WAIT: Duration = Duration::from_millis(50);

/// The outbox's tables, whatever the connection's type.
#[async_trait]
pub(crate) trait Queue: Send + Sync {
    /// Each destination that has calls, and in how many milliseconds the first is due. An overdue one is negative.
    async fn next_due(&self) -> DbResult<Vec<(String, i64)>>;

    /// Takes up to `limit` calls that are due, at `from` or later, each for `timeout` or else for its own.
    async fn lease(
        &self,
        destination: &str,
        from: Position,
        limit: usize,
        timeout: Option<Duration>,
    ) -> DbResult<Vec<Leased>>;

    /// Deletes the `delivered` calls, each given with its order id, and updates the `postponed`. Returns the
    /// destinations that have a call falling due as a result, and in how long.
    ///
    /// A delivery is a fact whoever holds the lease by now, so that alone does not depend on the owner.
    async fn settle(
        &self,
        destination: &str,
        delivered: &[(CallId, Option<[u8; 32]>)],
        postponed: &[&Postponed],
    ) -> DbResult<Vec<(String, Duration)>>;

    /// Lets each order go on whose first call someone has deleted. Returns the destination of each call that is now due.
    async fn mend_orders(&self) -> DbResult<Vec<String>>;

    /// Calls in the order of their ids. Dormant ones are left out, unless they are stranded.
    async fn list(&self, listing: &Listing) -> DbResult<Vec<StoredCall>>;

    async fn find(&self, id: CallId) -> DbResult<Option<StoredCall>>;

    /// Makes a dead letter due, or a call that is backing off. Returns the call as it now is.
    async fn retry(&self, id: CallId, past_ttl: bool) -> DbResult<Option<StoredCall>>;

    /// Makes a stranded compensation due. Returns whether it found one.
    async fn release(&self, id: CallId) -> DbResult<bool>;

    /// Returns whether it found the call, with no relay at work on it.
    async fn discard(&self, id: CallId) -> DbResult<bool>;

    /// Ends the delay, backoff or lease of every call that has had at least this many attempts.
    async fn make_due(&self, attempts: usize) -> DbResult<()>;
}

#[async_trait]
impl<C: Connection> Queue for SqlOutbox<C> {
    async fn next_due(&self) -> DbResult<Vec<(String, i64)>> {
        let rows = self.run(Purpose::Poll, self.statements.next_due.unbound()).await?.rows;
        let read = |row: Row| match &*row {
            [Some(Value::Text(destination)), Some(Value::Int(millis))] => {
                Some((destination.clone(), *millis))
            }
            _ => None,
        };
        Ok(rows.into_iter().filter_map(read).collect())
    }

    async fn lease(
        &self,
        destination: &str,
        from: Position,
        limit: usize,
        timeout: Option<Duration>,
    ) -> DbResult<Vec<Leased>> {
        self.limited(async {
            let mut session = self.session(Purpose::Relay).await?;
            let owner = uuid::Uuid::new_v4().into_bytes();
            let mut values = vec![
                ("destination", Value::text(destination)),
                ("from", Value::Int(from.0)),
                ("limit", Value::count(limit)),
                ("owner", Value::blob(&owner)),
                ("timeout", Value::millis(timeout.unwrap_or_default())),
            ];
            let read_at = Instant::now();
            let read = |mut row: Row| {
                let position =
                    Position(if let Some(Some(Value::Int(due_at))) = row.pop() { due_at } else { 0 });
                Leased { call: StoredCall::read(row), owner, position, read_at, taken_at: read_at }
            };
            let (lock, update) = match &self.statements.lease {
                Lease::OneStatement(lease) => {
                    let rows = session.queue(lease.with(&values)).commit().await?.rows;
                    return Ok(rows.into_iter().map(read).collect());
                }
                Lease::TwoStatements { lock, update } => (lock, update),
            };
            let rows = session.queue(lock.with(&values)).flush().await?.rows;
            let taken_at = Instant::now();
            let calls: Vec<_> = rows.into_iter().map(|row| Leased { taken_at, ..read(row) }).collect();
            if !calls.is_empty() {
                values.push((
                    "ids",
                    Value::list(&calls.iter().map(|it| it.call.content.id).collect::<Vec<_>>()),
                ));
                session.queue(update.with(&values));
            }
            session.commit().await.map(|_| calls)
        })
        .await
    }

    async fn settle(
        &self,
        destination: &str,
        delivered: &[(CallId, Option<[u8; 32]>)],
        postponed: &[&Postponed],
    ) -> DbResult<Vec<(String, Duration)>> {
        self.limited(async {
            let mut session = self.session_with(Purpose::Relay, Some(LOCK_LIMIT)).await?;
            let mut held: Vec<_> = delivered.iter().filter_map(|&(id, order)| Some((id, order?))).collect();
            let has_orders = !held.is_empty();
            let promoted = self.advance_orders(&mut session, &mut held).await?;
            let mut due: Vec<_> =
                promoted.into_iter().map(|destination| (destination, Duration::ZERO)).collect();
            let (held, deletable): (Vec<CallId>, _) =
                delivered.iter().map(|(id, _)| id).partition(|id| held.iter().any(|(other, _)| other == *id));
            if !deletable.is_empty() {
                session.queue(self.statements.delete_all(&deletable));
            }
            if !held.is_empty() {
                let values = [
                    ("ids", Value::list(&held)),
                    ("empty", Value::blob(&[])),
                    ("wait", Value::millis(LOCKED_ORDER_WAIT)),
                ];
                session.queue(self.statements.mark_done.with(&values));
                due.push((DONE.to_owned(), LOCKED_ORDER_WAIT));
            }
            for call in postponed {
                session.queue(self.postpone(call));
            }
            due.extend(
                postponed
                    .iter()
                    .filter_map(|call| call.wait)
                    .min()
                    .map(|wait| (destination.to_owned(), wait)),
            );
            if has_orders {
                // No order may depend on a COMMIT keeping its place in a pipeline.
                session.flush().await?;
            }
            session.commit().await.map(|_| due)
        })
        .await
    }

    async fn mend_orders(&self) -> DbResult<Vec<String>> {
        self.limited(async {
            let mut session = self.session_with(Purpose::Relay, Some(LOCK_LIMIT)).await?;
            let due = self.promote_cut_off(&mut session).await?;
            session.commit().await.map(|_| due)
        })
        .await
    }

    async fn list(&self, listing: &Listing) -> DbResult<Vec<StoredCall>> {
        let query = listing.query(C::DIALECT, &self.schema);
        Ok(self.run(Purpose::Poll, query).await?.rows.into_iter().map(StoredCall::read).collect())
    }

    async fn find(&self, id: CallId) -> DbResult<Option<StoredCall>> {
        let find = self.statements.find.with(&[("id", Value::blob(&id))]);
        Ok(self.run(Purpose::Poll, find).await?.into_row().map(StoredCall::read))
    }

    async fn retry(&self, id: CallId, past_ttl: bool) -> DbResult<Option<StoredCall>> {
        let values = [("id", Value::blob(&id)), ("force", Value::Int(past_ttl.into()))];
        self.limited(async {
            let mut session = self.session(Purpose::Relay).await?;
            for statement in [&self.statements.end_backoff, &self.statements.revive, &self.statements.find] {
                session.queue(statement.with(&values));
            }
            Ok(session.commit().await?.into_row().map(StoredCall::read))
        })
        .await
    }

    async fn release(&self, id: CallId) -> DbResult<bool> {
        let release = self.statements.release.with(&[("id", Value::blob(&id))]);
        Ok(self.run(Purpose::Relay, release).await?.count == 1)
    }

    async fn discard(&self, id: CallId) -> DbResult<bool> {
        let discard = self.statements.discard.with(&[("id", Value::blob(&id)), ("empty", Value::blob(&[]))]);
        Ok(self.run(Purpose::Relay, discard).await?.count == 1)
    }

    async fn make_due(&self, attempts: usize) -> DbResult<()> {
        let make_due = self.statements.make_due.with(&[("attempts", Value::count(attempts))]);
        self.run(Purpose::Relay, make_due).await.map(drop)
    }
}

impl<C: Connection> SqlOutbox<C> {
    fn postpone(&self, call: &Postponed) -> Query {
        self.statements.postpone.with(&[
            ("id", Value::blob(&call.id)),
            ("owner", Value::blob(&call.owner)),
            ("state", Value::text(if call.wait.is_some() { "pending" } else { "dead" })),
            ("wait", call.wait.map_or(Value::Int(-1), Value::millis)),
            ("error", self.database.capabilities.error_text(&call.error)),
            ("attempts", Value::Int(call.attempts.into())),
            ("ran", Value::Int(call.may_have_run.into())),
            ("ttl", Value::millis(call.ttl)),
        ])
    }

    async fn session(&self, purpose: Purpose) -> DbResult<Session<C>> {
        self.session_with(purpose, None).await
    }

    async fn session_with(&self, purpose: Purpose, lock_limit: Option<Duration>) -> DbResult<Session<C>> {
        let mut begin = Begin::own(purpose, "").idle_at_most(IDLE_LIMIT);
        begin.lock_limit = lock_limit;
        let mut session = self.database.check_out(&begin).await?;
        session.begin(begin.statements_at_most(STATEMENT_LIMIT));
        Ok(session)
    }

    async fn run(&self, purpose: Purpose, query: Query) -> DbResult<BatchOutput> {
        self.limited(async { self.session(purpose).await?.queue(query).commit().await }).await
    }

    /// Runs a transaction within the relay's share of the pool, and within [`TIME_LIMIT`].
    ///
    /// A panic, such as in a pool's hook, is an error like any other, so that the relay goes on.
    async fn limited<T>(&self, transaction: impl Future<Output = DbResult<T>>) -> DbResult<T> {
        let in_turn = async {
            let _share = self.connections.acquire().await;
            transaction.await
        };
        let panicked = |_| DbError::new(DbErrorKind::Other, "the pool or its connection panicked");
        within(Some(TIME_LIMIT), AssertUnwindSafe(in_turn).catch_unwind()).await?.map_err(panicked)?
    }
}
