//! Reading all that is stored of one call, for an operator.

use std::time::Duration;

use bytes::Bytes;

use super::{Listed, RecordRow, RecordState, RecoveryRow, Saved, SqlRecovery};
use crate::sql::outbox::{Payloads, StoredCall};
use crate::sql::{Fields, Purpose, SetupError, Statement, Value};

/// What a list leaves out. Its parts are read one after another, so a call that is running may be between states.
#[derive(Clone, Default)]
pub(crate) struct Shown {
    pub outcome: Option<Bytes>,
    pub steps: Vec<String>,
    pub saved: Option<Saved>,
    /// How long until a worker next looks at it, and until it may no longer run.
    pub due_in: Option<Duration>,
    pub parks_in: Option<Duration>,
    pub linked: Vec<StoredCall>,
}

impl SqlRecovery {
    pub async fn show(&self, call: &Listed, payloads: Payloads) -> Result<Shown, SetupError> {
        if self.backend.hides_steps() {
            let fix = "row-level security may hide a call's steps. Name the tenant setting that the policies read, or \
                       use a role that bypasses row-level security";
            return Err(SetupError::Hidden(fix.to_owned()));
        }
        let read = |statement: &std::sync::Arc<Statement>, id: &[u8]| {
            self.read(Purpose::AdminRead, &call.tenant, statement.bind(|_| Value::blob(id)))
        };
        let (statements, mut shown) = (&self.statements, Shown::default());
        if call.expires_in.is_some() {
            let record = read(&statements.show_record, &call.record_id).await?.pop();
            if let Some(RecordState::Completed(outcome)) =
                record.map(|row| RecordRow::read(&mut Fields::of(row)).state)
            {
                shown.outcome = Some(outcome);
            }
            let steps = read(&statements.show_steps, &call.record_id).await?;
            shown.steps = steps.into_iter().map(|row| Fields::of(row).text()).collect();
        }
        if let Some(id) = call.recovery_id
            && let Some((row, now, saved)) =
                read(&statements.show_call, &id).await?.pop().map(RecoveryRow::read)
        {
            (shown.due_in, shown.parks_in) =
                (row.due_at.map(|at| at.since(now)), Some(row.park_at.since(now)));
            shown.saved = saved;
            shown.linked = read(&statements.show_linked(payloads), &id)
                .await?
                .into_iter()
                .map(StoredCall::read)
                .collect();
        }
        Ok(shown)
    }
}
