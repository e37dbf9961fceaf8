//! A record's row, and what it means for a call that finds it.

use std::time::Duration;

use bytes::Bytes;

use crate::base::MAX_DURATION;
use crate::db::row;
use crate::format::{RecordState, RecoveryId, Time, cipher::Cipher};
use crate::store::{Owner, Record, State};

row! {
    /// The migrations say what each column holds.
    pub(crate) struct RecordRow {
        method: String,
        state: String,
        fingerprint: Bytes,
        lease_owner: Option<[u8; 16]>,
        outcome: Option<Bytes>,
        created_at: Time,
        lease_until: Time,
        keep_until: Time,
        ttl_ms: Duration,
        attempts: u32,
        handler_version: u32,
        retry_until: Option<Time>,
        has_sent_key: bool,
        recovery_id: Option<RecoveryId>,
        last_error: String,
    }
}

impl RecordRow {
    /// A row that makes no sense reads as spent, which never runs a handler.
    pub fn state(&self) -> RecordState {
        use RecordState::{Completed, Failed, Reserved, Spent, Unfinished};

        match (RecordState::parse(&self.state, self.lease_until), &self.outcome) {
            (Reserved | Failed, Some(_)) | (Completed, None) => Spent,
            (Unfinished, Some(_)) if self.is_format_1() => Spent,
            (state, _) => self.lease_owner.map_or(Spent, |_| state),
        }
    }

    /// Whether release 0.1 made its last attempt. That did not store the TTL.
    pub fn is_format_1(&self) -> bool {
        self.ttl_ms.is_zero()
    }

    pub fn owner(&self) -> Owner {
        Owner::from_bytes(self.lease_owner.unwrap_or_default())
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.keep_until <= now && self.recovery_id.is_none()
    }

    /// Whether its call may have done part of its work, which nothing has completed or undone.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.state(), RecordState::Reserved | RecordState::Unfinished | RecordState::Parked)
    }

    /// The record with this `id`, decrypted.
    pub fn into_record(self, now: Time, cipher: &Cipher, id: &[u8; 32]) -> Record {
        let (stored, owner, is_recovering) = (self.state(), self.owner(), self.recovery_id.is_some());
        let state = match (stored, self.outcome) {
            (RecordState::Spent, _) | (RecordState::Compensating | RecordState::Compensated, None) => {
                State::Spent
            }
            (_, Some(outcome)) => State::Completed { outcome },
            (RecordState::Reserved, None) => State::Reserved { lease_left: self.lease_until.since(now) },
            (_, None) => State::Released,
        };
        let expires_in = if is_recovering { MAX_DURATION } else { self.keep_until.since(now) };
        let record = Record::new(state, self.fingerprint, owner, now.since(self.created_at), expires_in);
        Record {
            is_recovering,
            is_parked: stored == RecordState::Parked,
            #[cfg(feature = "recovery")]
            has_waited_for: (stored == RecordState::Waiting).then(|| now.since(self.lease_until)),
            version: self.handler_version,
            ..record.decrypt(cipher, id)
        }
    }
}

/// What a read of a key has found.
pub(crate) enum Found {
    Nothing,
    Expired { is_unfinished: bool },
    Live(Record),
}

impl Found {
    pub fn of(mut rows: Vec<(RecordRow, Time, bool)>, cipher: &Cipher, id: &[u8; 32]) -> Self {
        match rows.pop() {
            None => Self::Nothing,
            Some((row, now, _)) if row.has_expired(now) => {
                Self::Expired { is_unfinished: row.is_unfinished() }
            }
            Some((row, now, _)) => Self::Live(row.into_record(now, cipher, id)),
        }
    }
}
