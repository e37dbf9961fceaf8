//! Looking at the outbox's calls, and sending them again or dropping them.

use super::{Admin, AdminError, OutboxFilter};
use crate::outbox::sql::{OutboxTables, StoredCall, operator::Listing};
use crate::outbox::{OutgoingId, QueuedCall};
use crate::store::{StoreError, StoreErrorKind};

const DORMANT: &str = "it is a dormant compensation, which is released only when its call is compensated";
const STRANDED: &str =
    "it is a stranded compensation, whose call may have succeeded: release it or discard it";

/// Part of a list of the outbox's calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutboxPage {
    /// The calls on this page.
    pub calls: Vec<QueuedCall>,
    /// What to give [`OutboxFilter::after`], if there may be more.
    pub next: Option<OutgoingId>,
}

impl Admin {
    /// A page of the outbox's pending calls, dead letters and stranded compensations, oldest first. A dormant compensation is
    /// shown only with [its call](Self::call).
    pub async fn outbox_calls(&self, filter: &OutboxFilter) -> Result<OutboxPage, AdminError> {
        let listing = Listing { with_payloads: self.lists_payloads, ..filter.0.clone() };
        self.with_outbox(async move |queue| {
            let calls: Vec<_> = queue.list(&listing).await?.into_iter().map(QueuedCall).collect();
            let next = calls.last().filter(|_| calls.len() == listing.limit).map(QueuedCall::id);
            Ok(OutboxPage { calls, next })
        })
        .await
    }

    /// One call of the outbox. A call that has been delivered is not found.
    pub async fn outbox_call(&self, id: OutgoingId) -> Result<QueuedCall, AdminError> {
        self.with_outbox(async move |queue| undelivered(queue.find(id.0).await?)).await
    }

    /// Has a relay try a dead letter again with the key that it had, unless that could run it twice. For a call that is
    /// backing off, it ends the wait. A call that a relay has just now is [`Busy`](AdminError::Busy).
    pub async fn outbox_retry(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.make_due(id, false).await
    }

    /// The same as [`outbox_retry`](Self::outbox_retry), even if the receiver may have run the call and forgotten its key. **It may
    /// then run twice**, so ask the receiver first.
    pub async fn outbox_retry_past_ttl(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.make_due(id, true).await
    }

    /// Has a relay deliver a [stranded](QueuedCall::is_stranded) compensation. **First make sure that its call has failed**: if
    /// that succeeded, this undoes part of it.
    pub async fn outbox_release(&self, id: OutgoingId) -> Result<(), AdminError> {
        if self.with_outbox(async move |queue| Ok(queue.release(id.0).await?)).await? {
            return Ok(());
        }
        self.outbox_call(id).await?;
        Err(AdminError::Refused("it is not a stranded compensation".into()))
    }

    /// Drops a dead letter, a stranded compensation or a pending call, which lets the calls and compensations that wait behind it go. If it is a
    /// compensation, its call's [`last_error`](super::CallSummary::last_error) then says that it was discarded.
    pub async fn outbox_discard(&self, id: OutgoingId) -> Result<(), AdminError> {
        let call = self.outbox_call(id).await?;
        let noted = match call.undoes() {
            Some(undone) => self.discard_compensation(undone, &call).await,
            None => Err(AdminError::NotFound),
        };
        let is_discarded = match noted {
            // It undoes no call, or one that has been forgotten.
            Err(AdminError::NotFound) => {
                self.with_outbox(async move |queue| Ok(queue.write(queue.discard(id.0)).await?)).await?
            }
            noted => noted?,
        };
        if is_discarded {
            // A relay would do this within seconds, so it may fail.
            _ = self.with_outbox(async move |queue| Ok(queue.delete_done().await?)).await;
            return Ok(());
        }
        let is_dormant = self.outbox_call(id).await?.is_dormant();
        Err(if is_dormant { AdminError::Refused(DORMANT.into()) } else { AdminError::Busy })
    }

    async fn make_due(&self, id: OutgoingId, past_ttl: bool) -> Result<(), AdminError> {
        self.with_outbox(async move |queue| match undelivered(queue.retry(id.0, past_ttl).await?)? {
            call if call.is_dead() => Err(AdminError::PastTtl),
            call if call.is_dormant() => Err(AdminError::Refused(DORMANT.into())),
            call if call.is_stranded() => Err(AdminError::Refused(STRANDED.into())),
            call if call.0.is_leased => Err(AdminError::Busy),
            call if call.due_in().is_none() => {
                Err(AdminError::Refused("it is ordered behind another call".into()))
            }
            call if call.attempts() == 0 && call.due_in() > Some(std::time::Duration::ZERO) => {
                Err(AdminError::Refused("it has not been tried: it was sent with a delay".into()))
            }
            _ => Ok(()),
        })
        .await
    }

    async fn with_outbox<T: 'static, F>(
        &self,
        work: impl FnOnce(OutboxTables) -> F + Send + 'static,
    ) -> Result<T, AdminError>
    where
        F: Future<Output = Result<T, AdminError>> + Send,
    {
        self.with_tables(async move |tables| {
            if !tables.has_outbox {
                let error = StoreError::new("this database has no outbox: its tables are missing");
                return Err(AdminError::Database(error.with_kind(StoreErrorKind::TablesMissing)));
            }
            work(tables.outbox()).await
        })
        .await
    }
}

fn undelivered(call: Option<StoredCall>) -> Result<QueuedCall, AdminError> {
    call.map(QueuedCall).ok_or(AdminError::NotFound)
}
