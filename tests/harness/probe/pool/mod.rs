//! The connection pool that the probe gives its runtime, and all that differs between engines and drivers.

mod diesel_async;
mod r2d2;
mod sqlx;

use std::{ops::DerefMut, sync::Arc, time::Duration};

use onceward::{PostgresConnection, Runtime, RuntimeBuilder};
use onceward_test_protos::probe::Settings;
use tonic::service::Routes;

use super::{Builder, interpreter::Interpreter};
use crate::Sql;

/// The pools that the runtime takes. The first two are diesel-async's, and the third is synchronous diesel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs)]
pub enum PoolKind {
    Deadpool,
    Bb8,
    R2d2,
    Sqlx,
}

impl PoolKind {
    pub(super) fn of(settings: &Settings) -> Self {
        let kinds = [(settings.bb8, Self::Bb8), (settings.r2d2, Self::R2d2), (settings.sqlx, Self::Sqlx)];
        kinds.into_iter().find_map(|(is_set, kind)| is_set.then_some(kind)).unwrap_or(Self::Deadpool)
    }
}

/// The pool that a probe server runs on, whatever its kind and its connection type.
#[onceward::async_trait]
pub trait AnyPool: Send + Sync {
    /// Takes a connection, as the application's other code would.
    async fn checkout(&self) -> onceward::Result<Box<dyn Pooled>>;
    /// How many connections are checked out.
    fn in_use(&self) -> usize;
    /// Makes every later checkout fail. Only deadpool and sqlx's pool can be closed.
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

pub(super) trait Poolable: onceward::Connection + Sql {
    fn attach(builder: Builder, settings: &Settings) -> (RuntimeBuilder<Self>, Arc<dyn AnyPool>);

    /// Applies the settings that only this engine has.
    fn configure(builder: RuntimeBuilder<Self>, _: &Settings) -> RuntimeBuilder<Self> {
        builder
    }

    /// Adds the services that only this engine has.
    fn add_services(routes: Routes, _: &Runtime<Self>, _: &Interpreter) -> Routes {
        routes
    }
}

/// How long a pool that keeps trying to connect does so.
fn checkout_timeout(settings: &Settings) -> Duration {
    Duration::from_millis(settings.bb8_timeout_millis.unwrap_or(30_000))
}

fn configure_postgres<C: PostgresConnection>(
    mut builder: RuntimeBuilder<C>,
    settings: &Settings,
) -> RuntimeBuilder<C> {
    if let Some(schema) = &settings.schema {
        builder = builder.schema(schema);
    }
    if let Some(name) = &settings.tenant_setting {
        builder = builder.tenant_setting(name);
    }
    if settings.synchronous_replays {
        builder = builder.synchronous_replays();
    } else if settings.asynchronous_replays {
        builder = builder.asynchronous_replays();
    }
    builder
}
