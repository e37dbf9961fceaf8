//! Writing a call's labels. A label that the call has already is renewed, since it may be left from an earlier call with the key.

use super::sweep::LOOK_AGAIN_AFTER;
use crate::db::{Query, Sql, query};
use crate::format::{Label, RecordKey};
use crate::store::{Claim, Owner};

/// For a transaction of a handler's. It reads nothing, so it cannot conflict with another key's however strict the isolation is.
pub(crate) fn insert(sql: &Sql, record_id: [u8; 32], tenant: &str, label: &Label) -> Query {
    upsert(
        sql,
        &query! { sql,
            "VALUES ({id}, {tenant}, {name}, {hash}, {value}, {now}, {now} + {keep})",
            id = record_id, tenant = tenant, name = label.name, hash = label.hash, value = label.shown, keep = LOOK_AGAIN_AFTER,
        },
    )
}

pub(crate) fn insert_all(sql: &Sql, key: &RecordKey, labels: &[Label]) -> Vec<Query> {
    labels.iter().map(|label| insert(sql, *key.id(), key.tenant(), label)).collect()
}

/// For the transaction that reserves a key. It counts no row unless `claim` has won.
pub(crate) fn insert_if_won(sql: &Sql, claim: &Claim, label: &Label) -> Query {
    upsert(
        sql,
        &query! { sql,
            "SELECT id, tenant, {name}, {hash}, {value}, created_at, created_at + {keep} FROM {schema}onceward_records \
             WHERE id = {id} AND tenant = {tenant} AND lease_owner = {owner}",
            id = *claim.key().id(), tenant = claim.key().tenant(), owner = claim.owner(),
            name = label.name, hash = label.hash, value = label.shown, keep = LOOK_AGAIN_AFTER,
        },
    )
}

fn upsert(sql: &Sql, row: &Query) -> Query {
    query! { sql, {
        Postgres | Sqlite => "INSERT INTO {schema}onceward_labels (record_id, tenant, name, value_hash, value, labelled_at, sweep_at) {row} \
            ON CONFLICT (record_id, name, value_hash) DO UPDATE SET labelled_at = excluded.labelled_at, sweep_at = excluded.sweep_at",
        Mysql => "INSERT INTO onceward_labels (record_id, tenant, name, value_hash, value, labelled_at, sweep_at) {row} \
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
