//! The application's database: its pool, and the sessions and transactions that we begin in it.

use std::{sync::Arc, sync::atomic::AtomicBool, time::Duration};

use super::checkout::Checkout;
use super::health::Health;
use super::own_role::OwnRole;
use super::{
    Begin, Capabilities, DatabaseOptions, FromRow, PoolAdapter, Purpose, Query, Session, Sql, schema,
};
use crate::base::{DbErrorKind, DbResult};
use crate::exec::within;

/// How long a transaction of our own may take, with its wait for a connection, if no call's deadline ends it.
pub(crate) const OWN_LIMIT: Duration = Duration::from_secs(30);

/// How long a frozen process keeps the locks of its background work, or of an operator's action.
#[cfg(feature = "outbox")]
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// Runs a transaction of our own, and again a few times if it loses to a concurrent one. InnoDB locks an index's entry and
/// its row one after the other, so it can deadlock two statements that reach one row through different indexes.
pub(crate) async fn retry_conflicts<T, F>(transaction: impl Fn() -> F) -> DbResult<T>
where
    F: Future<Output = DbResult<T>>,
{
    for _ in 0..5 {
        match transaction().await {
            Err(error) if error.kind == DbErrorKind::Conflict => {}
            result => return result,
        }
    }
    transaction().await
}

pub(crate) struct Database {
    pub checkout: Checkout,
    pub(super) health: Health,
    pub capabilities: Capabilities,
    pub options: DatabaseOptions,
    pub sql: Sql,
    /// On PostgreSQL, the schema that has our tables, whatever a handler does to the `search_path`.
    pub(super) schema: Option<String>,
    /// Present on PostgreSQL.
    pub own_role: Option<OwnRole>,
    /// Whether the server had Citus loaded when we last [looked](Self::check_layout).
    pub(super) has_citus: AtomicBool,
}

impl Database {
    /// Finds out what the server can do, and where the tables are.
    pub async fn open(pool: &Arc<dyn PoolAdapter>, options: &DatabaseOptions) -> DbResult<Arc<Self>> {
        let unprobed = Arc::new(Self::new(pool, options, Capabilities::default(), None));
        let mut session = unprobed.check_out(&Begin::own(Purpose::Read, "")).await?;
        #[cfg(feature = "_diesel-sqlite")]
        if !pool.engine().is_remote() && !options.allows_wal_reset_bug {
            super::dialect::sqlite::refuse_wal_reset_bug(session.connection()).await?;
        }
        let capabilities = session.probe_server().await?;
        let schema = within(OWN_LIMIT, schema::find(&mut session)).await?;
        let database = Self::new(pool, options, capabilities, schema);
        #[cfg(feature = "citus")]
        let database = within(OWN_LIMIT, database.look_for_distribution(&mut session)).await?;
        Ok(Arc::new(database))
    }

    fn new(
        pool: &Arc<dyn PoolAdapter>,
        options: &DatabaseOptions,
        capabilities: Capabilities,
        schema: Option<String>,
    ) -> Self {
        let prefix = schema.as_ref().map(|name| format!("\"{}\".", name.replace('"', "\"\"")));
        let own_role =
            capabilities.role.clone().map(|name| OwnRole::new(name, options.tenant_setting.clone()));
        Self {
            checkout: Checkout::new(pool.clone()),
            health: Health::new(pool.clone()),
            own_role,
            has_citus: false.into(),
            capabilities,
            options: options.clone(),
            sql: Sql {
                engine: pool.engine(),
                schema: prefix.unwrap_or_default(),
                #[cfg(feature = "citus")]
                citus: None,
            },
            schema,
        }
    }

    /// Lets go of the connections that we keep for ourselves. Later work that needs one opens it, and closes it again.
    pub fn close_spares(&self) {
        self.checkout.close_spare();
        self.health.pool.close_spares();
    }

    /// The largest outcome or step result that the server takes, with room for the rest of the row.
    pub fn max_payload_bytes(&self) -> usize {
        // PostgreSQL and SQLite take a gigabyte.
        self.capabilities.packet_limit.unwrap_or(1_000_000_000).saturating_sub(1024)
    }

    /// Waits for a connection for the transaction that `begin` describes, and does not begin it.
    pub async fn check_out(self: &Arc<Self>, begin: &Begin) -> DbResult<Session> {
        let (borrowed, permits) = self.checkout.get(begin).await?;
        Session::new(self.clone(), borrowed, permits)
    }

    /// Waits for a connection, and queues the BEGIN on it.
    pub async fn session(self: &Arc<Self>, begin: Begin) -> DbResult<Session> {
        let mut session = self.check_out(&begin).await?;
        session.begin(begin);
        Ok(session)
    }

    /// Runs `write` as a whole transaction, in one round trip where the driver can. Gives how many rows it matched.
    pub async fn execute(self: &Arc<Self>, begin: Begin, write: Query) -> DbResult<usize> {
        within(OWN_LIMIT, async { Ok(self.session(begin).await?.queue(write).commit().await?.count) }).await
    }

    /// The same for a query that gives rows.
    pub async fn fetch<R: FromRow>(self: &Arc<Self>, begin: Begin, query: Query<R>) -> DbResult<Vec<R>> {
        within(OWN_LIMIT, async { self.session(begin).await?.fetch_and_commit(query).await }).await
    }
}
