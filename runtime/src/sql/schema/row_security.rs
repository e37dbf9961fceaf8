//! Finding out at start-up whether row-level security hides rows that we need to see.

use std::time::Duration;

use bytes::Bytes;

use super::Schema;
use crate::base::{DbErrorKind, DbResult};
use crate::sql::records::statements::Statements;
use crate::sql::{Begin, Command, Connection, Purpose, Query, Value};
use crate::store::{Claim, RecordKey};

/// Whose rows a trial inserts. It suits a policy that casts the tenant to a UUID.
pub(in crate::sql) const TRIAL_TENANT: &str = "00000000-0000-0000-0000-000000000000";

/// A claim to a key that nobody has.
pub(in crate::sql) fn trial_claim() -> Claim {
    let key = RecordKey::new(TRIAL_TENANT, "onceward", uuid::Uuid::new_v4().as_bytes());
    Claim::new(key, Bytes::new(), Duration::ZERO, Duration::from_secs(60))
}

impl<C: Connection> Schema<'_, C> {
    pub(in crate::sql) async fn has_row_security(&self, table: &str) -> DbResult<bool> {
        let Some(sql) = C::DIALECT.row_security else { return Ok(false) };
        self.holds_for(sql, table).await
    }

    /// Whether work of this `purpose` reaches the rows of every tenant.
    ///
    /// Under row-level security, work that may see no rows does nothing and meets no error. So this runs
    /// `inserts` as a tenant, looks whether each of `writes` finds its row with no tenant set, and rolls back.
    pub(in crate::sql) async fn reaches_tenants(
        &self,
        purpose: Purpose,
        inserts: Vec<Query>,
        writes: Vec<Query>,
    ) -> DbResult<bool> {
        let mut session = self.database.session(Begin::own(purpose, TRIAL_TENANT)).await?;
        for insert in inserts {
            session.queue(insert);
        }
        session.set_tenant("");
        for write in writes {
            session.queue(Command::MustMatch(write));
        }
        let tried = self.database.limited(session.flush()).await;
        session.roll_back_or_close().await;
        match tried {
            Err(error) if error.kind == DbErrorKind::Unavailable => Err(error),
            tried => Ok(tried
                .inspect_err(|error| tracing::debug!(error = error.to_string(), ?purpose, "the trial failed"))
                .is_ok()),
        }
    }

    /// The statement, in backticks, that lets the `sweep` or the `relay` see every row of `table`.
    pub(in crate::sql) fn policy(&self, who: &str, table: &str) -> String {
        let prefix = &self.prefix;
        format!(
            "`CREATE POLICY onceward_{who} ON {prefix}{table} USING (current_setting('onceward.{who}', true) = 'on')`"
        )
    }

    /// Why the sweep would miss records, if it would, and the fix.
    pub(in crate::sql) async fn sweep_obstacle(&self, statements: &Statements) -> DbResult<Option<String>> {
        let claim = trial_claim();
        let inserts = vec![statements.claim.insert.of(&claim, &[("state", Value::text("reserved"))])];
        // The sweep locks its rows before it deletes them, which takes the right to update.
        let writes = vec![statements.renew.of(&claim, &[]), statements.free.of(&claim, &[])];
        let is_hidden = self.has_row_security("onceward_records").await?
            && !self.reaches_tenants(Purpose::Sweep, inserts, writes).await?;
        Ok(is_hidden.then(|| {
            format!(
                "row-level security hides other tenants' records from the sweep. Let it through with {}, or call \
                 `.no_sweep()` and sweep from a runtime whose role bypasses row-level security",
                self.policy("sweep", "onceward_records")
            )
        }))
    }
}
