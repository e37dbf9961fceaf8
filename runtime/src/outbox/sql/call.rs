//! A call as the outbox's table holds it.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::base::MAX_DURATION;
use crate::db::row;
use crate::format::cipher::{Cipher, Undecryptable};
use crate::format::{RecoveryId, Time, hash_parts};

pub(crate) type CallId = [u8; 16];

/// Names one lease, of one or more calls.
pub(crate) type Owner = [u8; 16];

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
    /// The record of the keyed call that sent it.
    pub sent_by: Option<[u8; 32]>,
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

row! {
    /// A call's columns, less its payload, which may be 4 MiB. The migrations say what each holds.
    pub(crate) struct CallRow {
        id: CallId,
        destination: String,
        method: String,
        tenant: String,
        order_key: String,
        metadata_key: String,
        traceparent: String,
        tracestate: String,
        encoding: i64,
        timeout_ms: Duration,
        ttl_ms: Duration,
        recovery_id: Option<RecoveryId>,
        sent_by: Option<[u8; 32]>,
        undo_order: i64,
        state: String,
        last_error: String,
        attempts: u32,
        crashes: u32,
        created_at: Time,
        due_at: Option<Time>,
        eligible_at: Time,
        first_effect_at: Option<Time>,
        lease_owner: Option<Owner>,
        lease_until: Time,
    }
}

/// A row. Times are relative to the moment it was read.
#[derive(Clone, Default)]
pub(crate) struct StoredCall {
    pub content: Content,
    /// The table's state, or `stranded` for a dormant compensation that names no call.
    pub state: String,
    pub last_error: String,
    pub attempts: u32,
    /// How many of its leases in a row have ended with no result.
    pub crashes: u32,
    #[cfg(feature = "admin")]
    pub created_at: Time,
    pub age: Duration,
    pub due_in: Option<Duration>,
    pub eligible_for: Duration,
    /// The time since the first attempt that may have had an effect.
    pub since_first_effect: Option<Duration>,
    /// Why its payload is left out, if that was read and could not be decrypted.
    pub undecryptable: Option<Undecryptable>,
}

impl StoredCall {
    /// `now` is when the row was read.
    pub fn new((row, payload, now): (CallRow, Option<Bytes>, Time), cipher: &Cipher) -> Self {
        let lease_until = row.lease_owner.map(|_| row.lease_until);
        let is_stranded = row.state == "dormant" && row.recovery_id.is_none();
        let payload = payload
            .map(|stored| cipher.decrypt_raw(row.encoding, ("outbox.payload", &[&row.id]), stored))
            .transpose();
        Self {
            undecryptable: payload.as_ref().err().copied(),
            content: Content {
                id: row.id,
                destination: row.destination,
                method: row.method,
                tenant: row.tenant,
                order_key: row.order_key,
                metadata_key: row.metadata_key,
                traceparent: row.traceparent,
                tracestate: row.tracestate,
                payload: payload.ok().flatten().unwrap_or_default(),
                timeout: row.timeout_ms.min(MAX_DURATION),
                ttl: row.ttl_ms.min(MAX_DURATION),
                step_of: row.recovery_id,
                sent_by: row.sent_by,
                undo_order: row.undo_order,
            },
            state: if is_stranded { "stranded".to_owned() } else { row.state },
            last_error: cipher.decrypt_text(("outbox.last_error", &[&row.id]), row.last_error),
            attempts: row.attempts,
            crashes: row.crashes,
            #[cfg(feature = "admin")]
            created_at: row.created_at,
            age: now.since(row.created_at),
            due_in: lease_until.or(row.due_at).map(|at| at.since(now)),
            eligible_for: now.since(row.eligible_at),
            since_first_effect: row.first_effect_at.map(|at| now.since(at)),
        }
    }
}

/// A call that a relay has taken. This attempt is not yet counted in it, or taken to have had an effect.
pub(crate) struct Leased {
    pub call: StoredCall,
    pub owner: Owner,
    /// Its place in the queue.
    pub due_at: Time,
    /// No later than the moment that the row's times are relative to.
    pub read_at: Instant,
    /// No later than the end of the lease.
    pub lease_ends: Instant,
}
