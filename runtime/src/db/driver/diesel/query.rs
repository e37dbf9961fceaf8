//! Sending a [`Statement`] through diesel, and reading its rows.

use diesel::QueryResult;
use diesel::backend::Backend;
#[cfg(any(feature = "_diesel-sqlite", feature = "blocking-postgres"))]
use diesel::connection::LoadConnection;
use diesel::deserialize::FromSql;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::result::Error;
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, Nullable, Text, Untyped};

#[cfg(any(feature = "_diesel-sqlite", feature = "blocking-postgres"))]
use crate::db::command::Output;
use crate::db::{Column, Row, Statement, Value};

/// diesel prepares such a query once for each connection, and finds it again by its text.
impl QueryId for Statement {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl diesel::query_builder::Query for Statement {
    type SqlType = Untyped;
}

impl<DB: Backend> QueryFragment<DB> for Statement
where
    i64: ToSql<BigInt, DB>,
    str: ToSql<Text, DB>,
    [u8]: ToSql<Binary, DB>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        for (sql, value) in self.pieces() {
            out.push_sql(sql);
            match value {
                None => {}
                Some(Value::Int(number)) => out.push_bind_param::<BigInt, _>(number)?,
                Some(Value::Text(text)) => out.push_bind_param::<Text, str>(text)?,
                Some(Value::Id(bytes) | Value::Blob(bytes)) => out.push_bind_param::<Binary, [u8]>(bytes)?,
                Some(Value::Null(Column::Int)) => {
                    out.push_bind_param::<Nullable<BigInt>, Option<i64>>(&None)?;
                }
                Some(Value::Null(_)) => out.push_bind_param::<Nullable<Binary>, Option<&[u8]>>(&None)?,
            }
        }
        Ok(())
    }
}

pub(in crate::db::driver) fn decode<'a, DB: Backend>(
    row: &impl diesel::row::Row<'a, DB>,
    columns: &[Column],
) -> QueryResult<Row>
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

/// Runs one query on a synchronous connection.
#[cfg(any(feature = "_diesel-sqlite", feature = "blocking-postgres"))]
pub(in crate::db::driver) fn run<C, DB>(connection: &mut C, query: &Statement) -> QueryResult<Output>
where
    C: LoadConnection<Backend = DB>,
    DB: Backend + diesel::expression::QueryMetadata<Untyped>,
    Statement: QueryFragment<DB>,
    i64: FromSql<BigInt, DB>,
    String: FromSql<Text, DB>,
    Vec<u8>: FromSql<Binary, DB>,
{
    let columns = &query.columns;
    if columns.is_empty() {
        return connection.execute_returning_count(query).map(Output::Count);
    }
    let rows = connection.load(query)?.map(|row| decode(&row?, columns));
    rows.collect::<QueryResult<_>>().map(Output::Rows)
}
