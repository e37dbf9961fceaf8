//! Recovery's table: a row beside the record of each call that recovery owns, with its request and its place in a queue.
//!
//! The record says how far the call has come, and names this row. The row is written with the reservation, and deleted when the
//! call has a reply or has been compensated.

pub(crate) mod events;
mod locked;
#[cfg(feature = "longrunning")]
pub(crate) mod operations;
mod queue;
pub(crate) mod row;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

pub(crate) use self::locked::lock;
pub(crate) use self::queue::{COMPENSATING, Due, Queue, Ready, find_ready, next_due, take_due, take_ready};
use super::Wakeups;
use crate::base::{DbErrorKind, DbResult};
use crate::db::migrations::RECOVERY;
use crate::db::{Database, Purpose, Query, Session, Shard, Sql, query};
use crate::db::{Permission, schema::row_security::hidden};
use crate::dedup::Versions;
use crate::dedup::sql::statements::{self as records, NewRecord};
use crate::dedup::sql::trial_claim;
use crate::format::cipher::{Cipher, Undecryptable};
use crate::format::{RecordState, RecoveryId, Time};
use crate::outbox::Relay;
use crate::reserve::machine::{Call, End, Ending, Event, OperationState, RecoveryRules, Rules, Written};
use crate::reserve::sql::Locked;
use crate::store::{Claim, StoreError};

crate::db::row! {
    /// What a handler needs to run again without its caller. An empty value stands for none.
    #[derive(Clone)]
    pub(crate) struct Saved {
        request: Bytes,
        /// What the runtime's `save_context` gave.
        context: Bytes,
        traceparent: String,
        tracestate: String,
    }
}

impl Saved {
    /// What the call that is `due` has saved, in clear.
    pub fn decrypt(self, cipher: &Cipher, due: &Due) -> Result<Self, Undecryptable> {
        let request = cipher.decrypt_raw(due.encoding, ("recovery.request", &[&due.id]), self.request)?;
        let context = cipher.decrypt_raw(due.encoding, ("recovery.context", &[&due.id]), self.context)?;
        Ok(Self { request, context, ..self })
    }
}

/// Creates the table if `permission` allows that, and checks that work of this `purpose` can use it.
pub(crate) async fn open(
    database: &Arc<Database>,
    purpose: Purpose,
    permission: Permission,
) -> Result<(), StoreError> {
    database.open_tables(&RECOVERY, permission).await?;
    database.check_that_writes_last("onceward_events").await?;
    events::check_row_security(database, purpose).await?;
    if !database.has_row_security("onceward_recovery").await? {
        return Ok(());
    }
    let (claim, new_id) = (trial_claim(), uuid::Uuid::now_v7().into_bytes());
    let recovery = Some(RecoveryRules { new_id, ..RecoveryRules::default() });
    let rules = Rules {
        lease: claim.lease(),
        ttl: claim.ttl(),
        retention: claim.ttl(),
        retry_for: claim.ttl(),
        versions: Versions::FIRST,
        recovery,
    };
    let mut call = Call::first(claim.owner(), &rules, Time(0));
    call.adopt(&rules);
    let record = records::insert(database, &claim, &NewRecord::new(RecordState::Reserved, &claim));
    let inserts =
        [record].into_iter().chain(insert(database, &claim, &call, &Saved::default(), None)).collect();
    let hold = queue::hold(
        &database.sql,
        &[new_id],
        Duration::ZERO,
        &Shard::of(&database.sql, [claim.key().tenant()]),
    );
    if database.reaches_tenants(purpose, inserts, vec![hold]).await? {
        return Ok(());
    }
    let policy = database.policy("relay", "onceward_recovery");
    Err(hidden(format!(
        "row-level security hides tenants' calls from recovery. Let it through with {policy}"
    )))
}

/// What an attempt at a method with `recovery` writes beside its record.
pub(crate) struct Recovering {
    pub saved: Option<Saved>,
    /// Present for a caller's attempt at a long-running operation: a hash of the tenant and the caller.
    pub operation_owner: Option<[u8; 32]>,
    pub relay: Arc<Relay>,
    pub wakeups: Arc<Wakeups>,
}

impl Recovering {
    /// Gives a first attempt's call to recovery. The statements save its request, and each counts one row only if the claim has won.
    pub fn adopt_first(
        &self,
        database: &Database,
        claim: &Claim,
        rules: &Rules,
        call: &mut Call,
    ) -> Vec<Query> {
        call.adopt(rules);
        self.save_request(database, claim, call)
    }

    /// Follows a later attempt's claim. It saves the request of a call that has had its earlier attempts without recovery.
    pub fn after_claim(&self, locked: &mut Locked, claim: &Claim) {
        if locked.before.recovery.is_none() {
            locked.writes.extend(self.save_request(locked.session.database(), claim, &mut locked.call));
        }
    }

    fn save_request(&self, database: &Database, claim: &Claim, call: &mut Call) -> Vec<Query> {
        if let Some(recovery) = call.recovery.as_mut().filter(|_| self.operation_owner.is_some()) {
            recovery.operation = OperationState::Unannounced;
        }
        let writes =
            self.saved.iter().filter_map(|saved| insert(database, claim, call, saved, self.operation_owner));
        #[cfg(feature = "longrunning")]
        let writes = writes.chain(
            self.operation_owner
                .zip(call.recovery_id())
                .map(|(owner, id)| operations::insert(&database.sql, claim.key(), call.owner, id, owner)),
        );
        writes.collect()
    }

