//! [`Sql`] on diesel-async.

use diesel::{
    QueryResult, QueryableByName,
    backend::Backend,
    query_builder::{AstPass, QueryFragment, QueryId},
    serialize::ToSql,
    sql_types::{BigInt, Text, Untyped},
};
use diesel_async::{
    AsyncConnection, AsyncConnectionCore, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection,
    RunQueryDsl, SimpleAsyncConnection,
};
use futures_util::{TryStreamExt, future::ready};
use onceward::Result;

use super::{Sql, SqliteConnection, Work};

#[derive(QueryableByName)]
pub(super) struct TextRow {
    #[diesel(sql_type = Text)]
    pub v: String,
}

#[derive(QueryableByName)]
pub(super) struct NumberRow {
    #[diesel(sql_type = BigInt)]
    pub v: i64,
}

/// `SELECT 1 WHERE 1 IN (..)`, with this many bound values in the list.
#[derive(Clone, Copy)]
pub(super) struct ManyBinds(pub u32);

impl QueryId for ManyBinds {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<DB: Backend> QueryFragment<DB> for ManyBinds
where
    i64: ToSql<BigInt, DB>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        out.push_sql("SELECT 1 FROM counters WHERE n IN (0");
        for _ in 0..self.0 {
            out.push_sql(",");
            out.push_bind_param::<BigInt, _>(&1_i64)?;
        }
        out.push_sql(")");
        Ok(())
    }
}

/// A statement that diesel caches, which it never does for `sql_query`.
pub(super) struct Cached(pub String);

impl QueryId for Cached {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl diesel::query_builder::Query for Cached {
    type SqlType = Untyped;
}

impl<DB: Backend> QueryFragment<DB> for Cached {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        out.push_sql(&self.0);
        Ok(())
    }
}

macro_rules! implement {
    ($($connection:ty),*) => {$(
        #[onceward::async_trait]
        impl Sql for $connection {
            async fn execute(&mut self, sql: &str) -> Result<()> {
                Ok(self.batch_execute(sql).await?)
            }

            async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
                let rows = diesel::sql_query(sql).load::<TextRow>(self).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn numbers(&mut self, sql: &str) -> Result<Vec<i64>> {
                let rows = diesel::sql_query(sql).load::<NumberRow>(self).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn prepared(&mut self, sql: &str) -> Result<()> {
                Ok(AsyncConnectionCore::load(self, Cached(sql.to_owned())).await?.try_for_each(|_| ready(Ok(()))).await?)
            }

            async fn label(&mut self, name: &str, value: &str) -> Result<()> {
                onceward::label(self, name, value).await
            }

            async fn bind(&mut self, count: u32) -> Result<()> {
                Ok(self.execute_returning_count(ManyBinds(count)).await.map(drop)?)
            }

            async fn nest<'w>(&mut self, work: Work<'w>) -> Result<()> {
                self.transaction(async move |tx| work(tx, &&()).await).await
            }
        }
    )*};
}

implement!(SqliteConnection, AsyncPgConnection, AsyncMysqlConnection, AsyncMariadbConnection);
