//! A call's record and row, locked in a transaction, for Rust code to decide what becomes of them.
//!
//! Locks are taken in one order: the record, the row, and then the outbox's calls. The lock on the record is the one
//! that a takeover takes, so it waits for a step that is committing, and holds up any that is about to.
//!
//! A step writes to the outbox before it locks the record. So on InnoDB, forgetting a call by force in the middle of a
//! step can deadlock with it, and one of the two then fails.

use std::{mem, time::Duration};

use super::backend::AnySession;
use super::{NewCall, RecordRow, RecordState, RecoveryRow, SqlRecovery, Statements, Time};
use crate::base::DbResult;
use crate::sql::outbox::CallId;
use crate::sql::{Begin, Fields, Purpose, Query, RecoveryId, Value};
use crate::store::{Claim, Owner, RecordKey};

/// How long a frozen worker or operator keeps its locks.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// Who wants the lock, which decides how it queues for a connection and what row-level security shows it.
#[derive(Clone, Copy)]
pub(crate) enum Who<'a> {
    /// An attempt that wants the key. It queues with new calls, for at most this long.
    Claimant(&'a Claim, Duration),
    /// The attempt that has the key.
    Owner(&'a Claim),
    Worker {
        tenant: &'a str,
    },
    Operator {
        tenant: &'a str,
    },
}

impl Who<'_> {
    pub(super) fn begin(self) -> Begin {
        let of_attempt = |purpose, claim: &Claim| {
            Begin::own(purpose, claim.key().tenant()).idle_at_most(claim.lease().max(Duration::from_secs(1)))
        };
        let mut begin = match self {
            Self::Claimant(claim, limit) => of_attempt(Purpose::Write, claim).with_queue_timeout(limit),
            Self::Owner(claim) => of_attempt(Purpose::LeaseUpdate, claim),
            Self::Worker { tenant } => Begin::own(Purpose::Write, tenant).idle_at_most(IDLE_LIMIT),
            Self::Operator { tenant } => Begin::own(Purpose::AdminWrite, tenant).idle_at_most(IDLE_LIMIT),
        };
        // A compensation that the tenant's own policy hid would be taken for delivered.
        begin.sees_outbox = true;
        begin
    }
}

/// Which call to lock, of those that have had one record id.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// The one that has the record now.
    Current,
    /// The same, in a database that lacks recovery's tables.
    RecordOnly,
    /// The one with this row, whether or not it still has the record.
    Row(RecoveryId),
}

/// Change [`record`](Self::record) and [`row`](Self::row), or take them to delete them, and then
/// [`commit`](Self::commit). Dropping it changes nothing.
pub(crate) struct Locked<'a> {
    pub now: Time,
    /// `None` if it has expired, or belongs to a later call than `row` does.
    pub record: Option<RecordRow>,
    pub row: Option<RecoveryRow>,
    /// The two as they were read.
    before: (Option<RecordRow>, Option<RecoveryRow>),
    record_id: [u8; 32],
    writes: Vec<Query>,
    statements: &'a Statements,
    session: Box<dyn AnySession>,
}

/// A call in the outbox that one of a call's steps wrote.
pub(crate) struct Linked {
    pub id: CallId,
    pub destination: String,
    pub is_dormant: bool,
    pub is_untried: bool,
    pub is_compensation: bool,
}

impl SqlRecovery {
    pub async fn lock(&self, who: Who<'_>, record_id: [u8; 32], target: Target) -> DbResult<Locked<'_>> {
        let (statements, mut session) = (&self.statements, self.backend.session(who.begin()).await?);
        let lock = statements.lock_record.with(&[("id", Value::blob(&record_id))]);
        let found = session.run(vec![lock]).await?.into_row().map(Fields::of);
        let (record, now) = found.map(|mut row| (RecordRow::read(&mut row), Time::read(&mut row))).unzip();
        let (now, before, writes) = (now.unwrap_or_default(), (None, None), Vec::new());
        let mut locked = Locked { now, record, row: None, before, record_id, writes, statements, session };
        locked.lock_row(target).await?;
        Ok(locked)
    }
}

impl Locked<'_> {
    async fn lock_row(&mut self, target: Target) -> DbResult<()> {
        self.record.take_if(|record| record.expires_at <= self.now);
        let lock =
            match (target, &self.record) {
                (Target::Row(id), _) => Some(self.statements.lock_call.with(&[("call", Value::blob(&id))])),
                (Target::Current, Some(record)) => Some(self.statements.lock_call_of_record.with(&[
                    ("id", Value::blob(&self.record_id)),
                    ("created", Value::Int(record.created_at.0)),
                ])),
                _ => None,
            };
        if let Some(lock) = lock
            && let Some(row) = self.session.run(vec![lock]).await?.into_row()
        {
            let (row, now, _) = RecoveryRow::read(row);
            (self.row, self.now) = (Some(row), now);
        }
        if matches!(target, Target::Row(_)) {
            self.record
                .take_if(|record| self.row.as_ref().is_none_or(|row| row.created_at != record.created_at));
        }
        self.before = (self.record.clone(), self.row.clone());
        Ok(())
    }

