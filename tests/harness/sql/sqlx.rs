//! [`Sql`] on sqlx.

use onceward::Result;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, QueryBuilder, Row};

use super::{Sql, Work};

#[onceward::async_trait]
impl Sql for PgConnection {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(Executor::execute(self, AssertSqlSafe(sql)).await.map(drop)?)
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.iter().map(|row| row.try_get("v")).collect::<Result<_, _>>()?)
    }

    async fn numbers(&mut self, sql: &str) -> Result<Vec<i64>> {
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.iter().map(|row| row.try_get("v")).collect::<Result<_, _>>()?)
    }

    async fn prepared(&mut self, sql: &str) -> Result<()> {
        Ok(sqlx::query(AssertSqlSafe(sql)).execute(self).await.map(drop)?)
    }

    async fn label(&mut self, name: &str, value: &str) -> Result<()> {
        onceward::label(self, name, value).await
    }

    async fn bind(&mut self, count: u32) -> Result<()> {
        let mut query = QueryBuilder::new("SELECT 1 FROM counters WHERE n IN (0");
        for _ in 0..count {
            query.push(",").push_bind(1_i64);
        }
        Ok(query.push(")").build().persistent(false).execute(self).await.map(drop)?)
    }

    async fn nest<'w>(&mut self, work: Work<'w>) -> Result<()> {
        let mut nested = self.begin().await?;
        work(&mut *nested, &&()).await?;
        Ok(nested.commit().await?)
    }
}
