//! [`Sql`] on synchronous diesel, with a visit to a blocking thread for each statement.

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::{Connection, PgConnection, RunQueryDsl, SqliteConnection};
use onceward::{Blocking, Result};

use super::diesel_async::{Cached, ManyBinds, NumberRow, TextRow};
use super::{Sql, Work};

macro_rules! implement {
    ($($connection:ty),*) => {$(
        #[onceward::async_trait]
        impl Sql for Blocking<$connection> {
            async fn execute(&mut self, sql: &str) -> Result<()> {
                let sql = sql.to_owned();
                Ok(self.run(move |connection| connection.batch_execute(&sql)).await?)
            }

            async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
                let query = diesel::sql_query(sql);
                let rows = self.run(|connection| query.load::<TextRow>(connection)).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn numbers(&mut self, sql: &str) -> Result<Vec<i64>> {
                let query = diesel::sql_query(sql);
                let rows = self.run(|connection| query.load::<NumberRow>(connection)).await?;
                Ok(rows.into_iter().map(|row| row.v).collect())
            }

            async fn prepared(&mut self, sql: &str) -> Result<()> {
                let statement = Cached(sql.to_owned());
                Ok(self.run(move |connection| connection.execute_returning_count(&statement)).await.map(drop)?)
            }

            async fn label(&mut self, name: &str, value: &str) -> Result<()> {
                onceward::label(self, name, value).await
            }

            async fn bind(&mut self, count: u32) -> Result<()> {
                Ok(self.run(move |connection| connection.execute_returning_count(&ManyBinds(count))).await.map(drop)?)
            }

            /// What diesel's `transaction` does, around work that is async.
            async fn nest<'w>(&mut self, work: Work<'w>) -> Result<()> {
                self.run(AnsiTransactionManager::begin_transaction).await?;
                let result = work(self, &&()).await;
                if result.is_ok() {
                    self.run(AnsiTransactionManager::commit_transaction).await?;
                } else {
                    self.run(AnsiTransactionManager::rollback_transaction).await?;
                }
                result
            }
        }
    )*};
}

implement!(PgConnection, SqliteConnection);
