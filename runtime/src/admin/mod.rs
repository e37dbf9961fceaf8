//! What an operator can see and do, from [`Runtime::admin`](crate::Runtime::admin). The `onceward` program and the console are
//! built on this.
//!
//! It goes straight to the database, so it covers every method and tenant, whether or not a replica serves them.
//! Records in memory or in another [`Store`](crate::store::Store) are beyond it, but that it erases and rekeys those in Redis. It checks nobody's rights, but can be
//! [limited to a tenant](Admin::for_tenant).
//!
//! ```
//! use onceward::admin::{Admin, AdminError, CallAction, CallFilter, CallState};
//!
//! async fn resume_parked(admin: &Admin) -> Result<u64, AdminError> {
//!     let parked = CallFilter::new().state(CallState::Parked).error_code("UNAVAILABLE");
//!     let bulk = admin.clone().by("on-call").because("the bank is back").bulk(&parked, CallAction::Resume { past_ttl: false });
//!     let preview = bulk.preview().await?;
//!     Ok(bulk.run(preview.seen, |_| {}).await?.done)
//! }
//! ```

#![expect(clippy::missing_errors_doc, reason = "`AdminError` says when each of its variants is returned")]

mod actions;
pub(crate) mod backlog;
mod bulk;
mod call;
mod erase;
mod filter;
mod guard;
mod id;
#[cfg(feature = "encryption")]
mod keys;
pub(crate) mod label;
mod outbox;
mod rules;
mod schedules;
mod sql;
mod timeline;
#[cfg(feature = "recovery")]
mod waiting;

use std::sync::{Arc, OnceLock};

pub use self::backlog::{AGE_LIMITS, Backlog, Breakdown, Group, OutcomeCount, Tally};
pub use self::bulk::{Bulk, BulkProgress, Preview};
pub use self::call::{CallDetails, CallOutcome, CallState, CallSummary, CallWait, Page};
pub use self::erase::Erasure;
pub use self::filter::{CallFilter, OutboxFilter};
use self::guard::Guard;
pub use self::guard::Seen;
pub use self::id::{CallId, Cursor, ParseError};
pub use self::outbox::OutboxPage;
pub use self::rules::{CallAction, OutboxAction};
pub use self::schedules::ScheduleSummary;
use self::sql::{InstalledTables, calls::Position};
pub use self::timeline::{Activity, ActivityPage, Entry, Subject, Timeline};
#[cfg(feature = "recovery")]
pub use self::waiting::{SignalPage, UnclaimedSignal};
use crate::base::{DbError, TimedOut, opaque_debug};
use crate::db::migrations::{OUTBOX, RECOVERY};
use crate::db::{Permission, schema::SET_UP_LIMIT};
use crate::dedup::Records;
use crate::dedup::sql::annotations::history;
pub use crate::dedup::sql::annotations::history::EntryKind;
use crate::exec::{SafeDrop, within};
use crate::store::StoreError;

/// An operator's view of a database. It is cheap to clone.
#[derive(Clone)]
pub struct Admin {
    records: Arc<Records>,
    /// The runtime's store, if that is Redis. Only an erasure, a rekey and the count of keys look there.
    #[cfg(feature = "redis")]
    pub(crate) redis: Option<crate::store::RedisStore>,
    /// Is set once the database has every table. Until then a deploy may add some, so each operation looks.
    checked: Arc<OnceLock<InstalledTables>>,
    lists_payloads: bool,
    tenant: Option<Arc<str>>,
    /// Who acts, and why.
    operator_name: Arc<str>,
    reason: Arc<str>,
    guard: Option<Arc<Guard>>,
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
    /// The call has changed since it was [seen](Admin::unless_changed_since), and is left as it is.
    #[error("the call has moved on since it was shown")]
    MovedOn,
    /// It needs the service's keyring, for the reason given, and this runtime has none or another.
    #[error("{0}: it takes the service's keyring")]
    NeedsKeyring(&'static str),
    /// The label of an [`Erasure`] is in several tenants, such as these two.
    #[error("several tenants have the label, such as {0:?} and {1:?}, and it may mean someone else in each")]
    SeveralTenants(String, String),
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
        Self::Database(error.into())
    }
}

impl From<TimedOut> for AdminError {
    fn from(error: TimedOut) -> Self {
        DbError::from(error).into()
    }
}

