//! The connection pool that the probe gives its runtime, and all that differs between engines.

use std::{ops::DerefMut, sync::Arc, time::Duration};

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

use super::{Builder, interpreter::Interpreter, resilience};
use crate::{Sql, SqliteConnection};

/// The pools that the runtime takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum PoolKind {
    Deadpool,
    Bb8,
}

/// The pool that a probe server runs on, whatever its kind and its connection type.
#[onceward::async_trait]
pub trait AnyPool: Send + Sync {
    /// Takes a connection, as the application's other code would.
    async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>>;
    /// How many connections are checked out.
    fn in_use(&self) -> usize;
    /// Makes every later checkout fail. Only a deadpool can be closed.
    fn close(&self);
}

/// A connection that goes back to its pool when it is dropped.
pub trait Pooled: Send + 'static {
    /// The connection itself.
    fn sql(&mut self) -> &mut dyn Sql;
}

impl<P: DerefMut<Target: Sql + Sized> + Send + 'static> Pooled for P {
    fn sql(&mut self) -> &mut dyn Sql {
        &mut **self
    }
}

pub(super) trait Poolable: onceward::Connection + AsyncConnection + Sql {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>);

    fn pool_config(_: &Settings) -> ManagerConfig<Self> {
        ManagerConfig::default()
    }

    /// Applies the settings that only this engine has.
    fn configure(builder: RuntimeBuilder<Self>, _: &Settings) -> RuntimeBuilder<Self> {
        builder
    }

    /// Adds the services that only this engine has.
    fn add_services(routes: Routes, _: &Runtime<Self>, _: &Interpreter) -> Routes {
        routes
    }
}

macro_rules! implement {
    ($connection:ty $(, $own:item)*) => {
        impl Poolable for $connection {
            fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>) {
                let mut config = Self::pool_config(settings);
                if settings.no_ping {
                    config.recycling_method = RecyclingMethod::Fast;
                }
                let manager = AsyncDieselConnectionManager::new_with_config(&settings.database_url, config);
                if settings.bb8 {
                    let timeout = Duration::from_millis(settings.bb8_timeout_millis.unwrap_or(30_000));
                    let pool = bb8::Pool::builder().max_size(settings.pool_size).connection_timeout(timeout);
                    let pool = pool.build_unchecked(manager);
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
    // The application's own transactions meet the relay's, and SQLite by default does not wait for a lock.
    fn pool_config(settings: &Settings) -> ManagerConfig<Self> {
        let mut config = ManagerConfig::default();
        if settings.outbox {
            config.custom_setup = Box::new(|url| {
                Box::pin(async move {
                    let mut connection = Self::establish(url).await?;
                    let waits = connection.batch_execute("PRAGMA busy_timeout = 20000").await;
                    waits.map(|()| connection).map_err(ConnectionError::CouldntSetupConfiguration)
                })
            });
        }
        config
    },
    fn add_services(routes: Routes, runtime: &Runtime<Self>, interpreter: &Interpreter) -> Routes {
        resilience::add_services(routes, runtime, interpreter)
    }
);
implement!(AsyncMysqlConnection);
implement!(AsyncMariadbConnection);
implement!(
    AsyncPgConnection,
    fn pool_config(settings: &Settings) -> ManagerConfig<Self> {
        match &settings.tls_root {
            Some(root) => over_tls(root),
            None if settings.behind_pooler => behind_pooler(),
            None => ManagerConfig::default(),
        }
    },
    fn configure(mut builder: RuntimeBuilder<Self>, settings: &Settings) -> RuntimeBuilder<Self> {
        if let Some(schema) = &settings.schema {
            builder = builder.schema(schema);
        }
        if let Some(name) = &settings.tenant_setting {
            builder = builder.tenant_setting(name);
        }
        if settings.synchronous_replays {
            builder = builder.synchronous_replays();
        }
        builder
    }
);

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
