//! diesel-async: its connection type for each engine, and its two pools.

mod errors;
#[cfg(any(feature = "mysql", feature = "mariadb"))]
mod mysql;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
#[cfg(feature = "sqlite-system")]
mod sqlite;

use diesel::connection::{TransactionDepthChange, TransactionManagerStatus};
use diesel::result::Error;
use diesel_async::{AsyncConnection, TransactionManager};

use crate::sql::Depth;

fn depth<C: AsyncConnection>(connection: &mut C) -> Depth {
    match C::TransactionManager::transaction_manager_status_mut(connection).transaction_depth() {
        Ok(None) => Depth::Idle,
        Ok(Some(depth)) if depth.get() == 1 => Depth::Open,
        _ => Depth::Unfit,
    }
}

fn set_depth<C: AsyncConnection>(connection: &mut C, depth: Depth) {
    *C::TransactionManager::transaction_manager_status_mut(connection) = status(depth);
}

fn status(depth: Depth) -> TransactionManagerStatus {
    let mut status = TransactionManagerStatus::default();
    let set = match depth {
        Depth::Idle => Ok(()),
        Depth::Open => status
            .transaction_state()
            .and_then(|it| it.change_transaction_depth(TransactionDepthChange::IncreaseDepth)),
        Depth::Unfit => Err(Error::BrokenTransactionManager),
    };
    set.map_or(TransactionManagerStatus::InError, |()| status)
}
