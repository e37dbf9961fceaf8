//! Finding the calls that an erasure concerns.
//!
//! No table has an index on the tenant. So a tenant's rows are found by going through each table in windows of its primary key, which
//! bounds every statement however large the table is.

use std::collections::BTreeMap;

use super::super::{InstalledTables, LabelSearch};
use super::Id;
use crate::base::DbResult;
use crate::db::query::Columns;
use crate::db::{Query, query};
use crate::format::Time;

/// The most calls that one transaction erases.
pub(super) const BATCH: usize = 512;
const WINDOW: usize = 8 * BATCH;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// The records of the operator's one tenant.
    Records,
    /// That tenant's labels and history, where they have outlived their record or never had one.
    LeftLabels,
    LeftHistory,
    Label(&'a LabelSearch),
}

/// Calls of one tenant.
pub(crate) struct Batch {
    pub tenant: String,
    pub calls: Vec<Concerned>,
    pub is_by_label: bool,
}

/// The id of a record, and when its key was in use for whoever is being erased.
#[derive(Clone, Copy)]
pub(crate) struct Concerned {
    pub id: Id,
    pub from: Time,
    pub until: Time,
}

impl InstalledTables {
    /// What `source` has next `after` an id, and where to go on if there may be more.
    pub async fn find_to_erase(
        &self,
        source: Source<'_>,
        after: Option<Id>,
    ) -> DbResult<(Vec<Batch>, Option<Id>)> {
        let (found, next) = match source {
            Source::Records => self.of_tenant("onceward_records", "id", after).await?,
            Source::LeftLabels => self.of_tenant("onceward_labels", "record_id", after).await?,
            Source::LeftHistory => self.of_tenant("onceward_history", "subject_id", after).await?,
            Source::Label(label) => self.with_label(label, after).await?,
        };
        let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
        for (id, tenant, from, until) in found {
            by_tenant.entry(tenant).or_default().push(Concerned { id, from, until });
        }
        let is_by_label = matches!(source, Source::Label(_));
        let batches = by_tenant.iter().flat_map(|(tenant, calls)| {
            calls.chunks(BATCH).map(move |calls| Batch {
                tenant: tenant.clone(),
                calls: calls.to_vec(),
                is_by_label,
            })
        });
        Ok((batches.collect(), next))
    }

    async fn of_tenant(&self, table: &'static str, id: &'static str, after: Option<Id>) -> DbResult<Page> {
        let (sql, is_next) = (self.sql(), self.is_after(id, after));
        let end: Query<Id> = query! { sql,
            "SELECT {id} FROM {schema}{table} WHERE {is_next} ORDER BY {id} LIMIT 1 OFFSET {window}",
            table = Columns(table), id = Columns(id), is_next = is_next, window = WINDOW - 1,
        };
        let end = self.read("", end).await?.pop();
        let has_no_record: Query = if table == "onceward_records" {
            Query::plain("1 = 1")
        } else {
            query! { sql, "(SELECT 1 FROM {schema}onceward_records r WHERE r.id = t.{id} /*citus AND r.tenant = t.tenant*/) IS NULL", id = Columns(id) }
        };
        let ids: Query<Id> = query! { sql,
            "SELECT DISTINCT {id} FROM {schema}{table} t WHERE {is_next} AND {id} <= {end} AND {is_in_scope} AND {has_no_record}",
            table = Columns(table), id = Columns(id), is_next = is_next, end = end.unwrap_or([u8::MAX; 32]),
            is_in_scope = self.is_in_scope("tenant"), has_no_record = has_no_record,
        };
        let tenant = self.tenant.as_deref().unwrap_or_default();
        let ids = self.read("", ids).await?.into_iter();
        Ok((ids.map(|id| (id, tenant.to_owned(), Time(i64::MIN), Time(i64::MAX))).collect(), end))
    }

    async fn with_label(&self, label: &LabelSearch, after: Option<Id>) -> DbResult<Page> {
        let labelled: Query<(Id, String, Time, Time)> = query! { self.sql(),
            "SELECT record_id, tenant/*citus ::text*/, min(labelled_at), max(labelled_at) FROM {schema}onceward_labels \
             WHERE {is_label} AND {is_in_scope} AND {is_next} GROUP BY record_id, tenant ORDER BY record_id LIMIT {limit}",
            is_label = self.is_label(label), is_in_scope = self.is_in_scope("tenant"), is_next = self.is_after("record_id", after), limit = WINDOW,
        };
        let found = self.read("", labelled).await?;
        let next = found.last().filter(|_| found.len() == WINDOW).map(|(id, ..)| *id);
        Ok((found, next))
    }

    fn is_after(&self, column: &'static str, id: Option<Id>) -> Query {
        id.map_or(
            Query::plain("1 = 1"),
            |id| query! { self.sql(), "{column} > {id}", column = Columns(column), id = id },
        )
    }

    /// Up to two of the tenants that have this label. To MySQL's collations, a name is equal to itself with a space after it.
    pub async fn two_tenants_with(&self, label: &LabelSearch) -> DbResult<Vec<String>> {
        let tenants = query! { self.sql(),
            "SELECT tenant/*citus ::text*/ FROM {schema}onceward_labels WHERE {is_label} AND {is_in_scope} GROUP BY tenant, length(tenant/*citus ::text*/) ORDER BY tenant LIMIT 2",
            is_label = self.is_label(label), is_in_scope = self.is_in_scope("tenant"),
        };
        self.read("", tenants).await
    }

    /// Unlike a search, an erasure looks at every label, since it must not miss one.
    pub async fn has_unsearchable_label(&self) -> DbResult<bool> {
        let any: Query<Id> = query! { self.sql(),
            "SELECT record_id FROM {schema}onceward_labels WHERE {is_unsearchable} AND {is_in_scope} LIMIT 1",
            is_unsearchable = self.is_unsearchable(), is_in_scope = self.is_in_scope("tenant"),
        };
        Ok(!self.read("", any).await?.is_empty())
    }
}

/// Records' ids, each with its tenant and the times of a [`Concerned`]; and where to go on.
type Page = (Vec<(Id, String, Time, Time)>, Option<Id>);
