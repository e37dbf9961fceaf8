//! Reading calls' labels, and finding one by its value, whether it was stored in clear or under the index key.

use bytes::Bytes;

use super::InstalledTables;
use crate::admin::AdminError;
use crate::base::DbResult;
use crate::db::query::has_text;
use crate::db::{Query, query, row};
use crate::format::{Label, Time};

/// The most labels that are shown of a call.
const MAX_LABELS: usize = 32;

/// A label's value, under one name or under any.
#[derive(Clone, Debug)]
pub(crate) struct LabelSearch {
    pub name: Option<String>,
    pub value: String,
}

row! {
    /// The migrations say what each column holds.
    pub(crate) struct LabelRow { record_id: [u8; 32], name: String, value_hash: [u8; 32], value: Bytes, index_key: i64, labelled_at: Time, }
}

impl InstalledTables {
    /// The condition that a row of `onceward_labels` is one that `search` finds.
    pub fn is_label(&self, search: &LabelSearch) -> Query {
        let has_name = search.name.as_ref().map_or(Query::plain("1 = 1"), |name| {
            // No label has an empty name. With `1 = 0` the planner would drop the table, and Citus then refuse the join.
            has_text(self.sql(), "name", if Label::is_name(name) { name } else { "" })
        });
        let hashes: Vec<_> =
            Label::stored_hashes(self.cipher(), &search.value).into_iter().map(|(hash, _)| hash).collect();
        query! { self.sql(), "value_hash IN ({hashes}) AND {has_name}", hashes = &hashes[..], has_name = has_name }
    }

    /// The condition that a row of `onceward_labels` is hashed under an index key that we lack, so that no search can find it.
    pub fn is_unsearchable(&self) -> Query {
        let ours: Vec<_> =
            Label::stored_hashes(self.cipher(), "").into_iter().map(|(_, index_key)| index_key).collect();
        query! { self.sql(), "index_key NOT IN ({ours})", ours = &ours[..] }
    }

    /// For a search by label that has found nothing, which must not pass for an answer if it could not look. To stay quick, it
    /// goes by the labels that were written or swept last.
    pub async fn check_searchable(&self) -> Result<(), AdminError> {
        let is_hidden: Query<bool> = query! { self.sql(),
            "SELECT count(*) FROM (SELECT index_key FROM {schema}onceward_labels ORDER BY sweep_at DESC LIMIT 16) AS latest WHERE {is_unsearchable}",
            is_unsearchable = self.is_unsearchable(),
        };
        if self.read("", is_hidden).await? == [true] {
            Err(AdminError::NeedsKeyring(UNSEARCHABLE))
        } else {
            Ok(())
        }
    }

    /// The labels of the calls with these ids.
    pub async fn labels(&self, ids: &[[u8; 32]]) -> DbResult<Vec<LabelRow>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let labels = query! { self.sql(),
            "SELECT {columns} FROM (SELECT {columns}, row_number() OVER (PARTITION BY record_id ORDER BY labelled_at DESC) AS place \
                FROM {schema}onceward_labels WHERE record_id IN ({ids}) AND {is_in_scope}) AS labels WHERE place <= {most}",
            columns = LabelRow::COLUMNS, ids = ids, is_in_scope = self.is_in_scope("tenant"), most = MAX_LABELS,
        };
        self.read("", labels).await
    }

    /// One call's labels as names and values, in order. A label that is stored both in clear and encrypted is given once.
    pub fn names_and_values<'a>(&self, labels: impl Iterator<Item = &'a LabelRow>) -> Vec<(String, String)> {
        let read = |row: &LabelRow| {
            let stored = Label { name: row.name.clone(), hash: row.value_hash, shown: row.value.clone() };
            (row.name.clone(), stored.value(self.cipher(), &row.record_id, row.index_key))
        };
        let mut labels: Vec<_> = labels.map(read).collect();
        labels.sort();
        labels.dedup();
        labels
    }
}

pub(crate) const UNSEARCHABLE: &str =
    "labels are hashed under an index key, so none can be found without that";
