//! Billing and the notifier each keep an SQLite file.

use std::path::Path;

use diesel_async::{
    SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool},
    sync_connection_wrapper::SyncConnectionWrapper,
};

pub type Connection = SyncConnectionWrapper<diesel::SqliteConnection>;

/// Opens `file`, and runs `tables` on it.
pub async fn open(file: &Path, tables: &str) -> anyhow::Result<Pool<Connection>> {
    let pool =
        Pool::builder(AsyncDieselConnectionManager::<Connection>::new(file.to_string_lossy())).build()?;
    let mut connection = pool.get().await?;
    connection.batch_execute("PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL").await?;
    connection.batch_execute(tables).await?;
    Ok(pool)
}
