//! A call as the outbox's table holds it.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::statements::next_attempt_at;
use crate::base::MAX_DURATION;
use crate::sql::{Column, Dialect, Fields, RecoveryId, Row};
use crate::store::hash_parts;

pub(crate) type CallId = [u8; 16];

/// What is fixed when a call is sent. An empty text stands for none.
#[derive(Clone, Default)]
pub(crate) struct Content {
    pub id: CallId,
    pub destination: String,
    pub method: String,
    pub tenant: String,
    pub order_key: String,
    pub metadata_key: String,
    pub traceparent: String,
    pub tracestate: String,
    pub payload: Bytes,
    /// Of one attempt.
    pub timeout: Duration,
    /// How long the receiver remembers the key. Zero if it keeps none.
    pub ttl: Duration,
    /// The recovering call whose step wrote it.
    pub step_of: Option<RecoveryId>,
    /// Above zero for a compensation, which is stored dormant. The highest of a call's is released first.
    pub undo_order: i64,
}

impl Content {
    /// The id of its order key's row, if it is ordered.
    pub fn order_id(&self) -> Option<[u8; 32]> {
        let parts = [self.tenant.as_bytes(), self.order_key.as_bytes()];
        (!self.order_key.is_empty()).then(|| hash_parts("onceward.order.v1", &parts))
    }
}

/// Whether calls are read with their payloads, each of which may be 4 MiB.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Payloads {
    #[default]
    Load,
    Skip,
}

/// A row. Times are relative to the moment it was read.
#[derive(Clone, Default)]
pub(crate) struct StoredCall {
    pub content: Content,
    /// The table's state, or `stranded` for a dormant compensation that names no call.
    pub state: String,
    pub last_error: String,
    pub attempts: u32,
    pub age: Duration,
    pub due_in: Option<Duration>,
    pub eligible_for: Duration,
    /// The time since the first attempt that may have had an effect.
    pub since_first_effect: Option<Duration>,
    /// Whether a relay has it, under a lease that has not ended.
    pub is_leased: bool,
}

impl StoredCall {
    /// The columns that [`read`](Self::read) takes. `prefix` goes before `attempts` and `first_effect_at`.
    pub(in crate::sql) fn select_list(dialect: &Dialect, prefix: &str, payloads: Payloads) -> String {
        let payload = match payloads {
            Payloads::Load => "payload",
            Payloads::Skip => "NULL",
        };
        format!(
            "id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, {payload}, timeout_ms, \
             ttl_ms, recovery_id, undo_order, state, last_error, {prefix}attempts, {{now}} - created_at, \
             {} - {{now}}, {{now}} - eligible_at, {{now}} - {prefix}first_effect_at, owner",
            next_attempt_at(dialect)
        )
    }

    /// The types of [`select_list`](Self::select_list) and one more number.
    #[rustfmt::skip]
    pub(in crate::sql) const COLUMNS_AND_DUE_AT: &[Column] = {
        use Column::{Blob, Int, Text};
        &[Blob, Text, Text, Text, Text, Text, Text, Text, Blob, Int, Int, Blob, Int, Text, Text, Int, Int, Int, Int, Int, Blob, Int]
    };

    pub(in crate::sql) const COLUMNS: &[Column] = Self::COLUMNS_AND_DUE_AT.split_last().unwrap().1;

    /// Reads a row of [`select_list`](Self::select_list).
    pub(in crate::sql) fn read(row: Row) -> Self {
        let mut row = Fields::of(row);
        let content = Content {
            id: row.id().unwrap_or_default(),
            destination: row.text(),
            method: row.text(),
            tenant: row.text(),
            order_key: row.text(),
            metadata_key: row.text(),
            traceparent: row.text(),
            tracestate: row.text(),
            payload: row.blob().unwrap_or_default(),
            timeout: row.duration().unwrap_or_default().min(MAX_DURATION),
            ttl: row.duration().unwrap_or_default().min(MAX_DURATION),
            step_of: row.id(),
            undo_order: row.int().unwrap_or_default(),
        };
        let mut call = Self {
            content,
            state: row.text(),
            last_error: row.text(),
            attempts: row.count(),
            age: row.duration().unwrap_or_default(),
            due_in: row.duration(),
            eligible_for: row.duration().unwrap_or_default(),
            since_first_effect: row.duration(),
            is_leased: row.blob().is_some(),
        };
        call.is_leased &= call.due_in > Some(Duration::ZERO);
        if call.state == "dormant" && call.content.step_of.is_none() {
            "stranded".clone_into(&mut call.state);
        }
        call
    }
}

/// A place in a destination's queue, which is a `due_at`. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub(crate) i64);

/// A call that a relay has taken. This attempt is not yet counted in it, or taken to have had an effect.
pub(crate) struct Leased {
    pub call: StoredCall,
    pub owner: [u8; 16],
    /// Where it stood in its destination's queue.
    pub position: Position,
    /// No later than the moment that the row's times are relative to.
    pub read_at: Instant,
    /// No later than the start of the lease.
    pub taken_at: Instant,
}

/// A leased call that was not delivered.
pub(crate) struct Postponed {
    pub id: CallId,
    pub owner: [u8; 16],
    /// When to try again. `None` makes it a dead letter.
    pub wait: Option<Duration>,
    pub error: String,
    pub attempts: u32,
    /// Whether this attempt or an earlier one may have had an effect.
    pub may_have_run: bool,
    /// The TTL that the relay went by.
    pub ttl: Duration,
}
