//! The machine's rules for waits, events and cancelling.
//!
//! An event is decided once, under the lock on its row. A waiting call and a sender each take that lock first, and then the lock on
//! the call's row. So the sender either finds the call waiting and makes it due, or leaves a signal that the call will find.
//!
//! A call that is made due is only run again. What its wait comes to is decided when the handler gets there, so a call that is woken
//! for no reason just goes back to waiting.

use std::time::Duration;

use super::{Call, Claimant, Recovery, Rules};
use crate::format::{RecordState, RecoveryId, Time};
use crate::store::Owner;

/// Names a wait within its call. For an event it is also the id of the event's row.
pub type WaitId = [u8; 32];

/// The wait that a call has reached, and that is not over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PendingWait {
    pub id: WaitId,
    pub until: Time,
}

/// An attempt has come to a wait that has no result.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub owner: Owner,
    pub id: WaitId,
    pub end: WaitEnd,
}

/// When a wait is over at the latest. It counts only when the wait is first reached.
#[derive(Clone, Copy, Debug)]
pub enum WaitEnd {
    After(Duration),
    At(Time),
}

/// What a wait has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    Signalled,
    TimeIsUp,
    /// The attempt is over, and the call is due again at this time.
    Suspended(Time),
    /// The attempt is to end the call with this error.
    Cancelled(CancelCause),
    /// With these three, nothing has changed.
    NotOwner,
    EventIsAnothers,
    RemoteIsUnresolved,
}

/// An event's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredEvent {
    pub state: EventState,
    /// The call that waits for it, or has.
    pub waiter: Option<RecoveryId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum EventState {
    /// The row has only been made so that it can be locked.
    #[default]
    New,
    /// A call has waited for it, and it is not yet decided.
    Open,
    Signalled,
    /// Its signal has become the result of its wait.
    Read,
    /// Its wait has ended without it.
    Closed,
}

/// What has become of a [signal](crate::Runtime::signal), if its transaction commits.
///
/// `Delivered` and `Kept` mean that it is stored, not that it has been handled. The call may yet be cancelled, or fail.
///
/// No release will add an answer, so match on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "a signal that is too late is not stored, and you may have to undo what it reports"]
pub enum Signalled {
    /// A call is waiting for the event, and will get this value.
    Delivered,
    /// No call is waiting for it yet. The first that does within the retention period gets this value.
    Kept,
    /// The event has been signalled before, and that first value stands.
    Duplicate,
    /// The wait for it has timed out or been cancelled. Nothing is stored, and no call will ever get the event.
    TooLate,
}

