//! A connection to any engine through any driver, so that what uses one is compiled once.

mod blocking;
mod diesel_async;
mod sqlx;

use std::any::Any;

use ::diesel_async::{AsyncConnection, sync_connection_wrapper::SyncConnectionWrapper};
use diesel::ConnectionResult;
use futures_util::future::BoxFuture;
use onceward::Result;

/// SQLite's async connection.
pub type SqliteConnection = SyncConnectionWrapper<diesel::SqliteConnection>;

/// What to do within a transaction. The second argument lets its future borrow from `'w`.
pub type Work<'w> =
    Box<dyn for<'a> FnOnce(&'a mut dyn Sql, &'a &'w ()) -> BoxFuture<'a, Result<()>> + Send + 'w>;

/// A connection. The one column of a query must be named `v`.
#[onceward::async_trait]
pub trait Sql: Send + Any {
    /// Runs statements, separated by semicolons.
    async fn execute(&mut self, sql: &str) -> Result<()>;
    /// The same, for statements that must succeed.
    async fn run(&mut self, sql: &str) {
        self.execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
    /// Reads a column of text.
    async fn texts(&mut self, sql: &str) -> Result<Vec<String>>;
    /// Reads a column of 64-bit integers.
    async fn numbers(&mut self, sql: &str) -> Result<Vec<i64>>;
    /// Runs a statement that stays in the connection's cache of prepared ones.
    async fn prepared(&mut self, sql: &str) -> Result<()>;
    /// Runs a query with `count` bound values.
    async fn bind(&mut self, count: u32) -> Result<()>;
    /// Calls `onceward::label`.
    async fn label(&mut self, name: &str, value: &str) -> Result<()>;
    /// Runs `work` in the library's own transaction, which may be a savepoint.
    async fn nest<'w>(&mut self, work: Work<'w>) -> Result<()>;
}

/// Evaluates `$body` with `$connection` standing for diesel-async's connection type that `$url` calls for.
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

/// The same as [`with_connection_type`], for the driver of the [`PoolKind`](crate::PoolKind) `$pool`.
#[macro_export]
macro_rules! with_driver {
    ($pool:expr, $url:expr, $connection:ident => $body:expr) => {
        match $pool {
            $crate::PoolKind::Sqlx => {
                type $connection = ::sqlx::PgConnection;
                $body
            }
            $crate::PoolKind::R2d2 if $url.contains("://") => {
                type $connection = ::onceward::Blocking<::diesel::PgConnection>;
                $body
            }
            $crate::PoolKind::R2d2 => {
                type $connection = ::onceward::Blocking<::diesel::SqliteConnection>;
                $body
            }
            _ => $crate::with_connection_type!($url, $connection => $body),
        }
    };
}

pub(crate) async fn connect(url: &str) -> ConnectionResult<Box<dyn Sql>> {
    with_connection_type!(url, C => Ok(Box::new(C::establish(url).await?)))
}