    pub async fn end(&self, mut locked: Locked, mut end: End) -> DbResult<Written> {
        if let Ending::ClientFault { .. } = end.ending {
            end.has_compensations = locked.has_compensations().await?;
        }
        let verdict = locked.apply(Event::End(end));
        Ok(Written::of(verdict, &locked.advance_and_commit(Some(&self.relay)).await?))
    }
}

/// Takes the row's times from the record, so it writes nothing unless that has the owner of `call`.
fn insert(
    database: &Database,
    claim: &Claim,
    call: &Call,
    saved: &Saved,
    operation_owner: Option<[u8; 32]>,
) -> Option<Query> {
    let (recovery, key) = (call.recovery?, claim.key());
    let cipher = &database.options.cipher;
    Some(query! { database.sql,
        "INSERT INTO {schema}onceward_recovery (id, record_id, created_at, tenant, method, idempotency_key, changed_at, queue, due_at, \
         counted_from, resumes, handler_version, retention_ms, cancel, cancel_at, operation_owner, traceparent, tracestate, encoding, context, request) \
         SELECT {recovery_id}, id, created_at, tenant, method, {key}, created_at, method, created_at + {due_after}, \
         {counted_from}, 0, handler_version, {retention}, {cancel}, created_at + {cancel_after}, {operation_owner}, \
         {traceparent}, {tracestate}, {encoding}, {context}, {request} \
         FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner}",
        recovery_id = recovery.id, key = Bytes::copy_from_slice(key.key()), due_after = recovery.due_at.map(|at| at.since(call.created_at)),
        counted_from = recovery.counted_from, retention = recovery.retention,
        cancel = row::cancel_name(recovery.cancel), cancel_after = recovery.cancel_at.map(|at| at.since(call.created_at)),
        traceparent = saved.traceparent, tracestate = saved.tracestate, encoding = cipher.encoding(),
        context = cipher.encrypt_raw(("recovery.context", &[&recovery.id]), &saved.context),
        request = cipher.encrypt_raw(("recovery.request", &[&recovery.id]), &saved.request),
        id = *key.id(), tenant = key.tenant(), owner = call.owner, operation_owner = operation_owner,
    })
}

/// Runs `completion`, and deletes the call's row and its dormant compensations, in one round trip where the driver can. For an
/// attempt that has lost the record it changes nothing. It can be repeated after a lost acknowledgement.
pub(crate) async fn complete(
    mut session: Session,
    claim: &Claim,
    call: RecoveryId,
    completion: Query,
    may_have_compensations: bool,
) -> DbResult<Written> {
    let (database, key) = (session.database().clone(), claim.key());
    let [delete_dormant, delete_row] = delete_disowned(&database.sql, key.id(), key.tenant(), call);
    if may_have_compensations {
        // It waits for any step that is committing, whose compensation would otherwise be left behind.
        let lock: Query<[u8; 32]> = query! { database.sql,
            "SELECT id FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner} FOR UPDATE",
            id = *key.id(), tenant = key.tenant(), owner = claim.owner(),
        };
        session.queue(lock).queue(completion.must_match()).queue(delete_dormant);
    } else {
        session.queue(completion.must_match());
    }
    match session.queue(delete_row).commit().await {
        Ok(_) => Ok(Written::Stored(RecordState::Completed)),
        Err(error) if error.kind == DbErrorKind::NoRow => Ok(Written::NotOwner),
        Err(error) => Err(error),
    }
}

/// Deletes a call's dormant compensations and its row, unless its record still says that recovery owns it. Except on Citus, a step may send as
/// another tenant than its call's, so what it has sent is found by the call alone.
fn delete_disowned(sql: &Sql, id: &[u8; 32], tenant: &str, call: RecoveryId) -> [Query; 2] {
    let dormant = query! { sql, {
        Postgres | Sqlite => "DELETE FROM {schema}onceward_outbox WHERE recovery_id = {call} AND state = 'dormant'{shard} \
            AND NOT EXISTS (SELECT 1 FROM {schema}onceward_records r WHERE r.id = {id} AND r.tenant = {tenant} AND r.recovery_id = {call})",
        // A scan would wait for senders' rows.
        Mysql => "DELETE onceward_outbox FROM onceward_outbox FORCE INDEX (onceward_outbox_recovery) \
            WHERE recovery_id = {call} AND state = 'dormant' \
            AND NOT EXISTS (SELECT 1 FROM onceward_records r WHERE r.id = {id} AND r.tenant = {tenant} AND r.recovery_id = {call})",
    }, call = call, id = *id, tenant = tenant, shard = Shard::of(sql, [tenant]) };
    let row = query! { sql,
        "DELETE FROM {schema}onceward_recovery WHERE id = {call} AND tenant = {tenant} \
         AND NOT EXISTS (SELECT 1 FROM {schema}onceward_records r WHERE r.id = {id} AND r.tenant = {tenant} AND r.recovery_id = {call})",
        call = call, id = *id, tenant = tenant,
    };
    [dormant, row]
}
