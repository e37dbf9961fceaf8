//! A stream of replies under its call's deadline.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, stream::BoxStream};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;

use crate::{
    base::{panicked, refusal::strip_downstream_refusal, timed_out},
    exec::{Deadline, safe_drop::dispose},
};

type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Ends `replies` with a refusal at the deadline or on a panic.
pub(super) fn guard<T: 'static>(
    replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    deadline: &Deadline,
) -> Replies<T> {
    let timer = deadline.earliest().map(|deadline| Box::pin(sleep_until(deadline)));
    Box::pin(Guarded { replies: Some(Box::pin(replies)), timer })
}

struct Guarded<T: 'static> {
    replies: Option<Replies<T>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<T> Guarded<T> {
    fn abandon(&mut self) {
        if let Some(unfinished) = self.replies.take() {
            dispose(unfinished);
        }
    }

    fn end(&mut self, status: Status) -> Poll<Option<Result<T, Status>>> {
        self.abandon();
        Poll::Ready(Some(Err(status)))
    }
}

impl<T> Stream for Guarded<T> {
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

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        self.abandon();
    }
}
