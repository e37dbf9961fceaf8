//! Recovery's table: a row beside the record of each call that must be finished without its caller.
//!
//! A call's usual life is two round trips: [`reserve`](SqlRecovery::reserve) writes the record and the row, and
//! [`complete`](SqlRecovery::complete) stores the outcome and deletes the row. Every other change is made through a
//! [`Locked`] call. Workers find their calls in a [`queue`], and operators through [`search`] and [`show`].

mod backend;
mod locked;
mod queue;
mod rows;
mod search;
mod show;
mod statements;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use self::backend::Backend;
pub(crate) use self::backend::Present;
pub(crate) use self::locked::{Locked, Target, Who};
pub(crate) use self::queue::Due;
pub(crate) use self::rows::{NewCall, RecordRow, RecordState, RecoveryRow, RecoveryState, Saved, Time};
pub(crate) use self::search::{Listed, Position, Search};
pub(crate) use self::show::Shown;
use self::statements::Statements;
use super::outbox::{Queue, SqlOutbox};
use super::{Begin, Connection, Phase, Purpose, RecoveryId, SetupError, SqlStore, Value};
use crate::base::DbResult;
use crate::store::{Claim, Claimed, Store};

/// How long a transaction may take, with its wait for the pool, if no call's deadline ends it.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Recovery's view of the database, whatever the connection's type. Making one checks nothing.
pub(crate) struct SqlRecovery {
    backend: Arc<dyn Backend>,
    statements: Statements,
    pub outbox: Arc<dyn Queue>,
    /// How many connections background work of one kind may use.
    pub share_of_pool: usize,
}

impl SqlRecovery {
    pub(super) fn new<C: Connection>(store: Arc<SqlStore<C>>) -> Self {
        Self {
            statements: Statements::new(
                C::DIALECT,
                store.database.capabilities.clone(),
                store.schema().prefix,
            ),
            outbox: store.outbox.clone(),
            share_of_pool: SqlOutbox::share_of_pool(&store.database),
            backend: store,
        }
    }

    /// The records alone, as any reserve method sees them.
    pub fn records(&self) -> &dyn Store {
        &*self.backend
    }

    /// Creates recovery's tables if the runtime's options ask for that, and checks that workers can use them.
    pub async fn open(&self) -> Result<(), SetupError> {
        self.backend.open_recovery(&self.statements).await
    }

    /// Creates or upgrades the outbox's tables and recovery's.
    pub async fn migrate(&self) -> Result<(), SetupError> {
        self.backend.migrate().await
    }

    /// Whether the database has recovery's tables. It checks nothing else.
    pub async fn exists(&self) -> DbResult<bool> {
        self.backend.has_recovery().await
    }

    /// Which tables exist. It fails if one cannot be used, or an operator would not see all of its rows.
    pub async fn present(&self) -> Result<Present, SetupError> {
        self.backend.present(&self.statements).await
    }

    /// Reserves a key that has no record, and stores `call` with the reservation.
    pub async fn reserve(
        &self,
        claim: &Claim,
        call: &NewCall,
        queue_timeout: Duration,
        report: &(dyn Fn(Phase) + Sync),
    ) -> DbResult<Claimed<()>> {
        let insert = self.statements.insert(claim.key(), claim.owner(), call);
        self.backend.queue_and_reserve(claim, None, Some(&insert), queue_timeout, report).await
    }

    /// Stores an outcome for `ttl`, and deletes the call's row and its dormant compensations. Returns `false`, with
    /// nothing changed, for a stale owner. It can be repeated after a lost acknowledgement.
    pub async fn complete(
        &self,
        claim: &Claim,
        call: RecoveryId,
        outcome: Bytes,
        ttl: Duration,
    ) -> DbResult<bool> {
        let values = [
            ("id", Value::blob(claim.key().id())),
            ("owner", Value::blob(claim.owner().as_bytes())),
            ("call", Value::blob(&call)),
            ("outcome", Value::Blob(outcome)),
            ("ttl", Value::millis(ttl)),
        ];
        let queries = self.statements.complete.iter().map(|statement| statement.with(&values)).collect();
        let mut session = self.backend.session(Who::Owner(claim).begin()).await?;
        Ok(!session.commit(queries).await?.rows.is_empty())
    }

    /// Runs a query that sees every tenant's rows, as a whole transaction.
    async fn read(&self, purpose: Purpose, tenant: &str, query: super::Query) -> DbResult<Vec<super::Row>> {
        limited(async {
            Ok(self.backend.session(Begin::own(purpose, tenant)).await?.commit(vec![query]).await?.rows)
        })
        .await
    }
}

/// Gives up on a transaction after [`TIME_LIMIT`].
pub(crate) async fn limited<T, E: From<crate::base::DbError>>(
    transaction: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    super::within(Some(TIME_LIMIT), transaction).await?
}
