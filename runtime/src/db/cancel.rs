//! Noticing that nobody waits for a statement any more, so that it can be stopped.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A session's flag, which is set when a future that may be running a statement is dropped.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<State>);

#[derive(Debug, Default)]
struct State {
    is_cancelled: AtomicBool,
    #[cfg(any(feature = "mysql", feature = "mariadb", feature = "blocking-postgres"))]
    session_id: std::sync::OnceLock<uuid::Uuid>,
}

impl CancelToken {
    pub(super) fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(SeqCst)
    }

    /// Tells this session from every other, on any server.
    #[cfg(any(feature = "mysql", feature = "mariadb", feature = "blocking-postgres"))]
    pub(super) fn session_id(&self) -> uuid::Uuid {
        *self.0.session_id.get_or_init(uuid::Uuid::new_v4)
    }

    /// Runs `work`, and sets the flag just before `work` is dropped unfinished. The order matters,
    /// because on SQLite dropping a future waits for its statement to stop.
    ///
    /// It takes `work` pinned, so that a large future is not copied into this one.
    pub(super) async fn cancel_on_drop<T>(&self, work: Pin<&mut impl Future<Output = T>>) -> T {
        struct Guard<'a>(&'a AtomicBool);

        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }

        let guard = Guard(&self.0.is_cancelled);
        let output = work.await;
        std::mem::forget(guard);
        output
    }
}
