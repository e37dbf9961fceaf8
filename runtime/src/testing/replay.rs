//! One [`TestReservation`](super::TestReservation) serves many attempts. This keeps track of where each begins.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

#[cfg(feature = "recovery")]
use crate::outbox::{QueuedCall, sql::StoredCall};
use crate::reserve::{Reservation, Steps};

#[derive(Default)]
pub(super) struct Replay {
    /// How many handlers are running with the reservation.
    handlers: AtomicUsize,
    /// Whether a handler has been called for the current attempt.
    has_begun: AtomicBool,
    /// The compensations of the steps that have committed, oldest first.
    #[cfg(feature = "recovery")]
    compensations: std::sync::Arc<std::sync::Mutex<Vec<QueuedCall>>>,
}

impl Replay {
    pub fn reservation<C>(key: Option<Vec<u8>>, steps: Steps) -> Reservation<C> {
        let replay = Self::default();
        #[cfg(feature = "recovery")]
        let steps = {
            let (added, mut steps) = (replay.compensations.clone(), steps);
            let add = move |content| {
                crate::base::lock(&added).push(QueuedCall(StoredCall {
                    content,
                    state: "dormant".to_owned(),
                    ..StoredCall::default()
                }));
            };
            steps.compensations = crate::reserve::recovery::Compensations::Reported(std::sync::Arc::new(add));
            steps
        };
        let mut reservation = Reservation::new(key, steps.into());
        reservation.extension = Some(Box::new(replay));
        reservation
    }

    /// `None` for a reservation that a runtime made.
    fn of<C>(reservation: &Reservation<C>) -> Option<&Self> {
        reservation.extension.as_ref()?.downcast_ref()
    }
}

/// Begins a retry on a [`TestReservation`](super::TestReservation), for code that is tested without its handler: each step
/// that has committed gives its result once more, where it would fail as a name that is used twice.
///
/// Calling a handler does this by itself. A reservation that a runtime made is left as it is.
pub fn next_attempt<C>(reservation: &Reservation<C>) {
    if let Some(replay) = Replay::of(reservation) {
        reservation.steps.restart();
        replay.has_begun.store(false, SeqCst);
    }
}

/// Each call of a handler is an attempt, unless another handler made the call. The result is held while the handler runs.
pub(crate) fn enter_handler<C>(reservation: &Reservation<C>) -> impl Send + Sync + '_ {
    struct Running<'a>(&'a AtomicUsize);

    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }

    let replay = Replay::of(reservation)?;
    if replay.handlers.fetch_add(1, SeqCst) == 0 {
        if replay.has_begun.swap(true, SeqCst) {
            reservation.steps.restart();
        }
        reservation.steps.names.clear();
    }
    Some(Running(&replay.handlers))
}

/// The compensations of the steps that have committed on a [`TestReservation`](super::TestReservation), in the order
/// in which they would be sent: newest first. Such a reservation writes none to the outbox.
#[cfg(feature = "recovery")]
pub fn compensations<C>(reservation: &Reservation<C>) -> Vec<QueuedCall> {
    Replay::of(reservation).map_or_else(Vec::new, |replay| {
        crate::base::lock(&replay.compensations).iter().rev().cloned().collect()
    })
}
