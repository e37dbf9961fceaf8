//! The application's own SQL database. This layer knows how to run statements, and each feature above it has its own.
//!
//! - A `Database` checks connections out of the user's pool, and gives each to a `Session`, which sends commands on it and
//!   cleans it up afterwards. A `Transaction` is a session that is lent to a handler.
//! - `query!` makes a statement, and `row!` a type for its rows.
//! - `dialect` has how each engine begins and ends a transaction, and `driver` sends that through one client library.
//! - `schema` creates, upgrades and checks the tables.
//! - `shard` keeps background work to one shard at a time, and `citus` has all else that distributed tables need.
//!
//! Only [`api`] and [`begin`] are compiled if no feature names an engine.

mod api;
mod begin;
#[cfg(feature = "_sql")]
mod cancel;
#[cfg(feature = "_sql")]
mod checkout;
#[cfg(feature = "citus")]
pub(crate) mod citus;
#[cfg(feature = "_sql")]
mod command;
#[cfg(feature = "_sql")]
mod database;
#[cfg(feature = "_sql")]
mod dialect;
#[cfg(feature = "_sql")]
mod driver;
#[cfg(feature = "_sql")]
mod health;
#[cfg(feature = "_sql")]
pub(crate) mod lent;
#[cfg(feature = "_sql")]
pub mod migrations;
#[cfg(feature = "_sql")]
pub(crate) mod own_role;
#[cfg(feature = "_sql")]
mod pool;
#[cfg(feature = "_sql")]
pub(crate) mod query;
#[cfg(feature = "_sql")]
pub(crate) mod row;
#[cfg(feature = "_sql")]
pub(crate) mod schema;
#[cfg(feature = "_sql")]
mod session;
#[cfg(feature = "outbox")]
pub(crate) mod shard;
#[cfg(feature = "_sql")]
mod spare;
#[cfg(feature = "_sql")]
mod transaction;

pub use self::api::{Connection, Fits, NoDatabase, Pool, PostgresConnection};
pub(crate) use self::api::{DatabaseOptions, Permission, with_database};
pub use self::begin::Isolation;
pub(crate) use self::begin::{Begin, KeyClaim, Purpose};

#[cfg(feature = "_sql")]
pub(crate) use self::{
    cancel::CancelToken,
    command::{BatchOutput, Command},
    database::{Database, OWN_LIMIT, retry_conflicts},
    dialect::{Capabilities, Engine},
    driver::{Depth, Driver},
    pool::{IntoAdapter, PoolAdapter},
    query::{Query, Sql, query},
    row::row,
    session::Session,
    transaction::{SAVEPOINT, Transaction},
};
#[cfg(feature = "_sql")]
use self::{
    command::ANSWER_LIMIT,
    driver::{Cancel, run_bare},
    pool::{Borrowed, CONNECT_LIMIT, Pooled},
    query::{Statement, Value},
    row::{Column, FromRow, Row},
};

#[cfg(all(feature = "_blocking", feature = "outbox"))]
pub(crate) use self::driver::blocking::BlockingTransaction;
#[cfg(feature = "_blocking")]
pub use self::driver::blocking::{Blocking, BlockingConnection};
#[cfg(feature = "outbox")]
pub(crate) use self::{database::IDLE_LIMIT, shard::Shard};
