//! diesel-async's two pools.

use std::sync::Arc;

use diesel::{ConnectionError, connection::CacheSize};
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod, bb8, deadpool},
};
use onceward::{Runtime, RuntimeBuilder};
use onceward_test_protos::probe::Settings;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tonic::service::Routes;

use super::{AnyPool, Poolable, Pooled, checkout_timeout, configure_postgres};
use crate::SqliteConnection;
use crate::probe::{Builder, interpreter::Interpreter, resilience};

macro_rules! implement {
    ($connection:ty, $config:expr $(, $own:item)*) => {
        impl Poolable for $connection {
            fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>) {
                let configure: fn(&Settings) -> ManagerConfig<Self> = $config;
                let mut config = configure(settings);
                if settings.no_ping {
                    config.recycling_method = RecyclingMethod::Fast;
                }
                let manager = AsyncDieselConnectionManager::new_with_config(&settings.database_url, config);
                if settings.bb8 {
                    let timeout = checkout_timeout(settings);
                    let pool = bb8::Pool::builder().max_size(settings.pool_size).connection_timeout(timeout);
                    let pool = pool.test_on_check_out(!settings.no_ping).build_unchecked(manager);
                    (builder.database(pool.clone()), Arc::new(pool))
                } else {
                    let pool = deadpool::Pool::builder(manager).max_size(settings.pool_size as usize);
                    let pool = pool.build().expect("the pool has no timeouts to need a runtime for");
                    (builder.database(pool.clone()), Arc::new(pool))
                }
            }

            $($own)*
        }

        #[onceward::async_trait]
        impl AnyPool for deadpool::Pool<$connection> {
            async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>> {
                Ok(Box::new(self.get().await?))
            }

            fn in_use(&self) -> usize {
                let status = self.status();
                status.size - status.available
            }

            fn close(&self) {
                self.close();
            }
        }

        #[onceward::async_trait]
        impl AnyPool for bb8::Pool<$connection> {
            async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>> {
                Ok(Box::new(self.get_owned().await?))
            }

            fn in_use(&self) -> usize {
                let state = self.state();
                (state.connections - state.idle_connections) as usize
            }

            fn close(&self) {
                panic!("bb8 cannot close a pool");
            }
        }
    };
}

implement!(
    SqliteConnection,
    on_sqlite,
    fn add_services(routes: Routes, runtime: &Runtime<Self>, interpreter: &Interpreter) -> Routes {
        resilience::add_services(routes, runtime, interpreter)
    }
);
implement!(AsyncMysqlConnection, |_| ManagerConfig::default());
implement!(AsyncMariadbConnection, |_| ManagerConfig::default());
implement!(
    AsyncPgConnection,
    on_postgres,
    fn configure(builder: RuntimeBuilder<Self>, settings: &Settings) -> RuntimeBuilder<Self> {
        configure_postgres(builder, settings)
    }
);

/// The application's own transactions meet the relay's, and SQLite by default does not wait for a lock.
fn on_sqlite(settings: &Settings) -> ManagerConfig<SqliteConnection> {
    let mut config = ManagerConfig::default();
    if settings.outbox {
        config.custom_setup = Box::new(|url| {
            Box::pin(async move {
                let mut connection = SqliteConnection::establish(url).await?;
                let waits = connection.batch_execute("PRAGMA busy_timeout = 20000").await;
                waits.map(|()| connection).map_err(ConnectionError::CouldntSetupConfiguration)
            })
        });
    }
    config
}

fn on_postgres(settings: &Settings) -> ManagerConfig<AsyncPgConnection> {
    match &settings.tls_root {
        Some(root) => over_tls(root),
        None if settings.behind_pooler => behind_pooler(),
        None => ManagerConfig::default(),
    }
}

/// diesel-async prepares a statement in one exchange and runs it in the next. Outside a transaction,
/// a pooler may give the two to different server connections. So the pool must not ping, and the
/// statements that set a connection up need a transaction around them.
fn behind_pooler() -> ManagerConfig<AsyncPgConnection> {
    let mut config = ManagerConfig::default();
    config.recycling_method = RecyclingMethod::Fast;
    config.custom_setup = Box::new(|url| {
        Box::pin(async move {
            let bad = |error: tokio_postgres::Error| ConnectionError::BadConnection(error.to_string());
            let (client, mut driver) =
                tokio_postgres::connect(url, tokio_postgres::NoTls).await.map_err(bad)?;
            tokio::select! {
                begun = client.batch_execute("BEGIN") => begun.map_err(bad)?,
                closed = &mut driver => closed.map_err(bad)?,
            }
            // Given the driver, diesel-async closes the socket on drop, even under a running statement.
            let mut connection = AsyncPgConnection::try_from_client_and_connection(client, driver).await?;
            connection.batch_execute("COMMIT").await.map_err(ConnectionError::CouldntSetupConfiguration)?;
            connection.set_prepared_statement_cache_size(CacheSize::Disabled);
            Ok(connection)
        })
    });
    config
}

#[allow(deprecated, reason = "ring lacks post-quantum ciphers, but it builds in seconds")]
fn over_tls(root: &str) -> ManagerConfig<AsyncPgConnection> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(root).expect("the file is PEM")).expect("it is a certificate");
    let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().expect("ring has them").with_root_certificates(roots);
    let tls = MakeRustlsConnect::new(tls.with_no_client_auth());
    let mut config = ManagerConfig::default();
    config.custom_setup = Box::new(move |url| {
        let tls = tls.clone();
        Box::pin(async move {
            let connected = tokio_postgres::connect(url, tls).await;
            let (client, driver) =
                connected.map_err(|error| ConnectionError::BadConnection(error.to_string()))?;
            AsyncPgConnection::try_from_client_and_connection(client, driver).await
        })
    });
    config
}
