//! What a long-running operation reports of its progress.

use std::any::{TypeId, type_name};
use std::sync::atomic::Ordering::SeqCst;

use prost::Message;
use prost_types::Any;

use super::waits::Source;
use crate::base::{DbErrorKind, Error, Result};
use crate::db::{Connection, lent::after_commit};
use crate::format::storable;
use crate::outbox::sql::OutboxTables;
use crate::reserve::{Reservation, recovery::sql::operations};

/// It keeps a page of operations within the 4 MiB that a gRPC client takes.
const MAX_PROGRESS_BYTES: usize = 16 << 10;

/// The `metadata_type` of an operation's method. Its reservation has this for its extension.
#[derive(Clone, Copy)]
pub(crate) struct ProgressType {
    pub rust_type: TypeId,
    pub type_url: &'static str,
}

impl<C: Connection> Reservation<C> {
    /// Makes `progress` the `metadata` of this call's [operation](crate::longrunning), if the step commits. It must be of the method's
    /// `metadata_type`.
    ///
    /// If a request to cancel the call has come, the call is cancelled just after the step has committed. So give that step a
    /// compensation, or call [`forbid_cancel`](Self::forbid_cancel) in it.
    ///
    /// ```
    /// # #[derive(prost::Message)] struct ExportProgress { #[prost(uint32, tag = "1")] rows: u32 }
    /// # async fn export<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// # async fn copy_rows<C>(_: &mut C) -> onceward::Result<u32> { Ok(7) }
    /// reservation.step("copy rows", async |tx| {
    ///     let rows = copy_rows(tx).await?;
    ///     reservation.report_progress(tx, ExportProgress { rows }).await
    /// }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Outside a step; in a method without the option `operation`; for another type, or more than 16 KiB; or if the database fails.
    pub async fn report_progress<M: Message + 'static>(&self, tx: &mut C, progress: M) -> Result<()> {
        let steps = self.steps.clone();
        steps.check_is_in_step("report_progress", tx)?;
        let value = progress.encode_to_vec();
        if value.len() > MAX_PROGRESS_BYTES {
            return Err(Error::database(DbErrorKind::Data, "a report of progress may have at most 16 KiB"));
        } else if let Source::Script(_) = steps.waits.source {
            return Ok(());
        }
        let expected = self.extension.as_ref().and_then(|extension| extension.downcast_ref::<ProgressType>());
        let ProgressType { rust_type, type_url } = *expected
            .ok_or_else(|| Error::internal("`report_progress` needs a method with the option `operation`"))?;
        if rust_type != TypeId::of::<M>() {
            let given = type_name::<M>();
            return Err(Error::internal(format!(
                "`report_progress` takes the method's `metadata_type`, {type_url}, and not a `{given}`"
            )));
        }
        // A dry run has no operation.
        let Source::Database { call, .. } = steps.waits.source else { return Ok(()) };
        let (stored, _) = storable::encode(&Any { type_url: type_url.to_owned(), value })?;
        let tables = OutboxTables(steps.database()?.clone());
        let save = operations::save_progress(&tables.0, call, &steps.begin.tenant, &stored);
        tables.run_on(tx, vec![save.into()]).await.map_err(Error::of_database)?;
        after_commit(move || steps.waits.has_reported.store(true, SeqCst));
        Ok(())
    }
}
