//! Letting an idempotent call outlive its caller, when stopping it would do harm.
//!
//! tonic drops a call's future the moment its caller leaves, even in the middle of a COMMIT. Here
//! the call says what [`Stage`] it is in, and one that must go on is moved to a task of its own.
//! A call that ends while its caller waits is never spawned.
//!
//! Stopping a call is dropping it. Its transaction, lease and key lock each clean up after themselves.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::{SafeDrop, deadline::until, in_background};

/// How long past the method's timeout a caller waits for a call that is finishing.
pub(crate) const GRACE: Duration = Duration::from_millis(100);

/// How long past the method's timeout we wait for a COMMIT before closing its connection.
const FINISHING_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Stops when the caller leaves.
    Cancellable,
    /// Runs on to the method's timeout, so that a retry finds the outcome.
    Running,
    /// Is writing its outcome. Not even the timeout stops that.
    Finishing,
}

/// How far a call has come, shared with its supervisor.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress(Arc<AtomicU8>);

impl Progress {
    pub fn enter(&self, stage: Stage) {
        self.0.store(stage as u8, Ordering::Relaxed);
    }

    pub fn is(&self, stage: Stage) -> bool {
        self.0.load(Ordering::Relaxed) == stage as u8
    }
}

/// Runs `call` until `timeout`, or a little longer if it is finishing. `None` means that the time ran out.
pub(crate) async fn wait<F: Future + Unpin>(
    mut call: F,
    progress: &Progress,
    timeout: Instant,
    caller: Option<Instant>,
) -> Option<F::Output> {
    let or_caller = |limit: Instant| Some(caller.map_or(limit, |caller| caller.min(limit)));
    if let Some(output) = until(or_caller(timeout), &mut call).await {
        return Some(output);
    }
    if progress.is(Stage::Finishing) { until(or_caller(timeout + GRACE), call).await } else { None }
}

/// The same as [`wait`], and then lets a call that must go on do so without its caller.
pub(crate) async fn supervise<T: 'static>(
    call: SafeDrop<T>,
    progress: Progress,
    timeout: Instant,
    caller: Option<Instant>,
) -> Option<T> {
    let mut guard = DetachOnDrop(None);
    let job = guard.0.insert(Job { call, progress, timeout, span: tracing::Span::current() });
    let output = wait(&mut job.call, &job.progress, timeout, caller).await;
    if output.is_some() {
        guard.0 = None;
    }
    output
}

struct Job<T: 'static> {
    call: SafeDrop<T>,
    progress: Progress,
    timeout: Instant,
    span: tracing::Span,
}

impl<T> Job<T> {
    /// Until when the call may run with nobody waiting for it, if it still may.
    fn detached_until(&self) -> Option<Instant> {
        let limit =
            if self.progress.is(Stage::Finishing) { self.timeout + FINISHING_LIMIT } else { self.timeout };
        (!self.progress.is(Stage::Cancellable) && Instant::now() < limit).then_some(limit)
    }

    async fn run_detached(mut self) {
        while let Some(limit) = self.detached_until() {
            let step = poll_fn(|cx| match Pin::new(&mut self.call).poll(cx) {
                Poll::Pending if !self.progress.is(Stage::Cancellable) => Poll::Pending,
                _ => Poll::Ready(()),
            });
            if until(Some(limit), step).await.is_some() {
                return;
            }
        }
    }
}

/// Holds a job while its caller waits, and moves it to a task of its own if it must go on without them.
struct DetachOnDrop<T: 'static>(Option<Job<T>>);

impl<T> Drop for DetachOnDrop<T> {
    fn drop(&mut self) {
        if let Some(job) = self.0.take().filter(|job| job.detached_until().is_some()) {
            let span = job.span.clone();
            in_background(job.run_detached().instrument(span));
        }
    }
}
