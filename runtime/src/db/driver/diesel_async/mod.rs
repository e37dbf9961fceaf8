//! diesel-async: its connection type for each engine, and its two pools.

#[cfg(feature = "bb8")]
mod bb8;
#[cfg(feature = "deadpool")]
mod deadpool;
#[cfg(any(feature = "mysql", feature = "mariadb"))]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
#[cfg(feature = "sqlite-system")]
mod sqlite;

use diesel_async::{AsyncConnection, TransactionManager};

use super::diesel::{depth_of, status};
use crate::db::Depth;

fn depth<C: AsyncConnection>(connection: &mut C) -> Depth {
    depth_of(C::TransactionManager::transaction_manager_status_mut(connection))
}

fn set_depth<C: AsyncConnection>(connection: &mut C, depth: Depth) {
    *C::TransactionManager::transaction_manager_status_mut(connection) = status(depth);
}
