//! Writing to the outbox in a user's transaction.

use std::time::Duration;

use super::{CallId, Content, SqlOutbox};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::sql::own_role::Switch;
use crate::sql::transaction::{is_lent, spoil_lent};
use crate::sql::{BatchOutput, CancelToken, Capabilities, Command, Connection, Depth, Query, Value};

const SAVEPOINT: Command = Command::script("SAVEPOINT onceward_send");
const RELEASE: Command = Command::script("RELEASE SAVEPOINT onceward_send");
const UNDO: Command = Command::script("ROLLBACK TO SAVEPOINT onceward_send");

/// A user's transaction, as far as the outbox writes in it.
pub(crate) trait UserTransaction: Send {
    fn is_open(&mut self) -> bool;

    /// Whether it is one that we have lent to a handler, a step or `once`.
    fn is_lent(&self) -> bool;

    /// Keeps it from committing.
    fn spoil(&mut self);

    fn run(
        &mut self,
        commands: Vec<Command>,
        capabilities: &Capabilities,
    ) -> impl Future<Output = DbResult<BatchOutput>> + Send;
}

impl<C: Connection> UserTransaction for C {
    fn is_open(&mut self) -> bool {
        self.depth() != Depth::Idle
    }

    fn is_lent(&self) -> bool {
        is_lent(self)
    }

    fn spoil(&mut self) {
        // SQLite runs a batch to its end even if its future is dropped.
        if C::DIALECT.is_remote && self.is_open() {
            self.set_depth(Depth::Unfit);
        }
    }

    async fn run(&mut self, commands: Vec<Command>, capabilities: &Capabilities) -> DbResult<BatchOutput> {
        self.run_batch(commands, capabilities, &CancelToken::default()).await
    }
}

impl<C: Connection> SqlOutbox<C> {
    /// The largest payload that the server takes, with room for the rest of the row.
    pub fn max_payload_bytes(&self) -> usize {
        self.database.capabilities.packet_limit.map_or(usize::MAX, |limit| limit.saturating_sub(4096))
    }

    pub async fn insert(
        &self,
        tx: &mut impl UserTransaction,
        call: &Content,
        delay: Duration,
    ) -> DbResult<()> {
        let writes: Vec<Command> = self.inserts(call, delay).into_iter().map(Command::Query).collect();
        if writes.len() == 1 {
            return self.run_on(tx, writes).await.map(drop);
        }
        // If only the first of two writes stayed, the key's later calls would wait for one that does not exist.
        let guard = FailOnDrop(tx);
        let written =
            self.run_on(guard.0, [SAVEPOINT].into_iter().chain(writes).chain([RELEASE]).collect()).await;
        if written.is_ok() || self.run_on(guard.0, vec![UNDO, RELEASE]).await.is_ok() {
            std::mem::forget(guard);
        }
        written.map(drop)
    }

    pub(super) fn inserts(&self, call: &Content, delay: Duration) -> Vec<Query> {
        let order_id = call.order_id();
        let values = [
            ("id", Value::blob(&call.id)),
            ("destination", Value::text(&call.destination)),
            ("method", Value::text(&call.method)),
            ("tenant", Value::text(&call.tenant)),
            ("order", Value::text(&call.order_key)),
            ("orderid", Value::blob(&order_id.unwrap_or_default())),
            ("key", Value::text(&call.metadata_key)),
            ("traceparent", Value::text(&call.traceparent)),
            ("tracestate", Value::text(&call.tracestate)),
            ("payload", Value::Blob(call.payload.clone())),
            ("timeout", Value::millis(call.timeout)),
            ("ttl", Value::millis(call.ttl)),
            ("delay", Value::millis(delay)),
            ("recovery", call.step_of.map_or(Value::NoBlob, |id| Value::blob(&id))),
            ("undo", Value::Int(call.undo_order)),
        ];
        match order_id {
            None if call.undo_order > 0 => vec![self.statements.insert_dormant.with(&values)],
            None => vec![self.statements.insert.with(&values)],
            Some(_) => {
                self.statements.insert_ordered.iter().map(|statement| statement.with(&values)).collect()
            }
        }
    }

    /// Whether the call had not been tried, and now never will be. With a `tenant`, it must be theirs.
    pub async fn withdraw(
        &self,
        tx: &mut impl UserTransaction,
        id: CallId,
        tenant: Option<&str>,
    ) -> DbResult<bool> {
        let values = [("id", Value::blob(&id)), ("empty", Value::blob(&[]))];
        // Look first, with no lock. On InnoDB an UPDATE that misses locks the gap that every new call goes in.
        let found =
            self.run_on(tx, vec![self.statements.find_untried.with(&values).into()]).await?.into_row();
        if !found.is_some_and(|row| tenant.is_none_or(|tenant| row == [Some(Value::text(tenant))])) {
            return Ok(false);
        }
        Ok(self.run_on(tx, vec![self.statements.withdraw.with(&values).into()]).await?.count == 1)
    }

    async fn run_on(&self, tx: &mut impl UserTransaction, commands: Vec<Command>) -> DbResult<BatchOutput> {
        if !tx.is_open() {
            let mistake = "the outbox needs a connection that is in a transaction, so that the call commits with your \
                           writes: use the handler's `tx`, a step's, or one inside `connection.transaction(..)`";
            return Err(DbError::new(DbErrorKind::Other, mistake));
        }
        let capabilities = &self.database.capabilities;
        // A transaction that we have not lent may be another login's, which could not take our role.
        let Some(role) = self.database.own_role.as_ref().filter(|_| tx.is_lent()) else {
            return tx.run(commands, capabilities).await;
        };
        if role.is_at_risk() {
            let Switch { enter, leave } = role.switch(None);
            let guard = RoleGuard;
            let output =
                tx.run([enter].into_iter().chain(commands).chain([leave]).collect(), capabilities).await;
            std::mem::forget(guard);
            return output;
        }
        tx.run(commands, capabilities).await.map_err(|mut error| {
            // The call's next attempt will take our role, so its caller should retry.
            if error.kind == DbErrorKind::Denied {
                role.note_risk();
                error.kind = DbErrorKind::Unavailable;
            }
            error
        })
    }
}

/// Keeps a handler's transaction from committing if a send is dropped before it has given the handler its role back.
struct RoleGuard;

impl Drop for RoleGuard {
    fn drop(&mut self) {
        spoil_lent();
    }
}

/// Keeps a transaction from committing if a send is dropped, or fails, with only part of it written.
struct FailOnDrop<'a, T: UserTransaction>(&'a mut T);

impl<T: UserTransaction> Drop for FailOnDrop<'_, T> {
    fn drop(&mut self) {
        self.0.spoil();
    }
}
