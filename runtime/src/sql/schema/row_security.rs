//! Finding out at start-up whether row-level security hides rows that we need to see.

use std::time::Duration;

use bytes::Bytes;

use super::Schema;
use crate::base::{DbErrorKind, DbResult};
use crate::sql::records::statements::Statements;
use crate::sql::{Begin, Command, Connection, Purpose, Value};
use crate::store::{Claim, RecordKey};

impl<C: Connection> Schema<'_, C> {
    pub(in crate::sql) async fn has_row_security(&self, table: &str) -> DbResult<bool> {
        let Some(sql) = C::DIALECT.row_security else { return Ok(false) };
        self.holds_for(sql, table).await
    }

    /// Why the sweep would miss records, if it would, and the fix.
    ///
    /// Under row-level security, a sweep that may see no rows deletes none and reports no error. So
    /// this inserts a record for a tenant, looks whether the sweep can delete it, and rolls back.
    pub(in crate::sql) async fn sweep_obstacle(&self, statements: &Statements) -> DbResult<Option<String>> {
        const TENANT: &str = "00000000-0000-0000-0000-000000000000";
        if !self.has_row_security("onceward_records").await? {
            return Ok(None);
        }
        let key = RecordKey::new(TENANT, "onceward", uuid::Uuid::new_v4().as_bytes());
        let claim = Claim::new(key, Bytes::new(), Duration::ZERO, Duration::from_secs(60));
        let mut session = self.database.session(Begin::own(Purpose::Sweep, TENANT)).await?;
        session.queue(statements.insert.of(&claim, &[("state", Value::text("reserved"))])).set_tenant("");
        // The sweep locks its rows before it deletes them, which takes the right to update.
        for statement in [&statements.renew, &statements.free] {
            session.queue(Command::MustMatch(statement.of(&claim, &[])));
        }
        let tried = session.flush().await;
        session.roll_back_or_close().await;
        match tried {
            Ok(_) => Ok(None),
            Err(error) if error.kind == DbErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::debug!(%error, "the trial sweep failed");
                Ok(Some(format!(
                    "row-level security hides other tenants' records from the sweep. Let it through with \
                     `CREATE POLICY onceward_sweep ON {}onceward_records \
                     USING (current_setting('onceward.sweep', true) = 'on')`, or call `.no_sweep()` and sweep \
                     from a runtime whose role bypasses row-level security",
                    self.prefix
                )))
            }
        }
    }
}
