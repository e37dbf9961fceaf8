//! Where the records of reserve and best-effort methods live.
//!
//! The runtime's database is the default. A reserve method whose handler takes a plain
//! [`&Reservation`](crate::Reservation) can use any [`Store`] instead.

#[cfg(feature = "encryption")]
pub(crate) mod encrypted;
#[cfg(any(feature = "admin", feature = "redis"))]
mod erased;
mod error;
#[cfg(all(feature = "encryption", any(feature = "admin", feature = "redis")))]
pub(crate) mod key_counts;
mod memory;
mod record;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::sync::Arc;

use async_trait::async_trait;
pub use bytes::Bytes;

#[cfg(any(feature = "admin", feature = "redis"))]
pub use self::erased::Erased;
pub use self::error::{StoreError, StoreErrorKind};
#[cfg(all(feature = "encryption", any(feature = "admin", feature = "redis")))]
pub use self::key_counts::{KeyCount, Rekeyed};
pub use self::memory::MemoryStore;
pub(crate) use self::record::Claimed;
pub use self::record::{Claim, Owner, Record, State};
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
pub use crate::format::RecordKey;

/// Keeps one [`Record`] for each key, and changes it only for its owner.
///
/// A store makes no decisions: it compares no fingerprints and reads no outcomes. It must make each
/// operation atomic, time everything by one clock that all replicas share, and treat a record past
/// its expiry as absent. An operation's future may be dropped at any point.
///
/// The four writes after `reserve` apply only while the record is [`State::Reserved`] by the
/// claim's owner, whether or not the lease has lapsed, and return whether they applied.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reserves the key, and returns `None`, in two cases:
    ///
    /// - It has no record. The new one takes the claim's fingerprint.
    /// - Its record [is vacant](State::is_vacant) and was last owned by `replacing`. That record
    ///   keeps its fingerprint and its age.
    ///
    /// The lease then ends `claim.lease()` from now, and the record expires `claim.ttl()` after
    /// that. In any other case nothing changes, and the record in the way is returned. A store
    /// that resends a request may also return `None` for a record that this owner has reserved already.
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError>;

    /// Starts the lease anew, and moves the expiry with it.
    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Makes the record [`State::Completed`], to expire `claim.ttl()` from now.
    ///
    /// It is repeated when its answer is lost, so it also returns `true` for a record that this
    /// owner has completed already.
    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError>;

    /// Makes the record [`State::Released`], to expire `claim.ttl()` from now.
    async fn release(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Deletes the record.
    async fn free(&self, claim: &Claim) -> Result<bool, StoreError>;

    /// Reads a record.
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError>;

    /// Deletes a record, whoever owns it, and returns whether there was one.
    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError>;

    /// Deletes expired records, and returns how many. A store that drops them itself need not.
    async fn sweep(&self) -> Result<u64, StoreError> {
        Ok(0)
    }

    /// The largest outcome that [`complete`](Self::complete) can take. A larger reply is sent to its
    /// caller and recorded as not stored, so that the handler does not run again.
    fn max_outcome_bytes(&self) -> usize {
        usize::MAX
    }
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn reserve(&self, claim: &Claim, replacing: Option<Owner>) -> Result<Option<Record>, StoreError> {
        S::reserve(self, claim, replacing).await
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, StoreError> {
        S::renew(self, claim).await
    }

    async fn complete(&self, claim: &Claim, outcome: Bytes) -> Result<bool, StoreError> {
        S::complete(self, claim, outcome).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool, StoreError> {
        S::release(self, claim).await
    }

    async fn free(&self, claim: &Claim) -> Result<bool, StoreError> {
        S::free(self, claim).await
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Record>, StoreError> {
        S::get(self, key).await
    }

    async fn forget(&self, key: &RecordKey) -> Result<bool, StoreError> {
        S::forget(self, key).await
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        S::sweep(self).await
    }

    fn max_outcome_bytes(&self) -> usize {
        S::max_outcome_bytes(self)
    }
}
