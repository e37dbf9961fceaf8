//! The ledger on SQLite. See `postgres.rs` for the same on PostgreSQL.

#![allow(clippy::duplicate_mod)]

#[path = "bank.rs"]
mod bank;
#[cfg(test)]
#[path = "crash_test.rs"]
mod crash_test;
#[path = "server.rs"]
mod server;

pub use server::serve;

type Connection = diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>;

/// With a write-ahead log, reads go on while a transfer is being written.
const SET_UP: &str =
    concat!("PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL;", include_str!("schema.sql"));
