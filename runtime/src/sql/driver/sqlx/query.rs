//! Sending a [`Query`] through sqlx, and reading its rows.

use std::fmt::Write;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, PgConnection, Row as _};

use crate::sql::command::Output;
use crate::sql::{Column, Query, Row, Value};

pub(super) async fn send(connection: &mut PgConnection, query: &Query) -> sqlx::Result<Output> {
    let (mut sql, mut arguments) = (String::new(), PgArguments::default());
    for (text, values) in query.pieces() {
        sql += text;
        for (index, value) in values.iter().enumerate() {
            let added = match value {
                Value::Int(number) => arguments.add(number),
                Value::Text(text) => arguments.add(text),
                Value::Blob(bytes) => arguments.add(&**bytes),
                Value::NoBlob => arguments.add(None::<&[u8]>),
                Value::List(_) => unreachable!("lists do not nest"),
            };
            added.map_err(sqlx::Error::Encode)?;
            _ = write!(sql, "{}${}", if index == 0 { "" } else { "," }, arguments.len());
        }
    }
    // sqlx prepares it once for each connection, and finds it again by its text.
    let (prepared, columns) = (sqlx::query_with(AssertSqlSafe(sql), arguments), query.statement.columns);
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
            Column::Blob => row.try_get::<Option<_>, _>(index)?.map(Value::blob),
        })
    });
    values.collect()
}
