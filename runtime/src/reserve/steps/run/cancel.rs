//! The points beside a wait at which a call is cancelled: before a new `remote`, after a report of progress, and where it would forbid that.
//!
//! A call is never cancelled while a `remote` is unresolved. That may have succeeded, and only its result can tell the handler what to undo.
//! Nor is it cancelled beside a step, which may be adding the compensation for a remote that has just answered.

use std::sync::atomic::Ordering::SeqCst;

use tonic::Status;

use super::super::waits::Source;
use super::{ENCLOSING, Steps, statements};
use crate::base::{Error, Result};
use crate::db::lent::{is_lent, step_of};
use crate::db::{Command, Connection};
use crate::format::Time;
use crate::outbox::sql::OutboxTables;
use crate::reserve::machine::CancelCause;
use crate::reserve::recovery::sql::row::{self, RecoveryRow};
use crate::reserve::{lease, recovery::telemetry};
use crate::store::Claim;

impl Steps {
    pub(super) async fn stop_if_cancelled(&self, claim: &Claim) -> Result<()> {
        let Source::Database { call, is_cancellable: true } = self.waits.source else { return Ok(()) };
        let (sql, steps_before) = (&self.database()?.sql, self.last_order.load(SeqCst));
        if !self.is_alone() {
            return Ok(());
        }
        let found = self.read(claim, row::read(sql, call, claim.key().tenant())).await?.pop();
        let Some(cause) = found.and_then(|(row, now)| row.recovery().cancel_cause(now)) else {
            return Ok(());
        };
        let has_none_unresolved = self.read(claim, statements::count_unresolved(sql, claim)).await? == [0];
        // A branch beside this one may have begun a remote, or forbidden cancelling, while we were reading.
        if has_none_unresolved && self.is_alone() && self.last_order.load(SeqCst) == steps_before {
            return self.waits.stop(error(self.operation, cause), true).await;
        }
        Ok(())
    }

    /// The step commits first, since it may have added the compensation for a remote that has answered. If the database fails
    /// now, the call is cancelled at its next chance.
    #[cfg(feature = "longrunning")]
    pub(super) async fn stop_if_cancelled_at_report(&self) {
        if let Some(claim) = self.claim.as_ref().filter(|_| self.waits.has_reported.swap(false, SeqCst)) {
            _ = Box::pin(self.stop_if_cancelled(claim)).await;
        }
    }

    /// Fails unless this code runs in one of these steps, and `tx` is that step's.
    pub fn check_is_in_step(&self, function: &str, tx: &impl Connection) -> Result<()> {
        if ENCLOSING.try_with(|(steps, _)| *steps == self.address()).unwrap_or(false) && is_lent(tx) {
            return Ok(());
        }
        Err(Error::internal(format!("`{function}` must be called in a step, with that step's `tx`")))
    }

    /// Whether the step or `remote` that asks is the only work of this attempt whose result is not known.
    fn is_alone(&self) -> bool {
        self.names.running() == 1
            && self.unconfirmed.load(SeqCst) == 0
            && !self.effects().has_unresolved_remote
    }

    pub async fn forbid_cancel(&self, tx: &mut impl Connection) -> Result<()> {
        self.check_is_in_step("forbid_cancel", tx)?;
        let (Source::Database { .. }, Some(call), Some(claim)) = (&self.waits.source, step_of(), &self.claim)
        else {
            return Ok(());
        };
        let (tables, tenant) = (OutboxTables(self.database()?.clone()), claim.key().tenant());
        let sql = &tables.0.sql;
        // On PostgreSQL the record is locked first, as a takeover does, which would otherwise deadlock with this step's commit.
        let lock = statements::guard(sql, claim)
            .map(Command::from)
            .into_iter()
            .chain([row::lock(sql, call, tenant).into()]);
        let locked: Option<(RecoveryRow, Time)> =
            tables.run_on(tx, lock.collect()).await.map_err(Error::of_database)?.into_rows().pop();
        let (row, now) = locked.ok_or_else(|| Error::refused(lease::lost(self.operation)))?;
        let mut recovery = row.recovery();
        let Err(cause) = recovery.forbid_cancel(now) else {
            return tables
                .run_on(tx, vec![row::save(sql, tenant, &recovery).into()])
                .await
                .map(drop)
                .map_err(Error::of_database);
        };
        let unresolved = tables
            .run_on(tx, vec![statements::count_unresolved(sql, claim).into()])
            .await
            .map_err(Error::of_database)?;
        if unresolved.into_rows::<u32>() != [0] || !self.is_alone() {
            let fix = "the call is to be cancelled, and cannot be while a `remote` or another step has no result: call `forbid_cancel` after that";
            return Err(Error::internal(fix));
        }
        self.waits.stop(error(self.operation, cause), true).await
    }
}

/// What a call that is cancelled ends with.
pub(super) fn error(method: &str, cause: CancelCause) -> Error {
    telemetry::happened(method, "cancelled");
    Error::compensate(match cause {
        CancelCause::Requested => Status::cancelled("the call was cancelled"),
        CancelCause::Deadline => {
            Status::deadline_exceeded("the call was cancelled, because it had not finished in time")
        }
    })
}
