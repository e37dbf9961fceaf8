//! What is kept about a call for operators alone: its [labels] and its [history]. No decision about a call reads either.
//!
//! Neither table has a foreign key. Their rows may outlive the record, and checking a key would lock that in the middle of a step.
//! So the [`sweep`] deletes them.

pub(crate) mod history;
pub(crate) mod labels;
mod sweep;

use std::{sync::Arc, time::Duration};

use self::history::{Entry, EntryKind, Subject};
pub(super) use self::sweep::sweep;
use self::sweep::{HISTORY, LABELS};
use crate::db::query::Columns;
use crate::db::schema::row_security::{TRIAL_TENANT, hidden};
use crate::db::{Begin, Database, Purpose, Query, query};
use crate::format::{Label, Time};
use crate::store::StoreError;

/// Fails unless calls can write both tables, since a call that could not would fail. Gives a table in which row-level security
/// hides tenants from the sweep, if there is one.
pub(super) async fn check(database: &Arc<Database>) -> Result<Option<&'static str>, StoreError> {
    let (sql, id) = (&database.sql, *super::trial_claim().key().id());
    let label = labels::insert(database, id, TRIAL_TENANT, &Label::new("trial", "trial"));
    let entry = Entry::new(EntryKind::Failed, 0, "").insert(database, Subject::Call(id), TRIAL_TENANT);
    let mut hidden_table = None;
    for (table, insert) in [(LABELS, label), (HISTORY, entry)] {
        check_rights(database, table.name).await?;
        if !database.has_row_security(table.name).await? {
            continue;
        }
        let reaches = |writes| database.reaches_tenants(Purpose::Sweep, vec![insert.clone()], writes);
        let writes = [
            table.postpone(sql, &[id], Time(i64::MAX)),
            table.delete(sql, &[id], Time(i64::MAX), Duration::ZERO),
        ];
        if reaches(writes.into()).await? {
            continue;
        }
        if database.options.tenant_setting.is_some() && !reaches(Vec::new()).await? {
            return Err(hidden(format!(
                "row-level security keeps calls from writing `{}`: give it the policies that `onceward_records` has",
                table.name
            )));
        }
        hidden_table = hidden_table.or(Some(table.name));
    }
    Ok(hidden_table)
}

/// An operator's role may be one that only reads, so it asks for no more than the role has for the records.
async fn check_rights(database: &Arc<Database>, table: &'static str) -> Result<(), StoreError> {
    let sql = &database.sql;
    let lacks_any: Query<bool> = query! { sql, {
        Postgres => "SELECT count(*) FROM unnest(ARRAY ['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed \
            WHERE has_table_privilege({records}, needed) AND NOT has_table_privilege({qualified}, needed)",
        // Here a table that the role has no right to is not seen at all.
        Mysql => "SELECT 1 - count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = {qualified}",
        Sqlite => "SELECT count(*) FROM {table} WHERE 1 = 0",
    }, table = Columns(table), qualified = format!("{}{table}", sql.schema), records = format!("{}onceward_records", sql.schema) };
    if database.fetch(Begin::own(Purpose::Read, ""), lacks_any).await? == [true] {
        let fix =
            format!("this role cannot use `{table}`: grant it the rights that it has to `onceward_records`");
        return Err(StoreError::new(fix));
    }
    Ok(())
}
