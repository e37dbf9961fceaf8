//! The table of events: a row for each that has been signalled or waited for. The [machine](crate::reserve::machine) says what its
//! states mean.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use crate::base::DbResult;
use crate::db::query::Columns;
use crate::db::schema::row_security::{TRIAL_TENANT, hidden};
use crate::db::shard::{self, Wanted};
use crate::db::{Begin, Command, Database, IDLE_LIMIT, OWN_LIMIT, Purpose, Query, Shard, Sql, query, row};
use crate::exec::within;
use crate::format::{RecoveryId, Time, hash_parts};
use crate::outbox::sql::BATCH;
use crate::reserve::machine::{EventState, StoredEvent, WaitId};
use crate::store::StoreError;

const STATES: [(EventState, &str); 5] = [
    (EventState::New, "new"),
    (EventState::Open, "open"),
    (EventState::Signalled, "signalled"),
    (EventState::Read, "read"),
    (EventState::Closed, "closed"),
];

/// What names an event.
pub(crate) struct EventName<'a> {
    pub tenant: &'a str,
    pub name: &'a str,
    pub key: &'a str,
}

impl EventName<'_> {
    pub fn id(&self) -> WaitId {
        hash_parts("onceward.event.v2", &[self.tenant, self.name, self.key].map(str::as_bytes))
    }
}

row! {
    /// The migrations say what each column holds.
    pub(crate) struct EventRow { state: String, waiter: Option<RecoveryId>, kind: u32, }
}

impl EventRow {
    /// A state of a later release's reads as closed, which stores and gives nothing.
    pub fn event(&self) -> StoredEvent {
        let state = STATES
            .iter()
            .find(|(_, name)| *name == self.state)
            .map_or(EventState::Closed, |(state, _)| *state);
        StoredEvent { state, waiter: self.waiter }
    }
}

/// A locked event's row, its signal's value if that was asked for, and the time.
pub(crate) type LockedEvent = (EventRow, Bytes, Time);

/// Locks an event's row, which it makes if there is none. The second command gives a [`LockedEvent`].
///
/// The write comes first because it cannot miss a row, whatever the isolation level. It waits for a rival that is making the row, and
/// fails or sees the latest commit where a read would see an old snapshot.
pub(crate) fn lock(sql: &Sql, event: &EventName<'_>, with_value: bool) -> Vec<Command> {
    let write: Query = query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_events (id, tenant, name, event_key, state, kind, changed_at, keep_until) \
            VALUES ({id}, {tenant}, {name}, {key}, 'new', 0, {now}, {now}) ON CONFLICT (id/*citus , tenant*/) DO UPDATE SET kind = onceward_events.kind",
        Mysql => "INSERT INTO onceward_events (id, tenant, name, event_key, state, kind, changed_at, keep_until) \
            VALUES ({id}, {tenant}, {name}, {key}, 'new', 0, {now}, {now}) ON DUPLICATE KEY UPDATE kind = kind",
    }, id = event.id(), tenant = event.tenant, name = event.name, key = event.key };
    let read: Query<LockedEvent> = query! { sql,
        "SELECT {columns}, CASE WHEN {with_value} = 1 THEN payload END, {now} FROM {schema}onceward_events \
         WHERE id = {id} AND tenant = {tenant} FOR UPDATE",
        columns = EventRow::COLUMNS, with_value = with_value, id = event.id(), tenant = event.tenant,
    };
    vec![write.into(), read.into()]
}

/// What is written with an event's new state.
pub(crate) struct Change {
    pub event: StoredEvent,
    /// The kind of value that it is signalled with, or waited for with.
    pub kind: u32,
    /// Only a signal that is unread keeps its value.
    pub value: Option<Bytes>,
    pub by: Party,
    pub keep_until: Time,
}

/// Who changes an event, by the id of their call's record. An erasure finds a label's unread signals by those.
#[derive(Clone, Copy)]
pub(crate) enum Party {
    Sender(Option<[u8; 32]>),
    Waiter([u8; 32]),
}

/// For a row that is locked.
pub(crate) fn save(
    database: &Database,
    name: &EventName<'_>,
    Change { event, kind, value, by, keep_until }: Change,
) -> Query {
    let (party, record_id) = match by {
        Party::Sender(id) => (Columns("sent_by"), id),
        Party::Waiter(id) => (Columns("waited_by"), Some(id)),
    };
    let value = value.map(|value| database.options.cipher.encrypt(("events.payload", &[&name.id()]), &value));
    query! { database.sql,
        "UPDATE {schema}onceward_events SET state = {state}, waiter = {waiter}, kind = {kind}, payload = {value}, changed_at = {now}, \
         keep_until = {keep_until}, {party} = {record_id} WHERE id = {id} AND tenant = {tenant}",
        id = name.id(), tenant = name.tenant, state = STATES[event.state as usize].1, waiter = event.waiter, kind = kind, value = value,
        keep_until = keep_until, party = party, record_id = record_id,
    }
}

