//! Compensations: adding one in a step, and releasing them one at a time once their call has been given up.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::transitions::{FOREVER, enter, set_error};
use crate::base::{DbResult, Error, Result, lock};
use crate::dedup::{Reservation, steps::Compensations};
use crate::outbox::Outgoing;
use crate::sql::outbox::DONE;
use crate::sql::recovery::{Locked, RecordState, RecoveryState};
use crate::sql::{Connection, after_commit, is_in_transaction, step_of};

impl<C: Connection> Reservation<C> {
    /// Writes the call that undoes this step, on the step's `tx`. It lies dormant, and is sent through the outbox
    /// only if the handler returns [`Error::compensate`], or an operator compensates the call.
    ///
    /// To undo a remote call that the handler makes itself, add the compensation in a step before making it. It may
    /// then arrive before that call or without it, so its receiver must succeed, and refuse the call later.
    ///
    /// ```
    /// # use onceward::{Connection, Outgoing, Reservation, Result};
    /// # async fn hold<C: Connection>(reservation: &Reservation<C>) -> Result<()> {
    /// # async fn take_from_stock<C>(_: &mut C) -> Result<u64> { Ok(7) }
    /// reservation.step("hold stock", async |tx| {
    ///     let hold = take_from_stock(tx).await?;
    ///     reservation.add_compensation(tx, Outgoing::message("release", hold.to_string())).await
    /// }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Outside a step of a method with `recovery`; if `call` has a delay or an order key; and for whatever
    /// [`Outbox::send`](crate::Outbox::send) would refuse.
    pub async fn add_compensation(&self, tx: &mut C, call: Outgoing) -> Result<()> {
        let tables = &self.store()?.outbox;
        let mut content = call.into_compensation(tables)?;
        match &self.steps.compensations {
            Compensations::Stored { call, last_order } if step_of() == Some(*call) => {
                content.undo_order = last_order.fetch_add(1, SeqCst) + 1;
                let written = tables.insert(tx, &content, std::time::Duration::ZERO).await;
                written.map_err(|error| Error::database(error.kind, error))
            }
            Compensations::InMemory(added) if is_in_transaction() => {
                let added = added.clone();
                content.undo_order = 1;
                after_commit(move || lock(&added).push(content));
                Ok(())
            }
            Compensations::Refused => {
                Err(Error::internal("`add_compensation` needs a method with the option `recovery`"))
            }
            _ => Err(Error::internal("`add_compensation` must be called in a step, with that step's `tx`")),
        }
    }
}

/// Ends the call with `outcome`, unless it has one, and begins its compensation. It returns what [`advance`] does.
pub(crate) async fn compensate(
    locked: &mut Locked<'_>,
    outcome: Bytes,
    error: &str,
) -> DbResult<Vec<String>> {
    if let Some(record) = &mut locked.record {
        if !record.has_ended() {
            record.state = RecordState::Completed(outcome);
        }
        record.expires_at = locked.now + FOREVER;
    }
    locked.erase_request();
    set_error(locked, error);
    advance(locked).await
}

/// Withdraws the steps' outbox calls that are untried. Once the others and every released compensation have left the
/// outbox, it releases the newest that is dormant. With none left, the call is compensated.
///
/// Returns the destinations that have a call falling due as a result.
pub(super) async fn advance(locked: &mut Locked<'_>) -> DbResult<Vec<String>> {
    let (linked, mut due, mut must_wait) = (locked.linked().await?, Vec::new(), false);
    for call in linked.iter().filter(|call| !call.is_dormant) {
        if call.is_untried && !call.is_compensation && locked.withdraw(call).await? {
            due = vec![DONE.to_owned()];
        } else {
            must_wait = true;
        }
    }
    match linked.iter().find(|call| call.is_dormant) {
        _ if must_wait => enter(locked, RecoveryState::Compensating),
        Some(newest) => {
            locked.release(newest);
            due.push(newest.destination.clone());
            enter(locked, RecoveryState::Compensating);
        }
        None => {
            enter(locked, RecoveryState::Compensated);
            // Were the key forgotten soon, a late retry would run again and the remote replay its refunded charge.
            if let (Some(record), Some(row)) = (&mut locked.record, &locked.row) {
                record.expires_at = locked.now + row.retention;
            }
        }
    }
    Ok(due)
}
