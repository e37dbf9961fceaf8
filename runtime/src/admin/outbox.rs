//! Looking at the outbox's calls, and sending them again or dropping them.

use super::sql::{InstalledTables, outbox as statements};
use super::{Admin, AdminError, OutboxAction, OutboxFilter, Seen, actions};
use crate::base::DbResult;
use crate::db::{OWN_LIMIT, Session, retry_conflicts};
use crate::dedup::sql::annotations::history::{Entry, Subject};
use crate::exec::within;
use crate::outbox::{OutgoingId, QueuedCall};
use crate::store::{StoreError, StoreErrorKind};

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
        let (listing, with_payloads) = (filter.0.clone(), self.lists_payloads);
        self.with_outbox(async move |tables| {
            let calls: Vec<_> =
                tables.list(&listing, with_payloads).await?.into_iter().map(QueuedCall).collect();
            if calls.is_empty() && !listing.labels.is_empty() {
                tables.check_searchable().await?;
            }
            let next = calls.last().filter(|_| calls.len() == listing.limit).map(QueuedCall::id);
            Ok(OutboxPage { calls, next })
        })
        .await
    }

    /// One call of the outbox. A call that has been delivered is not found.
    pub async fn outbox_call(&self, id: OutgoingId) -> Result<QueuedCall, AdminError> {
        self.with_outbox(async move |tables| find(&tables, id, true).await).await
    }

    /// The labels that `call` has from the keyed call that sent it, as names and values.
    pub async fn outbox_labels(&self, call: &QueuedCall) -> Result<Vec<(String, String)>, AdminError> {
        let (Some(sender), sent_at) = (call.0.content.sent_by, call.0.created_at) else {
            return Ok(Vec::new());
        };
        self.with_tables(async move |tables| {
            // The record may be that of a later call with the sender's key.
            let began = tables.find_record(sender).await?.map(|call| call.created_at);
            let labels = tables.labels(&[sender]).await?;
            let own = labels
                .iter()
                .filter(|label| began.is_none_or(|began| (label.labelled_at < began) == (sent_at < began)));
            Ok(tables.names_and_values(own))
        })
        .await
    }

    /// Has a relay try a dead letter again with the key that it had, unless that could run it twice. For a call that is
    /// backing off, it ends the wait. A call that a relay has just now is [`Busy`](AdminError::Busy).
    pub async fn outbox_retry(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.outbox_act(id, OutboxAction::Retry { past_ttl: false }).await
    }

    /// The same as [`outbox_retry`](Self::outbox_retry), even if the receiver may have run the call and forgotten its key. **It may
    /// then run twice**, so ask the receiver first.
    pub async fn outbox_retry_past_ttl(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.outbox_act(id, OutboxAction::Retry { past_ttl: true }).await
    }

    /// Has a relay deliver a [stranded](QueuedCall::is_stranded) compensation. **First make sure that its call has failed**: if
    /// that succeeded, this undoes part of it.
    pub async fn outbox_release(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.outbox_act(id, OutboxAction::Release).await
    }

    /// Drops a dead letter, a stranded compensation or a pending call, which lets the calls and compensations that wait behind it go. If it is a
    /// compensation, its call's [`last_error`](super::CallSummary::last_error) then says that it was discarded.
    pub async fn outbox_discard(&self, id: OutgoingId) -> Result<(), AdminError> {
        self.outbox_act(id, OutboxAction::Discard).await
    }

    /// Fails as `action` would just now, and changes nothing. What it gives is for [`unless_changed_since`](Self::unless_changed_since).
    pub async fn outbox_check(&self, id: OutgoingId, action: OutboxAction) -> Result<Seen, AdminError> {
        self.with_outbox(async move |tables| {
            let at = tables.now().await?;
            let (facts, _) = tables
                .count_outgoing_by_facts(&tables.is_outgoing(id.0), at)
                .await?
                .pop()
                .ok_or(AdminError::NotFound)?;
            action.assess(&facts).map(|_| Seen { at, state: None })
        })
        .await
    }

    /// Does `action` to a call in the outbox, and notes that in its history and in its sender's.
    pub async fn outbox_act(&self, id: OutgoingId, action: OutboxAction) -> Result<(), AdminError> {
        let admin = self.clone();
        self.with_outbox(async move |tables| {
            let call = find(&tables, id, false).await?;
            within(OWN_LIMIT, retry_conflicts(|| admin.try_to_change(&tables, &call, action))).await??;
            if action == OutboxAction::Discard {
                // A relay would do this within seconds, so it may fail.
                _ = tables.outbox().delete_done().await;
            }
            Ok(())
        })
        .await
    }

    /// The inner error says why it is not done.
    async fn try_to_change(
        &self,
        tables: &InstalledTables,
        call: &QueuedCall,
        action: OutboxAction,
    ) -> DbResult<Result<(), AdminError>> {
        // The call that a compensation undoes may be another tenant's, and must say all the same that it was not wholly undone.
        let undone = match call
            .0
            .content
            .step_of
            .filter(|_| call.is_compensation() && action == OutboxAction::Discard)
        {
            Some(id) => InstalledTables { tenant: None, ..tables.clone() }.find_recovering(id).await?,
            None => None,
        };
        if let Some(undone) = undone
            && let Some(mut locked) = actions::lock(tables, &undone).await?
        {
            let changed = self.change(tables, &mut locked.session, call, action).await?;
            if changed.is_ok() {
                locked.call.last_error = format!(
                    "an operator discarded its compensation to {}; {}",
                    call.target(),
                    locked.call.last_error
                );
                locked.commit().await?;
            }
            return Ok(changed);
        }
        let mut session = tables.begin(&call.0.content.tenant).await?;
        let changed = self.change(tables, &mut session, call, action).await?;
        session.commit().await.map(|_| changed)
    }

    /// Locks the call, and if `action` is allowed, does that and writes the history.
    async fn change(
        &self,
        tables: &InstalledTables,
        session: &mut Session,
        call: &QueuedCall,
        action: OutboxAction,
    ) -> DbResult<Result<(), AdminError>> {
        let (database, content) = (&tables.records.database, &call.0.content);
        let Some((facts, now)) = statements::lock(session, content).await? else {
            return Ok(Err(AdminError::NotFound));
        };
        if self.has_moved_on(tables, session, Subject::Outgoing(content.id), now).await? {
            return Ok(Err(AdminError::MovedOn));
        } else if let Err(refusal) = action.assess(&facts) {
            return Ok(Err(refusal));
        }
        let (kind, given) = action.for_history();
        let entry = self.entry(kind, given, call.target());
        session.queue(statements::change(&database.sql, content, action, &facts));
        session.queue(entry.insert(database, Subject::Outgoing(content.id), &content.tenant));
        if let Some(sender) = content.sent_by {
            let detail = format!("{} {given}", entry.title).trim_end().to_owned();
            session.queue(Entry { is_action: false, detail, ..entry }.insert(
                database,
                Subject::Call(sender),
                &content.tenant,
            ));
        }
        session.flush().await.map(|_| Ok(()))
    }

    pub(super) async fn with_outbox<T: 'static, F>(
        &self,
        work: impl FnOnce(InstalledTables) -> F + Send + 'static,
    ) -> Result<T, AdminError>
    where
        F: Future<Output = Result<T, AdminError>> + Send,
    {
        self.with_tables(async move |tables| {
            if !tables.has_outbox {
                let error = StoreError::new("this database has no outbox: its tables are missing");
                return Err(AdminError::Database(error.with_kind(StoreErrorKind::TablesMissing)));
            }
            work(tables).await
        })
        .await
    }
}

async fn find(
    tables: &InstalledTables,
    id: OutgoingId,
    with_payload: bool,
) -> Result<QueuedCall, AdminError> {
    tables.find_outgoing(id.0, with_payload).await?.map(QueuedCall).ok_or(AdminError::NotFound)
}
