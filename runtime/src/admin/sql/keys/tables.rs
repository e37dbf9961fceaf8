//! Where users' data is: each table that holds any, with its primary key and the columns that are encrypted.

use super::super::InstalledTables;
use crate::db::schema::row_security::hidden;
use crate::db::{Purpose, Query, query};
use crate::dedup::sql::statements::{self as records, NewRecord};
use crate::dedup::sql::trial_claim;
use crate::format::RecordState;
use crate::store::StoreError;

pub(crate) struct Table {
    /// Without `onceward_`.
    pub name: &'static str,
    /// The primary key is an id, and then perhaps a name and another id.
    pub id: &'static str,
    pub name_in_key: Option<&'static str>,
    pub second_id: Option<&'static str>,
    /// Up to two of each.
    pub blobs: &'static [&'static str],
    pub texts: &'static [&'static str],
    /// If the blobs are users' own bytes: the column that is zero while they are in clear.
    pub encoding: Option<&'static str>,
}

const BY_ID: Table =
    Table { name: "", id: "id", name_in_key: None, second_id: None, blobs: &[], texts: &[], encoding: None };

const RECORDS: Table =
    Table { name: "records", blobs: &["fingerprint", "outcome"], texts: &["last_error"], ..BY_ID };
const STEPS: Table =
    Table { name: "steps", id: "record_id", name_in_key: Some("name"), blobs: &["result"], ..BY_ID };
pub(super) const LABELS: Table = Table {
    name: "labels",
    second_id: Some("value_hash"),
    blobs: &["value"],
    encoding: Some("index_key"),
    ..STEPS
};
const HISTORY: Table =
    Table { name: "history", id: "subject_id", second_id: Some("id"), texts: &["detail", "reason"], ..BY_ID };
const OUTBOX: Table = Table {
    name: "outbox",
    blobs: &["payload"],
    texts: &["last_error"],
    encoding: Some("encoding"),
    ..BY_ID
};
const RECOVERY: Table =
    Table { name: "recovery", blobs: &["request", "context"], encoding: Some("encoding"), ..BY_ID };
const EVENTS: Table = Table { name: "events", blobs: &["payload"], ..BY_ID };
const OPERATIONS: Table = Table { name: "operations", blobs: &["progress"], ..BY_ID };

impl InstalledTables {
    /// It fails if a policy would hide some of their rows. A key would otherwise be retired while those are still under it.
    pub async fn tables_with_payloads(&self) -> Result<Vec<&'static Table>, StoreError> {
        self.check_that_steps_are_seen()?;
        let mut tables = vec![&RECORDS, &STEPS, &LABELS, &HISTORY];
        tables.extend(self.has_outbox.then_some(&OUTBOX));
        tables.extend([&RECOVERY, &EVENTS, &OPERATIONS].into_iter().filter(|_| self.has_recovery));
        if self.tenant.is_none() {
            // No background work reads these two across tenants, so nothing else has asked for their policies.
            self.check_that_all_rows_are_seen(
                "onceward_steps",
                "(record_id, tenant, name, result) SELECT id, tenant, '', id",
            )
            .await?;
            if self.has_recovery {
                self.check_that_all_rows_are_seen(
                    "onceward_operations",
                    "(record_id, tenant, id) SELECT id, tenant, id",
                )
                .await?;
            }
        }
        Ok(tables)
    }

    /// `row` is the part of an INSERT that makes a row of `table` out of a record.
    async fn check_that_all_rows_are_seen(
        &self,
        table: &'static str,
        row: &'static str,
    ) -> Result<(), StoreError> {
        let database = &self.records.database;
        if !database.has_row_security(table).await? {
            return Ok(());
        }
        let (claim, table_name) = (trial_claim(), Query::<()>::plain(table));
        let record = records::insert(database, &claim, &NewRecord::new(RecordState::Reserved, &claim));
        let insert = query! { self.sql(), "INSERT INTO {schema}{table} {row} FROM {schema}onceward_records WHERE id = {id}",
            table = table_name, row = Query::<()>::plain(row), id = *claim.key().id(),
        };
        let update = query! { self.sql(), "UPDATE {schema}{table} SET record_id = record_id WHERE record_id = {id}", table = table_name, id = *claim.key().id() };
        if database.reaches_tenants(Purpose::AdminWrite, vec![record, insert], vec![update]).await? {
            return Ok(());
        }
        Err(hidden(format!(
            "row-level security hides tenants' rows of `{table}`. Let operators through with {}, or use a role that bypasses row-level security",
            database.policy("sweep", table)
        )))
    }
}
