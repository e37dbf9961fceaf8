//! A call that is locked in a transaction, for the machine to decide what becomes of it.
//!
//! Locks are taken in one order: an event that the call waits for, the record, its row in recovery's table, and then the outbox's calls.
//! The lock on the record
//! waits for a step that is committing, and holds up any that is about to.
//!
//! A step writes to the outbox before it locks the record. So on InnoDB, forgetting a call by force in the middle of a
//! step can deadlock with it, and one of the two then fails.

use std::sync::Arc;

use super::statements;
use crate::base::{DbResult, Hex, logged_error, stored_error};
use crate::db::{Begin, Command, Database, Query, Session};
use crate::dedup::sql::{RecordRow, statements as records};
use crate::format::{RecordState, Time};
use crate::reserve::machine::{Call, Event, Verdict};

/// [`apply`](Self::apply) events, and then [`commit`](Self::commit). Dropping it changes nothing. An outcome that the call had
/// already is not decrypted, since no decision reads it.
pub(crate) struct Locked {
    pub session: Session,
    pub id: [u8; 32],
    pub tenant: Arc<str>,
    pub now: Time,
    pub call: Call,
    /// The call as it was read.
    pub before: Call,
    is_deleted: bool,
    /// These follow the write to the record.
    pub writes: Vec<Query>,
    /// For the log.
    pub method: String,
}

impl Locked {
    /// `None` if the tenant of `begin` has no such record, or it has expired.
    pub async fn new(database: &Arc<Database>, begin: Begin, id: &[u8; 32]) -> DbResult<Option<Self>> {
        Self::lock(database, begin, id, false).await
    }

    /// The same, and the call's `last_step` counts even a step that the lock had to wait for.
    pub async fn with_all_steps(
        database: &Arc<Database>,
        begin: Begin,
        id: &[u8; 32],
    ) -> DbResult<Option<Self>> {
        Self::lock(database, begin, id, true).await
    }

    async fn lock(
        database: &Arc<Database>,
        begin: Begin,
        id: &[u8; 32],
        twice: bool,
    ) -> DbResult<Option<Self>> {
        let tenant = begin.tenant.clone();
        // A compensation that the tenant's own policy hid would be taken for delivered.
        #[cfg(feature = "recovery")]
        let begin = Begin { sees_outbox: true, ..begin };
        Self::in_session(database.session(begin).await?, tenant, id, twice).await
    }

    /// Locks the call in a transaction that has begun. With `twice`, it is as [`with_all_steps`](Self::with_all_steps).
    pub async fn in_session(
        mut session: Session,
        tenant: Arc<str>,
        id: &[u8; 32],
        twice: bool,
    ) -> DbResult<Option<Self>> {
        let database = session.database().clone();
        let lock = || records::lock(&database.sql, id, &tenant);
        let found = session.queue_all(twice.then(|| lock().into())).fetch(lock()).await?.pop();
        // A build without `recovery` must leave a call that recovery owns as it is.
        let is_ours = |row: &RecordRow| cfg!(feature = "recovery") || row.recovery_id.is_none();
        let Some((row, now, last_step, has_unresolved_remote)) =
            found.filter(|(row, now, ..)| !row.has_expired(*now) && is_ours(row))
        else {
            return Ok(None);
        };
        #[cfg(feature = "recovery")]
        let recovery = crate::reserve::recovery::sql::lock(&mut session, row.recovery_id, &tenant).await?;
        #[cfg(any(feature = "encryption", feature = "outbox"))]
        let row = RecordRow {
            last_error: database.options.cipher.decrypt_text(("records.last_error", &[id]), row.last_error),
            ..row
        };
        let method = row.method.clone();
        let call = Call {
            state: row.state(),
            owner: row.owner(),
            attempts: row.attempts,
            version: row.handler_version,
            last_step,
            has_unresolved_remote,
            retry_until: row.retry_until,
            has_sent_key: row.has_sent_key,
            created_at: row.created_at,
            lease_until: row.lease_until,
            keep_until: row.keep_until,
            ttl: row.ttl_ms,
            outcome: row.outcome,
            last_error: row.last_error,
            #[cfg(feature = "recovery")]
            recovery,
        };
        Ok(Some(Self {
            session,
            id: *id,
            tenant,
            now,
            before: call.clone(),
            call,
            is_deleted: false,
            writes: Vec::new(),
            method,
        }))
    }

    pub fn apply(&mut self, event: Event) -> Verdict {
        #[cfg(feature = "admin")]
        let (before, is_ending) = (self.call.clone(), matches!(event, Event::End(_)));
        let verdict = self.call.apply(event, self.now);
        #[cfg(feature = "admin")]
        self.note_change(&before, is_ending && verdict == Verdict::Delete);
        self.is_deleted |= verdict == Verdict::Delete;
        verdict
    }

    /// Writes what has changed, and gives the call as it now is.
    pub async fn commit(mut self) -> DbResult<Call> {
        let database = self.session.database().clone();
        // Even a record that is to be deleted. It can go only after recovery's row, which goes once the record disowns it.
        let save = (self.call != self.before).then(|| {
            statements::save(&database, &self.id, &self.tenant, Some((&self.before, self.now)), &self.call)
        });
        #[cfg(feature = "recovery")]
        self.write_recovery();
        let delete = self.is_deleted.then(|| records::delete(&database.sql, &self.id, &self.tenant));
        let writes: Vec<Command> =
            save.into_iter().chain(self.writes.drain(..)).chain(delete).map(Command::from).collect();
        if !writes.is_empty() {
            // Before the COMMIT is sent, so that the locks are certain to be held until they have run.
            self.session.queue_all(writes).flush().await?;
        }
        self.session.commit().await?;
        #[cfg(feature = "recovery")]
        self.report();
        if self.call.state == RecordState::Parked && self.before.state != RecordState::Parked {
            let (record_id, error) = (Hex(&self.id), logged_error(&stored_error(&self.call.last_error)));
            tracing::error!(method = self.method, %record_id, attempts = self.call.attempts, error, "a call is parked for an operator");
        }
        Ok(self.call)
    }
}
