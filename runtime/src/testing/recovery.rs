//! Seeing the compensations that a handler has added.

use crate::base::lock;
use crate::dedup::{Reservation, steps::Compensations};
use crate::outbox::QueuedCall;
use crate::sql::outbox::StoredCall;

/// The compensations of the steps that have committed on a [`TestReservation`](super::TestReservation), in the order
/// in which they would be sent: newest first. Such a reservation writes none to the outbox.
pub fn compensations<C>(reservation: &Reservation<C>) -> Vec<QueuedCall> {
    let Compensations::InMemory(added) = &reservation.steps.compensations else { return Vec::new() };
    let dormant =
        |content| QueuedCall(StoredCall { content, state: "dormant".to_owned(), ..StoredCall::default() });
    lock(added).iter().rev().cloned().map(dormant).collect()
}
