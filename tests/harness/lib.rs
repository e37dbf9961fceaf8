//! The test harness: throwaway databases, a [`Proxy`] that breaks connections, and the [`probe`], a
//! server whose handlers follow a [`script`] and report to the test's [`SyncPoints`].
//!
//! Everything listens on loopback and ends with the process that started it. A failure to set
//! something up is a panic.

#![allow(clippy::missing_panics_doc, clippy::missing_errors_doc, clippy::return_self_not_must_use)]

mod client;
mod database;
mod disk;
mod privacy;
pub mod probe;
mod process;
mod proxy;
pub mod python;
pub mod script;
mod servers;
mod sql;
mod sync_points;
mod wait;

pub use onceward_test_protos::probe::{Command, Reply, local_methods::*, remote_methods::*};

pub use self::{
    client::{Answer, Call, Client, Encoded, Pending, TENANT, keyed, unkeyed},
    database::{Database, Engine},
    disk::Disk,
    privacy::{hex, keyring},
    probe::{Child, Node, OnceOptions, PoolKind, Probe},
    process::{Process, free_port},
    proxy::{Act, Direction, Proxy, Trap},
    servers::{Fsync, Server},
    sql::{Sql, SqliteConnection},
    sync_points::SyncPoints,
    wait::{MAX_WAIT, eventually, soon},
};
