//! Encrypting the rows of one page anew, in one transaction for each shard.
//!
//! It skips a row that someone has locked, so it waits for no call and cannot deadlock with one. On PostgreSQL its lock is the weaker
//! one that a lease's renewal takes, which fails no step at any isolation level.

use std::collections::HashMap;

use bytes::Bytes;

use super::super::InstalledTables;
use super::tables::LABELS;
use super::{Page, RowKey, Table, Values};
use crate::base::DbResult;
use crate::db::query::Columns;
use crate::db::{Command, Query, Shard, query};
use crate::dedup::sql::annotations::labels;
use crate::format::Label;
use crate::format::cipher::{CLEAR_ENCODING, ENCRYPTED_ENCODING, Keyring};
use crate::store::Rekeyed;
use crate::store::key_counts::Protection;

impl InstalledTables {
    pub async fn rekey_rows(&self, table: &Table, page: &Page, current: Protection) -> DbResult<Rekeyed> {
        let Some(keyring) = self.cipher().keyring.as_deref() else { return Ok(Rekeyed::default()) };
        let stale = |payloads: &[Protection]| {
            payloads.iter().filter(|protection| **protection != current).count() as u64
        };
        let mut wanted: HashMap<_, _> = page
            .rows
            .iter()
            .map(|row| (&row.key, stale(&row.payloads)))
            .filter(|(_, count)| *count > 0)
            .collect();
        let (mut keys, mut rekeyed) = (wanted.keys().copied().collect(), Rekeyed::default());
        for keys in self.records.database.by_shard(&mut keys, |key: &&RowKey| &key.tenant).await? {
            let mut session = self.begin(self.tenant.as_deref().unwrap_or_default()).await?;
            for (key, values) in session.fetch(self.lock_rows(table, &keys)).await? {
                wanted.remove(&key);
                let row = Row { tables: self, keyring, table, key, values, current };
                session.queue_all(row.rewrite(&mut rekeyed).into_iter().map(Command::from));
            }
            session.flush().await?;
            session.commit().await?;
        }
        Ok(Rekeyed { busy: wanted.values().sum(), ..rekeyed })
    }

    fn lock_rows(&self, table: &Table, keys: &[&RowKey]) -> Query<(RowKey, Values)> {
        // A row value in an IN is not looked up in an index by every engine. The ids are, and the rest only narrows that.
        let among = |column: Option<&'static str>, values: Query| {
            column.map_or(Query::plain("1 = 1"), |column| -> Query {
                query! { self.sql(), "{column} IN ({values})", column = Columns(column), values = values }
            })
        };
        let ids = |id: fn(&RowKey) -> &Bytes| query! { self.sql(), "{ids}", ids = &keys.iter().map(|key| id(key).clone()).collect::<Vec<_>>()[..] };
        let names = query! { self.sql(), "{names}", names = &keys.iter().map(|key| &*key.name).collect::<Vec<_>>()[..] };
        query! { self.sql(), {
            Postgres => "SELECT {key}, {values} FROM {schema}onceward_{table} WHERE {ids} AND {names} AND {second_ids}{shard} FOR NO KEY UPDATE SKIP LOCKED",
            Mysql => "SELECT {key}, {values} FROM onceward_{table} FORCE INDEX (PRIMARY) WHERE {ids} AND {names} AND {second_ids} FOR UPDATE SKIP LOCKED",
            Sqlite => "SELECT {key}, {values} FROM onceward_{table} WHERE {ids} AND {names} AND {second_ids}",
        },
            key = self.key_of(table), values = self.values_of(table, false), table = Columns(table.name),
            ids = among(Some(table.id), ids(|key| &key.id)), names = among(table.name_in_key, names),
            second_ids = among(table.second_id, ids(|key| &key.second_id)), shard = Shard::of(self.sql(), keys.iter().map(|key| &*key.tenant)),
        }
    }
}

/// A row that is locked, with its whole payloads.
struct Row<'a> {
    tables: &'a InstalledTables,
    keyring: &'a Keyring,
    table: &'a Table,
    key: RowKey,
    values: Values,
    current: Protection,
}