    /// The row as it was read.
    pub fn row_before(&self) -> Option<&RecoveryRow> {
        self.before.1.as_ref()
    }

    /// Gives a row to a record that has none, and that `owner` has had last. Call it before any change.
    pub async fn adopt(&mut self, key: &RecordKey, owner: Owner, call: &NewCall) -> DbResult<()> {
        self.session.run(vec![self.statements.insert(key, owner, call)]).await?;
        self.lock_row(Target::Current).await
    }

    /// Deletes the request and the saved context, and keeps the row.
    pub fn erase_request(&mut self) {
        let erase = |row: &RecoveryRow| [("call", Value::blob(&row.id)), ("empty", Value::blob(&[]))];
        self.writes.extend(self.row.as_ref().map(|row| self.statements.erase_request.with(&erase(row))));
    }

    /// What the call's steps wrote to the outbox and is still there: the compensations, newest first, and then the rest.
    pub async fn linked(&mut self) -> DbResult<Vec<Linked>> {
        let Some(row) = &self.row else { return Ok(Vec::new()) };
        let query = self.statements.linked.with(&[("call", Value::blob(&row.id))]);
        let read = |mut row: Fields| {
            let (id, destination, state) = (row.id().unwrap_or_default(), row.text(), row.text());
            Linked {
                id,
                destination,
                is_dormant: state == "dormant",
                is_untried: row.count() == 0 && state == "pending",
                is_compensation: row.int() > Some(0),
            }
        };
        Ok(self.session.run(vec![query]).await?.rows.into_iter().map(Fields::of).map(read).collect())
    }

    /// Withdraws a call, unless a relay has taken it. Returns whether it did.
    pub async fn withdraw(&mut self, call: &Linked) -> DbResult<bool> {
        let withdraw =
            self.statements.withdraw.with(&[("id", Value::blob(&call.id)), ("empty", Value::blob(&[]))]);
        Ok(self.session.run(vec![withdraw]).await?.count == 1)
    }

    /// Drops one of the call's compensations, unless it is dormant or a relay has it. Returns whether it did.
    pub async fn discard(&mut self, id: CallId) -> DbResult<bool> {
        let discard = self.statements.discard.with(&[("id", Value::blob(&id)), ("empty", Value::blob(&[]))]);
        Ok(self.session.run(vec![discard]).await?.count == 1)
    }

    /// Makes a dormant compensation due.
    pub fn release(&mut self, compensation: &Linked) {
        self.writes.push(self.statements.release_compensation.with(&[("id", Value::blob(&compensation.id))]));
    }

    /// Writes what has changed. A row that is deleted takes its dormant compensations with it.
    pub async fn commit(&mut self) -> DbResult<()> {
        let (statements, mut writes) = (self.statements, mem::take(&mut self.writes));
        match (&self.before.0, &self.record) {
            (Some(before), Some(record)) if before != record => {
                let values = record.values(&self.record_id);
                writes.push(statements.save_record.with(&values));
                if matches!(record.state, RecordState::Completed(_)) && record.state != before.state {
                    writes.push(statements.save_outcome.with(&values));
                }
            }
            (Some(before), None) => {
                writes.push(statements.delete_record.with(&before.values(&self.record_id)));
            }
            _ => {}
        }
        match (&self.before.1, &self.row) {
            (Some(before), Some(row)) if before != row => {
                writes.push(statements.save_call.with(&row.values(&statements.capabilities)));
            }
            (Some(before), None) => {
                let call = [("call", Value::blob(&before.id))];
                writes.extend([&statements.delete_dormant, &statements.delete_call].map(|it| it.with(&call)));
            }
            _ => {}
        }
        // Before the COMMIT is sent, so that the locks are certain to be held until they have run.
        if !writes.is_empty() {
            self.session.run(writes).await?;
        }
        self.session.commit(Vec::new()).await.map(drop)
    }
}
