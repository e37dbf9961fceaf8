//! The runtime's one outbox: opening it, and stopping its relay.

use std::time::Duration;

use tokio::time::timeout;

use super::{BuildError, Runtime};
use crate::db::Connection;
use crate::outbox::{Outbox, Relay, RunningRelay, sql::OutboxTables};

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
        let start = async || {
            let tables = OutboxTables(self.records().database.clone());
            BuildError::of_set_up(tables.open(tables.0.options.permission)).await?;
            Ok::<_, BuildError>(RunningRelay::new(Relay::start(tables)))
        };
        Ok(Outbox::new(self.pipeline.relay.get_or_try_init(start).await?.clone()))
    }
}

impl<C> Runtime<C> {
    /// Stops the relay while `calls` end, and adds the deliveries that outlast `grace` to their count.
    pub(super) async fn and_stop_relay(&self, calls: impl Future<Output = usize>, grace: Duration) -> usize {
        let Some(RunningRelay { relay, .. }) = self.pipeline.relay.get() else { return calls.await };
        let (_, calls) = tokio::join!(timeout(grace, relay.tasks.stop()), calls);
        relay.clear();
        calls + relay.in_flight()
    }
}