impl Row<'_> {
    /// The writes that move its payloads, each of which it counts.
    fn rewrite(&self, rekeyed: &mut Rekeyed) -> Vec<Query> {
        let Self { tables, table, values, .. } = self;
        let (sql, blobs) = (tables.sql(), values.blobs(table));
        let is_stale = |protection: &Option<Protection>| protection.is_some_and(|it| it != self.current);
        let becomes_encrypted =
            table.encoding.is_some() && values.encoding == CLEAR_ENCODING && blobs.iter().any(is_stale);
        if becomes_encrypted && table.name == LABELS.name {
            rekeyed.moved += 1;
            return self.replace_label().into();
        }
        let mut changes: Vec<Query> = Vec::new();
        let mut change =
            |column, value: Option<Query>| {
                *if value.is_some() { &mut rekeyed.moved } else { &mut rekeyed.unreadable } += 1;
                changes.extend(value.map(
                    |value| query! { sql, "{column} = {value}", column = Columns(column), value = value },
                ));
            };
        for ((column, stored), protection) in
            table.blobs.iter().zip([&values.blob_0, &values.blob_1]).zip(&blobs)
        {
            // The blobs of one row share its encoding, so an empty one is encrypted with the others.
            if let Some(stored) = stored.as_ref().filter(|_| becomes_encrypted || is_stale(protection)) {
                let is_clear = becomes_encrypted || *protection == Some(Protection::Clear);
                change(
                    column,
                    self.move_blob(column, stored, is_clear)
                        .map(|blob| query! { sql, "{blob}", blob = blob }),
                );
            }
        }
        for ((column, stored), protection) in
            table.texts.iter().zip([&values.text_0, &values.text_1]).zip(&values.texts())
        {
            if is_stale(protection) {
                let is_clear = *protection == Some(Protection::Clear);
                change(
                    column,
                    self.move_text(column, stored, is_clear)
                        .map(|text| query! { sql, "{text}", text = text }),
                );
            }
        }
        changes.extend(
            becomes_encrypted.then(|| query! { sql, "encoding = {encoding}", encoding = ENCRYPTED_ENCODING }),
        );
        let update = changes.into_iter().reduce(|all, one| query! { sql, "{all}, {one}", all = all, one = one }).map(|changes| {
            query! { sql, "UPDATE {schema}onceward_{table} SET {changes} WHERE {has_key}",
                table = Columns(table.name), changes = changes, has_key = tables.has_key(table, &self.key),
            }
        });
        update.into_iter().collect()
    }

    /// `None` if it cannot be decrypted.
    fn move_blob(&self, column: &str, stored: &Bytes, is_clear: bool) -> Option<Bytes> {
        let (column, row) = self.place(column);
        let clear =
            if is_clear { stored.clone() } else { self.keyring.decrypt((&column, &row), stored).ok()? };
        self.keyring.encrypt((&column, &row), &clear)
    }

    fn move_text(&self, column: &str, stored: &str, is_clear: bool) -> Option<String> {
        let (column, row) = self.place(column);
        let clear = if is_clear {
            stored.to_owned()
        } else {
            self.keyring.decrypt_text((&column, &row), stored).ok()?
        };
        self.keyring.encrypt_text((&column, &row), &clear)
    }

    fn place(&self, column: &str) -> (String, Vec<&[u8]>) {
        let Self { table, key, .. } = self;
        let parts = [
            Some(&key.id[..]),
            table.name_in_key.map(|_| key.name.as_bytes()),
            table.second_id.map(|_| &key.second_id[..]),
        ];
        (format!("{}.{column}", table.name), parts.into_iter().flatten().collect())
    }

    /// A label's hash is in its primary key, and changes when it is first encrypted. The call may have that row already.
    fn replace_label(&self) -> [Query; 2] {
        let Self { tables, key, values, .. } = self;
        let id_of = |bytes: &Bytes| bytes.as_ref().try_into().unwrap_or_default();
        let label = Label {
            name: key.name.clone(),
            hash: id_of(&key.second_id),
            shown: values.blob_0.clone().unwrap_or_default(),
        };
        let is_it = tables.has_key(&LABELS, key);
        let insert: Query = query! { tables.sql(),
            "INSERT INTO {schema}onceward_labels (record_id, tenant, name, value_hash, value, index_key, labelled_at, sweep_at) \
             SELECT record_id, tenant, {label}, labelled_at, sweep_at FROM {schema}onceward_labels AS clear WHERE {is_it}",
            label = labels::values(&tables.records.database, &id_of(&key.id), &label), is_it = is_it,
        };
        let upsert = query! { tables.sql(), {
            Postgres | Sqlite => "{insert} ON CONFLICT (record_id, name, value_hash/*citus , tenant*/) \
                DO UPDATE SET labelled_at = excluded.labelled_at WHERE excluded.labelled_at > onceward_labels.labelled_at",
            Mysql => "{insert} ON DUPLICATE KEY UPDATE onceward_labels.labelled_at = GREATEST(onceward_labels.labelled_at, clear.labelled_at)",
        }, insert = insert };
        [upsert, query! { tables.sql(), "DELETE FROM {schema}onceward_labels WHERE {is_it}", is_it = is_it }]
    }
}
