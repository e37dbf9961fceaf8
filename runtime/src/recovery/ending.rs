//! The ways in which an attempt's reservation ends under recovery, and the writing of each.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{Recovery, compensate, transitions};
use crate::base::DbResult;
use crate::dedup::{Operation, renewer::Keeper};
use crate::sql::RecoveryId;
use crate::sql::recovery::{RecordRow, RecordState, Target, Who};
use crate::store::{Claim, StoreError};

/// A `String` is the error's text, for operators.
#[derive(Clone)]
pub(super) enum Ending {
    Complete(RecoveryId, Bytes),
    Compensate(Bytes, String),
    /// The call is to be resumed.
    Release(String),
    Park(String),
    /// The handler never began, so the attempt is given back.
    Unused,
    /// Nothing has happened under the key.
    Free,
}

impl Default for Ending {
    fn default() -> Self {
        Self::Release("the attempt was stopped".to_owned())
    }
}

/// The reservations of one method.
#[derive(Clone)]
pub(super) struct Reservations {
    pub recovery: Arc<Recovery>,
    pub operation: Arc<Operation>,
}

impl Keeper for Reservations {
    type Ending = Ending;

    async fn write(&self, claim: &Claim, ending: Option<Ending>) -> Result<bool, StoreError> {
        match ending {
            None => self.recovery.tables.records().renew(claim).await,
            Some(ending @ (Ending::Complete(..) | Ending::Compensate(..))) => {
                self.end(claim, ending).await.map_err(StoreError::of_outcome)
            }
            Some(ending) => Ok(self.end(claim, ending).await?),
        }
    }

    fn outcome(ending: &mut Ending) -> Option<&mut Bytes> {
        match ending {
            Ending::Complete(_, outcome) | Ending::Compensate(outcome, _) => Some(outcome),
            _ => None,
        }
    }
}

impl Reservations {
    async fn end(&self, claim: &Claim, ending: Ending) -> DbResult<bool> {
        let (Recovery { tables, relay, .. }, options) = (&*self.recovery, &self.operation.options);
        if let Ending::Complete(call, outcome) = ending {
            return tables.complete(claim, call, outcome, options.ttl).await;
        }
        let locked = &mut tables.lock(Who::Owner(claim), *claim.key().id(), Target::Current).await?;
        let ours = locked.record.as_ref().filter(|record| record.owner == claim.owner());
        if !ours.is_some_and(|record| record.state == RecordState::Reserved) {
            // If we have completed it, this write was made before and its acknowledgement lost.
            let is_repeat = ours.is_some_and(RecordRow::has_ended);
            return locked.commit().await.map(|()| is_repeat);
        }
        let mut due = Vec::new();
        match ending {
            Ending::Complete(..) => {}
            Ending::Compensate(outcome, error) => due = compensate(locked, outcome, &error).await?,
            Ending::Release(error) => {
                transitions::set_error(locked, &error);
                transitions::release(locked, options);
            }
            Ending::Park(error) => {
                transitions::set_error(locked, &error);
                transitions::park(locked);
            }
            Ending::Unused => {
                locked.row.iter_mut().for_each(|row| row.attempts = row.attempts.saturating_sub(1));
                transitions::release(locked, options);
            }
            Ending::Free => (locked.record, locked.row) = (None, None),
        }
        transitions::commit(locked).await?;
        for destination in due {
            relay.wake(&destination, Duration::ZERO);
        }
        Ok(true)
    }
}
