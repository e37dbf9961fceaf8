//! A call as the outbox's table holds it.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::base::MAX_DURATION;
use crate::sql::{Column, Row, Value};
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
}

impl Content {
    /// The id of its order key's row, if it is ordered.
    pub fn order_id(&self) -> Option<[u8; 32]> {
        let parts = [self.tenant.as_bytes(), self.order_key.as_bytes()];
        (!self.order_key.is_empty()).then(|| hash_parts("onceward.order.v1", &parts))
    }
}

/// A row. Times are relative to the moment it was read.
#[derive(Clone)]
pub(crate) struct StoredCall {
    pub content: Content,
    pub state: String,
    pub last_error: String,
    pub attempts: u32,
    pub due_in: Option<Duration>,
    pub eligible_for: Duration,
    /// The time since the first attempt that may have had an effect.
    pub since_first_effect: Option<Duration>,
}

impl StoredCall {
    pub(super) const SELECT: &str = "SELECT id, payload, destination, method, tenant, order_key, metadata_key, \
                                     traceparent, tracestate, state, last_error, timeout_ms, ttl_ms, attempts, \
                                     due_at - {now}, {now} - eligible_at, {now} - first_effect_at";

    pub(super) const COLUMNS: &[Column] = {
        use Column::{Blob, Int, Text};
        &[Blob, Blob, Text, Text, Text, Text, Text, Text, Text, Text, Text, Int, Int, Int, Int, Int, Int]
    };

    /// Reads a row of [`SELECT`](Self::SELECT).
    pub(super) fn read(row: Row) -> Self {
        let mut row = row.into_iter();
        let mut next = || row.next().flatten();
        let [id, payload] =
            [(); 2].map(|()| if let Some(Value::Blob(bytes)) = next() { bytes } else { Bytes::new() });
        let texts = [(); 9].map(|()| if let Some(Value::Text(text)) = next() { text } else { String::new() });
        let [
            destination,
            method,
            tenant,
            order_key,
            metadata_key,
            traceparent,
            tracestate,
            state,
            last_error,
        ] = texts;
        let numbers = [(); 6].map(|()| {
            if let Some(Value::Int(number)) = next() { Some(number.max(0).unsigned_abs()) } else { None }
        });
        let [timeout, ttl, _, due_in, eligible_for, since_first_effect] =
            numbers.map(|it| it.map(Duration::from_millis));
        let content = Content {
            id: id.as_ref().try_into().unwrap_or_default(),
            destination,
            method,
            tenant,
            order_key,
            metadata_key,
            traceparent,
            tracestate,
            payload,
            timeout: timeout.unwrap_or_default().min(MAX_DURATION),
            ttl: ttl.unwrap_or_default().min(MAX_DURATION),
        };
        let attempts = numbers[2].unwrap_or(0).try_into().unwrap_or(u32::MAX);
        Self {
            content,
            state,
            last_error,
            attempts,
            due_in,
            eligible_for: eligible_for.unwrap_or_default(),
            since_first_effect,
        }
    }
}

/// A call that a relay has taken. The row is as it was just before, so this attempt is not yet in it.
pub(crate) struct Leased {
    pub call: StoredCall,
    pub owner: [u8; 16],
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
