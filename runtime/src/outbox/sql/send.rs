//! Writing to the outbox in a user's transaction.

use std::time::Duration;

use bytes::Bytes;

use super::{CallId, Content, OutboxTables};
use crate::base::{DbError, DbErrorKind, DbResult};
use crate::db::lent::{is_lent, spoil_lent};
use crate::db::{
    BatchOutput, CancelToken, Capabilities, Command, Connection, Database, Depth, Query, Shard, Sql, query,
};
use crate::format::Time;

const SAVEPOINT: Command = Command::script("SAVEPOINT onceward_send");
const RELEASE: Command = Command::script("RELEASE SAVEPOINT onceward_send");
const UNDO: Command = Command::script("ROLLBACK TO SAVEPOINT onceward_send");

/// How long a call is held back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delay {
    pub length: Duration,
    /// If it is until a given time. `length` is then by our own clock.
    pub until: Option<Time>,
}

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
        if C::ENGINE.is_remote() && self.is_open() {
            self.set_depth(Depth::Unfit);
        }
    }

    async fn run(&mut self, commands: Vec<Command>, capabilities: &Capabilities) -> DbResult<BatchOutput> {
        self.run_batch(commands, capabilities, &CancelToken::default()).await
    }
}

/// A transaction of our own, in which an operator does what a user would.
#[cfg(feature = "recovery")]
impl UserTransaction for crate::db::Session {
    fn is_open(&mut self) -> bool {
        true
    }

    fn is_lent(&self) -> bool {
        false
    }

    /// Dropping it does that.
    fn spoil(&mut self) {}

    async fn run(&mut self, commands: Vec<Command>, _: &Capabilities) -> DbResult<BatchOutput> {
        self.queue_all(commands).flush().await
    }
}

/// One statement, or for an ordered call where a WITH cannot write, two.
pub(crate) fn inserts(database: &Database, call: &Content, delay: Delay) -> Vec<Query> {
    let (sql, cipher) = (&database.sql, &database.options.cipher);
    let stored: Query = query! { sql, "{encoding}, {payload}",
        encoding = cipher.encoding(), payload = cipher.encrypt_raw(("outbox.payload", &[&call.id]), &call.payload),
    };
    let Some(order_id) = call.order_id() else { return vec![insert(sql, call, &stored, delay)] };
    // The order's row stays locked until the sender commits, which fixes the order.
    let append: Query = query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_outbox_orders (id, tenant, last_id) VALUES ({order_id}, {tenant}, {id}) \
            ON CONFLICT (id/*citus , tenant*/) DO UPDATE SET previous_id = onceward_outbox_orders.last_id, last_id = {id}",
        Mysql => "INSERT INTO onceward_outbox_orders (id, tenant, last_id) VALUES ({order_id}, {tenant}, {id}) \
            ON DUPLICATE KEY UPDATE previous_id = last_id, last_id = {id}",
    }, order_id = order_id, tenant = call.tenant, id = call.id };
    // The time of its creation is read once that lock is held, so that it follows the order of the key's calls.
    let insert_last = query! { sql, {
        Citus => "INSERT INTO {schema}onceward_outbox (id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, \
            encoding, payload, timeout_ms, ttl_ms, recovery_id, sent_by, undo_order, state, created_at, eligible_at, due_at, after_id) \
            SELECT {id}, {destination}, {method}, tenant, {order_key}, {metadata_key}, {traceparent}, {tracestate}, \
            {stored}, {timeout}, {ttl}, {step_of}, {sent_by}, 0, 'pending', {now}, {now}, \
            {now} * CASE WHEN previous_id IS NULL THEN 1 END, previous_id FROM {schema}onceward_outbox_orders WHERE id = {order_id} AND tenant = {tenant}",
        Postgres => "WITH appended AS ({append} RETURNING previous_id) \
            INSERT INTO {schema}onceward_outbox (id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, \
            encoding, payload, timeout_ms, ttl_ms, recovery_id, sent_by, undo_order, state, created_at, eligible_at, due_at, after_id) \
            SELECT {id}, {destination}, {method}, {tenant}, {order_key}, {metadata_key}, {traceparent}, {tracestate}, \
            {stored}, {timeout}, {ttl}, {step_of}, {sent_by}, 0, 'pending', (date_part('epoch', clock_timestamp()) * 1000)::bigint, {now}, \
            CASE WHEN previous_id IS NULL THEN {now} END, previous_id FROM appended",
        Mysql | Sqlite => "INSERT INTO onceward_outbox (id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, \
            encoding, payload, timeout_ms, ttl_ms, recovery_id, sent_by, undo_order, state, created_at, eligible_at, due_at, after_id) \
            SELECT {id}, {destination}, {method}, {tenant}, {order_key}, {metadata_key}, {traceparent}, {tracestate}, \
            {stored}, {timeout}, {ttl}, {step_of}, {sent_by}, 0, 'pending', {now}, {now}, \
            CASE WHEN previous_id IS NULL THEN {now} END, previous_id FROM onceward_outbox_orders WHERE id = {order_id} AND tenant = {tenant}",
    },
        append = append, order_id = order_id, id = call.id, destination = call.destination, method = call.method, tenant = call.tenant,
        order_key = call.order_key, metadata_key = call.metadata_key, traceparent = call.traceparent, tracestate = call.tracestate,
        stored = stored, timeout = call.timeout, ttl = call.ttl, step_of = call.step_of, sent_by = call.sent_by,
    };
    let has_appended = sql.engine == crate::db::Engine::Postgres && !sql.is_distributed();
    if has_appended { vec![insert_last] } else { vec![append, insert_last] }
}

