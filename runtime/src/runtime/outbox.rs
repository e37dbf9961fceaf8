//! The runtime's one outbox: opening it, and stopping its relay.

use std::time::Duration;

use tokio::time::timeout;

use super::builder::set_up;
use super::{BuildError, Runtime};
use crate::outbox::Outbox;
use crate::sql::Connection;
use crate::sql::outbox::SqlOutbox;

impl<C: Connection> Runtime<C> {
    /// The outbox in this runtime's database. Every call of this gives the same one.
    ///
    /// The first call checks the outbox's tables, or creates them if the runtime was built with
    /// [`migrate`](super::RuntimeBuilder::migrate).
    ///
    /// # Errors
    ///
    /// If the database cannot be used, the tables are missing or too new, or row-level security would hide
    /// calls from the relay. The message gives the fix.
    pub async fn outbox(&self) -> Result<Outbox<C>, BuildError> {
        let open = || async {
            let tables = Box::pin(set_up(SqlOutbox::open(self.sql_store()))).await?;
            Ok(Outbox::new(
                tables,
                self.server.hooks.tenant.is_some(),
                self.server.plans.overridden_ttls().collect(),
            ))
        };
        self.outbox.get_or_try_init(open).await.cloned()
    }
}

impl<C> Runtime<C> {
    /// Stops the relay while `calls` end, and adds the deliveries that outlast `grace` to their count.
    pub(super) async fn and_stop_relay(&self, calls: impl Future<Output = usize>, grace: Duration) -> usize {
        let Some(relay) = self.outbox.get().map(|outbox| &outbox.relay) else { return calls.await };
        let (_, calls) = tokio::join!(timeout(grace, relay.stop()), calls);
        relay.clear();
        calls + relay.in_flight()
    }
}
