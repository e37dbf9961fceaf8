//! The builder's setting for Citus.

use super::RuntimeBuilder;
use crate::db::PostgresConnection;

impl<C: PostgresConnection> RuntimeBuilder<C> {
    /// Distributes onceward's tables over a Citus cluster during [`build`](Self::build), as `onceward migrate --distribute-with` does. Each
    /// tenant's rows then go on the shard that has its rows of `table`, which must be distributed by a `text`, `uuid` or `bigint` column.
    ///
    /// It first creates any of the tables that are missing. Calls wait while the rows are copied, and other replicas must be restarted
    /// afterwards. Once it is done this setting changes nothing, and a runtime without it finds the layout by itself.
    pub fn distribute_with(mut self, table: impl Into<String>) -> Self {
        self.database.distribute_with = Some(table.into());
        self
    }
}