impl Admin {
    pub(crate) fn new(records: Arc<Records>) -> Self {
        let (operator_name, reason) = Default::default();
        Self {
            records,
            #[cfg(feature = "redis")]
            redis: None,
            checked: Arc::default(),
            lists_payloads: true,
            tenant: None,
            operator_name,
            reason,
            guard: None,
        }
    }

    /// Limits it to one tenant. To it, another's calls, signals and history do not exist, and nor do schedules, which are no tenant's.
    ///
    /// A limit cannot be lifted or moved: one that is limited to two tenants in turn sees nothing.
    #[must_use]
    pub fn for_tenant(self, name: &str) -> Self {
        // No tenant has a NUL in its name.
        let name = if self.tenant.as_deref().is_some_and(|limit| limit != name) { "\0" } else { name };
        Self { tenant: Some(name.into()), ..self }
    }

    /// Names who acts, for the history.
    #[must_use]
    pub fn by(self, operator: &str) -> Self {
        Self { operator_name: operator.into(), ..self }
    }

    /// Gives the reason for its actions, for the history. That keeps 1,000 characters.
    #[must_use]
    pub fn because(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// Has [`outbox_calls`](Self::outbox_calls) and [`call`](Self::call) leave the payloads of the outbox's calls in the
    /// database, so that those read as empty. Each may be 4 MiB. [`outbox_call`](Self::outbox_call) still gives one whole.
    #[must_use]
    pub fn without_outbox_payloads(self) -> Self {
        Self { lists_payloads: false, ..self }
    }

    /// A page of the calls that match, newest first.
    ///
    /// Unless the filter has a label or is for overdue calls, this reads every record.
    pub async fn calls(&self, filter: &CallFilter) -> Result<Page, AdminError> {
        let search = filter.0.clone();
        self.with_tables(async move |tables| {
            let found = tables.search(&search).await?;
            if found.is_empty() && (search.text.is_some() || !search.labels.is_empty()) {
                tables.check_searchable().await?;
            }
            let last = found.last().filter(|_| found.len() == search.limit);
            let next = last.map(|last| Cursor(Position(last.created_at.0, last.id)));
            Ok(Page { calls: CallSummary::of_all(&tables, &found).await?, next })
        })
        .await
    }

    /// All that is stored of one call. [`timeline`](Self::timeline) says how it came to that.
    pub async fn call(&self, id: CallId) -> Result<CallDetails, AdminError> {
        let with_payloads = self.lists_payloads;
        self.with_tables(async move |tables| {
            let found = [id.find(&tables).await?];
            let shown = tables.show(&found[0], with_payloads).await.map_err(AdminError::Database)?;
            let summary = CallSummary::of_all(&tables, &found).await?.remove(0);
            Ok(CallDetails::of(summary, &found[0], shown))
        })
        .await
    }

    /// Creates the outbox's tables and recovery's, or brings them up to date. Replicas may do so at the same time.
    pub async fn migrate(&self) -> Result<(), AdminError> {
        if self.tenant.is_some() {
            return Err(AdminError::Refused(
                "the tables are every tenant's, and this is limited to one".into(),
            ));
        }
        for set in [&OUTBOX, &RECOVERY] {
            let migrate = self.records.database.open_tables(set, Permission::Migrate);
            within(SET_UP_LIMIT, migrate).await.map_err(AdminError::Database)?;
        }
        Ok(())
    }

    /// The history's entry for an action of this operator's on the subject that `title` names.
    fn entry(&self, kind: EntryKind, detail: &str, title: String) -> history::Entry {
        let (operator_name, reason) = (self.operator_name.to_string(), self.reason.to_string());
        history::Entry {
            is_action: true,
            operator_name,
            reason,
            title,
            ..history::Entry::new(kind, 0, detail)
        }
    }

    /// Checks the tables, and then runs `work`, which may be dropped at any moment.
    async fn with_tables<T: 'static, F>(
        &self,
        work: impl FnOnce(InstalledTables) -> F + Send + 'static,
    ) -> Result<T, AdminError>
    where
        F: Future<Output = Result<T, AdminError>> + Send,
    {
        let Self { records, checked, tenant, .. } = self.clone();
        SafeDrop::new(async move {
            let tables = match checked.get() {
                Some(tables) => tables.clone(),
                None => InstalledTables::check(records).await.map_err(AdminError::Database)?,
            };
            if tables.has_recovery {
                checked.get_or_init(|| tables.clone());
            }
            work(InstalledTables { tenant, ..tables }).await
        })
        .await
    }
}

opaque_debug!(Admin);
