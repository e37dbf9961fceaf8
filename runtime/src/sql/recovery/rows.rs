//! A call as the tables hold it: its record, and its row in recovery's table.

use std::{ops::Add, time::Duration};

use bytes::Bytes;

use crate::sql::{Capabilities, Column, Fields, RecoveryId, Value};
use crate::store::Owner;

/// A moment by the database's clock, in Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub i64);

impl Time {
    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    pub(super) fn read(row: &mut Fields) -> Self {
        Self(row.int().unwrap_or_default())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// What a handler needs to run again without its caller. An empty value stands for none.
#[derive(Clone, Default)]
pub(crate) struct Saved {
    pub request: Bytes,
    /// What the runtime's `save_context` gave.
    pub context: Bytes,
    pub traceparent: String,
    pub tracestate: String,
}

/// What a call's row starts with.
pub(crate) struct NewCall {
    pub id: RecoveryId,
    pub saved: Saved,
    /// How long after its lease ends it first falls due.
    pub resume_after: Duration,
    pub park_after: Duration,
    pub retention: Duration,
}

impl NewCall {
    pub fn new(saved: Saved, [resume_after, park_after, retention]: [Duration; 3]) -> Self {
        Self { id: uuid::Uuid::now_v7().into_bytes(), saved, resume_after, park_after, retention }
    }
}

/// A row of `onceward_records`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct RecordRow {
    pub state: RecordState,
    pub owner: Owner,
    pub created_at: Time,
    pub lease_until: Time,
    pub expires_at: Time,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum RecordState {
    Reserved,
    Released,
    Completed(Bytes),
    /// Or a state that this release does not know.
    Spent,
}

impl RecordRow {
    pub(super) const SELECT: &str =
        "SELECT state, outcome, owner, created_at, lease_until, expires_at, {now}";
    pub(super) const COLUMNS: &[Column] = {
        use Column::{Blob, Int, Text};
        &[Text, Blob, Blob, Int, Int, Int, Int]
    };

    /// Whether an attempt has it, under a lease that has not lapsed.
    pub fn is_held(&self, now: Time) -> bool {
        self.state == RecordState::Reserved && self.lease_until > now
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state, RecordState::Reserved | RecordState::Released)
    }

    /// Leaves the last column, the time, unread.
    pub(super) fn read(row: &mut Fields) -> Self {
        let state = match (row.text().as_str(), row.blob()) {
            ("reserved", None) => RecordState::Reserved,
            ("released", None) => RecordState::Released,
            ("completed", Some(outcome)) => RecordState::Completed(outcome),
            _ => RecordState::Spent,
        };
        Self {
            state,
            owner: Owner::from_bytes(row.id().unwrap_or_default()),
            created_at: Time::read(row),
            lease_until: Time::read(row),
            expires_at: Time::read(row),
        }
    }

    pub(super) fn values(&self, id: &[u8]) -> [(&'static str, Value); 6] {
        let (state, outcome) = match &self.state {
            RecordState::Reserved => ("reserved", Bytes::new()),
            RecordState::Released => ("released", Bytes::new()),
            RecordState::Completed(outcome) => ("completed", outcome.clone()),
            RecordState::Spent => ("spent", Bytes::new()),
        };
        [
            ("id", Value::blob(id)),
            ("state", Value::text(state)),
            ("outcome", Value::Blob(outcome)),
            ("owner", Value::blob(self.owner.as_bytes())),
            ("lease", Value::Int(self.lease_until.0)),
            ("expires", Value::Int(self.expires_at.0)),
        ]
    }
}

/// A row of `onceward_recovery`, without what is [`Saved`]. The table's SQL says what each column means.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct RecoveryRow {
    pub id: RecoveryId,
    pub record_id: [u8; 32],
    pub created_at: Time,
    pub tenant: String,
    pub method: String,
    pub key: Bytes,
    pub state: RecoveryState,
    pub changed_at: Time,
    pub due_at: Option<Time>,
    pub attempts: u32,
    pub counted_from: u32,
    pub resumes: u32,
    pub park_at: Time,
    pub park_after: Duration,
    pub retention: Duration,
    pub last_error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecoveryState {
    /// It is running, or will be resumed.
    Pending,
    Parked,
    Compensating,
    Compensated,
    /// Its record has gone, or was ended with an error, behind recovery's back.
    Orphaned,
}

impl RecoveryState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Parked => "parked",
            Self::Compensating => "compensating",
            Self::Compensated => "compensated",
            Self::Orphaned => "orphaned",
        }
    }

    /// One that this release does not know reads as orphaned, which is never run or changed.
    fn parse(name: &str) -> Self {
        let known = [Self::Pending, Self::Parked, Self::Compensating, Self::Compensated];
        known.into_iter().find(|state| state.as_str() == name).unwrap_or(Self::Orphaned)
    }
}

impl RecoveryRow {
    pub(super) const SELECT: &str = "SELECT id, record_id, created_at, tenant, method, idempotency_key, state, changed_at, \
        due_at, attempts, counted_from, resumes, park_at, park_after_ms, retention_ms, last_error, {now}";

    /// Follows [`SELECT`](Self::SELECT), to read what is saved too.
    pub(super) const AND_SAVED: &str = ", request, context, traceparent, tracestate";

    #[rustfmt::skip]
    pub(super) const COLUMNS_AND_SAVED: &[Column] = {
        use Column::{Blob, Int, Text};
        &[Blob, Blob, Int, Text, Text, Blob, Text, Int, Int, Int, Int, Int, Int, Int, Int, Text, Int, Blob, Blob, Text, Text]
    };
    pub(super) const COLUMNS: &[Column] = Self::COLUMNS_AND_SAVED.split_at(17).0;

    /// The row, the time at which it was read, and what is saved if that was selected and is not erased.
    pub(super) fn read(row: crate::sql::Row) -> (Self, Time, Option<Saved>) {
        let row = &mut Fields::of(row);
        let call = Self {
            id: row.id().unwrap_or_default(),
            record_id: row.id().unwrap_or_default(),
            created_at: Time::read(row),
            tenant: row.text(),
            method: row.text(),
            key: row.blob().unwrap_or_default(),
            state: RecoveryState::parse(&row.text()),
            changed_at: Time::read(row),
            due_at: row.int().map(Time),
            attempts: row.count(),
            counted_from: row.count(),
            resumes: row.count(),
            park_at: Time::read(row),
            park_after: row.duration().unwrap_or_default(),
            retention: row.duration().unwrap_or_default(),
            last_error: row.text(),
        };
        let now = Time::read(row);
        let saved = row.blob().map(|request| Saved {
            request,
            context: row.blob().unwrap_or_default(),
            traceparent: row.text(),
            tracestate: row.text(),
        });
        (call, now, saved)
    }

    pub(super) fn values(&self, capabilities: &Capabilities) -> [(&'static str, Value); 10] {
        [
            ("call", Value::blob(&self.id)),
            ("state", Value::text(self.state.as_str())),
            ("changed", Value::Int(self.changed_at.0)),
            ("queue", Value::text(if self.state == RecoveryState::Pending { &self.method } else { "" })),
            ("due", Value::Int(self.due_at.map_or(-1, |at| at.0))),
            ("attempts", Value::Int(self.attempts.into())),
            ("counted", Value::Int(self.counted_from.into())),
            ("resumes", Value::Int(self.resumes.into())),
            ("park", Value::Int(self.park_at.0)),
            ("error", capabilities.error_text(&self.last_error)),
        ]
    }
}
