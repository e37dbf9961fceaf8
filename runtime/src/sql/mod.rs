//! The application's own SQL database.
//!
//! - A [`Database`] checks connections out of the user's pool, and gives each to a [`session`], which
//!   sends [`command`]s on it and cleans it up afterwards.
//! - A [`dialect`] has the SQL of one engine, and a [`driver`] sends it through one client library.
//! - [`records`] keeps idempotency records, in the tables that [`schema`] creates and checks.
//! - `outbox` keeps the calls that are yet to be delivered, in tables of its own.
//! - `recovery` keeps the requests of calls that must be finished without their callers, and answers operators.

#![cfg_attr(
    not(all(
        feature = "postgres",
        feature = "sqlite-system",
        feature = "mysql",
        feature = "deadpool",
        feature = "blocking-postgres",
        feature = "recovery"
    )),
    allow(dead_code)
)]

mod begin;
mod cancel;
mod checkout;
mod command;
mod database;
mod dialect;
mod driver;
mod health;
pub mod migrations;
#[cfg(feature = "outbox")]
pub(crate) mod outbox;
mod own_role;
mod pool;
mod query;
mod records;
#[cfg(feature = "recovery")]
pub(crate) mod recovery;
mod schema;
mod session;
mod spare;
mod transaction;

use std::sync::Arc;

pub(crate) use self::begin::Begin;
use self::begin::{KeyClaim, Purpose};
use self::cancel::CancelToken;
use self::command::{ANSWER_LIMIT, BatchOutput, Command, Exchange, within};
pub(crate) use self::database::Database;
use self::dialect::{Capabilities, Dialect};
#[cfg(all(feature = "_blocking", feature = "outbox"))]
pub(crate) use self::driver::blocking::Lent;
#[cfg(feature = "_blocking")]
pub use self::driver::blocking::{Blocking, BlockingConnection};
use self::driver::{Cancel, Depth, Driver, run_bare};
pub use self::driver::{Connection, PostgresConnection};
pub(crate) use self::pool::IntoAdapter;
use self::pool::{Borrowed, CONNECT_LIMIT, PoolAdapter, Pooled};
use self::query::{Column, Fields, Query, Row, Statement, Value};
pub(crate) use self::records::{AnySqlStore, ClaimOptions, Phase, SqlStore};
pub(crate) use self::schema::{SetupError, SqlOptions};
use self::session::Session;
#[cfg(feature = "outbox")]
pub(crate) use self::transaction::{RecoveryId, after_commit, step_of};
pub(crate) use self::transaction::{Transaction, is_in_transaction};
pub use self::{begin::Isolation, pool::Pool};

/// Stands in for the connection type of a runtime with no database, or of a reservation with no steps.
#[derive(Clone, Copy, Debug)]
pub enum NoDatabase {}

/// A handler that names this connection type can run on a runtime whose type is `C`.
pub trait Fits<C>: Sized + Send + 'static {
    /// The runtime's database, if the handler has a use for it.
    fn database(runtime: &DatabaseOf<C>) -> DatabaseOf<Self>;
}

/// A runtime's database, if it has one.
pub struct DatabaseOf<C>(pub(crate) Option<Arc<SqlStore<C>>>);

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
