//! Waiting for what must happen, with a bound so that a test fails rather than hangs.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take on an overloaded machine. It is under the default timeout and lease,
/// so that neither can be what ends a wait.
pub const MAX_WAIT: Duration = Duration::from_secs(20);

/// Awaits `future`, and panics with `what` if it takes longer than [`MAX_WAIT`].
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(MAX_WAIT, future).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Polls `condition` until it holds, for what has no event to wait on.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}
