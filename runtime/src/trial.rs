//! One run of a handler, as its circuit breaker sees it.
//!
//! The breaker guards everyone, so nothing that one caller can bring about counts against it: not a
//! short deadline, not leaving, and not a value that the database turns down.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::Code;

use crate::{
    Error, Refusal, Result,
    breaker::{Breaker, Ticket, Verdict},
    deadline::Deadline,
    error::panicked,
};

pub(crate) struct Trial<'a> {
    admitted: Option<(&'a Breaker, Ticket<'a>)>,
    deadline: &'a Deadline,
}

impl<'a> Trial<'a> {
    pub(crate) fn begin(breaker: Option<&'a Breaker>, deadline: &'a Deadline) -> Result<Self, Refusal> {
        let admitted = breaker.map(|breaker| breaker.admit().map(|ticket| (breaker, ticket))).transpose()?;
        Ok(Self { admitted, deadline })
    }

    pub(crate) fn end<T>(mut self, result: &Result<T>) {
        let Some((breaker, ticket)) = self.admitted.take() else { return };
        ticket.settle(match result {
            Ok(_) => Verdict::Success,
            Err(error) if error.is_bad_data() => Verdict::Neutral,
            // The handler may have passed the caller's deadline on to another service.
            Err(error) if error.code() == Code::DeadlineExceeded && self.deadline.is_cut_short() => {
                Verdict::Neutral
            }
            Err(error) => breaker.verdict(error.code()),
        });
    }
}

/// The handler was stopped.
impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some((breaker, ticket)) = self.admitted.take()
            && self.deadline.is_spent_at(Instant::now())
        {
            ticket.settle(breaker.verdict(Code::DeadlineExceeded));
        }
    }
}

/// Turns a panic in users' code into an error. What that code borrowed of ours is rolled back or
/// released next, so no broken state is seen again.
pub(crate) fn catching<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .map(|result| result.unwrap_or_else(|_| Err(Error::refused(panicked()))))
}
