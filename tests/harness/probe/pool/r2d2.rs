//! Synchronous diesel's pool.

use std::sync::Arc;

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::r2d2::{ConnectionManager, CustomizeConnection, Error, NopErrorHandler, Pool};
use diesel::{Connection, PgConnection, SqliteConnection};
use onceward::{Blocking, BlockingConnection, RuntimeBuilder};
use onceward_test_protos::probe::Settings;

use super::{AnyPool, Poolable, Pooled, checkout_timeout, configure_postgres};
use crate::{Sql, probe::Builder};

impl Poolable for Blocking<PgConnection> {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>) {
        let pool = pool(settings, SetUp(settings.behind_pooler));
        (builder.database(pool.clone()), Arc::new(pool))
    }

    fn configure(builder: RuntimeBuilder<Self>, settings: &Settings) -> RuntimeBuilder<Self> {
        configure_postgres(builder, settings)
    }
}

impl Poolable for Blocking<SqliteConnection> {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>) {
        let pool = pool(settings, SetUp(settings.outbox));
        (builder.database(pool.clone()), Arc::new(pool))
    }
}

fn pool<C: BlockingConnection>(settings: &Settings, set_up: SetUp) -> Pool<ConnectionManager<C>>
where
    SetUp: CustomizeConnection<C, Error>,
{
    Pool::builder()
        // The runtime keeps one as its spare, so with one more, tests have as many as on the other pools.
        .max_size(settings.pool_size + 1)
        .min_idle(Some(0))
        .test_on_check_out(!settings.no_ping)
        .connection_timeout(checkout_timeout(settings))
        .connection_customizer(Box::new(set_up))
        .error_handler(Box::new(NopErrorHandler))
        .build_unchecked(ConnectionManager::new(&settings.database_url))
}

/// If it is `true`, PostgreSQL's statement cache is off, or SQLite waits for locks.
#[derive(Debug)]
struct SetUp(bool);

impl CustomizeConnection<PgConnection, Error> for SetUp {
    fn on_acquire(&self, connection: &mut PgConnection) -> Result<(), Error> {
        if self.0 {
            connection.set_prepared_statement_cache_size(CacheSize::Disabled);
        }
        Ok(())
    }
}

impl CustomizeConnection<SqliteConnection, Error> for SetUp {
    fn on_acquire(&self, connection: &mut SqliteConnection) -> Result<(), Error> {
        if self.0 {
            connection.batch_execute("PRAGMA busy_timeout = 20000")?;
        }
        Ok(())
    }
}

#[onceward::async_trait]
impl<C: BlockingConnection> AnyPool for Pool<ConnectionManager<C>>
where
    Blocking<C>: Sql,
{
    async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>> {
        let pool = self.clone();
        let connection = tokio::task::spawn_blocking(move || pool.get()).await.expect("it does not panic")?;
        Ok(Box::new(Box::new(Blocking::from(connection))))
    }

    fn in_use(&self) -> usize {
        let state = self.state();
        (state.connections - state.idle_connections).saturating_sub(1) as usize
    }

    fn close(&self) {
        panic!("r2d2 cannot close a pool");
    }
}
