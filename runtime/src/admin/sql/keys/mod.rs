//! Going through every payload in the database, a page of one table at a time, to count them by their key or to [move](rekey) them.
//!
//! A page has only the start of each payload, which names its key. Pages follow the primary key, so each statement is short.

mod rekey;
mod tables;

use bytes::Bytes;

pub(crate) use self::tables::Table;
use super::InstalledTables;
use crate::base::DbResult;
use crate::db::query::{Columns, Literal};
use crate::db::{Query, query, row};
use crate::dedup::sql::annotations::history::{EntryKind, WITH_ERROR};
use crate::format::cipher::layout::{self, HEADER_BYTES};
use crate::format::cipher::{CLEAR_ENCODING, ENCRYPTED, TEXT_HEADER_CHARS, key_of_text};
use crate::outbox::sql::BATCH_BYTES;
use crate::store::key_counts::Protection;

const PAGE: usize = 1024;

/// The most rows that one transaction rewrites. Each is a statement, and a call may be waiting for its lock.
const BATCH: usize = 256;

row! {
    /// A row's primary key, and its tenant. A part that its table does not have is empty.
    #[derive(Clone, PartialEq, Eq, Hash)]
    pub(crate) struct RowKey { id: Bytes, name: String, second_id: Bytes, tenant: String, }
}

row! {
    /// A row's payloads or their starts, in the order of its [`Table`]'s columns.
    struct Values { encoding: i64, blob_0: Option<Bytes>, blob_1: Option<Bytes>, text_0: String, text_1: String, }
}

impl Values {
    /// How each blob is stored, unless it holds nothing.
    fn blobs(&self, table: &Table) -> [Option<Protection>; 2] {
        [&self.blob_0, &self.blob_1].map(|blob| match blob.as_deref().filter(|blob| !blob.is_empty())? {
            head if table.encoding.is_none() => Protection::of(head),
            _ if self.encoding == CLEAR_ENCODING => Some(Protection::Clear),
            head => Some(Protection::under(layout::key_of(head))),
        })
    }

    fn texts(&self) -> [Option<Protection>; 2] {
        [&self.text_0, &self.text_1].map(|text| match text.as_bytes() {
            [] => None,
            [ENCRYPTED, ..] => Some(Protection::under(text.get(..TEXT_HEADER_CHARS).and_then(key_of_text))),
            _ => Some(Protection::Clear),
        })
    }
}

/// Rows that follow each other.
pub(crate) struct Page {
    rows: Vec<PageRow>,
    is_last: bool,
}

struct PageRow {
    key: RowKey,
    /// None for the row of a tenant that the operator may not see.
    payloads: Vec<Protection>,
    bytes: usize,
}

impl Page {
    pub fn payloads(&self) -> impl Iterator<Item = Protection> {
        self.rows.iter().flat_map(|row| row.payloads.iter().copied())
    }

    /// What the next page comes after, if there may be one.
    pub fn next(&self) -> Option<RowKey> {
        self.rows.last().filter(|_| !self.is_last).map(|row| row.key.clone())
    }

    /// Its first rows, up to as many that are not `current` as one transaction should read and rewrite.
    pub fn up_to_one_batch(mut self, current: Protection) -> Self {
        let (mut rows, mut bytes) = (0, 0);
        let last = self.rows.iter().position(|row| {
            if row.payloads.iter().any(|protection| *protection != current) {
                (rows, bytes) = (rows + 1, bytes + row.bytes);
            }
            rows == BATCH || bytes >= BATCH_BYTES
        });
        if let Some(last) = last {
            self.rows.truncate(last + 1);
            self.is_last = false;
        }
        self
    }
}

