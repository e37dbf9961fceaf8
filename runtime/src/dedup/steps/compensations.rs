//! Where the compensations that an attempt's steps add are to go.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};

use crate::sql::{RecoveryId, outbox::Content};

pub(crate) enum Compensations {
    /// Nowhere: the method has no `recovery`.
    Refused,
    /// To the outbox, dormant. Each takes the next number, by which they are later sent in reverse.
    Stored { call: RecoveryId, last_order: AtomicI64 },
    /// To a list, as their steps commit: in a user's test, and in a dry run, whose steps never do.
    InMemory(Arc<Mutex<Vec<Content>>>),
}

impl Compensations {
    /// Those of a later attempt are newer than all of an earlier one's.
    pub fn stored(call: RecoveryId, attempt: u32) -> Self {
        Self::Stored { call, last_order: (i64::from(attempt) << 31).into() }
    }

    pub fn in_memory() -> Self {
        Self::InMemory(Arc::default())
    }

    pub(super) fn call(&self) -> Option<RecoveryId> {
        if let Self::Stored { call, .. } = self { Some(*call) } else { None }
    }
}
