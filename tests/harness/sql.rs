//! A connection to any engine, so that what uses one is compiled once.

use std::any::Any;

use diesel::{
    ConnectionResult, QueryResult, QueryableByName,
    backend::Backend,
    query_builder::{AstPass, QueryFragment, QueryId},
    serialize::ToSql,
    sql_types::{BigInt, Text},
};
use diesel_async::{
    AsyncConnection, AsyncConnectionCore, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection,
    RunQueryDsl, SimpleAsyncConnection, sync_connection_wrapper::SyncConnectionWrapper,
};
use futures_util::future::BoxFuture;

/// SQLite's async connection.
pub type SqliteConnection = SyncConnectionWrapper<diesel::SqliteConnection>;

/// What to do within a transaction. The second argument lets its future borrow from `'w`.
pub type Work<'w> =
    Box<dyn for<'a> FnOnce(&'a mut dyn Sql, &'a &'w ()) -> BoxFuture<'a, onceward::Result<()>> + Send + 'w>;

/// A connection. The one column of a query must be named `v`.
#[onceward::async_trait]
pub trait Sql: Send + Any {
    /// Runs statements, separated by semicolons.
    async fn execute(&mut self, sql: &str) -> QueryResult<()>;
    /// Reads a column of text.
    async fn texts(&mut self, sql: &str) -> QueryResult<Vec<String>>;
    /// Reads a column of 64-bit integers.
    async fn numbers(&mut self, sql: &str) -> QueryResult<Vec<i64>>;
    /// Runs a query with `count` bound values.
    async fn bind(&mut self, count: u32) -> QueryResult<()>;
    /// Runs `work` in diesel's own `transaction`.
    async fn nest<'w>(&mut self, work: Work<'w>) -> onceward::Result<()>;
}

#[derive(QueryableByName)]
struct TextRow {
    #[diesel(sql_type = Text)]
    v: String,
}

#[derive(QueryableByName)]
struct NumberRow {
    #[diesel(sql_type = BigInt)]
    v: i64,
}

/// `SELECT 1 WHERE 1 IN (..)`, with this many bound values in the list.
#[derive(Clone, Copy)]
struct ManyBinds(u32);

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

macro_rules! implement {
    ($($connection:ty),*) => {$(
        #[onceward::async_trait]
        impl Sql for $connection {
            async fn execute(&mut self, sql: &str) -> QueryResult<()> {
                self.batch_execute(sql).await
            }

            async fn texts(&mut self, sql: &str) -> QueryResult<Vec<String>> {
                let rows = diesel::sql_query(sql).load::<TextRow>(self).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn numbers(&mut self, sql: &str) -> QueryResult<Vec<i64>> {
                let rows = diesel::sql_query(sql).load::<NumberRow>(self).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn bind(&mut self, count: u32) -> QueryResult<()> {
                self.execute_returning_count(ManyBinds(count)).await.map(drop)
            }

            async fn nest<'w>(&mut self, work: Work<'w>) -> onceward::Result<()> {
                self.transaction(async move |tx| work(tx, &&()).await).await
            }
        }
    )*};
}

implement!(SqliteConnection, AsyncPgConnection, AsyncMysqlConnection, AsyncMariadbConnection);

/// Evaluates `$body` with `$connection` standing for the connection type that `$url` calls for.
#[macro_export]
macro_rules! with_connection_type {
    ($url:expr, $connection:ident => $body:expr) => {
        match $url.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres") => {
                type $connection = ::diesel_async::AsyncPgConnection;
                $body
            }
            Some("mysql") => {
                type $connection = ::diesel_async::AsyncMysqlConnection;
                $body
            }
            Some("mariadb") => {
                type $connection = ::diesel_async::AsyncMariadbConnection;
                $body
            }
            _ => {
                type $connection = $crate::SqliteConnection;
                $body
            }
        }
    };
}

pub(crate) async fn connect(url: &str) -> ConnectionResult<Box<dyn Sql>> {
    with_connection_type!(url, C => Ok(Box::new(C::establish(url).await?)))
}
