//! Limits on time. A call has a [`Deadline`], and every other wait for a database or a store goes [`within`] a limit.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::base::{MAX_DURATION, Refusal, TimedOut, timed_out};

/// Fails if `work` takes longer than `limit`, and drops it. Dropping a SQLite statement blocks until it ends, so pass only
/// work that goes through a `Session` or is in a [`SafeDrop`](super::SafeDrop).
///
/// It is no `async fn`, whose future would hold `work` twice over. Every waiting call would be that much larger.
pub(crate) fn within<T, E: From<TimedOut>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    timeout(limit, work).map(move |result| result.unwrap_or_else(|_| Err(TimedOut(limit).into())))
}

/// The method's timeout and the caller's own deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    pub started: Instant,
    pub method: Option<Instant>,
    pub caller: Option<Instant>,
}

impl Deadline {
    pub fn new(started: Instant, timeout: Option<Duration>, caller: Option<Duration>) -> Self {
        // End a little before the caller's deadline, or tonic's own timer would answer CANCELLED first.
        let ahead_of_tonic = |allowed: Duration| {
            let margin = (allowed / 20).min(Duration::from_millis(20)) + Duration::from_millis(1);
            started + allowed.min(MAX_DURATION).saturating_sub(margin)
        };
        Self { started, method: timeout.map(|timeout| started + timeout), caller: caller.map(ahead_of_tonic) }
    }

    /// When the caller is answered at the latest.
    pub fn earliest(&self) -> Option<Instant> {
        match (self.method, self.caller) {
            (Some(method), Some(caller)) => Some(method.min(caller)),
            (method, caller) => method.or(caller),
        }
    }

    /// Runs `work` until the caller must be answered.
    pub async fn limit<T, E: From<Refusal>>(
        &self,
        work: impl Future<Output = Result<T, E>> + Unpin,
    ) -> Result<T, E> {
        until(self.earliest(), work).await.unwrap_or_else(|| Err(timed_out().into()))
    }

    /// All the time that the call has had and still has.
    pub fn allowed(&self) -> Duration {
        self.earliest().map_or(MAX_DURATION, |end| end - self.started)
    }

    /// The method's timeout, whatever the caller allows.
    pub fn allowed_by_method(&self) -> Duration {
        self.method.map_or(MAX_DURATION, |end| end - self.started)
    }
}

/// Polls `future` until `deadline`, and once more after it, so that it sees the time has come.
/// A future that is ready at once never touches the timer.
pub(super) async fn until<F>(deadline: Option<Instant>, mut future: F) -> Option<F::Output>
where
    F: Future + Unpin,
{
    let Some(deadline) = deadline else {
        return Some(future.await);
    };
    if let Poll::Ready(output) = poll_once(&mut future).await {
        return Some(output);
    }
    if let Ok(output) = timeout_at(deadline, &mut future).await {
        return Some(output);
    }
    match poll_once(&mut future).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

pub(crate) fn poll_once<F: Future + Unpin>(future: &mut F) -> impl Future<Output = Poll<F::Output>> {
    poll_fn(move |cx| Poll::Ready(Pin::new(&mut *future).poll(cx)))
}