/// A call with no order. A compensation is dormant, and so is never due. `stored` is its encoding and its payload.
fn insert(sql: &Sql, call: &Content, stored: &Query, delay: Delay) -> Query {
    let is_dormant = call.undo_order > 0;
    let eligible = delay.until.unwrap_or(Time(0) + delay.length);
    query! { sql,
        "INSERT INTO {schema}onceward_outbox (id, destination, method, tenant, order_key, metadata_key, traceparent, tracestate, \
         encoding, payload, timeout_ms, ttl_ms, recovery_id, sent_by, undo_order, state, created_at, eligible_at, due_at) \
         VALUES ({id}, {destination}, {method}, {tenant}, '', {metadata_key}, {traceparent}, {tracestate}, \
         {stored}, {timeout}, {ttl}, {step_of}, {sent_by}, {undo_order}, {state}, {now}, \
         {now} * {is_relative} + {eligible}, {now} * {is_relative} + {due})",
        id = call.id, destination = call.destination, method = call.method, tenant = call.tenant, metadata_key = call.metadata_key,
        traceparent = call.traceparent, tracestate = call.tracestate, stored = *stored, timeout = call.timeout, ttl = call.ttl,
        step_of = call.step_of, sent_by = call.sent_by, undo_order = call.undo_order, state = if is_dormant { "dormant" } else { "pending" },
        is_relative = delay.until.is_none(), eligible = eligible, due = (!is_dormant).then_some(eligible),
    }
}

/// Misses once a relay has taken the call.
fn withdraw(sql: &Sql, id: CallId, tenant: &str) -> Query {
    query! { sql,
        "UPDATE {schema}onceward_outbox SET state = 'done', payload = {empty}, due_at = NULL \
         WHERE id = {id} AND tenant = {tenant} AND state = 'pending' AND attempts = 0",
        id = id, tenant = tenant, empty = Bytes::new(),
    }
}

/// The same for many calls.
#[cfg(feature = "recovery")]
pub(crate) fn withdraw_all(sql: &Sql, ids: &[CallId], shard: &Shard) -> Query {
    query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET state = 'done', payload = {empty}, due_at = NULL \
            WHERE id IN ({ids}) AND state = 'pending' AND attempts = 0{shard}",
        Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET state = 'done', payload = {empty}, due_at = NULL \
            WHERE id IN ({ids}) AND state = 'pending' AND attempts = 0",
    }, ids = ids, shard = *shard, empty = Bytes::new() }
}

impl OutboxTables {
    /// The largest payload that the server takes, with room for the rest of the row.
    pub fn max_payload_bytes(&self) -> usize {
        self.0.capabilities.packet_limit.map_or(usize::MAX, |limit| limit.saturating_sub(4096))
    }

    pub async fn insert(&self, tx: &mut impl UserTransaction, call: &Content, delay: Delay) -> DbResult<()> {
        let writes: Vec<Command> = inserts(&self.0, call, delay).into_iter().map(Command::from).collect();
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

    /// Whether the call had not been tried, and now never will be. With a `tenant`, it must be theirs.
    pub async fn withdraw(
        &self,
        tx: &mut impl UserTransaction,
        id: CallId,
        tenant: Option<&str>,
    ) -> DbResult<bool> {
        // Look first, with no lock. On InnoDB an UPDATE that misses locks the gap that every new call goes in.
        let find: Query<String> = query! { self.0.sql,
            "SELECT tenant/*citus ::text*/ FROM {schema}onceward_outbox WHERE id = {id} AND state = 'pending' AND attempts = 0{shard}",
            id = id, shard = Shard::of_any(&self.0.sql, tenant),
        };
        let owner: Option<String> = self.run_on(tx, vec![find.into()]).await?.into_rows().pop();
        let Some(owner) = owner.filter(|owner| tenant.is_none_or(|tenant| tenant == owner)) else {
            return Ok(false);
        };
        Ok(self.run_on(tx, vec![withdraw(&self.0.sql, id, &owner).into()]).await?.count == 1)
    }

    /// Runs statements of ours in a user's transaction.
    pub async fn run_on(
        &self,
        tx: &mut impl UserTransaction,
        commands: Vec<Command>,
    ) -> DbResult<BatchOutput> {
        if !tx.is_open() {
            let mistake = "onceward needs a connection that is in a transaction, so that what it writes commits with your \
                           writes: use the handler's `tx`, a step's, or one inside `connection.transaction(..)`";
            return Err(DbError::new(DbErrorKind::Other, mistake));
        }
        let capabilities = &self.0.capabilities;
        // A transaction that we have not lent may be another login's, which could not take our role.
        let Some(role) = self.0.own_role.as_ref().filter(|_| tx.is_lent()) else {
            return tx.run(commands, capabilities).await;
        };
        if role.is_at_risk() {
            let (enter, leave) = role.switch(None);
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
