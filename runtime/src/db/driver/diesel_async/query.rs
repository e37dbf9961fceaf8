//! Sending a [`Statement`] through diesel-async.

use std::future::ready;

use diesel::QueryResult;
use diesel::backend::Backend;
use diesel::deserialize::FromSql;
use diesel::query_builder::QueryFragment;
use diesel::sql_types::{BigInt, Binary, Text};
use diesel_async::AsyncConnectionCore;
use futures_util::TryStreamExt;

use crate::db::Statement;
use crate::db::command::Output;
use crate::db::driver::diesel::query::decode;

/// Runs one query on a connection that is async in itself.
pub(super) async fn send<C, DB: Backend>(connection: &mut C, query: &Statement) -> QueryResult<Output>
where
    C: AsyncConnectionCore<Backend = DB>,
    Statement: QueryFragment<DB>,
    i64: FromSql<BigInt, DB>,
    String: FromSql<Text, DB>,
    Vec<u8>: FromSql<Binary, DB>,
{
    let columns = &query.columns;
    if columns.is_empty() {
        return connection.execute_returning_count(query).await.map(Output::Count);
    }
    let rows = connection.load(query).await?;
    rows.and_then(|row| ready(decode(&row, columns))).try_collect().await.map(Output::Rows)
}
