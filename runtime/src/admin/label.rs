//! Labelling a call from its handler.

use crate::base::{Error, Result};
use crate::db::{Connection, lent::database_of};
use crate::dedup::sql::annotations::labels;
use crate::format::Label;
use crate::outbox::{Origin, sql::OutboxTables};

/// Gives the current call a label by which operators can find it, if `tx` commits. What the call sends through the outbox has the label too.
///
/// `tx` is the transaction of a handler, of a step or of `once`. A call may have several values under one name. A value is text that
/// operators can read, so it must not be a secret. For a field of the request, the option `dedup.labels` does this by itself.
///
/// It does nothing for an empty value, and nothing in a call that has no record: one with no key, a dry run, or a test's direct call of a handler.
///
/// ```
/// async fn book<C: onceward::Connection>(tx: &mut C, booking_id: u64) -> onceward::Result<()> {
///     onceward::label(tx, "booking", booking_id).await
/// }
/// ```
///
/// A label costs one `INSERT`, and operators are shown the first 255 bytes of its value. Records in Redis or in memory cannot have labels, so
/// a request there that has one gets `STORE_UNAVAILABLE`.
///
/// # Errors
///
/// If the database fails; if `tx` is a transaction of your own; or unless `name` is 1 to 64 ASCII letters, digits, `_`, `.` and `-`.
pub fn label<'a, C: Connection, V: std::fmt::Display>(
    tx: &'a mut C,
    name: &str,
    value: V,
) -> impl Future<Output = Result<()>> + Send + use<'a, C, V> {
    let label = Label::new(name, &value.to_string());
    async move {
        if !Label::is_name(&label.name) {
            return Err(Error::internal(
                "a label's name must be 1 to 64 ASCII letters, digits, `_`, `.` and `-`",
            ));
        }
        let Origin { record_id: Some(record_id), tenant, .. } = Origin::current() else { return Ok(()) };
        let fix = "a label needs the transaction of the handler, of a step or of `once`";
        let database = database_of(tx).ok_or_else(|| Error::internal(fix))?;
        if label.shown.is_empty() {
            return Ok(());
        }
        let insert = labels::insert(&database, record_id, tenant.as_deref().unwrap_or_default(), &label);
        OutboxTables(database).run_on(tx, vec![insert.into()]).await.map(drop).map_err(Error::of_database)
    }
}
