//! Time in tests: passing over long waits, and bounding short ones on a machine that may be busy.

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

/// Awaits `future`, and panics if it ends more than 300 ms after `limit`.
///
/// Wall time would need a margin of seconds, for the stalls of a busy machine. So the time is kept by
/// a control that sleeps in short ticks: a stall holds that up as it does the server, and costs one tick.
pub async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> T {
    const TICK: Duration = Duration::from_millis(10);
    const MARGIN: Duration = Duration::from_millis(300);

    let control = async {
        for _ in 0..(limit + MARGIN).as_millis() / TICK.as_millis() {
            time::sleep(TICK).await;
        }
    };
    tokio::select! {
        biased;
        output = future => output,
        () = control => panic!("it should take {limit:?}, and is more than {MARGIN:?} late"),
    }
}

/// Whether `wait` is `whole`, less the real time that a test may take.
pub fn is_nearly(wait: Duration, whole: Duration) -> bool {
    wait <= whole && wait + HOUR / 30 > whole
}
