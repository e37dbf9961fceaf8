//! Recovery's part of a [`Locked`] call: its row, and what its steps have written to the outbox.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::{COMPENSATING, delete_disowned};
use crate::base::{DbError, DbErrorKind, DbResult, Hex, logged_error, stored_error};
use crate::db::{Session, Shard, query, row};
use crate::dedup::sql::annotations::history::{Entry, EntryKind};
use crate::format::{RecordState, RecoveryId, Time};
use crate::outbox::Relay;
use crate::outbox::sql::{BATCH, CallId, operator::target, send::withdraw_all};
use crate::reserve::machine::{Call, Event, Linked, Recovery, Verdict};
use crate::reserve::recovery::telemetry;
use crate::reserve::sql::Locked;

row! {
    /// A call in the outbox that a step wrote.
    struct LinkedRow { id: CallId, tenant: String, destination: String, method: String, state: String, order_key: String, eligible_at: Time, undo_order: i64, }
}

/// Locks the row that a locked record names, if it names one.
pub(crate) async fn lock(
    session: &mut Session,
    id: Option<RecoveryId>,
    tenant: &str,
) -> DbResult<Option<Recovery>> {
    let Some(id) = id else { return Ok(None) };
    let lock = super::row::lock(&session.database().sql, id, tenant);
    let missing = || {
        DbError::new(
            DbErrorKind::Other,
            "a call's row in onceward_recovery has been deleted, or a policy hides it",
        )
    };
    let (row, _) = session.fetch(lock).await?.pop().ok_or_else(missing)?;
    Ok(Some(row.recovery()))
}

impl Locked {
    /// What the call's steps wrote to the outbox and is still there: the compensations, newest first, and then the rest.
    async fn linked(&mut self) -> DbResult<Vec<LinkedRow>> {
        let Some(call) = self.call.recovery_id() else { return Ok(Vec::new()) };
        let linked = query! { self.session.database().sql,
            "SELECT {columns} FROM {schema}onceward_outbox WHERE recovery_id = {call} AND state <> 'done'{shard} ORDER BY undo_order DESC, id",
            columns = LinkedRow::COLUMNS, call = call, shard = self.shard(),
        };
        self.session.fetch(linked).await
    }

    fn shard(&self) -> Shard {
        Shard::of(&self.session.database().sql, [&*self.tenant])
    }

    pub async fn has_compensations(&mut self) -> DbResult<bool> {
        Ok(self.linked().await?.iter().any(|call| call.undo_order > 0))
    }

    /// Commits. If the call is being compensated, it first withdraws the delayed calls that its steps sent and that are not yet
    /// due, and releases the next compensation if its turn has come. `relay` is told of both.
    ///
    /// All else that they sent is delivered first. Otherwise a debit could be sent to undo a credit that never was.
    pub async fn advance_and_commit(mut self, relay: Option<&Relay>) -> DbResult<Call> {
        if self.call.state != RecordState::Compensating {
            return self.commit().await;
        }
        let database = self.session.database().clone();
        let (dormant, sent): (Vec<_>, Vec<_>) =
            self.linked().await?.into_iter().partition(|call| call.state == "dormant");
        // An ordered call has no delay, but may have become eligible since we read the time.
        let is_delayed = |call: &&LinkedRow| {
            call.eligible_at > self.now && call.order_key.is_empty() && call.undo_order == 0
        };
        let delayed: Vec<_> = sent.iter().filter(is_delayed).map(|call| call.id).collect();
        let mut withdrawn = 0;
        for ids in delayed.chunks(BATCH) {
            let withdraw = withdraw_all(&database.sql, ids, &self.shard());
            withdrawn += self.session.queue(withdraw).flush().await?.count;
        }
        let verdict = self.apply(Event::Advance(Linked {
            has_undelivered: sent.len() > withdrawn,
            has_dormant: !dormant.is_empty(),
        }));
        let released = dormant.first().filter(|_| verdict == Verdict::ReleaseCompensation);
        self.writes.extend(released.map(|newest| {
            query! { database.sql,
                "UPDATE {schema}onceward_outbox SET state = 'pending', due_at = {now}, eligible_at = {now}, changed_at = {now} \
                 WHERE id = {id} AND tenant = {tenant} AND state = 'dormant'",
                id = newest.id, tenant = newest.tenant,
            }
        }));
        if let Some(LinkedRow { destination, method, .. }) = released {
            self.note(&Entry::new(EntryKind::Undoing, self.call.attempts, &target(destination, method)));
        }
        let began = Instant::now();
        let call = self.commit().await?;
        if let Some(relay) = relay {
            released.inspect(|newest| relay.wake(&newest.destination, began, Duration::ZERO));
            (withdrawn > 0).then(|| relay.wake_to_tidy());
        }
        Ok(call)
    }

    /// Adds the writes that bring the row into line with the call.
    pub(in crate::reserve) fn write_recovery(&mut self) {
        let sql = &self.session.database().sql;
        let is_compensating = self.call.state == RecordState::Compensating;
        match (self.before.recovery, self.call.recovery) {
            (Some(before), None) => {
                self.writes.extend(delete_disowned(sql, &self.id, &self.tenant, before.id));
            }
            (Some(before), Some(recovery)) if before != recovery => {
                self.writes.push(super::row::save(sql, &self.tenant, &recovery));
            }
            _ => {}
        }
        if let Some(id) =
            self.call.recovery_id().filter(|_| is_compensating && self.before.state != self.call.state)
        {
            // The call will not run again, so its request is kept no longer.
            self.writes.push(query! { sql,
                "UPDATE {schema}onceward_recovery SET queue = {queue}, request = NULL, context = {empty} WHERE id = {id} AND tenant = {tenant}",
                id = id, tenant = &*self.tenant, queue = COMPENSATING, empty = Bytes::new(),
            });
        }
    }

    /// Logs and counts a change of state that an operator should know of.
    pub(in crate::reserve) fn report(&self) {
        let (method, record_id) = (&self.method, Hex(&self.id));
        let error = || logged_error(&stored_error(&self.call.last_error));
        match self.call.state {
            state if state == self.before.state || self.before.recovery.or(self.call.recovery).is_none() => {
                return;
            }
            RecordState::Parked => {}
            RecordState::Waiting => tracing::debug!(method, %record_id, "a call is waiting"),
            RecordState::Compensating => {
                tracing::info!(method, %record_id, error = error(), "a call is being compensated");
            }
            RecordState::Compensated => {
                tracing::info!(method, %record_id, error = error(), "a call is compensated");
            }
            _ => return,
        }
        telemetry::happened(method, self.call.state.as_str());
    }
}
