//! The application's own pool, of either kind.

use std::{ops::DerefMut, sync::Arc};

use diesel::connection::CacheSize;
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection,
    pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, bb8, deadpool},
};
use futures_util::{FutureExt, future::BoxFuture};
use onceward::RuntimeBuilder;
use onceward_test_protos::probe::Settings;

use super::Builder;
use crate::{Sql, SqliteConnection};

/// The pools that the runtime takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum PoolKind {
    Deadpool,
    Bb8,
}

/// Takes a connection from the pool, as the application's other code would.
pub(super) type Checkout =
    Arc<dyn Fn() -> BoxFuture<'static, onceward::Result<Box<dyn Pooled>>> + Send + Sync>;

pub(super) trait Pooled: Send + 'static {
    fn sql(&mut self) -> &mut dyn Sql;
}

impl<P: DerefMut<Target: Sql + Sized> + Send + 'static> Pooled for P {
    fn sql(&mut self) -> &mut dyn Sql {
        &mut **self
    }
}

pub(super) trait Poolable: onceward::Connection + Sql {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Checkout);

    /// Applies the settings that only this engine has.
    fn configure(builder: RuntimeBuilder<Self>, _: &Settings) -> RuntimeBuilder<Self> {
        builder
    }
}

macro_rules! implement {
    ($connection:ty $(, $configure:item)?) => {
        impl Poolable for $connection {
            fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Checkout) {
                let manager = manager::<Self>(settings);
                if settings.bb8 {
                    let pool = bb8::Pool::builder().max_size(settings.pool_size).build_unchecked(manager);
                    (builder.database(pool.clone()), checkout(pool, |pool| async move { pool.get_owned().await }))
                } else {
                    let pool = deadpool::Pool::builder(manager).max_size(settings.pool_size as usize);
                    let pool = pool.build().expect("the pool has no timeouts to need a runtime for");
                    (builder.database(pool.clone()), checkout(pool, |pool| async move { pool.get().await }))
                }
            }

            $($configure)?
        }
    };
}

implement!(SqliteConnection);
implement!(AsyncMysqlConnection);
implement!(AsyncMariadbConnection);
implement!(
    AsyncPgConnection,
    fn configure(mut builder: RuntimeBuilder<Self>, settings: &Settings) -> RuntimeBuilder<Self> {
        if let Some(schema) = &settings.schema {
            builder = builder.schema(schema);
        }
        if let Some(name) = &settings.tenant_setting {
            builder = builder.tenant_setting(name);
        }
        builder
    }
);

fn manager<C: AsyncConnection + 'static>(settings: &Settings) -> AsyncDieselConnectionManager<C> {
    let mut config = ManagerConfig::default();
    if settings.no_statement_cache {
        config.custom_setup = Box::new(|url| {
            Box::pin(async move {
                let mut connection = C::establish(url).await?;
                connection.set_prepared_statement_cache_size(CacheSize::Disabled);
                Ok(connection)
            })
        });
    }
    AsyncDieselConnectionManager::new_with_config(&settings.database_url, config)
}

fn checkout<P, F, C, E>(pool: P, get: fn(P) -> F) -> Checkout
where
    P: Clone + Send + Sync + 'static,
    F: Future<Output = Result<C, E>> + Send + 'static,
    C: Pooled,
    onceward::Error: From<E>,
{
    Arc::new(move || get(pool.clone()).map(|connection| Ok(Box::new(connection?) as Box<dyn Pooled>)).boxed())
}
