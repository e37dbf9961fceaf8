//! Sending a [`Statement`] through sqlx, and reading its rows.

use std::fmt::Write;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, PgConnection, Row as _};

use crate::db::command::Output;
use crate::db::{Column, Row, Statement, Value};

pub(super) async fn send(connection: &mut PgConnection, query: &Statement) -> sqlx::Result<Output> {
    let (mut sql, mut arguments) = (String::new(), PgArguments::default());
    for (text, value) in query.pieces() {
        sql += text;
        let added = match value {
            None => break,
            Some(Value::Int(number)) => arguments.add(number),
            Some(Value::Text(text)) => arguments.add(text),
            Some(Value::Id(bytes) | Value::Blob(bytes)) => arguments.add(&**bytes),
            Some(Value::Null(Column::Int)) => arguments.add(None::<i64>),
            Some(Value::Null(_)) => arguments.add(None::<&[u8]>),
        };
        added.map_err(sqlx::Error::Encode)?;
        _ = write!(sql, "${}", arguments.len());
    }
    // sqlx prepares it once for each connection, and finds it again by its text.
    let (prepared, columns) = (sqlx::query_with(AssertSqlSafe(sql), arguments), &query.columns);
    if columns.is_empty() {
        let count = prepared.execute(connection).await?.rows_affected();
        return Ok(Output::Count(count.try_into().unwrap_or(usize::MAX)));
    }
    let rows = prepared.fetch_all(connection).await?;
    rows.iter().map(|row| decode(row, columns)).collect::<Result<_, _>>().map(Output::Rows)
}

fn decode(row: &PgRow, columns: &[Column]) -> sqlx::Result<Row> {
    let values = columns.iter().enumerate().map(|(index, column)| {
        Ok(match column {
            Column::Int => row.try_get::<Option<_>, _>(index)?.map(Value::Int),
            Column::Text => row.try_get::<Option<_>, _>(index)?.map(Value::Text),
            Column::Blob => {
                row.try_get::<Option<_>, _>(index)?.map(|bytes: Vec<u8>| Value::Blob(bytes.into()))
            }
        })
    });
    values.collect()
}
