//! The engines, and the glue between our commands and diesel that they share.

#[cfg(any(feature = "mysql", feature = "mariadb"))]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite-system")]
mod sqlite;

use diesel::{
    QueryResult,
    backend::Backend,
    connection::{TransactionDepthChange, TransactionManagerStatus},
    deserialize::FromSql,
    query_builder::{AstPass, QueryFragment, QueryId},
    result::Error,
    serialize::ToSql,
    sql_types::{BigInt, Binary, Nullable, Text, Untyped},
};
use diesel_async::{AsyncConnection, AsyncConnectionCore, TransactionManager};
use futures_util::TryStreamExt;

use super::{
    DbError,
    engine::{Depth, Output},
    query::{Column, Query, Row, Value},
};
use crate::base::DbErrorKind;

impl From<Error> for DbError {
    fn from(error: Error) -> Self {
        Self::new(DbErrorKind::of(&error), error)
    }
}

/// diesel prepares such a query once for each connection, and finds it again by its text.
impl QueryId for Query {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl diesel::query_builder::Query for Query {
    type SqlType = Untyped;
}

impl<DB: Backend> QueryFragment<DB> for Query
where
    i64: ToSql<BigInt, DB>,
    str: ToSql<Text, DB>,
    [u8]: ToSql<Binary, DB>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let mut values = self.values.iter();
        for (sql, _) in &self.statement.pieces {
            out.push_sql(sql);
            match values.next() {
                Some(Value::Int(number)) => out.push_bind_param::<BigInt, _>(number)?,
                Some(Value::Text(text)) => out.push_bind_param::<Text, str>(text)?,
                Some(Value::Blob(bytes)) => out.push_bind_param::<Binary, [u8]>(bytes)?,
                None => {}
            }
        }
        Ok(())
    }
}

fn decode<'a, DB: Backend>(row: &impl diesel::row::Row<'a, DB>, columns: &[Column]) -> QueryResult<Row>
where
    i64: FromSql<BigInt, DB>,
    String: FromSql<Text, DB>,
    Vec<u8>: FromSql<Binary, DB>,
{
    let values = columns.iter().enumerate().map(|(index, column)| {
        Ok(match column {
            Column::Int => row.get_value::<Nullable<BigInt>, Option<i64>, _>(index)?.map(Value::Int),
            Column::Text => row.get_value::<Nullable<Text>, Option<String>, _>(index)?.map(Value::Text),
            Column::Blob => row
                .get_value::<Nullable<Binary>, Option<Vec<u8>>, _>(index)?
                .map(|bytes| Value::Blob(bytes.into())),
        })
    });
    values.collect::<Result<_, _>>().map_err(Error::DeserializationError)
}

/// Runs one query on a connection that is async in itself.
async fn send<C, DB: Backend>(connection: &mut C, query: &Query) -> QueryResult<Output>
where
    C: AsyncConnectionCore<Backend = DB>,
    Query: QueryFragment<DB>,
    i64: FromSql<BigInt, DB>,
    String: FromSql<Text, DB>,
    Vec<u8>: FromSql<Binary, DB>,
{
    let columns = query.statement.columns;
    if columns.is_empty() {
        return connection.execute_returning_count(query).await.map(Output::Count);
    }
    let (mut rows, mut first) = (std::pin::pin!(connection.load(query).await?), None);
    while let Some(row) = rows.try_next().await? {
        first = first.or(Some(decode(&row, columns)?));
    }
    Ok(Output::Row(first))
}

fn depth<C: AsyncConnection>(connection: &mut C) -> Depth {
    match C::TransactionManager::transaction_manager_status_mut(connection).transaction_depth() {
        Ok(None) => Depth::Idle,
        Ok(Some(depth)) if depth.get() == 1 => Depth::Open,
        _ => Depth::Unfit,
    }
}

fn set_depth<C: AsyncConnection>(connection: &mut C, depth: Depth) {
    *C::TransactionManager::transaction_manager_status_mut(connection) = status(depth);
}

fn status(depth: Depth) -> TransactionManagerStatus {
    let mut status = TransactionManagerStatus::default();
    let set = match depth {
        Depth::Idle => Ok(()),
        Depth::Open => status
            .transaction_state()
            .and_then(|it| it.change_transaction_depth(TransactionDepthChange::IncreaseDepth)),
        Depth::Unfit => Err(Error::BrokenTransactionManager),
    };
    set.map_or(TransactionManagerStatus::InError, |()| status)
}
