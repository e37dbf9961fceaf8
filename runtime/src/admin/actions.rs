//! Resuming, compensating and forgetting a call.
//!
//! Each takes the record's lock and replaces its owner. So an attempt that is running, or frozen, can commit no more
//! steps and store no outcome.

use tonic::Status;

use super::sql::calls::{Listed, Search};
use super::{Admin, AdminError, CallAction, CallId, Seen, rules::needs_recovery, sql::InstalledTables};
use crate::base::DbResult;
use crate::db::{OWN_LIMIT, retry_conflicts};
use crate::dedup::sql::annotations::history::{self, Subject};
use crate::exec::within;
use crate::reserve::{machine::Verdict, sql::Locked};

impl Admin {
    /// Has recovery run a call that has no outcome, such as a parked one, with `max_attempts` afresh.
    pub async fn resume(&self, id: CallId) -> Result<(), AdminError> {
        self.act(id, &CallAction::Resume { past_ttl: false }).await
    }

    /// The same as [`resume`](Self::resume), even if remote systems may have forgotten the call's keys. **What it did
    /// there may then be done twice**, so ask them first.
    ///
    /// For a method without `recovery`, it lets the caller's next retry run.
    pub async fn resume_past_ttl(&self, id: CallId) -> Result<(), AdminError> {
        self.act(id, &CallAction::Resume { past_ttl: true }).await
    }

    /// Ends a call with `status`, or else `ABORTED`, and has its compensations sent. A call that has an error for its
    /// outcome keeps that. One that has succeeded is refused.
    pub async fn compensate(&self, id: CallId, status: Option<Status>) -> Result<(), AdminError> {
        self.act(id, &CallAction::Compensate { status, force: false }).await
    }

    /// The same as [`compensate`](Self::compensate) for three kinds of call that it refuses. Check your books first.
    ///
    /// - A call without `recovery` has no compensations. This ends it, and records that **you have undone it by hand**.
    /// - A call that has passed its `forbid_cancel` has done something that **its compensations may not undo**.
    /// - A parked call whose record release 0.1 had lost **may have succeeded**, or may run again under its key.
    pub async fn force_compensate(&self, id: CallId) -> Result<(), AdminError> {
        self.act(id, &CallAction::Compensate { status: None, force: true }).await
    }

    /// Deletes a call's record and steps, so that **the next call with its key runs again**. It refuses a call whose
    /// request is stored, or that has compensations which are not delivered.
    pub async fn forget(&self, id: CallId) -> Result<(), AdminError> {
        self.act(id, &CallAction::Forget { force: false }).await
    }

    /// The same as [`forget`](Self::forget), and deletes such a request and dormant compensations too. **The call is then
    /// neither finished nor undone.**
    pub async fn force_forget(&self, id: CallId) -> Result<(), AdminError> {
        self.act(id, &CallAction::Forget { force: true }).await
    }

    /// Fails as `action` would just now, and changes nothing. What it gives is for [`unless_changed_since`](Self::unless_changed_since).
    pub async fn check(&self, id: CallId, action: &CallAction) -> Result<Seen, AdminError> {
        let action = action.clone();
        self.with_tables(async move |tables| {
            let found = id.find(&tables).await?;
            let search = Search { id: Some(found.id), ..Search::default() };
            let (facts, _) =
                tables.count_by_facts(&search, found.read_at).await?.pop().ok_or(AdminError::NotFound)?;
            action.assess(&facts)?;
            Ok(Seen { at: found.read_at, state: found.call_state.parse().ok() })
        })
        .await
    }

    /// Does `action` to a call, and notes that in its history.
    pub async fn act(&self, id: CallId, action: &CallAction) -> Result<(), AdminError> {
        #[cfg(feature = "recovery")]
        if let CallAction::Cancel = action {
            return self.cancel_or_refuse(id).await;
        }
        let (admin, action) = (self.clone(), action.clone());
        self.with_tables(async move |tables| {
            let found = id.find(&tables).await?;
            if !cfg!(feature = "recovery") && found.recovery_id.is_some() {
                return Err(needs_recovery());
            }
            within(OWN_LIMIT, retry_conflicts(|| admin.try_to_act(&tables, &found, &action))).await?
        })
        .await
    }

    /// The inner error says why it is not done.
    async fn try_to_act(
        &self,
        tables: &InstalledTables,
        found: &Listed,
        action: &CallAction,
    ) -> DbResult<Result<(), AdminError>> {
        let Some(mut locked) = lock(tables, found).await? else { return Ok(Err(AdminError::NotFound)) };
        if self.has_moved_on(tables, &mut locked.session, Subject::Call(found.id), locked.now).await? {
            return Ok(Err(AdminError::MovedOn));
        }
        #[cfg(feature = "recovery")]
        let has_compensations =
            matches!(action, CallAction::Forget { force: false }) && locked.has_compensations().await?;
        #[cfg(not(feature = "recovery"))]
        let has_compensations = false;
        let event = match action.event(has_compensations, true) {
            Ok(event) => event.expect("a cancel has its own way"),
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Compensating a call again, as after a lost answer, succeeds and does nothing.
        if !action.idle_states().contains(&locked.call.state.as_str()) {
            locked.note(&self.entry_on(found, action));
        }
        match locked.apply(event) {
            Verdict::Refused(objection) => return Ok(Err(objection.into())),
            #[cfg(feature = "recovery")]
            Verdict::Done => locked.advance_and_commit(None).await?,
            _ => locked.commit().await?,
        };
        Ok(Ok(()))
    }

    pub(super) fn entry_on(&self, call: &Listed, action: &CallAction) -> history::Entry {
        let (kind, detail) = action.for_history();
        self.entry(kind, detail, format!("{} {}", call.method, call.idempotency_key))
    }
}

/// `None` if the call is gone. If its key has been forgotten and used again meanwhile, the record is another call's.
pub(super) async fn lock(tables: &InstalledTables, call: &Listed) -> DbResult<Option<Locked>> {
    let locked =
        Locked::in_session(tables.begin(&call.tenant).await?, call.tenant.as_str().into(), &call.id, false)
            .await?;
    Ok(locked.filter(|locked| locked.call.created_at == call.created_at))
}
