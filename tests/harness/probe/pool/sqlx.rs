//! sqlx's pool.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use onceward::RuntimeBuilder;
use onceward_test_protos::probe::Settings;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, PgPool};

use super::{AnyPool, Poolable, Pooled, checkout_timeout, configure_postgres};
use crate::probe::Builder;

impl Poolable for PgConnection {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>) {
        let mut options: PgConnectOptions = settings.database_url.parse().expect("the URL is valid");
        if settings.behind_pooler {
            options = options.statement_cache_capacity(0).extra_float_digits(None);
        }
        let mut pool = PgPoolOptions::new();
        if let Some(sql) = settings.on_connect.clone() {
            pool = pool.after_connect(move |connection, _| {
                Box::pin(connection.execute(AssertSqlSafe(sql.clone())).map_ok(drop))
            });
        }
        let pool = pool
            .max_connections(settings.pool_size)
            .test_before_acquire(!settings.no_ping)
            .acquire_timeout(checkout_timeout(settings))
            .connect_lazy_with(options.disable_statement_logging());
        (builder.database(pool.clone()), Arc::new(pool))
    }

    fn configure(builder: RuntimeBuilder<Self>, settings: &Settings) -> RuntimeBuilder<Self> {
        configure_postgres(builder, settings)
    }
}

#[onceward::async_trait]
impl AnyPool for PgPool {
    async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>> {
        Ok(Box::new(self.acquire().await?))
    }

    fn in_use(&self) -> usize {
        (self.size() as usize).saturating_sub(self.num_idle())
    }

    fn close(&self) {
        self.close().now_or_never();
    }
}
