//! The runtime's one outbox: opening it, and stopping its relay.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::builder::set_up;
use super::{BuildError, Runtime};
use crate::outbox::{Outbox, Relay, RelayHandle};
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
        let store = self.sql_store();
        let start = async || {
            Box::pin(set_up(store.open_outbox())).await?;
            let relay = Relay::start(store.outbox.clone(), SqlOutbox::share_of_pool(&store.database));
            Ok::<_, BuildError>(Arc::new(RelayHandle(relay)))
        };
        Ok(Outbox::new(store.outbox.clone(), self.server.relay.get_or_try_init(start).await?.clone()))
    }
}

impl<C> Runtime<C> {
    /// Stops the relay while `calls` end, and adds the deliveries that outlast `grace` to their count.
    pub(super) async fn and_stop_relay(&self, calls: impl Future<Output = usize>, grace: Duration) -> usize {
        let Some(RelayHandle(relay)) = self.server.relay.get().map(Arc::as_ref) else { return calls.await };
        let (_, calls) = tokio::join!(timeout(grace, relay.stop()), calls);
        relay.clear();
        calls + relay.in_flight()
    }
}
