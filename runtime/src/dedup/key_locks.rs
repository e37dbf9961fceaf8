//! A lock for each key within this process, so that of many duplicates only the first holds a connection.
//!
//! This saves work and guarantees nothing: the store alone decides who runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use crate::{
    base::{Refusal, lock},
    exec::Permit,
    store::{Claim, Record, State},
};

/// A record's id, and a fingerprint if different requests should not wait for each other.
pub(super) type QueueKey = ([u8; 32], Bytes);

#[derive(Default)]
pub(crate) struct KeyLocks(Mutex<HashMap<QueueKey, Queue>>);

#[derive(Default)]
struct Queue {
    mutex: Arc<tokio::sync::Mutex<Option<SharedRecord>>>,
    /// How many calls have ever joined, and how many of them are still here.
    arrivals: u64,
    present: usize,
}

/// A completed record, good for the calls that had arrived when it was shared. Later ones ask the
/// store, or a stream of duplicates could keep a record alive past its expiry.
struct SharedRecord {
    record: Record,
    arrivals: u64,
}

impl KeyLocks {
    pub(super) async fn lock(&self, key: QueueKey, permit: &Permit) -> Result<KeyLock<'_>, Refusal> {
        let (mutex, number, is_duplicate) = {
            let mut queues = lock(&self.0);
            let queue = queues.entry(key.clone()).or_default();
            queue.arrivals += 1;
            queue.present += 1;
            (queue.mutex.clone(), queue.arrivals, queue.present > 1)
        };
        let place = Place { locks: self, key, number };
        if is_duplicate {
            permit.may_wait_as_duplicate()?;
        }
        Ok(KeyLock { mutex: mutex.lock_owned().await, place })
    }
}

pub(super) struct KeyLock<'a> {
    mutex: OwnedMutexGuard<Option<SharedRecord>>,
    place: Place<'a>,
}

impl KeyLock<'_> {
    /// The completed record that a call ahead of this one left.
    pub(super) fn shared_record(&self) -> Option<Record> {
        let shared = self.mutex.as_ref().filter(|shared| self.place.number <= shared.arrivals)?;
        Some(shared.record.clone())
    }

    /// Leaves a completed record to the calls now waiting, which then need not ask the store.
    pub(super) fn share_if_completed(&mut self, record: &Record) {
        if matches!(record.state, State::Completed { .. }) {
            let arrivals = lock(&self.place.locks.0)[&self.place.key].arrivals;
            *self.mutex = Some(SharedRecord { record: record.clone(), arrivals });
        }
    }

    /// The same for the record that `claim` has just completed.
    pub(super) fn share_outcome(&mut self, claim: &Claim, outcome: Bytes) {
        let (state, fingerprint) = (State::Completed { outcome }, claim.fingerprint().clone());
        self.share_if_completed(&Record::new(state, fingerprint, claim.owner(), Duration::ZERO, claim.ttl()));
    }
}

/// A call's place in a queue. The last one to leave removes the queue.
struct Place<'a> {
    locks: &'a KeyLocks,
    key: QueueKey,
    number: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = lock(&self.locks.0);
        let Some(queue) = queues.get_mut(&self.key) else { return };
        queue.present -= 1;
        if queue.present == 0 {
            queues.remove(&self.key);
        }
    }
}