/// Deletes the events that have expired, but none that a call has yet to come back for, however long it has been parked.
pub(crate) async fn sweep(database: &Arc<Database>) -> DbResult<u64> {
    sweep_where(database, &Query::plain("1 = 1")).await
}

/// The same, for those that meet `condition`.
pub(crate) async fn sweep_where(database: &Arc<Database>, condition: &Query) -> DbResult<u64> {
    let is_expired = |shard: &Shard| -> Query {
        query! { database.sql,
            "keep_until <= {now} AND {condition}{shard} AND (SELECT 1 FROM {schema}onceward_recovery v \
             WHERE v.id = e.waiter AND v.wait_id = e.id /*citus AND v.tenant = e.tenant*/{shard}) IS NULL",
            condition = *condition, shard = *shard,
        }
    };
    let tenants = |shard: &Shard| {
        query! { database.sql,
            "SELECT tenant::text FROM {schema}onceward_events e WHERE {is_expired} LIMIT {limit}", is_expired = is_expired(shard), limit = BATCH,
        }
    };
    let (expired, mut total) = (Wanted { table: "onceward_events", condition: "keep_until <= now" }, 0);
    loop {
        let shards = database
            .shards_with(&Begin::background(Purpose::Poll, "sweep"), (expired, BATCH), tenants)
            .await?;
        let sweep = |(shard, _)| sweep_shard(database, is_expired(&shard), shard);
        let deleted: u64 = shard::for_each(shards, sweep).await?.into_iter().sum();
        total += deleted;
        // A round on Citus is for the tenants of one batch, and there may be others.
        if deleted == 0 || !database.sql.is_distributed() {
            return Ok(total);
        }
    }
}

async fn sweep_shard(database: &Arc<Database>, is_expired: Query, shard: Shard) -> DbResult<u64> {
    let (mut from, mut total) = (Time(0), 0);
    loop {
        let find: Query<(WaitId, Time)> = query! { database.sql,
            "SELECT id, keep_until FROM {schema}onceward_events e WHERE keep_until >= {from} AND {is_expired} \
             ORDER BY keep_until LIMIT {limit} FOR UPDATE SKIP LOCKED",
            from = from, is_expired = is_expired, limit = BATCH,
        };
        let delete_batch = async {
            let mut session =
                database.session(Begin::background(Purpose::Relay, "sweep").idle_at_most(IDLE_LIMIT)).await?;
            let (ids, times): (Vec<_>, Vec<_>) = session.fetch(find).await?.into_iter().unzip();
            session.queue_all((!ids.is_empty()).then(|| delete(&database.sql, &ids, &shard).into()));
            session.commit().await.map(|_| times)
        };
        let started = tokio::time::Instant::now();
        let times = within(OWN_LIMIT, delete_batch).await?;
        total += times.len() as u64;
        let Some(last) = times.last().filter(|_| times.len() == BATCH) else { return Ok(total) };
        from = *last;
        // That leaves four fifths of the database's time to calls.
        tokio::time::sleep((started.elapsed() * 4).min(Duration::from_secs(1))).await;
    }
}

fn delete(sql: &Sql, ids: &[WaitId], shard: &Shard) -> Query {
    query! { sql, {
        Postgres | Sqlite => "DELETE FROM {schema}onceward_events WHERE id IN ({ids}){shard}",
        Mysql => "DELETE onceward_events FROM onceward_events FORCE INDEX (PRIMARY) WHERE id IN ({ids})",
    }, ids = ids, shard = *shard }
}

/// Fails if row-level security would hide tenants' events from work of this `purpose`.
pub(super) async fn check_row_security(database: &Arc<Database>, purpose: Purpose) -> Result<(), StoreError> {
    if !database.has_row_security("onceward_events").await? {
        return Ok(());
    }
    let id = hash_parts("onceward.trial", &[uuid::Uuid::new_v4().as_bytes()]);
    let insert = query! { database.sql,
        "INSERT INTO {schema}onceward_events (id, tenant, name, event_key, state, kind, changed_at, keep_until) \
         VALUES ({id}, {tenant}, '', '', 'new', 0, 0, 0)",
        id = id, tenant = TRIAL_TENANT,
    };
    let delete = delete(&database.sql, &[id], &Shard::of(&database.sql, [TRIAL_TENANT]));
    if database.reaches_tenants(purpose, vec![insert], vec![delete]).await? {
        return Ok(());
    }
    let policy = database.policy("relay", "onceward_events");
    Err(hidden(format!(
        "row-level security hides tenants' events from recovery. Let it through with {policy}"
    )))
}
