//! Duplicates within one process queue here, so that only the first of them holds a connection.
//!
//! This saves work and guarantees nothing: the store alone decides who runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use crate::{base::Refusal, exec::Permit, store::Record};

/// A record's id, and a fingerprint if different requests should not wait for each other.
pub(super) type QueueKey = ([u8; 32], Bytes);

#[derive(Default)]
pub(crate) struct KeyLocks(Mutex<HashMap<QueueKey, Queue>>);

#[derive(Default)]
struct Queue {
    head: Arc<tokio::sync::Mutex<Option<Shared>>>,
    arrivals: u64,
    present: usize,
}

/// A completed record, good for the calls that had arrived when it was shared. Later ones ask the
/// store, or a stream of duplicates could keep a record alive past its expiry.
struct Shared {
    record: Record,
    arrivals: u64,
}

impl KeyLocks {
    pub(super) async fn take(&self, key: QueueKey, permit: &Permit) -> Result<Turn<'_>, Refusal> {
        let (head, number, is_duplicate) = {
            let mut queues = self.queues();
            let queue = queues.entry(key.clone()).or_default();
            queue.arrivals += 1;
            queue.present += 1;
            (queue.head.clone(), queue.arrivals, queue.present > 1)
        };
        let place = Place { turns: self, key, number };
        if is_duplicate {
            permit.may_wait_as_duplicate()?;
        }
        Ok(Turn { head: head.lock_owned().await, place })
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<QueueKey, Queue>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Turn<'a> {
    head: OwnedMutexGuard<Option<Shared>>,
    place: Place<'a>,
}

impl Turn<'_> {
    /// The completed record that a call ahead of this one left.
    pub(super) fn inherited(&self) -> Option<Record> {
        let shared = self.head.as_ref().filter(|shared| self.place.number <= shared.arrivals)?;
        Some(shared.record.clone())
    }

    /// Leaves a completed record to the calls now waiting.
    pub(super) fn share(&mut self, record: &Record) {
        let arrivals = self.place.turns.queues()[&self.place.key].arrivals;
        *self.head = Some(Shared { record: record.clone(), arrivals });
    }
}

struct Place<'a> {
    turns: &'a KeyLocks,
    key: QueueKey,
    number: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = self.turns.queues();
        let Some(queue) = queues.get_mut(&self.key) else { return };
        queue.present -= 1;
        if queue.present == 0 {
            queues.remove(&self.key);
        }
    }
}
