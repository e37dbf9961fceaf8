//! Reading and writing the machine's part of a call's row in recovery's table.

use std::time::Duration;

use crate::db::{Query, Sql, query, row};
use crate::format::{RecoveryId, Time};
use crate::reserve::machine::{CancelState, OperationState, PendingWait, Recovery};

row! {
    /// [`Recovery`] says what each column holds.
    pub(crate) struct RecoveryRow {
        id: RecoveryId,
        /// The call's method, until it is being compensated.
        queue: String,
        due_at: Option<Time>,
        changed_at: Time,
        counted_from: u32,
        resumes: u32,
        retention_ms: Duration,
        is_orphan: bool,
        wait_id: Option<[u8; 32]>,
        wait_until: Time,
        has_waited: bool,
        cancel: String,
        cancel_at: Option<Time>,
        was_resumed_to_cancel: bool,
        operation_owner: Option<[u8; 32]>,
        is_announced: bool,
    }
}

impl RecoveryRow {
    pub fn recovery(&self) -> Recovery {
        let states = [CancelState::Allowed, CancelState::Requested, CancelState::Passed];
        Recovery {
            id: self.id,
            due_at: self.due_at,
            changed_at: self.changed_at,
            counted_from: self.counted_from,
            resumes: self.resumes,
            retention: self.retention_ms,
            is_orphan: self.is_orphan,
            wait: self.wait_id.map(|id| PendingWait { id, until: self.wait_until }),
            has_waited: self.has_waited,
            cancel: states.into_iter().find(|state| cancel_name(*state) == self.cancel).unwrap_or_default(),
            cancel_at: self.cancel_at,
            was_resumed_to_cancel: self.was_resumed_to_cancel,
            operation: match (self.operation_owner, self.is_announced) {
                (None, _) => OperationState::None,
                (Some(_), false) => OperationState::Unannounced,
                (Some(_), true) => OperationState::Announced,
            },
        }
    }
}

pub(super) fn cancel_name(state: CancelState) -> &'static str {
    match state {
        CancelState::Forbidden => "forbidden",
        CancelState::Allowed => "allowed",
        CancelState::Requested => "requested",
        CancelState::Passed => "passed",
    }
}

/// Gives the row and the time.
pub(crate) fn read(sql: &Sql, id: RecoveryId, tenant: &str) -> Query<(RecoveryRow, Time)> {
    query! { sql,
        "SELECT {columns}, {now} FROM {schema}onceward_recovery WHERE id = {id} AND tenant = {tenant}",
        columns = RecoveryRow::COLUMNS, id = id, tenant = tenant,
    }
}

/// The same, under a lock. Above READ COMMITTED it sees the latest commit or fails, so nothing is decided from an old snapshot.
pub(crate) fn lock(sql: &Sql, id: RecoveryId, tenant: &str) -> Query<(RecoveryRow, Time)> {
    query! { sql, "{read} FOR UPDATE", read = read(sql, id, tenant) }
}

/// For a row that is locked.
pub(crate) fn save(sql: &Sql, tenant: &str, recovery: &Recovery) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_recovery SET due_at = {due_at}, changed_at = {changed_at}, counted_from = {counted_from}, \
         resumes = {resumes}, wait_id = {wait_id}, wait_until = {wait_until}, has_waited = {has_waited}, cancel = {cancel}, \
         was_resumed_to_cancel = {was_resumed_to_cancel} WHERE id = {id} AND tenant = {tenant}",
        id = recovery.id, tenant = tenant, due_at = recovery.due_at, changed_at = recovery.changed_at,
        counted_from = recovery.counted_from, resumes = recovery.resumes, wait_id = recovery.wait.map(|wait| wait.id),
        wait_until = recovery.wait.map(|wait| wait.until), has_waited = recovery.has_waited, cancel = cancel_name(recovery.cancel),
        was_resumed_to_cancel = recovery.was_resumed_to_cancel,
    }
}
