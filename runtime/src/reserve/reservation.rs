//! What a reserve handler holds in place of a transaction.

use std::{any::Any, fmt, marker::PhantomData, sync::Arc};

use uuid::Uuid;

use super::Steps;
use crate::db::NoDatabase;
use crate::format::hash_parts;

/// The right to run a key's handler, held under a lease that is renewed in the background.
///
/// A handler that takes `&Reservation<C>`, where `C` is the runtime's connection type, also has
/// steps. One that takes plain `&Reservation` works on any [`Store`](crate::store::Store).
///
/// The handler runs again after a crash or an error, so whatever it does remotely must be
/// idempotent: make the call in `remote`, or give the remote system [`key_for`](Self::key_for).
///
/// The lease is renewed every third of its length. A reply over 32 KiB that the store is slow to take keeps its lease, and is offered for ten
/// minutes, after which it is recorded as not stored. A call may have 10,000 steps, remotes and waits.
pub struct Reservation<C = NoDatabase> {
    pub(crate) key: Option<Vec<u8>>,
    /// The record's id, or random bytes if there is no record.
    pub(crate) seed: [u8; 32],
    pub(crate) steps: Arc<Steps>,
    /// Whatever its maker wants kept with it: a test's record of its attempts, or the type of an operation's progress.
    pub(crate) extension: Option<Box<dyn Any + Send + Sync>>,
    connection: PhantomData<fn() -> C>,
}

impl<C> Reservation<C> {
    pub(crate) fn new(key: Option<Vec<u8>>, steps: Arc<Steps>) -> Self {
        let seed = steps.claim.as_ref().map_or_else(random_seed, |claim| *claim.key().id());
        Self { key, seed, steps, extension: None, connection: PhantomData }
    }

    /// The protocol is compiled once for all connection types, so a reservation gets its handler's only here.
    pub(crate) fn for_connection<H>(self) -> Reservation<H> {
        let Self { key, seed, steps, extension, .. } = self;
        Reservation { key, seed, steps, extension, connection: PhantomData }
    }

    /// Which attempt at its call this is, from 1, whether a caller made it or recovery. A [`Store`](crate::store::Store) keeps no
    /// count, so there each attempt that takes over from another is 2.
    pub fn attempt(&self) -> u32 {
        self.steps.attempt()
    }

    /// The `version` of the handler that began this call, which the call keeps. It is 1 unless the proto says otherwise.
    ///
    /// When you add, remove or rename a step, raise `version.current`, and take the old path for the calls that are older.
    pub fn version(&self) -> u32 {
        self.steps.version
    }

    /// The caller's idempotency key, if it sent one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// An idempotency key for a remote system, as the text of a UUID.
    ///
    /// It is the same on every attempt, and differs across tenants, methods, keys and labels. With
    /// no key, or under `validate_only`, it is new for each call.
    ///
    /// From here on the call may have had an effect, so a client fault no longer frees its key. A handler with steps should
    /// prefer `remote`, which also stores the answer.
    ///
    /// ```
    /// # use onceward::testing::TestReservation;
    /// let (first, retry) = (TestReservation::new().key("k").build(), TestReservation::new().key("k").build());
    /// assert_eq!(first.key_for("payments"), retry.key_for("payments"));
    /// assert_ne!(first.key_for("payments"), first.key_for("email"));
    /// ```
    pub fn key_for(&self, label: &str) -> String {
        #[cfg(feature = "crash-test")]
        crate::crash_points::at_key_for(label);
        self.steps.note_key(label);
        self.derive_key(label)
    }

    pub(super) fn derive_key(&self, label: &str) -> String {
        let hash = hash_parts("onceward.key_for.v1", &[&self.seed, label.as_bytes()]);
        // Marked as version 4, the only one that some services accept.
        uuid::Builder::from_random_bytes(std::array::from_fn(|index| hash[index])).into_uuid().to_string()
    }

    /// Whether the caller asked for a dry run. Steps are then rolled back, and the handler must
    /// skip its remote effect.
    pub fn validate_only(&self) -> bool {
        self.steps.validate_only
    }
}

pub(crate) fn random_seed() -> [u8; 32] {
    hash_parts("onceward.unkeyed", &[Uuid::new_v4().as_bytes()])
}

impl<C> fmt::Debug for Reservation<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("validate_only", &self.validate_only()).finish_non_exhaustive()
    }
}
