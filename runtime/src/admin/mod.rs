//! What an operator can see and do, from [`Runtime::admin`](crate::Runtime::admin). The `onceward` program is this
//! on the command line.
//!
//! It goes straight to the database, so it covers every method and tenant, whether or not a replica serves them.
//! Records in memory or in another [`Store`](crate::store::Store) are beyond it. It checks nobody's rights.
//!
//! ```
//! use onceward::admin::{Admin, AdminError, CallFilter, CallState};
//!
//! async fn resume_parked(admin: &Admin) -> Result<(), AdminError> {
//!     for call in admin.calls(&CallFilter::new().state(CallState::Parked)).await?.calls {
//!         admin.resume(call.id).await?;
//!     }
//!     Ok(())
//! }
//! ```

#![expect(clippy::missing_errors_doc, reason = "`AdminError` says when each of its variants is returned")]

mod actions;
mod call;
mod filter;
mod id;
mod outbox;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use self::actions::forget;
pub use self::call::{CallDetails, CallOutcome, CallState, CallSummary, Page};
pub use self::filter::{CallFilter, OutboxFilter};
pub use self::id::{CallId, Cursor, ParseError};
pub use self::outbox::OutboxPage;
use crate::base::DbError;
use crate::exec::SafeDrop;
pub use crate::recovery::{Backlog, Tally};
use crate::sql::SetupError;
use crate::sql::outbox::Payloads;
use crate::sql::recovery::{Listed, Present, Search, SqlRecovery};
use crate::store::StoreError;

/// An operator's view of a database. It is cheap to clone.
#[derive(Clone)]
pub struct Admin {
    tables: Arc<SqlRecovery>,
    /// Is set once the database has every table. Until then a deploy may add some, so each operation looks.
    checked: Arc<OnceLock<Present>>,
    listed_payloads: Payloads,
}

/// Why an operator's request was not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// No call has this id or key, or its record has expired.
    #[error("no such call")]
    NotFound,
    /// It would run a call again when the other side may have forgotten its key. The `_past_ttl` methods do so.
    #[error(
        "the call is past its TTL: the other side may have forgotten its key, so it could take effect twice"
    )]
    PastTtl,
    /// It is unsafe for the reason given, and only a `force_` method does it.
    #[error("{0}")]
    NeedsForce(String),
    /// It cannot be done, for the reason given, such as the call's state.
    #[error("{0}")]
    Refused(String),
    /// A relay is delivering the call just now. Trying again shortly may work.
    #[error("a relay is delivering it; try again shortly")]
    Busy,
    /// The database failed or took too long, its tables are missing or too new, or row-level security hides rows: its
    /// [`kind`](StoreError::kind) says which. If it failed during a change, that may have been made.
    #[error(transparent)]
    Database(StoreError),
}

impl From<DbError> for AdminError {
    fn from(error: DbError) -> Self {
        SetupError::from(error).into()
    }
}

impl From<SetupError> for AdminError {
    fn from(error: SetupError) -> Self {
        Self::Database(error.into())
    }
}

impl Admin {
    pub(crate) fn new(tables: SqlRecovery) -> Self {
        Self { tables: Arc::new(tables), checked: Arc::default(), listed_payloads: Payloads::Load }
    }

    /// Has [`outbox_calls`](Self::outbox_calls) and [`call`](Self::call) leave the payloads of the outbox's calls in the
    /// database, so that those read as empty. Each may be 4 MiB. [`outbox_call`](Self::outbox_call) still gives one whole.
    #[must_use]
    pub fn without_outbox_payloads(self) -> Self {
        Self { listed_payloads: Payloads::Skip, ..self }
    }

    /// Counts the calls that have not reached their end. It reads every record, and sets the backlog's gauges.
    pub async fn status(&self) -> Result<Backlog, AdminError> {
        self.with_tables(async |tables, present| Ok(Backlog::read(&tables, present).await?)).await
    }

    /// A page of the calls that match, roughly newest first.
    pub async fn calls(&self, filter: &CallFilter) -> Result<Page, AdminError> {
        let search = filter.0.clone();
        self.with_tables(async move |tables, present| {
            let found = if search.may_match() { tables.search(present, &search).await? } else { Vec::new() };
            let next = found
                .last()
                .filter(|_| found.len() == search.limit)
                .map(|last| Cursor(last.position.clone()));
            Ok(Page { calls: found.iter().map(CallSummary::of).collect(), next })
        })
        .await
    }

    /// All that is stored of one call. If a key's record is gone, it is the last call that the key left orphaned.
    pub async fn call(&self, id: CallId) -> Result<CallDetails, AdminError> {
        let payloads = self.listed_payloads;
        self.with_tables(async move |tables, present| {
            let listed = find(&tables, present, id).await?;
            Ok(CallDetails::of(&listed, tables.show(&listed, payloads).await?))
        })
        .await
    }

    /// Creates or upgrades the outbox's tables and recovery's. Replicas may do so at the same time.
    pub async fn migrate(&self) -> Result<(), AdminError> {
        let tables = self.tables.clone();
        Ok(SafeDrop::new(async move { SetupError::limit(tables.migrate()).await }).await?)
    }

    /// Checks the tables, and then runs `work`, which may be dropped at any moment.
    async fn with_tables<T: 'static, F>(
        &self,
        work: impl FnOnce(Arc<SqlRecovery>, Present) -> F + Send + 'static,
    ) -> Result<T, AdminError>
    where
        F: Future<Output = Result<T, AdminError>> + Send,
    {
        let Self { tables, checked, .. } = self.clone();
        SafeDrop::new(async move {
            let present = match checked.get() {
                Some(present) => *present,
                None => SetupError::limit(tables.present()).await?,
            };
            if present.recovery {
                checked.get_or_init(|| present);
            }
            work(tables, present).await
        })
        .await
    }
}

async fn find(tables: &SqlRecovery, present: Present, id: CallId) -> Result<Listed, AdminError> {
    let (record_id, recovery_id) = id.parts();
    let mut search = Search { record_id, recovery_id, limit: 1, ..Search::default() };
    if record_id.is_some()
        && let Some(found) = tables.search(present, &search).await?.pop()
    {
        return Ok(found);
    }
    search.in_recovery = true;
    tables.search(present, &search).await?.pop().ok_or(AdminError::NotFound)
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
