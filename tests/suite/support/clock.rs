//! Testing long waits without waiting for them.

use std::time::Duration;

use tokio::time;

/// Longer than any test, so that only [`advance_clock`] can make it pass.
pub const HOUR: Duration = Duration::from_secs(3600);

/// Moves a single-threaded test's clock on. It is not left paused, or it would leap to the next
/// timer whenever a socket had nothing to read.
pub async fn advance_clock(span: Duration) {
    time::pause();
    time::advance(span).await;
    time::resume();
}

/// Whether `wait` is `whole`, less the real time that a test may take.
pub fn is_nearly(wait: Duration, whole: Duration) -> bool {
    wait <= whole && wait + HOUR / 30 > whole
}
