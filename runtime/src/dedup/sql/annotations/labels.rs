//! Writing a call's labels. A label that the call has already is renewed, since it may be left from an earlier call with the key.

use super::sweep::LOOK_AGAIN_AFTER;
use crate::db::{Database, Query, Sql, query};
use crate::format::{Label, RecordKey};
use crate::store::{Claim, Owner};

/// For a transaction of a handler's. It reads nothing, so it cannot conflict with another key's however strict the isolation is.
pub(crate) fn insert(database: &Database, record_id: [u8; 32], tenant: &str, label: &Label) -> Query {
    upsert(
        &database.sql,
        &query! { database.sql,
            "VALUES ({id}, {tenant}, {label}, {now}, {now} + {keep})",
            id = record_id, tenant = tenant, label = values(database, &record_id, label), keep = LOOK_AGAIN_AFTER,
        },
    )
}

pub(crate) fn insert_all(database: &Database, key: &RecordKey, labels: &[Label]) -> Vec<Query> {
    labels.iter().map(|label| insert(database, *key.id(), key.tenant(), label)).collect()
}

/// For the transaction that reserves a key. It counts no row unless `claim` has won.
pub(crate) fn insert_if_won(database: &Database, claim: &Claim, label: &Label) -> Query {
    upsert(
        &database.sql,
        &query! { database.sql,
            "SELECT id, tenant, {label}, created_at, created_at + {keep} FROM {schema}onceward_records \
             WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner}",
            id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(),
            label = values(database, claim.key().id(), label), keep = LOOK_AGAIN_AFTER,
        },
    )
}

/// A label's `name`, `value_hash`, `value` and `index_key`.
pub(crate) fn values(database: &Database, record_id: &[u8; 32], label: &Label) -> Query {
    let (Label { name, hash, shown }, index_key) = label.to_stored(&database.options.cipher, record_id);
    query! { database.sql, "{name}, {hash}, {value}, {index_key}", name = name, hash = hash, value = shown, index_key = index_key }
}

fn upsert(sql: &Sql, row: &Query) -> Query {
    query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_labels (record_id, tenant, name, value_hash, value, index_key, labelled_at, sweep_at) {row} \
            ON CONFLICT (record_id, name, value_hash/*citus , tenant*/) DO UPDATE SET labelled_at = excluded.labelled_at, sweep_at = excluded.sweep_at",
        Mysql => "INSERT INTO onceward_labels (record_id, tenant, name, value_hash, value, index_key, labelled_at, sweep_at) {row} \
            ON DUPLICATE KEY UPDATE onceward_labels.labelled_at = {now}, onceward_labels.sweep_at = {now} + {keep}",
    }, row = *row, keep = LOOK_AGAIN_AFTER }
}

/// Goes just before the write that frees a key. The next call with it may be a corrected request, which must not get these labels.
pub(crate) fn delete_own(sql: &Sql, record_id: [u8; 32], tenant: &str, owner: Owner) -> Query {
    query! { sql,
        "DELETE FROM {schema}onceward_labels WHERE record_id = {id} AND tenant = {tenant} AND labelled_at >= \
         (SELECT created_at FROM {schema}onceward_records WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner})",
        id = record_id, tenant = tenant, owner = owner,
    }
}
