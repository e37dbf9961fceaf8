//! Which keys this process has lately tried to claim, so that it can guess that a call is a retry.
//!
//! This saves work and guarantees nothing: a wrong guess, either way, costs a round trip.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::store::RecordKey;

/// A slot for each value of an id's first two bytes, which holds the next four. It takes 256 KiB.
pub(super) struct RecentKeys(Box<[AtomicU32]>);

impl RecentKeys {
    pub fn new() -> Self {
        Self((0..=u16::MAX).map(|_| AtomicU32::new(0)).collect())
    }

    /// Notes `key`, and says whether it was there already.
    pub fn note(&self, key: &RecordKey) -> bool {
        let [high, low, ref rest @ ..] = *key.id();
        let tag = u32::from_be_bytes(std::array::from_fn(|index| rest[index]));
        self.0[usize::from(u16::from_be_bytes([high, low]))].swap(tag, Relaxed) == tag
    }
}
