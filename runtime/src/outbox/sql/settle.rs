//! Writing what came of leased calls: they were delivered, they failed, or they were never attempted.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;

use super::orders::{self, Head};
use super::{CallId, OutboxTables, Owner};
use crate::base::DbResult;
use crate::db::{Begin, Database, Purpose, Query, Shard, Sql, query};

/// How long a transaction waits for a row that another holds. All that is in its batch waits with it.
pub(super) const LOCK_LIMIT: Duration = Duration::from_secs(1);

/// What is to be written of one call.
pub(crate) struct Outcome {
    pub id: CallId,
    pub tenant: String,
    /// Of the lease that it was under.
    pub owner: Owner,
    pub fate: Fate,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Fate {
    /// It leaves the table. That is a fact whoever holds the lease by now, so this alone does not depend on the owner.
    Delivered {
        /// The id of its order, if it has one.
        order: Option<[u8; 32]>,
        /// Whether a step wrote it, so that a compensation may be waiting for it.
        is_of_step: bool,
    },
    Postponed(Postponed),
    /// It was not attempted, so its row goes back to what it was before the lease.
    Released {
        attempts: u32,
        crashes: u32,
        may_have_run: bool,
    },
}

/// A call that has failed.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Postponed {
    /// When to try again. `None` makes it a dead letter.
    pub wait: Option<Duration>,
    pub error: String,
    pub attempts: u32,
    /// Whether this attempt or an earlier one may have had an effect.
    pub may_have_run: bool,
    /// The TTL that the relay went by.
    pub ttl: Duration,
    /// Whether the receiver has just shown that it has the call, so that the times for giving up count from now.
    pub restarts_clocks: bool,
}

/// What follows from a settlement.
#[derive(Default)]
pub(crate) struct Settled {
    /// The destinations that have a call falling due as a result, and in how long.
    pub due: Vec<(String, Duration)>,
    /// Whether it has left a call that is done at the head of its order.
    pub leaves_done: bool,
    /// How many calls have left the table, and whether a step wrote any of those that were delivered.
    pub deleted: usize,
    pub has_call_of_step: bool,
}

impl OutboxTables {
    /// Writes `outcomes` in a transaction for each shard.
    pub async fn settle_all(&self, destination: &str, mut outcomes: Vec<Outcome>) -> DbResult<Settled> {
        let mut all = Settled::default();
        for group in self.0.by_shard(&mut outcomes, |outcome| &outcome.tenant).await? {
            let settled = self.settle(destination, &group).await?;
            all.due.extend(settled.due);
            all.leaves_done |= settled.leaves_done;
            all.deleted += settled.deleted;
            all.has_call_of_step |= settled.has_call_of_step;
        }
        Ok(all)
    }

    /// Writes `outcomes`, which are of one shard, in one transaction. It is outside the pool's budget, since a delivery that goes unwritten is made again.
    pub async fn settle(&self, destination: &str, outcomes: &[Outcome]) -> DbResult<Settled> {
        let (mut delivered, mut held) = (Vec::new(), Vec::<Head>::new());
        // Calls that failed together mostly did so in the same way, and can share a statement.
        let mut undelivered = HashMap::<(&Fate, Owner), Vec<CallId>>::new();
        let mut has_call_of_step = false;
        for Outcome { id, owner, fate, .. } in outcomes {
            if let Fate::Delivered { order, is_of_step } = fate {
                delivered.push(*id);
                held.extend(order.map(|order| (*id, order)));
                has_call_of_step |= is_of_step;
            } else {
                undelivered.entry((fate, *owner)).or_default().push(*id);
            }
        }
        let (sql, begin) =
            (&self.0.sql, Begin { lock_limit: Some(LOCK_LIMIT), ..Begin::own(Purpose::Relay, "") });
        let shard = &Shard::of(sql, outcomes.iter().map(|outcome| &*outcome.tenant));
        self.transaction(begin, async |mut session| {
            let has_orders = !held.is_empty();
            let mut settled = orders::advance(sql, &mut session, &mut held, shard).await?;
            let held: HashSet<CallId> = held.into_iter().map(|(id, _)| id).collect();
            let (held, deletable): (Vec<CallId>, _) = delivered.iter().partition(|id| held.contains(*id));
            if !deletable.is_empty() {
                session.queue(delete(sql, &deletable, shard));
            }
            if !held.is_empty() {
                session.queue(mark_done(sql, &held, shard));
                settled.leaves_done = true;
            }
            for ((fate, owner), ids) in &undelivered {
                // An encrypted error is bound to its own row.
                let is_shared = !(matches!(fate, Fate::Postponed(_)) && self.0.options.cipher.encrypts());
                let parts = ids.chunks(if is_shared { ids.len() } else { 1 });
                session.queue_all(
                    parts.filter_map(|ids| end_lease(&self.0, ids, *owner, fate, shard)).map(Into::into),
                );
            }
            let waits = undelivered
                .keys()
                .filter_map(|(fate, _)| if let Fate::Postponed(call) = fate { call.wait } else { None });
            settled.due.extend(waits.min().map(|wait| (destination.to_owned(), wait)));
            if has_orders {
                // No order may depend on a COMMIT keeping its place in a pipeline.
                session.flush().await?;
            }
            session.commit().await.map(|_| Settled { deleted: deletable.len(), has_call_of_step, ..settled })
        })
        .await
    }
}

