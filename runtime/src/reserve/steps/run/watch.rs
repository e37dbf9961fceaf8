//! Stopping a handler whose new step waits for a stored one that it will never ask for.
//!
//! The handler is dropped, and is given no error. It could swallow that, and go on as if the step had merely failed.
//!
//! A handler that waits for nothing else is stopped at once. One that does, such as for a remote call in another branch, has
//! most of its remaining time to ask. Whatever can wake a future holds a clone of its waker, so counting those tells which it is.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Steps;
use super::order::Conflict;
use crate::base::{Effect, Failure, Reason, Refusal};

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
    /// Runs a handler, and fails if its steps are not those of the call's earlier attempts.
    pub fn watch<T>(
        &self,
        handler: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        let (mut handler, mut time_limit) = (Box::pin(handler), None);
        poll_fn(move |cx| {
            if !self.has_earlier {
                return handler.as_mut().poll(cx);
            }
            let counted = Arc::new(CountedWaker { task: cx.waker().clone(), was_woken: false.into() });
            let waker = Waker::from(counted.clone());
            let poll = handler.as_mut().poll(&mut Context::from_waker(&waker));
            let Some(waiting_steps) = self.order.waiting_with(&waker).filter(|_| poll.is_pending()) else {
                time_limit = None;
                return poll;
            };
            // Two of the clones are here. They are counted first, since another thread drops its clone after it has woken us.
            let waits_for_more =
                Arc::strong_count(&counted) > 2 + waiting_steps || counted.was_woken.load(SeqCst);
            if waits_for_more {
                ready!(
                    time_limit
                        .get_or_insert_with(|| Box::pin(sleep(self.time_left() * 3 / 4)))
                        .as_mut()
                        .poll(cx)
                );
            }
            // A branch that is merely slow may ask on a later attempt, so that is a timeout like any other.
            let reason = if waits_for_more { Reason::Timeout } else { Reason::HandlerChanged };
            self.order
                .conflict()
                .map_or(Poll::Pending, |conflict| Poll::Ready(Err(refusal(reason, conflict).into())))
        })
    }

    fn time_left(&self) -> Duration {
        self.begin.timeout.map_or(Duration::ZERO, |timeout| timeout - Instant::now())
    }
}

fn refusal(reason: Reason, Conflict { new, stored }: Conflict) -> Refusal {
    let why = format!(
        "the step {new:?} is new, and the handler has not asked for the step {stored:?}, which an earlier attempt stored. \
         To change a handler's steps, raise the option `version` and branch on `reservation.version()`. If their order varies, use `in_any_order`"
    );
    tracing::error!(why, "the handler's steps have changed");
    #[cfg(feature = "crash-test")]
    crate::crash_points::note(|| crate::crash_points::Event::StepsChanged(why.clone()));
    Refusal::new(reason, why).with_effect(Effect::Unknown)
}
