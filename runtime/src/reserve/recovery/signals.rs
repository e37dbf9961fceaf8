//! Signalling an event and asking for a call to be cancelled, in someone else's transaction.
//!
//! Each wakes the call before its other writes. So if its future is dropped halfway and the transaction commits, the worst that stays
//! is a call that is woken for nothing.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::event::check_names;
use super::sql::COMPENSATING;
use super::sql::events::{self, Change, EventName, LockedEvent, Party};
use super::sql::row::{self, RecoveryRow};
use super::{Recovery, Wakeups, telemetry};
use crate::base::{DbError, DbErrorKind, DbResult, Result};
use crate::db::lent::after_commit;
use crate::db::{Command, Database, Query, query, row::FromRow};
use crate::dedup::sql::RecordRow;
use crate::format::{RecordState, RecoveryId, Storable, Time, storable};
use crate::outbox::Origin;
use crate::outbox::sql::{OutboxTables, send::UserTransaction};
use crate::reserve::machine::{Cancellation, EventState, Signalled};

pub(crate) struct Signals {
    database: Arc<Database>,
    wakeups: Option<Arc<Wakeups>>,
}

/// A signal's value, as it is stored.
#[derive(Clone)]
pub(crate) struct Value {
    kind: u32,
    bytes: Bytes,
}

impl Value {
    pub fn of<T: Storable>(value: &T) -> Result<Self> {
        Ok(Self { kind: T::kind() as u32, bytes: storable::encode(value)?.0 })
    }
}

/// Either of the ids that a call has.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Record([u8; 32]),
    Recovery(RecoveryId),
}

impl Signals {
    /// `recovery` is given if that runs in this process.
    pub fn new(database: &Arc<Database>, recovery: Option<&Arc<Recovery>>) -> Self {
        Self { database: database.clone(), wakeups: recovery.map(|recovery| recovery.wakeups.clone()) }
    }

    pub async fn signal(
        &self,
        tx: &mut impl UserTransaction,
        name: &EventName<'_>,
        value: Value,
    ) -> DbResult<Signalled> {
        let signalled = self.decide_signal(tx, name, value).await?;
        let outcome = match signalled {
            Signalled::Delivered => "delivered",
            Signalled::Kept => "kept",
            Signalled::Duplicate => "duplicate",
            Signalled::TooLate => "too_late",
        };
        tracing::debug!(event = name.name, outcome, "an event is signalled");
        telemetry::signalled(name.name, outcome);
        Ok(signalled)
    }

    /// The same, and it is neither logged nor counted.
    pub async fn decide_signal(
        &self,
        tx: &mut impl UserTransaction,
        name: &EventName<'_>,
        value: Value,
    ) -> DbResult<Signalled> {
        check_names(name.name, name.key)?;
        if value.bytes.len() > self.database.max_payload_bytes().saturating_sub(4096) {
            return Err(DbError::new(
                DbErrorKind::Data,
                "the value of a signal is too large for the database to store",
            ));
        }
        let sql = &self.database.sql;
        let locked: Option<LockedEvent> = self.run(tx, events::lock(sql, name, false)).await?.pop();
        let (stored, _, mut now) = locked.ok_or_else(|| hidden("event"))?;
        let (before, mut waiter) = (stored.event(), None);
        if let Some(id) = before.waiter.filter(|_| before.state == EventState::Open) {
            // The time is read again, since we may have waited for the event's lock.
            match self.fetch(tx, row::lock(sql, id, name.tenant)).await? {
                Some((row, read_at)) => (waiter, now) = (Some(row), read_at),
                None => self.check_that_tenant_is_seen(tx, name.tenant).await?,
            }
        }
        let (mut event, mut recovery) = (before, waiter.as_ref().map(RecoveryRow::recovery));
        let signalled = event.signal(name.id(), recovery.as_mut(), now);
        if signalled == Signalled::Delivered && stored.kind != value.kind {
            let why = format!(
                "a call waits for the event {:?} with a value of the type {}, and this signal's is of the type {}",
                name.name,
                storable::kind_name(stored.kind),
                storable::kind_name(value.kind),
            );
            return Err(DbError::new(DbErrorKind::Data, why));
        } else if event == before {
            return Ok(signalled);
        }
        let wake = recovery
            .filter(|_| signalled == Signalled::Delivered)
            .map(|recovery| row::save(sql, name.tenant, &recovery));
        let (kind, value) = (value.kind, (signalled != Signalled::TooLate).then_some(value.bytes));
        let save = events::save(
            &self.database,
            name,
            Change {
                event,
                kind,
                value,
                by: Party::Sender(Origin::current().record_id),
                keep_until: now + self.database.options.retention,
            },
        );
        let method = waiter.filter(|_| wake.is_some()).map(|row| row.queue);
        self.run::<()>(tx, wake.into_iter().chain([save]).map(Command::from).collect()).await?;
        if let Some(method) = method {
            self.wake(tx, method);
        }
        Ok(signalled)
    }

