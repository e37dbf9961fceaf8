//! One run of a handler, as its circuit breaker sees it.
//!
//! The breaker guards everyone, so nothing that one caller can bring about counts against it: not a
//! short deadline, not leaving, not a long queue, and not a value that the database turns down.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    task::Poll,
};

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::Code;

use super::{Breaker, BreakerPermit, Verdict};
use crate::{
    base::{Error, Refusal, Result, panicked},
    exec::Deadline,
};

pub(crate) struct BreakerGuard<'a> {
    admitted: Option<(&'a Breaker, BreakerPermit<'a>)>,
    deadline: &'a Deadline,
    pace: PacedBy,
}

/// Who decides how long a handler takes.
#[derive(Clone, Copy)]
pub(crate) enum PacedBy {
    /// The handler, from this moment on.
    Handler(Instant),
    /// The caller, who streams its requests. It can stall, and send what tonic reports as `INTERNAL`.
    Caller,
}

impl<'a> BreakerGuard<'a> {
    #[inline]
    pub(crate) fn begin(
        breaker: Option<&'a Breaker>,
        deadline: &'a Deadline,
        pace: PacedBy,
    ) -> Result<Self, Refusal> {
        let admitted = breaker.map(|breaker| breaker.admit().map(|permit| (breaker, permit))).transpose()?;
        Ok(Self { admitted, deadline, pace })
    }

    pub(crate) fn end<T>(mut self, result: &Result<T>) {
        let Some((breaker, permit)) = self.admitted.take() else { return };
        permit.settle(match result {
            Ok(_) => Verdict::Success,
            Err(error) if self.is_callers_doing(error) => Verdict::Neutral,
            Err(error) => breaker.verdict(error.code()),
        });
    }

    fn is_callers_doing(&self, error: &Error) -> bool {
        match (error.code(), self.pace) {
            _ if error.is_bad_data() => true,
            // The handler may have passed its deadline on to another service.
            (Code::DeadlineExceeded, _) => self.deadline.is_cut_short() || !self.had_fair_time(),
            (Code::Internal | Code::Unknown, PacedBy::Caller) => error.status().is_some(),
            _ => false,
        }
    }

    /// A call can spend nearly all of its time in a queue that its own caller has filled.
    fn had_fair_time(&self) -> bool {
        matches!(self.pace, PacedBy::Handler(begun) if self.deadline.has_half_left_at(begun))
    }
}

/// The handler was stopped.
impl Drop for BreakerGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((breaker, permit)) = self.admitted.take()
            && self.had_fair_time()
            && self.deadline.is_spent_at(Instant::now())
        {
            permit.settle(breaker.verdict(Code::DeadlineExceeded));
        }
    }
}

/// Turns a panic in users' code into an error. What that code borrowed of ours is rolled back or
/// released next, so no broken state is seen again.
pub(crate) fn catching<T>(
    mut work: impl Future<Output = Result<T>> + Unpin,
) -> impl Future<Output = Result<T>> + Unpin {
    poll_fn(move |cx| {
        let polled = catch_unwind(AssertUnwindSafe(|| work.poll_unpin(cx)));
        polled.unwrap_or_else(|_| Poll::Ready(Err(Error::refused(panicked()))))
    })
}
