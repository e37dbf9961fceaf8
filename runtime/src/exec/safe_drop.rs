//! Dropping a future that may be in the middle of a SQLite statement.
//!
//! diesel-async runs such a statement on a blocking thread, and its future's destructor waits for
//! that thread: it would hold up the caller's answer, and it panics on a current-thread runtime.
//! So unfinished work is dropped on a blocking thread too. It is never polled again either way.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

/// Whether an unfinished future needs care. Without SQLite, none does.
pub(crate) const NEEDED: bool = cfg!(feature = "sqlite-system");

/// Drops `work` on a blocking thread.
pub(crate) fn drop_safely(work: impl Send + 'static) {
    if NEEDED && let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn_blocking(move || drop(work));
    }
}

/// A future that can be dropped at any moment, on any thread.
pub(crate) struct SafeDrop<T: 'static>(Option<BoxFuture<'static, T>>);

impl<T> SafeDrop<T> {
    pub fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl<T> From<BoxFuture<'static, T>> for SafeDrop<T> {
    fn from(future: BoxFuture<'static, T>) -> Self {
        Self(Some(future))
    }
}

impl<T> Future for SafeDrop<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let output = ready!(self.0.as_mut().expect("polled after completion").as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T> Drop for SafeDrop<T> {
    fn drop(&mut self) {
        if let Some(unfinished) = self.0.take() {
            drop_safely(unfinished);
        }
    }
}

/// Runs clean-up from a destructor. With no runtime left to run it, it is dropped.
pub(crate) fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(SafeDrop::new(work));
    }
}

/// Runs a future that borrows, and so cannot be left to another thread for good.
///
/// If it is dropped unfinished, we wait while another thread drops it. That does not panic, but it does
/// block until the statement ends, so the statement must have been told to stop.
#[cfg(feature = "sqlite-system")]
pub(crate) async fn scoped<F: Future + Send>(future: F) -> F::Output {
    struct Guard<F: Send>(Option<Pin<Box<F>>>);

    impl<F: Send> Drop for Guard<F> {
        fn drop(&mut self) {
            let (Some(unfinished), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
            else {
                return;
            };
            let drop_it = move || {
                let _context = runtime.enter();
                drop(unfinished);
            };
            std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, drop_it)));
        }
    }

    let mut guard = Guard(None);
    let output = guard.0.insert(Box::pin(future)).await;
    drop(guard.0.take());
    output
}
