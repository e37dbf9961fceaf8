//! Finding the call whose attempts kill their process, without blaming the calls that were merely in flight beside it.
//!
//! A lease counts a crash in advance, and a written result clears the count. So the count is of leases in a row that ended with no
//! result, and at first it rises for the innocent too. At [`CRASHES_TO_SUSPECT`] a call is a suspect, and leases stop counting. A
//! process watches one suspect at a time. It counts the crash just before that starts, and clears it as soon as it ends.
//!
//! A long attempt must not keep the other suspects waiting, so it is watched only for a while, which grows with its count. A call is
//! found [`GUILTY`] only if the process dies while it is watched and no other suspect is running.
//!
//! Calls that are not suspects go on meanwhile, and one of those could be a killer that is not yet known. So an attempt that can be
//! found guilty has its first second to itself.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, RwLock};
use tokio::time::timeout;

use super::relay::Relay;
use super::sql::{CRASHES_TO_SUSPECT, Content, Owner};

/// A call that has been in this many crashes is found guilty by the next.
const CRASHES_TO_JUDGE: u32 = CRASHES_TO_SUSPECT + 2;

/// What is stored in place of its count meanwhile. A call that is leased with this is a dead letter.
pub(super) const GUILTY: u32 = 1000;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Suspects {
    /// The suspect that is being watched has this.
    turn: Mutex<()>,
    /// Each suspect that is running holds a clone, which counts it.
    running: Arc<()>,
    /// Each attempt has this for its first second. One that is being judged has it alone.
    beginning: RwLock<()>,
}

/// Runs the attempt of a leased call that has been in so many `crashes`. Gives `None` if it is a suspect that cannot run now.
pub(super) async fn watch<T>(
    relay: &Relay,
    (call, owner): (&Content, Owner),
    crashes: u32,
    attempt: impl Future<Output = T>,
) -> Option<T> {
    let (Suspects { turn, running, beginning }, mut attempt) = (&relay.suspects, pin!(attempt));
    if crashes < CRASHES_TO_SUSPECT {
        return Some(hold_at_first(beginning.read().await, attempt).await);
    }
    let set_crashes = async |crashes| {
        relay.tables.set_crashes(call, owner, crashes).await.inspect_err(|error| relay.database_failed(error))
    };
    let turn = timeout(SECOND, turn.lock()).await.ok()?;
    let is_judged = crashes >= CRASHES_TO_JUDGE && Arc::strong_count(running) == 1;
    let (_counted, counted_crashes) = (running.clone(), (crashes + 1).min(GUILTY - 1));
    let alone = if is_judged { Some(beginning.write().await) } else { None };
    set_crashes(if is_judged { GUILTY } else { counted_crashes }).await.ok().filter(|is_ours| *is_ours)?;

    let watch_for = (SECOND * 2).saturating_mul(4_u32.saturating_pow(crashes - CRASHES_TO_SUSPECT));
    if let Ok(output) = timeout(watch_for, hold_at_first(alone, attempt.as_mut())).await {
        // The next suspect may kill the process before this one's result is written.
        _ = set_crashes(0).await;
        return Some(output);
    }
    let stop_watching = async {
        _ = set_crashes(counted_crashes).await;
        drop(turn);
    };
    Some(tokio::join!(attempt, stop_watching).0)
}

/// Runs `attempt`, and keeps `guard` for its first second.
async fn hold_at_first<T>(guard: impl Sized, mut attempt: Pin<&mut impl Future<Output = T>>) -> T {
    if let Ok(output) = timeout(SECOND, &mut attempt).await {
        return output;
    }
    drop(guard);
    attempt.await
}
