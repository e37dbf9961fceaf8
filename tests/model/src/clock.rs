//! Time, kept finite. The machine is always told that it is [`NOW`], and time passes by moving one of the call's
//! deadlines back. Deadlines can so come in any order, which covers every choice of durations.

use std::time::Duration;

use onceward::__private::machine::{Call, Time};

pub(crate) const NOW: Time = Time(0);

pub(crate) const LEASE: Duration = Duration::from_secs(1);
pub(crate) const RESUME_AFTER: Duration = Duration::from_secs(10);
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(90);
pub(crate) const TTL: Duration = Duration::from_secs(100);
pub(crate) const RETENTION: Duration = Duration::from_secs(1000);

/// A moment that can come for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// The lease runs out, whether or not its owner is alive.
    Lease,
    /// No attempt has held the call for `resume_after`.
    Resume,
    /// Remote systems may soon forget the call's keys.
    Park,
}

fn ago(duration: Duration) -> Time {
    Time(NOW.0 - (Time(0) + duration).0)
}

/// Makes `deadline` come, if it is still ahead.
pub(crate) fn pass(call: &mut Call, deadline: Deadline) {
    match (deadline, &call.recovery) {
        (Deadline::Lease, _) if call.lease_until > NOW => {
            // The record's expiry is counted from the end of the lease.
            call.keep_until = NOW + call.keep_until.since(call.lease_until);
            call.lease_until = NOW;
        }
        (Deadline::Resume, Some(_)) if call.lease_until <= NOW => call.lease_until = ago(RESUME_AFTER),
        (Deadline::Park, _) => call.retry_until = call.retry_until.and(Some(NOW)),
        _ => {}
    }
}

/// Erases what only sets the length of a wait, and the text for operators. A worker may look at a call at any time.
pub(crate) fn normalize(call: &mut Call) {
    call.last_error.clear();
    if let Some(recovery) = &mut call.recovery {
        recovery.due_at = recovery.due_at.and(Some(NOW));
        recovery.changed_at = NOW;
        recovery.resumes = 0;
    }
}
