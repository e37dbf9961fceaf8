//! The ledger on PostgreSQL.
//!
//! `bank.rs` and `server.rs` are compiled here and again in `sqlite.rs`, so that they read like the
//! code of an application with one database.

#[path = "bank.rs"]
mod bank;
#[path = "server.rs"]
mod server;

pub use server::serve;

type Connection = diesel_async::AsyncPgConnection;

/// Lets replicas that start together create the tables one at a time.
const SET_UP: &str = concat!("SELECT pg_advisory_xact_lock(1);", include_str!("schema.sql"));
