//! The application's database: its pool, and the sessions and transactions that we begin in it.

use std::{sync::Arc, time::Duration};

use super::checkout::Checkout;
use super::dialect::postgres;
use super::health::Health;
use super::own_role::OwnRole;
use super::{
    BatchOutput, Begin, Capabilities, Connection, PoolAdapter, Purpose, Query, Session, Statement, within,
};
use crate::base::DbResult;

/// How long a transaction of our own may take, with its wait for a connection, if no call's deadline ends it.
const OWN_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Database<C> {
    checkout: Checkout<C>,
    pub(super) health: Health<C>,
    pub(super) capabilities: Capabilities,
    /// Puts `$tenant` where row-level security looks for it.
    pub(super) set_tenant: Option<Arc<Statement>>,
    /// Present on PostgreSQL.
    pub(super) own_role: Option<OwnRole>,
}

impl<C: Connection> Database<C> {
    /// Finds out what the server can do.
    pub(super) async fn open(
        pool: &Arc<dyn PoolAdapter<C>>,
        tenant_setting: Option<&str>,
    ) -> DbResult<Arc<Self>> {
        let with = |capabilities: Capabilities| {
            let (checkout, health) = (Checkout::new(pool.clone()), Health::new(pool.clone()));
            Arc::new(Self {
                checkout,
                health,
                own_role: capabilities
                    .role
                    .clone()
                    .map(|name| OwnRole::new(C::DIALECT, name, tenant_setting)),
                capabilities,
                set_tenant: tenant_setting.map(postgres::set_tenant),
            })
        };
        let mut session = with(Capabilities::default()).check_out(&Begin::own(Purpose::Read, "")).await?;
        session.probe_server().await.map(with)
    }

    /// Lets go of the connections that we keep for ourselves. Later work that needs one opens it, and closes it again.
    pub(super) fn close_spares(&self) {
        self.checkout.close_spare();
        self.health.pool.close_spares();
    }

    /// Waits for a connection for the transaction that `begin` describes, and does not begin it.
    pub(super) async fn check_out(self: &Arc<Self>, begin: &Begin) -> DbResult<Session<C>> {
        let (borrowed, permit) = self.checkout.get(begin).await?;
        Session::new(self.clone(), borrowed, permit)
    }

    /// Waits for a connection, and queues the BEGIN on it.
    pub(super) async fn session(self: &Arc<Self>, begin: Begin) -> DbResult<Session<C>> {
        let mut session = self.check_out(&begin).await?;
        session.begin(begin);
        Ok(session)
    }

    /// Runs `query` as a whole transaction, in one round trip where the driver can.
    pub(super) async fn run(self: &Arc<Self>, begin: Begin, query: Query) -> DbResult<BatchOutput> {
        self.session(begin).await?.queue(query).commit().await
    }

    /// Gives up on `work` after [`OWN_LIMIT`]. SQLite cannot go silent, so its work is left to end.
    pub(super) async fn limited<T>(&self, work: impl Future<Output = DbResult<T>>) -> DbResult<T> {
        within(C::DIALECT.is_remote.then_some(OWN_LIMIT), work).await?
    }
}
