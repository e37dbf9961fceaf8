//! What the drivers for diesel-async and for synchronous diesel share.

pub(super) mod errors;
pub(super) mod query;
#[cfg(feature = "_diesel-sqlite")]
pub(super) mod sqlite;

use diesel::connection::{TransactionDepthChange, TransactionManagerStatus};
use diesel::result::Error;

use crate::db::Depth;

/// About how long to wait before trying again for a SQLite database that another process has locked.
#[cfg(any(feature = "_blocking", feature = "sqlite-system"))]
pub(super) const LOCKED_PAUSE: std::time::Duration = std::time::Duration::from_millis(4);

pub(super) fn depth_of(status: &TransactionManagerStatus) -> Depth {
    match status.transaction_depth() {
        Ok(None) => Depth::Idle,
        Ok(Some(depth)) if depth.get() == 1 => Depth::Open,
        _ => Depth::Unfit,
    }
}

pub(super) fn status(depth: Depth) -> TransactionManagerStatus {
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