impl InstalledTables {
    /// Its rows are of every tenant, so that it takes no longer where few are the operator's.
    pub async fn page_of(&self, table: &Table, after: Option<RowKey>) -> DbResult<Page> {
        let size = table.blobs.iter().fold(
            query! { self.sql(), "coalesce(NULL, {zero})", zero = 0_i64 },
            |sum: Query, blob| {
                query! { self.sql(), "{sum} + coalesce(length({blob}), 0)", sum = sum, blob = Columns(blob) }
            },
        );
        let page: Query<(RowKey, Values, u32, bool)> = query! { self.sql(),
            "SELECT {key}, {heads}, {size}, CASE WHEN {is_in_scope} THEN {yes} END FROM {schema}onceward_{table} \
             WHERE {is_next} ORDER BY {order} LIMIT {limit}",
            key = self.key_of(table), heads = self.values_of(table, true), size = size, is_in_scope = self.is_in_scope("tenant"), yes = true,
            table = Columns(table.name), is_next = self.is_after_key(table, after.as_ref()), order = order_of(table), limit = PAGE,
        };
        let rows = self.read(self.tenant.as_deref().unwrap_or_default(), page).await?;
        let row = |(key, values, bytes, is_in_scope): (_, Values, u32, bool)| {
            let payloads = values.blobs(table).into_iter().chain(values.texts()).flatten();
            PageRow { key, payloads: payloads.filter(|_| is_in_scope).collect(), bytes: bytes as usize }
        };
        Ok(Page { is_last: rows.len() < PAGE, rows: rows.into_iter().map(row).collect() })
    }

    /// The columns of a [`RowKey`].
    fn key_of(&self, table: &Table) -> Query {
        query! { self.sql(), "{id}, {name}, {second_id}, tenant/*citus ::text*/",
            id = Columns(table.id), name = Columns(table.name_in_key.unwrap_or("''")), second_id = self.blob_or_empty(table, table.second_id),
        }
    }

    /// The columns of [`Values`].
    fn values_of(&self, table: &Table, only_heads: bool) -> Query {
        let sql = self.sql();
        let cut = |value: Query, length| {
            if only_heads {
                query! { sql, "substr({value}, 1, {length})", value = value, length = Literal(length) }
            } else {
                value
            }
        };
        let blob =
            |index: usize| cut(self.blob_or_empty(table, table.blobs.get(index).copied()), HEADER_BYTES);
        let text = |index: usize| {
            let value = match table.texts.get(index) {
                Some(&"detail") => {
                    query! { sql, "CASE WHEN kind IN ({kinds}) THEN detail END", kinds = &WITH_ERROR.map(EntryKind::as_str)[..] }
                }
                Some(column) => Query::plain(*column),
                None => Query::plain("''"),
            };
            cut(value, TEXT_HEADER_CHARS)
        };
        query! { sql, "coalesce({encoding}, {zero}), {blob_0}, {blob_1}, {text_0}, {text_1}",
            encoding = Columns(table.encoding.unwrap_or("NULL")), zero = 0_i64, blob_0 = blob(0), blob_1 = blob(1), text_0 = text(0), text_1 = text(1),
        }
    }

    fn blob_or_empty(&self, table: &Table, column: Option<&'static str>) -> Query {
        column
            .map_or_else(|| query! { self.sql(), "substr({id}, 1, 0)", id = Columns(table.id) }, Query::plain)
    }

    /// Each column of the primary key, with its value in `key`.
    fn parts(&self, table: &Table, key: &RowKey) -> Vec<(Columns, Query)> {
        let sql = self.sql();
        let id = |column, id: &Bytes| (Columns(column), query! { sql, "{id}", id = *id });
        let name =
            table.name_in_key.map(|column| (Columns(column), query! { sql, "{name}", name = key.name }));
        [id(table.id, &key.id)]
            .into_iter()
            .chain(name)
            .chain(table.second_id.map(|column| id(column, &key.second_id)))
            .collect()
    }

    fn is_after_key(&self, table: &Table, key: Option<&RowKey>) -> Query {
        let Some(key) = key else { return Query::plain("1 = 1") };
        self.parts(table, key).into_iter().rfold(Query::plain("1 = 0"), |rest: Query, (column, value)| {
            query! { self.sql(), "{column} >= {value} AND ({column} > {value} OR {rest})", column = column, value = value, rest = rest }
        })
    }

    fn has_key(&self, table: &Table, key: &RowKey) -> Query {
        let is_theirs = query! { self.sql(), "tenant = {tenant}", tenant = key.tenant };
        self.parts(table, key).into_iter().fold(is_theirs, |all: Query, (column, value)| {
            query! { self.sql(), "{all} AND {column} = {value}", all = all, column = column, value = value }
        })
    }
}

fn order_of(table: &Table) -> Query {
    Query::plain(
        [Some(table.id), table.name_in_key, table.second_id]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", "),
    )
}
