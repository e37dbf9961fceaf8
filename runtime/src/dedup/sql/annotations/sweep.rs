//! Deleting the history and the labels that nothing needs any more.
//!
//! An entry is kept for the retention period, and for as long as its call has a record. A label is kept while its call has a record,
//! a history, or anything in the outbox. If the key is used again, what is left of the earlier call goes after the retention period.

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

/// A table, with its columns for a record's id and for when a row was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Table {
    pub name: &'static str,
    id: &'static str,
    time: &'static str,
}

pub(super) const HISTORY: Table = Table { name: "onceward_history", id: "subject_id", time: "happened_at" };
pub(super) const LABELS: Table = Table { name: "onceward_labels", id: "record_id", time: "labelled_at" };

type Id = [u8; 32];

/// Its writes leave out a row that has been written since it was found `due`. On MySQL a scan would wait for handlers' rows.
impl Table {
    /// Deletes rows that are at least `age` old, and are of no call that has a record.
    pub fn delete(self, sql: &Sql, ids: &[Id], due: Time, age: Duration) -> Query {
        let is_unneeded: Query = query! { sql,
            "{id} IN ({ids}) AND sweep_at + 0 <= {due} AND {time} <= {now} - {age} AND (SELECT count(*) FROM {schema}onceward_records r \
             WHERE r.id = {table}.{id} /*citus AND r.tenant = {table}.tenant*/ AND r.created_at <= {table}.{time} AND (r.keep_until > {now} OR r.recovery_id IS NOT NULL)) = 0",
            table = Columns(self.name), id = Columns(self.id), time = Columns(self.time), ids = ids, due = due, age = age,
        };
        query! { sql, {
            Postgres | Sqlite => "DELETE FROM {schema}{table} WHERE {is_unneeded}",
            Mysql => "DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {is_unneeded}",
        }, table = Columns(self.name), is_unneeded = is_unneeded }
    }

    pub fn postpone(self, sql: &Sql, ids: &[Id], due: Time) -> Query {
        query! { sql, {
            Postgres | Sqlite => "UPDATE {schema}{table} SET sweep_at = {now} + {wait} WHERE {id} IN ({ids}) AND sweep_at + 0 <= {due}",
            Mysql => "UPDATE {table} FORCE INDEX (PRIMARY) SET sweep_at = {now} + {wait} WHERE {id} IN ({ids}) AND sweep_at + 0 <= {due}",
        }, table = Columns(self.name), id = Columns(self.id), ids = ids, due = due, wait = LOOK_AGAIN_AFTER }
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
    // The age is checked here too, since an operator's program does not know the service's retention period.
    let (retention, mut writes) = (database.options.retention, Vec::new());
    let deletions = if table == HISTORY {
        vec![(ids.clone(), retention)]
    } else {
        let (recorded, referred_to) = find_needed(database, &ids).await?;
        let only = |is_wanted: &dyn Fn(&Id) -> bool| ids.iter().copied().filter(is_wanted).collect();
        let unneeded = only(&|id| !referred_to.contains(id));
        vec![
            (unneeded, Duration::ZERO),
            (only(&|id| referred_to.contains(id) && recorded.contains(id)), retention),
        ]
    };
    writes.extend(
        deletions
            .iter()
            .filter(|(ids, _)| !ids.is_empty())
            .map(|(ids, age)| table.delete(sql, ids, due, *age)),
    );
    writes.push(table.postpone(sql, &ids, due));
    let mut changed = 0;
    for write in writes {
        changed += retry_conflicts(|| database.execute(begin(), write.clone())).await?;
    }
    // With no change, another replica is ahead of us.
    Ok((ids.len() == BATCH && changed > 0).then_some(due))
}

/// Those of `ids` that have a record, and those that the history or the outbox refers to.
async fn find_needed(database: &Arc<Database>, ids: &[Id]) -> DbResult<(HashSet<Id>, HashSet<Id>)> {
    let sql = &database.sql;
    let find = |ids: Query<Id>| database.fetch(Begin::background(Purpose::AdminRead, "sweep"), ids);
    let recorded = query! { sql, "SELECT id FROM {schema}onceward_records WHERE id IN ({ids})", ids = ids };
    let in_history = query! { sql, "SELECT DISTINCT subject_id FROM {schema}onceward_history WHERE subject_id IN ({ids})", ids = ids };
    // This reads the whole outbox, since an index would cost every send a write.
    let senders = query! { sql, "SELECT DISTINCT sent_by FROM {schema}onceward_outbox WHERE sent_by IN ({ids})", ids = ids };
    let mut referred_to = HashSet::from_iter(find(in_history).await?);
    if Installed::read(database).await?.has(&OUTBOX) {
        referred_to.extend(find(senders).await?);
    }
    Ok((HashSet::from_iter(find(recorded).await?), referred_to))
}
