//! Reading the history.

use super::{InstalledTables, calls::Position};
use crate::base::DbResult;
use crate::db::{Query, Sql, query, row};
use crate::dedup::sql::annotations::history::Subject;
use crate::format::Time;

row! {
    /// The migrations say what each column holds.
    pub(crate) struct EntryRow {
        subject_id: [u8; 32],
        subject_kind: String,
        id: [u8; 16],
        tenant: String,
        happened_at: Time,
        kind: String,
        attempt: u32,
        detail: String,
        operator_name: String,
        reason: String,
        title: String,
    }
}

impl InstalledTables {
    /// The latest `limit` entries about `subject`, newest first.
    pub async fn history(&self, subject: Subject, limit: usize) -> DbResult<Vec<EntryRow>> {
        let entries = query! { self.sql(),
            "SELECT {columns} FROM {schema}onceward_history WHERE subject_id = {id} AND {is_in_scope} \
             ORDER BY happened_at DESC, id DESC LIMIT {limit}",
            columns = EntryRow::COLUMNS, id = subject.id(), is_in_scope = self.is_in_scope("tenant"), limit = limit,
        };
        self.read_entries(entries).await
    }

    /// What operators have done, newest first.
    pub async fn actions(&self, after: Option<Position>, limit: usize) -> DbResult<Vec<EntryRow>> {
        let Position(before, padded_id) = after.unwrap_or(Position(i64::MAX, [0; 32]));
        let entries = query! { self.sql(),
            "SELECT {columns} FROM {schema}onceward_history WHERE is_action = 1 AND happened_at <= {before} \
             AND (happened_at < {before} OR id < {id}) AND {is_in_scope} ORDER BY happened_at DESC, id DESC LIMIT {limit}",
            columns = EntryRow::COLUMNS, before = before, id = unpadded(padded_id), is_in_scope = self.is_in_scope("tenant"), limit = limit,
        };
        self.read_entries(entries).await
    }

    async fn read_entries(&self, entries: Query<EntryRow>) -> DbResult<Vec<EntryRow>> {
        let decrypt = |row: EntryRow| {
            let clear =
                |column, stored| self.cipher().decrypt_text((column, &[&row.subject_id, &row.id]), stored);
            EntryRow {
                detail: clear("history.detail", row.detail),
                reason: clear("history.reason", row.reason),
                ..row
            }
        };
        Ok(self.read("", entries).await?.into_iter().map(decrypt).collect())
    }
}

/// The 16 bytes that [`Subject::id`] has padded.
pub(crate) fn unpadded(id: [u8; 32]) -> [u8; 16] {
    std::array::from_fn(|index| id[index])
}

/// The condition that nothing has happened to `subject` after `since`.
pub(crate) fn is_unchanged(sql: &Sql, subject: Subject, since: Time) -> Query {
    query! { sql,
        "NOT EXISTS (SELECT 1 FROM {schema}onceward_history WHERE subject_id = {id} AND happened_at > {since})",
        id = subject.id(), since = since,
    }
}
