//! Running work that would hold up an async thread.

use std::panic::resume_unwind;

/// Runs `work` on one of tokio's blocking threads, and passes on its panic. Dropping the future does not stop it.
pub(crate) async fn on_blocking_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this call too.
        Err(Err(_)) => std::future::pending().await,
    }
}