pub(super) fn delete(sql: &Sql, ids: &[CallId], shard: &Shard) -> Query {
    query! { sql, {
        Citus => "DELETE FROM {schema}onceward_outbox WHERE id IN ({ids}){shard}",
        // A list of a thousand parameters takes longer to plan than to run.
        Postgres => "DELETE FROM {schema}onceward_outbox WHERE id = ANY (ARRAY (SELECT substr(ids, n, 16) \
            FROM (SELECT {joined} AS ids OFFSET 0) AS joined, generate_series(1, length(ids), 16) AS n))",
        Mysql => "DELETE onceward_outbox FROM onceward_outbox FORCE INDEX (PRIMARY) WHERE id IN ({ids})",
        Sqlite => "DELETE FROM onceward_outbox WHERE id IN ({ids})",
    }, ids = ids, shard = *shard, joined = Bytes::copy_from_slice(ids.as_flattened()) }
}

/// For delivered calls that cannot be deleted yet. It does not write a row again each time that we try.
fn mark_done(sql: &Sql, ids: &[CallId], shard: &Shard) -> Query {
    query! { sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET state = 'done', payload = {empty}, lease_owner = NULL, due_at = NULL \
            WHERE id IN ({ids}) AND (state <> 'done' OR due_at IS NOT NULL){shard}",
        Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET state = 'done', payload = {empty}, lease_owner = NULL, due_at = NULL \
            WHERE id IN ({ids}) AND (state <> 'done' OR due_at IS NOT NULL)",
    }, ids = ids, shard = *shard, empty = Bytes::new() }
}

/// Misses for a relay whose lease another has taken over.
fn end_lease(database: &Database, ids: &[CallId], owner: Owner, fate: &Fate, shard: &Shard) -> Option<Query> {
    let changes: Query = match fate {
        Fate::Delivered { .. } => return None,
        // `changed_at` comes first, since on MySQL each assignment sees those before it.
        Fate::Postponed(call) => query! { database.sql,
            "changed_at = changed_at + ({now} - changed_at) * CASE WHEN error_code = {code} AND {is_retried} = 1 THEN 0 ELSE 1 END, \
             state = {state}, due_at = {now} + {wait}, last_error = {error}, error_code = {code}, attempts = {attempts}, crashes = 0, ttl_ms = {ttl}, \
             first_effect_at = CASE WHEN {may_have_run} = 1 THEN first_effect_at END * (1 - {restarts}) + {now} * {restarts}, \
             eligible_at = eligible_at * (1 - {restarts}) + {now} * {restarts}",
            is_retried = call.wait.is_some(), restarts = call.restarts_clocks, state = if call.wait.is_some() { "pending" } else { "dead" }, wait = call.wait, attempts = call.attempts, ttl = call.ttl,
            error = database.options.cipher.encrypt_text(("outbox.last_error", &[&ids[0]]), database.capabilities.error_text(&call.error)),
            code = crate::base::error_code(&call.error), may_have_run = call.may_have_run,
        },
        Fate::Released { attempts, crashes, may_have_run } => query! { database.sql,
            "attempts = {attempts}, crashes = {crashes}, first_effect_at = CASE WHEN {may_have_run} = 1 THEN first_effect_at END",
            attempts = *attempts, crashes = *crashes, may_have_run = *may_have_run,
        },
    };
    Some(query! { database.sql, {
        Postgres | Sqlite => "UPDATE {schema}onceward_outbox SET lease_owner = NULL, {changes} \
            WHERE id IN ({ids}) AND lease_owner = {owner} AND state = 'pending'{shard}",
        Mysql => "UPDATE onceward_outbox FORCE INDEX (PRIMARY) SET lease_owner = NULL, {changes} \
            WHERE id IN ({ids}) AND lease_owner = {owner} AND state = 'pending'",
    }, changes = changes, ids = ids, owner = owner, shard = *shard })
}
