//! Reading what a list leaves out of a call.

use std::time::Duration;

use bytes::Bytes;

use super::{InstalledTables, calls::Listed};
use crate::db::schema::row_security::hidden;
use crate::db::{Query, query, row};
use crate::format::storable::{INTENT, TIMED_OUT, WAITING};
use crate::format::{Time, cipher::Undecryptable};
use crate::outbox::sql::StoredCall;
use crate::store::StoreError;

row! {
    /// `progress` is `done`, `unresolved`, `waiting` or `timed_out`. A step of format 1 has no time and no attempt.
    pub(crate) struct StepRow { name: String, progress: String, attempt: u32, committed_at: Time, }
}

row! {
    /// What recovery's table says of a call's wait, and of its cancelling.
    pub(crate) struct WaitRow {
        event: Option<String>,
        event_key: Option<String>,
        ends_in: Option<Duration>,
        cancel: String,
        cancels_in: Option<Duration>,
    }
}

/// What a list leaves out. Its parts are read one after another, so a call that is running may be between states.
#[derive(Default)]
pub(crate) struct Shown {
    pub outcome: Option<Bytes>,
    pub steps: Vec<StepRow>,
    pub wait: WaitRow,
    pub request: Option<Result<Bytes, Undecryptable>>,
    pub traceparent: String,
    pub linked: Vec<StoredCall>,
}

impl InstalledTables {
    pub fn check_that_steps_are_seen(&self) -> Result<(), StoreError> {
        if self.records.hides_steps {
            return Err(hidden(
                "row-level security may hide a call's steps. Name the tenant setting that the policies read, or use a role that \
                 bypasses row-level security",
            ));
        }
        Ok(())
    }

    /// In the order of their commits.
    pub async fn steps(&self, call: &Listed) -> Result<Vec<StepRow>, StoreError> {
        self.check_that_steps_are_seen()?;
        let steps = query! { self.sql(),
            "SELECT name, CASE WHEN result = {intent} THEN 'unresolved' WHEN result = {waiting} THEN 'waiting' \
             WHEN result = {timed_out} THEN 'timed_out' ELSE 'done' END, attempt, committed_at \
             FROM {schema}onceward_steps WHERE record_id = {id} AND tenant = {tenant} ORDER BY step_order, name",
            id = call.id, tenant = call.tenant, intent = INTENT, waiting = WAITING, timed_out = TIMED_OUT,
        };
        Ok(self.read(&call.tenant, steps).await?)
    }

    pub async fn show(&self, call: &Listed, with_payloads: bool) -> Result<Shown, StoreError> {
        let (sql, tenant) = (&self.records.database.sql, &*call.tenant);
        let outcome: Query<Option<Bytes>> = query! { sql,
            "SELECT outcome FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant}", id = call.id, tenant = tenant,
        };
        let mut shown = Shown {
            outcome: self
                .read(tenant, outcome)
                .await?
                .pop()
                .flatten()
                .map(|stored| self.cipher().decrypt(("records.outcome", &[&call.id]), stored)),
            steps: self.steps(call).await?,
            ..Shown::default()
        };
        if let Some(id) = call.recovery_id {
            let saved: Query<(i64, Bytes, String)> = query! { sql,
                "SELECT encoding, request, traceparent FROM {schema}onceward_recovery WHERE id = {id} AND tenant = {tenant} AND request IS NOT NULL",
                id = id, tenant = tenant,
            };
            if let Some((encoding, request, traceparent)) = self.read(tenant, saved).await?.pop() {
                shown.request =
                    Some(self.cipher().decrypt_raw(encoding, ("recovery.request", &[&id]), request));
                shown.traceparent = traceparent;
            }
            let wait = query! { sql,
                "SELECT e.name, e.event_key, v.wait_until - {now}, v.cancel, v.cancel_at - {now} FROM {schema}onceward_recovery v \
                 LEFT JOIN {schema}onceward_events e ON e.id = v.wait_id AND e.tenant = v.tenant WHERE v.id = {id} AND v.tenant = {tenant}",
                id = id, tenant = tenant,
            };
            shown.wait = self.read(tenant, wait).await?.pop().unwrap_or_default();
            shown.linked = self.linked_to(id, with_payloads).await?;
        }
        Ok(shown)
    }
}