/// The answer to [a request to cancel a call](crate::Runtime::cancel), if its transaction commits.
///
/// No release will add an answer, so match on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "the call may not be cancelled"]
pub enum Cancellation {
    /// The call is cancelled at its next wait, new `remote` or `forbid_cancel`. If it reaches none of those, it finishes.
    Requested,
    /// The call's method is not `cancellable`, or the call has passed its `forbid_cancel`.
    Forbidden,
    /// The call has ended.
    TooLate,
    /// The tenant has no such call, or its record has expired.
    NotFound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CancelState {
    /// The call's method is not `cancellable`.
    #[default]
    Forbidden,
    Allowed,
    Requested,
    /// A step has committed `forbid_cancel`, the point of no return.
    Passed,
}

impl CancelState {
    pub fn is_cancellable(self) -> bool {
        matches!(self, Self::Allowed | Self::Requested)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CancelCause {
    Requested,
    /// The option `cancel_after`.
    Deadline,
}

impl StoredEvent {
    /// Decides a signal for the event `id`. `waiter` is the row of its waiter, if that is still there.
    pub fn signal(&mut self, id: WaitId, waiter: Option<&mut Recovery>, now: Time) -> Signalled {
        let is_waiting = |waiter: &&mut Recovery| {
            waiter.wait.is_some_and(|wait| wait.id == id && now < wait.until)
                && waiter.cancel_cause(now).is_none()
        };
        let (state, answer) = match (self.state, waiter.filter(is_waiting)) {
            (EventState::Signalled | EventState::Read, _) => return Signalled::Duplicate,
            (EventState::New, _) => (EventState::Signalled, Signalled::Kept),
            (EventState::Open, Some(waiter)) => {
                waiter.due_at = waiter.due_at.and(Some(now));
                (EventState::Signalled, Signalled::Delivered)
            }
            (EventState::Open | EventState::Closed, _) => (EventState::Closed, Signalled::TooLate),
        };
        self.state = state;
        answer
    }
}

impl Recovery {
    /// Why the call is to be cancelled at its next chance, if it is.
    pub fn cancel_cause(&self, now: Time) -> Option<CancelCause> {
        match self.cancel {
            CancelState::Requested => Some(CancelCause::Requested),
            CancelState::Allowed if self.cancel_at.is_some_and(|at| at <= now) => Some(CancelCause::Deadline),
            CancelState::Allowed | CancelState::Forbidden | CancelState::Passed => None,
        }
    }

    /// For a call that has not ended.
    pub fn request_cancel(&mut self, now: Time) -> Cancellation {
        if !self.cancel.is_cancellable() {
            return Cancellation::Forbidden;
        }
        self.cancel = CancelState::Requested;
        match self.due_at {
            None => self.due_at = self.resume_to_cancel_at(now),
            // It is waiting, is backing off, or is parked until its `cancel_after`.
            Some(at) if self.wait.is_some() || self.resumes > 0 || self.cancel_at == Some(at) => {
                self.due_at = Some(now);
            }
            // It is running, or is soon resumed. A worker's look at it would only conflict with its steps.
            Some(_) => {}
        }
        Cancellation::Requested
    }

    /// Passes the point of no return, unless the call is to be cancelled.
    ///
    /// # Errors
    ///
    /// Why it is.
    pub fn forbid_cancel(&mut self, now: Time) -> Result<(), CancelCause> {
        self.cancel_cause(now).map_or(Ok(()), Err)?;
        self.cancel = CancelState::Passed;
        Ok(())
    }

    /// When a parked call is to be resumed, once, so that it can get to where it is cancelled.
    pub(super) fn resume_to_cancel_at(&self, now: Time) -> Option<Time> {
        self.cancelled_at(now).filter(|_| !self.was_resumed_to_cancel)
    }

    fn cancelled_at(&self, now: Time) -> Option<Time> {
        match self.cancel {
            CancelState::Requested => Some(now),
            CancelState::Allowed => self.cancel_at,
            CancelState::Forbidden | CancelState::Passed => None,
        }
    }
}

impl Call {
    /// Decides a wait, or suspends the call at it. `event` is the row of its event, unless it is a sleep.
    ///
    /// The attempt must have sent no key but those of its `remote`s.
    pub fn reach_wait(&mut self, wait: Wait, event: Option<&mut StoredEvent>, now: Time) -> Reached {
        let is_owner = wait.owner == self.owner && self.state == RecordState::Reserved;
        let Some(recovery) = self.recovery.as_mut().filter(|_| is_owner) else { return Reached::NotOwner };
        // A sleep is a wait for an event that nobody can signal.
        let mut never_signalled = StoredEvent::default();
        let event = event.unwrap_or(&mut never_signalled);
        if self.has_unresolved_remote {
            return Reached::RemoteIsUnresolved;
        } else if event.state != EventState::Closed
            && event.waiter.is_some_and(|waiter| waiter != recovery.id)
        {
            return Reached::EventIsAnothers;
        }
        let until = match (recovery.wait.take().filter(|pending| pending.id == wait.id), wait.end) {
            (Some(PendingWait { until, .. }), _) | (None, WaitEnd::At(until)) => until,
            (None, WaitEnd::After(timeout)) => now + timeout,
        };
        let (state, reached) = match (recovery.cancel_cause(now), event.state) {
            // The signal stays unread, and so is shown to an operator.
            (Some(cause), EventState::Signalled | EventState::Read) => {
                (event.state, Reached::Cancelled(cause))
            }
            (Some(cause), _) => (EventState::Closed, Reached::Cancelled(cause)),
            (None, EventState::Signalled | EventState::Read) => (EventState::Read, Reached::Signalled),
            (None, EventState::New | EventState::Open) if now < until => {
                let due_at = recovery.cancelled_at(now).map_or(until, |at| at.min(until));
                (EventState::Open, Reached::Suspended(due_at))
            }
            (None, _) => (EventState::Closed, Reached::TimeIsUp),
        };
        *event = StoredEvent { state, waiter: event.waiter.or(Some(recovery.id)) };
        if let Reached::Suspended(due_at) = reached {
            self.suspend(PendingWait { id: wait.id, until }, due_at, now);
        }
        reached
    }

    fn suspend(&mut self, wait: PendingWait, due_at: Time, now: Time) {
        let Some(recovery) = &mut self.recovery else { return };
        recovery.wait = Some(wait);
        recovery.has_waited = true;
        recovery.due_at = Some(due_at);
        self.state = RecordState::Waiting;
        self.lease_until = now;
        self.keep_until = wait.until + recovery.retention;
        self.last_error.clear();
        // Every call to another system has its answer stored, so none will be made again, however long the wait is.
        self.retry_until = None;
        self.has_sent_key = false;
    }

    /// Lets a worker's claim go on, if the call is waiting, or is parked and is to be cancelled.
    pub(super) fn wake(&mut self, by: Claimant, rules: &Rules, now: Time) {
        let is_past_ttl = self.is_past_ttl(now);
        let is_worker = |recovery: &&mut Recovery| matches!(by, Claimant::Worker(id) if id == recovery.id);
        let Some(recovery) = self.recovery.as_mut().filter(is_worker) else { return };
        match self.state {
            _ if !rules.has_recovery() || !rules.versions.contains(self.version) => return,
            // The attempt that is about to begin does not count, and nor do those before it.
            RecordState::Waiting => recovery.counted_from = self.attempts.saturating_add(1),
            RecordState::Parked => {
                recovery.due_at = recovery.resume_to_cancel_at(now);
                let is_time = recovery.due_at.take_if(|at| *at <= now).is_some();
                recovery.was_resumed_to_cancel |= is_time;
                if !is_time || is_past_ttl {
                    return;
                }
                recovery.counted_from = self.attempts;
            }
            _ => return,
        }
        recovery.resumes = 0;
        self.state = RecordState::Unfinished;
    }
}
