//! The shop and the provider each keep an SQLite file.

use std::path::Path;

use diesel::ConnectionError;
use diesel_async::{
    AsyncConnection, SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, deadpool::Pool},
    sync_connection_wrapper::SyncConnectionWrapper,
};

pub type Connection = SyncConnectionWrapper<diesel::SqliteConnection>;

/// Opens `file`, and runs `tables` on it.
pub async fn open(file: &Path, tables: &str) -> anyhow::Result<Pool<Connection>> {
    let mut config = ManagerConfig::default();
    config.custom_setup = Box::new(|file| Box::pin(connect(file)));
    let manager = AsyncDieselConnectionManager::new_with_config(file.to_string_lossy(), config);
    let pool = Pool::builder(manager).build()?;
    pool.get().await?.batch_execute(&format!("PRAGMA journal_mode = WAL; {tables}")).await?;
    Ok(pool)
}

/// The timeout belongs to a connection. One without it fails at once if another is writing.
async fn connect(file: &str) -> Result<Connection, ConnectionError> {
    let mut connection = Connection::establish(file).await?;
    let waits = connection.batch_execute("PRAGMA busy_timeout = 5000").await;
    waits.map(|()| connection).map_err(ConnectionError::CouldntSetupConfiguration)
}

#[tokio::test]
async fn every_connection_of_the_pool_waits_for_a_writer() {
    use diesel::{dsl::sql, sql_types::Integer};
    use diesel_async::RunQueryDsl;

    let folder = tempfile::tempdir().unwrap();
    let pool = open(&folder.path().join("test.db"), "").await.unwrap();
    for mut connection in [pool.get().await.unwrap(), pool.get().await.unwrap()] {
        let timeout = diesel::select(sql::<Integer>("timeout FROM pragma_busy_timeout"));
        assert_eq!(timeout.get_result::<i32>(&mut connection).await.unwrap(), 5000);
    }
}
