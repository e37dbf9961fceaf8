//! Records in the application's own database.
//!
//! The protocol is written once, as [`statements`] that a [`Database`] sends through a [`session`].
//! An [`engine`] supplies its dialect, and a way to send several commands at once.

#![cfg_attr(
    not(all(feature = "postgres", feature = "sqlite-system", feature = "deadpool")),
    allow(dead_code)
)]

mod begin;
mod checkout;
mod claim;
mod database;
mod engine;
#[cfg(any(feature = "sqlite-system", feature = "postgres", feature = "mysql", feature = "mariadb"))]
mod engines;
mod health;
mod lock_waits;
pub mod migrations;
mod pool;
mod query;
mod recent;
mod reservations;
mod schema;
mod session;
mod statements;
mod sweep;
mod transaction;

use std::sync::Arc;

pub use self::pool::Pool;
pub(crate) use self::{
    begin::Begin,
    checkout::PoolBusy,
    database::Database,
    engine::{Commit, DbError},
    pool::IntoSource,
    schema::{Options, SetupError},
    transaction::Transaction,
};

/// A diesel-async connection that onceward can keep its records on.
///
/// | Feature | Connection |
/// |---|---|
/// | `postgres` | `AsyncPgConnection` |
/// | `sqlite`, `sqlite-system` | `SyncConnectionWrapper<SqliteConnection>` |
/// | `mysql` | `AsyncMysqlConnection` |
/// | `mariadb` | `AsyncMariadbConnection` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a database connection that onceward supports",
    note = "use a diesel-async connection, and turn on its feature of onceward: `postgres`, `sqlite`, `mysql` or `mariadb`"
)]
pub trait Connection: engine::Engine {}

/// Stands in for the connection type of a runtime with no database, or of a reservation with no steps.
#[derive(Clone, Copy, Debug)]
pub enum NoDatabase {}

/// A handler that names this connection type can run on a runtime whose type is `C`.
pub trait Fits<C>: Sized + Send + 'static {
    /// The runtime's database, if the handler has a use for it.
    fn database(runtime: &DatabaseOf<C>) -> DatabaseOf<Self>;
}

/// A runtime's database, if it has one.
pub struct DatabaseOf<C>(pub(crate) Option<Arc<Database<C>>>);

impl<C> Clone for DatabaseOf<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Connection> Fits<C> for C {
    fn database(runtime: &DatabaseOf<C>) -> DatabaseOf<C> {
        runtime.clone()
    }
}

impl<C> Fits<C> for NoDatabase {
    fn database(_: &DatabaseOf<C>) -> DatabaseOf<Self> {
        DatabaseOf(None)
    }
}
