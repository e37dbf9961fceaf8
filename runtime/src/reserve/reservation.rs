//! What a reserve handler holds in place of a transaction.

use std::{any::Any, fmt, marker::PhantomData, sync::Arc};

use uuid::Uuid;

use super::Steps;
use crate::base::{Result, SendFnOnce};
use crate::db::{Connection, NoDatabase, with_database};
use crate::format::{Storable, hash_parts};

/// The right to run a key's handler, held under a lease that is renewed in the background.
///
/// A handler that takes `&Reservation<C>`, where `C` is the runtime's connection type, also has
/// [steps](Self::step). One that takes plain `&Reservation` works on any [`Store`](crate::store::Store).
///
/// The handler runs again after a crash or an error, so whatever it does remotely must be
/// idempotent: give the remote system [`key_for`](Self::key_for).
pub struct Reservation<C = NoDatabase> {
    pub(crate) key: Option<Vec<u8>>,
    /// The record's id, or random bytes if there is no record.
    pub(crate) seed: [u8; 32],
    pub(crate) steps: Arc<Steps>,
    /// Whatever its maker wants kept with it. Only [`testing`](crate::testing) puts anything here.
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

    /// The caller's idempotency key, if it sent one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// An idempotency key for a remote system, as the text of a UUID.
    ///
    /// It is the same on every attempt, and differs across tenants, methods, keys and labels. With
    /// no key, or under `validate_only`, it is new for each call.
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

impl<C: Connection> Reservation<C> {
    /// Runs `work` in a local transaction that commits once for this key, and stores its result.
    /// A later attempt gets that result, and `work` does not run.
    ///
    /// `name` tells a handler's steps apart, in 1 to 255 bytes. It is stored, so renaming a step
    /// makes it run again for the keys in flight. In a loop, put the item's id or index in the name.
    /// The database ends a step that sits idle for a whole lease: make remote calls between steps,
    /// not in them.
    ///
    /// ```
    /// # async fn hold<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// # async fn take_from_stock<C>(_: &mut C) -> onceward::Result<u64> { Ok(7) }
    /// let hold_id: u64 = reservation.step("hold stock", async |tx| take_from_stock(tx).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// An error from `work` rolls the step back and is not stored. The step also fails if:
    ///
    /// - this attempt has used `name` already, for a step that succeeded or is still running;
    /// - an earlier attempt stored another kind of result: `()`, each scalar and messages are kinds;
    /// - the database fails, or another attempt has taken the key over.
    pub async fn step<T, F>(&self, name: &str, work: F) -> Result<T>
    where
        T: Storable,
        F: for<'a> AsyncFnOnce(&'a mut C) -> Result<T> + for<'a> SendFnOnce<&'a mut C, Result<T>> + Send,
    {
        with_database!(self.steps.run(name, work).await)
    }

    /// The result of a step that has committed for this key, without running anything.
    ///
    /// A handler that undoes its steps must ask for the undoing step first. A retry would otherwise
    /// skip the steps as done, and go on to its remote call.
    ///
    /// ```
    /// # async fn book<C: onceward::Connection>(reservation: &onceward::Reservation<C>) -> onceward::Result<()> {
    /// if let Some(why) = reservation.step_result::<String>("give up").await? {
    ///     return Err(tonic::Status::failed_precondition(why).into());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails, or the stored result is not a `T`. Any result reads as `()`.
    pub async fn step_result<T: Storable>(&self, name: &str) -> Result<Option<T>> {
        with_database!(self.steps.find(name).await)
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
