//! A lock for each key within this process, so that of many duplicates only the first holds a connection.
//!
//! This saves work and guarantees nothing: the store alone decides who runs.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use crate::base::Refusal;
use crate::exec::Permit;
use crate::exec::keyed_mutex::{Entry, KeyedMutex};
use crate::store::{Claim, Record, State};

/// A record's id, and a fingerprint if different requests should not wait for each other.
type Key = ([u8; 32], Bytes);

/// A completed record, and how many calls had arrived when it was shared. Later ones ask the store, or a
/// stream of duplicates could keep a record alive past its expiry.
type SharedRecord = Option<(Record, u64)>;

#[derive(Default)]
pub(crate) struct KeyLocks {
    mutexes: KeyedMutex<Key, SharedRecord>,
    arrivals: AtomicU64,
}

pub(crate) struct KeyLock<'a> {
    shared: OwnedMutexGuard<SharedRecord>,
    _entry: Entry<'a, Key, SharedRecord>,
    arrivals: &'a AtomicU64,
    /// How many calls had arrived before this one.
    position: u64,
}

impl KeyLocks {
    /// Calls `on_wait` if another call has the key, or is waiting for it.
    pub async fn lock(
        &self,
        key: Key,
        permit: &Permit,
        on_wait: impl FnOnce(),
    ) -> Result<KeyLock<'_>, Refusal> {
        let (position, entry) = (self.arrivals.fetch_add(1, SeqCst), self.mutexes.entry(key));
        if entry.is_contended {
            permit.may_wait_as_duplicate()?;
            on_wait();
        }
        let shared = entry.lock().await;
        Ok(KeyLock { shared, _entry: entry, arrivals: &self.arrivals, position })
    }
}

impl KeyLock<'_> {
    /// The completed record that a call ahead of this one left.
    pub fn shared_record(&self) -> Option<Record> {
        self.shared
            .as_ref()
            .filter(|(_, arrivals)| self.position < *arrivals)
            .map(|(record, _)| record.clone())
    }

    /// Leaves a completed record to the calls now waiting, which then need not ask the store.
    pub fn share_if_completed(&mut self, record: &Record) {
        if matches!(record.state, State::Completed { .. }) {
            *self.shared = Some((record.clone(), self.arrivals.load(SeqCst)));
        }
    }

    /// The same for the record that `claim` has just completed.
    pub fn share_outcome(&mut self, claim: &Claim, outcome: Bytes) {
        let (state, fingerprint) = (State::Completed { outcome }, claim.fingerprint().clone());
        self.share_if_completed(&Record::new(state, fingerprint, claim.owner(), Duration::ZERO, claim.ttl()));
    }
}
