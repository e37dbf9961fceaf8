//! The task that tends the calls which are not to be run. It needs no handler, so it serves every method's.

use std::{sync::Arc, time::Duration};

use super::{POLL_EVERY, Recovery, compensation, transitions};
use crate::base::DbResult;
use crate::sql::recovery::{RecoveryRow, RecoveryState, Target, Who, limited};

const BATCH: usize = 32;

/// How long other replicas leave a batch alone.
const HOLD: Duration = Duration::from_secs(5);

pub(super) async fn run(recovery: Arc<Recovery>) {
    loop {
        recovery.wait_until_due(None, POLL_EVERY).await;
        match recovery.tables.take_due(None, BATCH, HOLD).await {
            Ok(batch) => {
                for due in batch {
                    _ = limited(tend(&recovery, &due.row))
                        .await
                        .inspect_err(|error| recovery.database_failed(error));
                }
            }
            Err(error) => {
                recovery.database_failed(&error);
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
    }
}

pub(super) async fn tend(Recovery { tables, relay, .. }: &Recovery, call: &RecoveryRow) -> DbResult<()> {
    let locked =
        &mut tables.lock(Who::Worker { tenant: &call.tenant }, call.record_id, Target::Row(call.id)).await?;
    // An orphan is due only if its state is one of a later release's, which is not ours to change.
    if locked.row.as_ref().is_some_and(|row| row.state != RecoveryState::Orphaned) {
        transitions::reconcile(locked);
    }
    let mut due = Vec::new();
    match locked.row.as_ref().map(|row| (row.state, row.changed_at + row.retention)) {
        Some((RecoveryState::Compensating, _)) => due = compensation::advance(locked).await?,
        Some((RecoveryState::Compensated, kept_until)) if kept_until <= locked.now => locked.row = None,
        Some((state @ (RecoveryState::Parked | RecoveryState::Compensated), _)) => {
            transitions::enter(locked, state);
        }
        Some((RecoveryState::Pending | RecoveryState::Orphaned, _)) | None => {}
    }
    transitions::commit(locked).await?;
    for destination in due {
        relay.wake(&destination, Duration::ZERO);
    }
    Ok(())
}
