//! The outbox's tables: a queue of calls for each destination, which relays take under a lease.
//!
//! A relay takes a call by becoming its `lease_owner` for a few seconds, and renews that while its attempt lasts. So if the relay
//! dies, the call simply falls due again.
//!
//! The calls of one order key form a linked list, and only its head has a `due_at`. A sender appends to the
//! list while it holds the key's row. A relay that deletes the head makes the next call due. So a call that is withdrawn or
//! discarded must keep its place until its turn: it is only marked as `done`, for any relay to delete.
//!
//! A user's transaction [sends](send) calls. A relay [polls](poll) for them, [takes](take) them under a [lease], [settles](settle) them and moves
//! their [orders] along. An [operator] looks at them.

mod call;
mod lease;
pub(crate) mod operator;
mod orders;
mod poll;
#[cfg(any(feature = "schedule", feature = "admin", feature = "metrics"))]
pub(crate) mod schedules;
mod scope;
pub(crate) mod send;
mod settle;
mod take;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::Instant;

pub(crate) use self::call::{CallId, CallRow, Content, Leased, Owner, StoredCall};
pub(crate) use self::lease::{
    Batch, CRASHES_TO_SUSPECT, End, LEASE, LeaseError, Lessee, RENEW_EVERY, Renewal, Selection,
};
pub(crate) use self::poll::{Poll, RECENT, ScanBudget};
pub(crate) use self::scope::Scope;
pub(crate) use self::settle::{Fate, Outcome, Postponed, Settled};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::Permission;
use crate::db::migrations::OUTBOX;
use crate::db::schema::row_security::{TRIAL_TENANT, hidden};
use crate::db::{Begin, Database, IDLE_LIMIT, Purpose, Session, Shard, query, shard::Wanted};
use crate::exec::within;
use crate::store::StoreError;

/// How long one transaction may take, with its wait for the pool.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// A lease is sent with its COMMIT, so we never cancel it. The database must, or it could commit long after we gave up.
const STATEMENT_LIMIT: Duration = Duration::from_secs(10);

/// The most calls that one transaction leases or settles, and about the most bytes of payloads that it leases.
pub(crate) const BATCH: usize = 4096;
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// The calls that are due, or soon will be.
const DUE: Wanted = Wanted { table: "onceward_outbox", condition: "due_at <= now + 10000" };

/// The outbox in a database. Making one checks nothing.
#[derive(Clone)]
pub(crate) struct OutboxTables(pub Arc<Database>);

impl OutboxTables {
    /// Creates the tables if `permission` allows that, and checks that a relay can use them.
    pub async fn open(&self, permission: Permission) -> Result<(), StoreError> {
        let (database, sql) = (&self.0, &self.0.sql);
        database.open_tables(&OUTBOX, permission).await?;
        if !database.has_row_security("onceward_outbox").await?
            && !database.has_row_security("onceward_outbox_orders").await?
        {
            return Ok(());
        }
        let id = uuid::Uuid::new_v4();
        let call = Content {
            id: id.into_bytes(),
            tenant: TRIAL_TENANT.to_owned(),
            order_key: id.to_string(),
            ..Content::default()
        };
        let (order_id, shard) = (call.order_id().unwrap_or_default(), Shard::of(sql, [TRIAL_TENANT]));
        let writes = vec![
            query! { sql, "UPDATE {schema}onceward_outbox SET state = state WHERE id = {id}{shard}", id = call.id, shard = shard },
            settle::delete(sql, &[call.id], &shard),
            query! { sql, "UPDATE {schema}onceward_outbox_orders SET last_id = last_id WHERE id = {id}{shard}", id = order_id, shard = shard },
            orders::delete_orders(sql, &[order_id], &shard),
        ];
        if database
            .reaches_tenants(Purpose::Relay, send::inserts(database, &call, send::Delay::default()), writes)
            .await?
        {
            return Ok(());
        }
        Err(hidden(format!(
            "row-level security hides tenants' calls from the outbox's relay. Let it through with {} and {}",
            database.policy("relay", "onceward_outbox"),
            database.policy("relay", "onceward_outbox_orders")
        )))
    }

    /// Runs a short transaction of our own, which `work` must end.
    ///
    /// A panic, such as in a pool's hook, is an error like any other, so that the relay goes on.
    pub(super) async fn transaction<T, F>(&self, begin: Begin, work: impl FnOnce(Session) -> F) -> DbResult<T>
    where
        F: Future<Output = DbResult<T>>,
    {
        let transaction = AssertUnwindSafe(async {
            let mut session = self.0.check_out(&begin).await?;
            session.begin(with_limits(begin));
            work(session).await
        });
        let panicked = |_| Err(DbError::new(DbErrorKind::Other, "the pool or its connection panicked"));
        within(TIME_LIMIT, transaction.catch_unwind().map(|result| result.unwrap_or_else(panicked))).await
    }
}

fn with_limits(begin: Begin) -> Begin {
    Begin { timeout: Some(Instant::now() + STATEMENT_LIMIT), ..begin.idle_at_most(IDLE_LIMIT) }
}
