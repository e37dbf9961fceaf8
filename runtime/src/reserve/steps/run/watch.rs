//! Stopping a handler whose new step waits for a stored one that it will never ask for.
//!
//! The handler is dropped, and is given no error. It could swallow that, and go on as if the step had merely failed.
//!
//! A handler that waits for nothing else is stopped at once. One that does, such as for a remote call in another branch, has
//! most of its remaining time to ask. Whatever can wake a future holds a clone of its waker, so counting those tells which it is.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use tokio::time::{Instant, sleep_until};

use super::Steps;
use super::order::Conflict;
use crate::base::{Failure, Reason, Refusal};

/// A waker for one poll, which passes wake-ups on to the task's own.
struct CountedWaker {
    task: Waker,
    was_woken: AtomicBool,
}

impl Wake for CountedWaker {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

impl Steps {
    /// Runs a handler, and fails with `HANDLER_CHANGED` if its steps are not those of the call's earlier attempts.
    pub fn watch<T>(
        &self,
        handler: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        let (mut handler, mut patience) = (Box::pin(handler), None);
        poll_fn(move |cx| {
            if !self.has_earlier {
                return handler.as_mut().poll(cx);
            }
            let (poll, waits_for_more) = self.poll_counting(handler.as_mut(), cx);
            let Some(Conflict { new, stored }) = self.order.conflict().filter(|_| poll.is_pending()) else {
                patience = None;
                return poll;
            };
            let end = || {
                Instant::now() + (self.begin.timeout.unwrap_or_else(Instant::now) - Instant::now()) * 3 / 4
            };
            if waits_for_more
                && patience.get_or_insert_with(|| Box::pin(sleep_until(end()))).as_mut().poll(cx).is_pending()
            {
                return Poll::Pending;
            }
            let why = format!(
                "the step {new:?} is new, and the handler has not asked for the step {stored:?}, which an earlier attempt stored. \
                 To change a handler's steps, use the option `version`. If their order varies, use `in_any_order`"
            );
            tracing::error!(why, "the handler's steps have changed");
            #[cfg(feature = "crash-test")]
            crate::crash_points::note(|| crate::crash_points::Event::StepsChanged(why.clone()));
            Poll::Ready(Err(Refusal::new(Reason::HandlerChanged, why)
                .with_effect(crate::base::Effect::Unknown)
                .into()))
        })
    }

    /// Polls `handler`, and says whether anything but its waiting steps can wake it.
    fn poll_counting<F: Future>(&self, handler: Pin<&mut F>, cx: &Context<'_>) -> (Poll<F::Output>, bool) {
        let counted = Arc::new(CountedWaker { task: cx.waker().clone(), was_woken: false.into() });
        let waker = Waker::from(counted.clone());
        let poll = handler.poll(&mut Context::from_waker(&waker));
        // Two of the clones are here. They are counted first, since another thread drops its clone after it has woken us.
        let has_other_clones = Arc::strong_count(&counted) > 2 + self.order.waiting_with(&waker);
        (poll, has_other_clones || counted.was_woken.load(SeqCst))
    }
}
