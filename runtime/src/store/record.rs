//! The claim that a store is given, and the record that it gives back.

use std::{fmt, time::Duration};

use bytes::Bytes;
use prost::Message;
use tonic::Code;

use crate::format::{Outcome, RecordKey, cipher::Cipher};

/// A random token that stands for one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner([u8; 16]);

impl Owner {
    /// The token that [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub(crate) fn random() -> Self {
        Self(uuid::Uuid::new_v4().into_bytes())
    }

    /// The token, to store.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

/// One attempt's request to own a key.
#[derive(Clone, Debug)]
pub struct Claim {
    key: RecordKey,
    fingerprint: Bytes,
    owner: Owner,
    pub(crate) lease: Duration,
    ttl: Duration,
}

impl Claim {
    /// A claim with a new owner. The runtime makes these; a store's own tests may too.
    pub fn new(key: RecordKey, fingerprint: Bytes, lease: Duration, ttl: Duration) -> Self {
        Self { key, fingerprint, owner: Owner::random(), lease, ttl }
    }

    /// The same claim, as a store gets it.
    #[cfg(feature = "encryption")]
    pub(super) fn encrypt(&self, cipher: &Cipher) -> Self {
        Self {
            fingerprint: cipher.encrypt(("records.fingerprint", &[self.key.id()]), &self.fingerprint),
            ..self.clone()
        }
    }

    /// What the record is filed under.
    pub fn key(&self) -> &RecordKey {
        &self.key
    }

    /// The request's fingerprint, to store as it is.
    pub fn fingerprint(&self) -> &Bytes {
        &self.fingerprint
    }

    /// This attempt's token.
    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// How long a reservation lasts unless it is renewed.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// How long the record lasts once the reservation has ended.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }
}

/// How a claim has fared.
pub(crate) enum Claimed<Guard, Found = Record> {
    /// The key is ours for as long as the guard lasts.
    Won(Guard),
    /// This is in the way.
    Lost(Found),
}

/// What a store holds for a key. Times are relative to the moment it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// How far the key's call has come.
    pub state: State,
    /// The fingerprint of the first request with this key.
    pub fingerprint: Bytes,
    /// The attempt that reserved it last.
    pub owner: Owner,
    /// The time since the key was first claimed.
    pub age: Duration,
    /// The time until the record reads as absent. It is ten years for a record that recovery keeps until its call ends.
    pub expires_in: Duration,
    /// Whether recovery owns the call, so that only a replica with `recovery` may run it.
    pub(crate) is_recovering: bool,
    pub(crate) is_parked: bool,
    /// How long the call has been at its wait, if it is at one.
    #[cfg(feature = "recovery")]
    pub(crate) has_waited_for: Option<Duration>,
    /// The version of the handler that began the call.
    pub(crate) version: u32,
}

impl Record {
    /// A record as a store has read it.
    pub fn new(state: State, fingerprint: Bytes, owner: Owner, age: Duration, expires_in: Duration) -> Self {
        Self {
            state,
            fingerprint,
            owner,
            age,
            expires_in,
            is_recovering: false,
            is_parked: false,
            #[cfg(feature = "recovery")]
            has_waited_for: None,
            version: 1,
        }
    }

    /// The record with this `id` as the layers above its store read it.
    pub(crate) fn decrypt(mut self, cipher: &Cipher, id: &[u8; 32]) -> Self {
        self.fingerprint = cipher.decrypt(("records.fingerprint", &[id]), self.fingerprint);
        if let State::Completed { outcome } = &mut self.state {
            *outcome = cipher.decrypt(("records.outcome", &[id]), outcome.clone());
        }
        self
    }

    /// The code that the key's call ended with, if it is completed and its outcome can be read.
    pub fn code(&self) -> Option<Code> {
        let State::Completed { outcome } = &self.state else { return None };
        Some(Outcome::decode(outcome)?.code())
    }

    /// The reply that retries get, if the key's call ended with one and it is stored. It is an error if that is not a `T`.
    pub fn reply<T: Message + Default>(&self) -> Option<Result<T, prost::DecodeError>> {
        let State::Completed { outcome } = &self.state else { return None };
        let Outcome::Reply(reply) = Outcome::decode(outcome)? else { return None };
        Some(T::decode(reply.body))
    }
}

/// How far a key's call has come.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// An attempt is running, or died while it was.
    Reserved {
        /// Zero once the lease has lapsed.
        lease_left: Duration,
    },
    /// The last attempt failed. A retry of the same request runs the handler again.
    Released,
    /// The call ended, and a retry gets this outcome.
    Completed {
        /// The reply or recorded error, in onceward's own format.
        outcome: Bytes,
    },
    /// The call had its effect and left no outcome. A store also reports this for a record that it
    /// cannot read, because a spent key never runs its handler again.
    Spent,
}

/// Leaves the outcome out, so that printing a record puts no reply in a log.
impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reserved { lease_left } => {
                f.debug_struct("Reserved").field("lease_left", lease_left).finish()
            }
            Self::Released => f.write_str("Released"),
            Self::Completed { .. } => f.debug_struct("Completed").finish_non_exhaustive(),
            Self::Spent => f.write_str("Spent"),
        }
    }
}

impl State {
    /// Whether another attempt may take the record over: it is released, or its lease has lapsed.
    pub fn is_vacant(&self) -> bool {
        matches!(self, Self::Released | Self::Reserved { lease_left: Duration::ZERO })
    }
}