    /// With a `tenant`, the call must be theirs.
    pub async fn cancel(
        &self,
        tx: &mut impl UserTransaction,
        target: Target,
        tenant: Option<&str>,
    ) -> DbResult<Cancellation> {
        let sql = &self.database.sql;
        let shard = crate::db::Shard::of_any(sql, tenant);
        // We look first, with no lock. On InnoDB a lock that misses holds the gap that other calls' rows go in.
        let find: Query<(RecordRow, String, Time)> = match target {
            Target::Record(id) => query! { sql,
                "SELECT {columns}, tenant/*citus ::text*/, {now} FROM {schema}onceward_records WHERE id = {id}{shard}",
                columns = RecordRow::COLUMNS, id = id, shard = shard,
            },
            Target::Recovery(id) => query! { sql,
                "SELECT {columns}, tenant/*citus ::text*/, {now} FROM {schema}onceward_records \
                 WHERE id = (SELECT record_id FROM {schema}onceward_recovery WHERE id = {id}{shard}){shard}",
                columns = RecordRow::COLUMNS, id = id, shard = shard,
            },
        };
        let is_found = |(record, owner, now): &(RecordRow, String, Time)| {
            !record.has_expired(*now) && tenant.is_none_or(|it| it == owner)
        };
        let Some((record, tenant, _)) = self.fetch(tx, find).await?.filter(is_found) else {
            return Ok(Cancellation::NotFound);
        };
        let Some(id) = record.recovery_id else {
            let has_ended = record.outcome.is_some() || record.state() == RecordState::Spent;
            return Ok(if has_ended { Cancellation::TooLate } else { Cancellation::Forbidden });
        };
        let locked = self.fetch(tx, row::lock(sql, id, &tenant)).await?;
        let Some((row, now)) = locked.filter(|(row, _)| row.queue != COMPENSATING) else {
            return Ok(Cancellation::TooLate);
        };
        let mut recovery = row.recovery();
        let cancellation = recovery.request_cancel(now);
        if recovery != row.recovery() {
            self.run::<()>(tx, vec![row::save(sql, &tenant, &recovery).into()]).await?;
        }
        if recovery.due_at != row.due_at {
            self.wake(tx, row.queue);
        }
        Ok(cancellation)
    }

    /// Fails if row-level security may be hiding this tenant's calls from `tx`. A call that is hidden must not be taken for gone.
    async fn check_that_tenant_is_seen(&self, tx: &mut impl UserTransaction, tenant: &str) -> DbResult<()> {
        let Some(setting) = &self.database.options.tenant_setting else { return Ok(()) };
        let is_hidden: Query<bool> = query! { self.database.sql,
            "SELECT (row_security_active({table}) AND current_setting({setting}, true) IS DISTINCT FROM {name} \
             AND current_setting('onceward.relay', true) IS DISTINCT FROM 'on')::int::bigint",
            table = format!("{}onceward_recovery", self.database.sql.schema), setting = *setting, name = tenant,
        };
        if self.fetch(tx, is_hidden).await? == Some(true) { Err(hidden("call that waits")) } else { Ok(()) }
    }

    fn wake(&self, tx: &impl UserTransaction, method: String) {
        match self.wakeups.clone() {
            Some(wakeups) if tx.is_lent() => after_commit(move || wakeups.wake(&method, Duration::ZERO)),
            Some(wakeups) => wakeups.expect_commit(),
            None => {}
        }
    }

    async fn fetch<R: FromRow>(&self, tx: &mut impl UserTransaction, query: Query<R>) -> DbResult<Option<R>> {
        Ok(self.run(tx, vec![query.into()]).await?.pop())
    }

    async fn run<R: FromRow>(
        &self,
        tx: &mut impl UserTransaction,
        commands: Vec<Command>,
    ) -> DbResult<Vec<R>> {
        Ok(OutboxTables(self.database.clone()).run_on(tx, commands).await?.into_rows())
    }
}

fn hidden(what: &str) -> DbError {
    DbError::new(
        DbErrorKind::Other,
        format!("row-level security hides the {what} from this transaction: set its tenant to the event's"),
    )
}
