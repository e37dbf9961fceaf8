//! Finding out at start-up whether row-level security hides rows that we need to see.

use std::sync::Arc;

use crate::base::{DbErrorKind, DbResult};
use crate::db::{Begin, Command, Database, Engine, OWN_LIMIT, Purpose, Query, query};
use crate::exec::within;
use crate::store::{StoreError, StoreErrorKind};

/// Whose rows a trial inserts. It suits a policy that casts the tenant to a UUID.
pub(crate) const TRIAL_TENANT: &str = "00000000-0000-0000-0000-000000000000";

/// The error for rows that are hidden. `fix` says which, and how to show them.
pub(crate) fn hidden(fix: impl Into<String>) -> StoreError {
    StoreError::new(fix.into()).with_kind(StoreErrorKind::RowLevelSecurity)
}

impl Database {
    pub async fn has_row_security(self: &Arc<Self>, table: &str) -> DbResult<bool> {
        let is_active = query! { self.sql, "SELECT row_security_active({name})::int::bigint", name = self.qualified(table) };
        Ok(self.sql.engine == Engine::Postgres && self.is_true(is_active).await?)
    }

    /// Whether work of this `purpose` reaches the rows of every tenant.
    ///
    /// Under row-level security, work that may see no rows does nothing and meets no error. So this runs
    /// `inserts` as a tenant, looks whether each of `writes` finds its row with no tenant set, and rolls back.
    pub async fn reaches_tenants(
        self: &Arc<Self>,
        purpose: Purpose,
        inserts: Vec<Query>,
        writes: Vec<Query>,
    ) -> DbResult<bool> {
        let mut session = self.session(Begin::own(purpose, TRIAL_TENANT)).await?;
        session.queue_all(inserts.into_iter().map(Command::from)).set_tenant("");
        session.queue_all(writes.into_iter().map(|write| Command::MustMatch(write.statement)));
        let tried = within(OWN_LIMIT, session.flush()).await;
        session.roll_back_or_close().await;
        match tried {
            Err(error) if error.kind == DbErrorKind::Unavailable => Err(error),
            tried => Ok(tried
                .inspect_err(|error| tracing::debug!(error = error.to_string(), "the trial failed"))
                .is_ok()),
        }
    }

    /// The statement, in backticks, that lets the `sweep` or the `relay` see every row of `table`.
    pub fn policy(&self, who: &str, table: &str) -> String {
        let table = self.qualified(table);
        format!(
            "`CREATE POLICY onceward_{who} ON {table} USING (current_setting('onceward.{who}', true) = 'on')`"
        )
    }
}
