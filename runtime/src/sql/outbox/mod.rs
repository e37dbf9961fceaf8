//! The outbox's tables: a queue of calls for each destination, which relays take under a lease.
//!
//! A relay takes a call by becoming its `owner` until just past the end of its attempt, so if the relay dies the call
//! simply falls due again.
//!
//! The calls of one order key form a linked list, and only its head has a `due_at`. A sender appends to the
//! list while it holds the key's row. A relay that deletes the head makes the next call due.

mod call;
mod listing;
mod open;
mod orders;
mod relay;
mod send;
pub(super) mod statements;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

pub(crate) use self::call::{CallId, Content, Leased, Payloads, Position, Postponed, StoredCall};
pub(crate) use self::listing::Listing;
#[cfg(feature = "recovery")]
pub(crate) use self::listing::States;
#[cfg(feature = "recovery")]
pub(super) use self::open::TABLES;
pub(crate) use self::relay::Queue;
pub(crate) use self::send::UserTransaction;
use self::statements::Statements;
use super::{Connection, Database, SqlOptions};

/// The destination of calls that need only be deleted. Every relay serves it, so a withdrawn call gives up its
/// place in an order even if its own destination is slow, or has no relay.
pub(crate) const DONE: &str = "onceward:done";

pub(crate) struct SqlOutbox<C> {
    pub database: Arc<Database<C>>,
    pub(super) statements: Statements,
    /// What goes before the names of its tables.
    schema: String,
    pub has_tenants: bool,
    /// See [`SqlOptions::local_ttls`].
    pub local_ttls: Vec<(&'static str, Duration)>,
    /// The relay's share of the pool.
    connections: Semaphore,
}

impl<C: Connection> SqlOutbox<C> {
    pub(super) fn new(database: &Arc<Database<C>>, schema: &str, options: &SqlOptions) -> Self {
        Self {
            database: database.clone(),
            statements: Statements::new(C::DIALECT, schema),
            schema: schema.to_owned(),
            has_tenants: options.has_tenants,
            local_ttls: options.local_ttls.clone(),
            connections: Semaphore::new(Self::share_of_pool(database)),
        }
    }

    /// How many connections the relay may use at once, and as many again the local jobs of one service.
    pub fn share_of_pool(database: &Database<C>) -> usize {
        (database.health.pool.max_size() / 4).clamp(1, 64)
    }
}
