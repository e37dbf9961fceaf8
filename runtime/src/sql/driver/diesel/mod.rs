//! What the drivers for diesel-async and for synchronous diesel share.

pub(super) mod errors;
pub(super) mod query;
#[cfg(feature = "_diesel-sqlite")]
pub(super) mod sqlite;

use diesel::connection::{TransactionDepthChange, TransactionManagerStatus};
use diesel::result::Error;

use crate::sql::Depth;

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
