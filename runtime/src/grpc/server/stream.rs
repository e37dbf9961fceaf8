//! A stream of replies under its call's deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, stream::BoxStream};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;

use crate::base::refusal::strip_downstream_refusal;
use crate::base::{panicked, timed_out};
use crate::exec::Deadline;
use crate::exec::safe_drop::drop_safely;

pub(super) type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Ends `replies` with a refusal at the deadline or on a panic.
pub(super) fn with_deadline<T: 'static>(
    replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    deadline: &Deadline,
) -> Replies<T> {
    let timer = deadline.earliest().map(|deadline| Box::pin(sleep_until(deadline)));
    Box::pin(WithDeadline { replies: Some(Box::pin(replies)), timer })
}

struct WithDeadline<T: 'static> {
    replies: Option<Replies<T>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<T> WithDeadline<T> {
    fn abandon(&mut self) {
        if let Some(unfinished) = self.replies.take() {
            drop_safely(unfinished);
        }
    }

    fn end(&mut self, status: Status) -> Poll<Option<Result<T, Status>>> {
        self.abandon();
        Poll::Ready(Some(Err(status)))
    }
}

impl<T> Stream for WithDeadline<T> {
    type Item = Result<T, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        let Some(replies) = &mut this.replies else { return Poll::Ready(None) };
        // The clock as well as the timer: a stream that is always ready may keep timers from firing.
        if let Some(timer) = &mut this.timer
            && (timer.deadline() <= Instant::now() || timer.as_mut().poll(cx).is_ready())
        {
            return this.end(timed_out().into());
        }
        let Ok(polled) = catch_unwind(AssertUnwindSafe(|| replies.as_mut().poll_next(cx))) else {
            return this.end(panicked().into());
        };
        match ready!(polled) {
            Some(Ok(reply)) => Poll::Ready(Some(Ok(reply))),
            Some(Err(status)) => this.end(strip_downstream_refusal(status)),
            None => {
                this.replies = None;
                Poll::Ready(None)
            }
        }
    }
}

impl<T> Drop for WithDeadline<T> {
    fn drop(&mut self) {
        self.abandon();
    }
}
