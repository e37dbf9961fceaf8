//! Signalling an event and cancelling a call by hand, and finding the signals that no handler has read.

use std::time::Duration;

use bytes::Bytes;

use super::sql::InstalledTables;
use super::sql::calls::{Listed, Position};
use super::{Admin, AdminError, CallAction, CallId, Cursor, EntryKind, rules::not_cancellable};
use crate::base::{DbErrorKind, DbResult};
use crate::db::{OWN_LIMIT, Query, Session, query, retry_conflicts, row};
use crate::dedup::sql::annotations::history::Subject;
use crate::exec::within;
use crate::format::{Storable, cipher::ENCRYPTED, is_name, storable::Kind};
use crate::reserve::machine::{Cancellation, Objection, Signalled};
use crate::reserve::recovery::signals::{Signals, Value};
use crate::reserve::recovery::sql::{events::EventName, row as recovery};

const PAGE: usize = 1000;

/// A signal that no handler has read in a day. Its call may have been cancelled, may be parked, or may never have been made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnclaimedSignal {
    /// `None` in a single-tenant runtime.
    pub tenant: Option<String>,
    /// The name of its event.
    pub event: String,
    /// The key of its event. A caller may have chosen it, so escape it for wherever it is shown.
    pub key: String,
    /// The time since it was sent.
    pub age: Duration,
    /// How long it is kept, unless a call has yet to come back for it.
    pub expires_in: Duration,
}

/// Part of the list of unclaimed signals.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignalPage {
    /// Oldest first.
    pub signals: Vec<UnclaimedSignal>,
    /// What to give [`Admin::unclaimed_signals`], if there may be more.
    pub next: Option<Cursor>,
}

row! {
    struct SignalRow { sent_at: i64, id: [u8; 32], tenant: String, event: String, key: String, age: Duration, expires_in: Duration, }
}

impl Admin {
    /// Does what [`Runtime::signal`](crate::Runtime::signal) does, in a transaction of its own. The tenant of a single-tenant runtime
    /// is empty.
    pub async fn signal<T: Storable>(
        &self,
        tenant: &str,
        event: &str,
        key: &str,
        value: T,
    ) -> Result<Signalled, AdminError> {
        let value = self.value_of(&value).await?;
        let title = format!("{event}: {key}");
        let entry = self.entry(EntryKind::Signal, &title, title.clone());
        self.with_event([tenant, event, key], async move |tables, [tenant, name, key]| {
            let name = EventName { tenant: &tenant, name: &name, key: &key };
            let signal = retry_conflicts(|| async {
                let mut session = tables.begin(&tenant).await?;
                let signalled = signals(&tables).signal(&mut session, &name, value.clone()).await?;
                if let Signalled::Delivered | Signalled::Kept = signalled {
                    let subject = subject_of(&mut session, &name).await?;
                    session.queue(entry.insert(&tables.records.database, subject, &tenant));
                }
                session.commit().await.map(|_| signalled)
            });
            within(OWN_LIMIT, signal).await
        })
        .await
    }

    /// What [`signal`](Self::signal) would give just now. It changes nothing.
    pub async fn check_signal<T: Storable>(
        &self,
        tenant: &str,
        event: &str,
        key: &str,
        value: &T,
    ) -> Result<Signalled, AdminError> {
        let value = self.value_of(value).await?;
        self.with_event([tenant, event, key], async move |tables, [tenant, name, key]| {
            let name = EventName { tenant: &tenant, name: &name, key: &key };
            let try_out = retry_conflicts(|| async {
                let mut session = tables.begin(&tenant).await?;
                let signalled = signals(&tables).decide_signal(&mut session, &name, value.clone()).await?;
                session.roll_back().await.map(|_| signalled)
            });
            within(OWN_LIMIT, try_out).await
        })
        .await
    }

