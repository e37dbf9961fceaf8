//! Deleting the history and the labels that nothing needs any more.
//!
//! An entry is kept for the retention period, and for as long as its call has a record. A label is kept while its call has a record,
//! a history, or anything in the outbox.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::base::DbResult;
use crate::db::migrations::OUTBOX;
use crate::db::query::Columns;
use crate::db::schema::Installed;
use crate::db::{Begin, Database, Purpose, Query, Sql, query, retry_conflicts};
use crate::format::Time;

/// How many rows it looks at in one go.
const BATCH: usize = 4096;

/// How long until the sweep looks again at a row that is still needed.
pub(super) const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// A table, and its column that holds a record's id.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Table {
    pub name: &'static str,
    id: &'static str,
}

pub(super) const HISTORY: Table = Table { name: "onceward_history", id: "subject_id" };
pub(super) const LABELS: Table = Table { name: "onceward_labels", id: "record_id" };

type Id = [u8; 32];

impl Table {
    /// These two leave out a row that has been written since it was found `due`.
    pub fn delete(self, sql: &Sql, ids: &[Id], due: Time) -> Query {
        query! { sql,
            "DELETE FROM {schema}{table} WHERE {id} IN ({ids}) AND sweep_at + 0 <= {due}",
            table = Columns(self.name), id = Columns(self.id), ids = ids, due = due,
        }
    }

    pub fn postpone(self, sql: &Sql, ids: &[Id], due: Time) -> Query {
        query! { sql,
            "UPDATE {schema}{table} SET sweep_at = {now} + {wait} WHERE {id} IN ({ids}) AND sweep_at + 0 <= {due}",
            table = Columns(self.name), id = Columns(self.id), ids = ids, due = due, wait = LOOK_AGAIN_AFTER,
        }
    }
}

pub(in crate::dedup) async fn sweep(database: &Arc<Database>) -> DbResult<()> {
    for table in [HISTORY, LABELS] {
        let mut from = Some(Time(i64::MIN));
        while let Some(start) = from {
            let started = Instant::now();
            from = sweep_batch(database, table, start).await?;
            if from.is_some() {
                // That leaves four fifths of the database's time to calls.
                sleep((started.elapsed() * 4).min(Duration::from_secs(1))).await;
            }
        }
    }
    Ok(())
}

/// Gives where the next batch starts, if there may be one.
async fn sweep_batch(database: &Arc<Database>, table: Table, from: Time) -> DbResult<Option<Time>> {
    let (sql, begin) = (&database.sql, || Begin::background(Purpose::Sweep, "sweep"));
    let find: Query<(Id, Time)> = query! { sql,
        "SELECT {id}, sweep_at FROM {schema}{table} WHERE sweep_at BETWEEN {from} AND {now} ORDER BY sweep_at LIMIT {limit}",
        table = Columns(table.name), id = Columns(table.id), from = from, limit = BATCH,
    };
    let (ids, times): (Vec<_>, Vec<_>) = database.fetch(begin(), find).await?.into_iter().unzip();
    let Some(&due) = times.last() else { return Ok(None) };
    let needed = find_needed(database, table, &ids).await?;
    let (kept, unneeded): (Vec<_>, Vec<_>) = ids.iter().partition(|id| needed.contains(*id));
    let mut changed = 0;
    for (ids, write) in [(kept, Table::postpone as fn(_, &_, &[_], _) -> _), (unneeded, Table::delete)] {
        if !ids.is_empty() {
            changed += retry_conflicts(|| database.execute(begin(), write(table, sql, &ids, due))).await?;
        }
    }
    // With no change, another replica is ahead of us.
    Ok((ids.len() == BATCH && changed > 0).then_some(due))
}

/// Those of `ids` whose rows in `table` must stay.
async fn find_needed(database: &Arc<Database>, table: Table, ids: &[Id]) -> DbResult<HashSet<Id>> {
    let sql = &database.sql;
    let mut questions: Vec<Query<Id>> = vec![query! { sql,
        "SELECT id FROM {schema}onceward_records WHERE id IN ({ids}) AND (keep_until > {now} OR recovery_id IS NOT NULL)", ids = ids,
    }];
    if table == LABELS {
        questions.push(query! { sql, "SELECT DISTINCT subject_id FROM {schema}onceward_history WHERE subject_id IN ({ids})", ids = ids });
        if Installed::read(database).await?.has(&OUTBOX) {
            // This reads the whole outbox, since an index would cost every send a write.
            questions.push(query! { sql, "SELECT DISTINCT sent_by FROM {schema}onceward_outbox WHERE sent_by IN ({ids})", ids = ids });
        }
    }
    let mut needed = HashSet::new();
    for question in questions {
        needed.extend(database.fetch(Begin::background(Purpose::AdminRead, "sweep"), question).await?);
    }
    Ok(needed)
}