    /// A signal's value is users' data, so an operator with no keyring must not store one in clear for a service that encrypts.
    fn value_of<T: Storable>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<Value, AdminError>> + use<'_, T> {
        let value = Value::of(value).map_err(|error| AdminError::Refused(error.to_string()));
        let is_at_risk =
            !matches!(T::kind(), Kind::Unit) && !self.records.database.options.cipher.has_keyring();
        self.with_tables(async move |tables| {
            let is_encrypted: Query<bool> = query! { tables.sql(),
                "SELECT count(*) FROM (SELECT fingerprint FROM {schema}onceward_records ORDER BY sweep_at DESC LIMIT 16) AS latest \
                 WHERE substr(fingerprint, 1, 1) = {encrypted}",
                encrypted = Bytes::from_static(&[ENCRYPTED]),
            };
            if is_at_risk && tables.read("", is_encrypted).await? == [true] {
                return Err(AdminError::NeedsKeyring("the service encrypts what it stores, and this value would be in clear"));
            }
            value
        })
    }

    /// Runs `work` on an event's tenant, name and key, if this operator can signal it.
    async fn with_event<F: Future<Output = DbResult<Signalled>> + Send>(
        &self,
        names @ [tenant, ..]: [&str; 3],
        work: impl FnOnce(InstalledTables, [String; 3]) -> F + Send + 'static,
    ) -> Result<Signalled, AdminError> {
        if !(tenant.is_empty() || is_name(tenant)) {
            return Err(AdminError::Refused("a tenant has at most 255 bytes, and no NUL".into()));
        } else if self.tenant.as_deref().is_some_and(|limit| limit != tenant) {
            return Err(AdminError::Refused("the event is another tenant's".into()));
        }
        let names = names.map(str::to_owned);
        self.with_tables(async move |tables| {
            if !tables.has_recovery {
                return Err(AdminError::Refused(
                    "the database has no tables for recovery, so no call can wait".into(),
                ));
            }
            work(tables, names).await.map_err(|error| match error.kind {
                DbErrorKind::Data => AdminError::Refused(error.to_string()),
                _ => error.into(),
            })
        })
        .await
    }

    /// Does what [`Runtime::cancel`](crate::Runtime::cancel) does, in a transaction of its own. Unlike [`compensate`](Self::compensate),
    /// it never undoes a call that has passed its point of no return, or whose `remote` may have succeeded.
    pub async fn cancel(&self, id: CallId) -> Result<Cancellation, AdminError> {
        let admin = self.clone();
        self.with_tables(async move |tables| {
            let found = id.find(&tables).await?;
            within(OWN_LIMIT, retry_conflicts(|| admin.try_to_cancel(&tables, &found)))
                .await?
                .ok_or(AdminError::MovedOn)
        })
        .await
    }

    pub(super) async fn cancel_or_refuse(&self, id: CallId) -> Result<(), AdminError> {
        match self.cancel(id).await? {
            Cancellation::Requested => Ok(()),
            Cancellation::Forbidden => Err(not_cancellable()),
            Cancellation::TooLate => Err(Objection::HasEnded.into()),
            Cancellation::NotFound => Err(AdminError::NotFound),
        }
    }

    /// `None` if the call has moved on. It does not lock the record, which a step's `forbid_cancel` locks after recovery's row. That row
    /// is enough, since whoever takes or parks the call locks it too.
    async fn try_to_cancel(&self, tables: &InstalledTables, call: &Listed) -> DbResult<Option<Cancellation>> {
        let (mut session, subject) = (tables.begin(&call.tenant).await?, Subject::Call(call.id));
        session.queue_all(call.recovery_id.map(|id| recovery::lock(tables.sql(), id, &call.tenant).into()));
        if self.has_moved_on(tables, &mut session, subject, call.read_at).await? {
            return Ok(None);
        }
        let cancellation =
            signals(tables).cancel(&mut session, CallId::of_record(call.id).into(), None).await?;
        if cancellation == Cancellation::Requested {
            session.queue(self.entry_on(call, &CallAction::Cancel).insert(
                &tables.records.database,
                subject,
                &call.tenant,
            ));
        }
        session.commit().await.map(|_| Some(cancellation))
    }

    /// Up to 1,000 of the signals that no handler has read in a day: the first, or those `after` an earlier page.
    pub async fn unclaimed_signals(&self, after: Option<Cursor>) -> Result<SignalPage, AdminError> {
        let Position(from, after_id) = after.map_or(Position(0, [0; 32]), |cursor| cursor.0);
        self.with_tables(async move |tables| {
            let list = query! { tables.records.database.sql,
                "SELECT changed_at, id, tenant, name, event_key, {now} - changed_at, keep_until - {now} FROM ({unclaimed}) AS unclaimed \
                 WHERE changed_at >= {from} AND (changed_at > {from} OR id > {id}) ORDER BY changed_at, id LIMIT {limit}",
                unclaimed = tables.unclaimed_signals(), from = from, id = after_id, limit = PAGE,
            };
            let rows: Vec<SignalRow> = if tables.has_recovery { tables.read("", list).await? } else { Vec::new() };
            let next = rows.last().filter(|_| rows.len() == PAGE).map(|last| Cursor(Position(last.sent_at, last.id)));
            let signal = |SignalRow { tenant, event, key, age, expires_in, .. }| {
                UnclaimedSignal { tenant: Some(tenant).filter(|name| !name.is_empty()), event, key, age, expires_in }
            };
            Ok(SignalPage { signals: rows.into_iter().map(signal).collect(), next })
        })
        .await
    }
}

fn signals(tables: &InstalledTables) -> Signals {
    Signals::new(&tables.records.database, None)
}

/// The call that waits for an event, or else the event itself.
async fn subject_of(session: &mut Session, event: &EventName<'_>) -> DbResult<Subject> {
    let waiter: Query<[u8; 32]> = query! { session.database().sql,
        "SELECT v.record_id FROM {schema}onceward_events e JOIN {schema}onceward_recovery v ON v.id = e.waiter AND v.tenant = e.tenant \
         WHERE e.id = {id} AND e.tenant = {tenant}",
        id = event.id(), tenant = event.tenant,
    };
    Ok(session.fetch(waiter).await?.pop().map_or(Subject::Other(event.id()), Subject::Call))
}
