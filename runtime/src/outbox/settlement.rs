//! Writing what came of attempts. A delivery that goes unwritten is made again once its lease ends.
//!
//! Results are written in batches, and one row can fail a whole batch: someone holds its lock, or a constraint or trigger
//! refuses it. So a batch that fails is written in parts, and only the results that fail alone are left for later.

use std::{collections::VecDeque, time::Duration};

use tokio::time::{Instant, sleep};

use super::held::LeaseId;
use super::relay::Relay;
use super::sql::Outcome;
use crate::base::DbErrorKind;

/// How often results are offered to a failing database again, before their leases are left to lapse.
const RETRIES: u32 = 4;

/// Into how many parts a batch that fails is split. Each failure can take a wait for a lock, so few levels are best.
const PARTS: usize = 16;

/// For how long one batch is split. If every row fails, that takes a transaction for each.
const SPLIT_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Settlement {
    pub written: Vec<LeaseId>,
    /// How many of those have left the table.
    pub deleted: usize,
    pub unwritten: Vec<Outcome>,
}

/// Writes as many of `outcomes` as it can.
pub(super) async fn settle(relay: &Relay, destination: &str, mut outcomes: Vec<Outcome>) -> Settlement {
    let started = Instant::now();
    let mut parts = match relay.tables.0.by_shard(&mut outcomes, |outcome| &outcome.tenant).await {
        Ok(groups) => VecDeque::from(groups),
        Err(error) => {
            relay.database_failed(&error);
            return Settlement { written: Vec::new(), deleted: 0, unwritten: outcomes };
        }
    };
    let (mut written, mut deleted, mut unwritten) = (Vec::new(), 0, Vec::new());
    while let Some(mut part) = parts.pop_front() {
        let error = match relay.tables.settle(destination, &part).await {
            Ok(settled) => {
                relay.wake_after(started, &settled);
                written.extend(part.iter().map(|outcome| (outcome.id, outcome.owner)));
                deleted += settled.deleted;
                continue;
            }
            Err(error) => error,
        };
        relay.database_failed(&error);
        #[cfg(feature = "citus")]
        if crate::db::citus::is_of_worker(&error) {
            unwritten.extend(part);
            continue;
        }
        let is_outage = matches!(error.kind, DbErrorKind::Unavailable | DbErrorKind::PoolBusy);
        if is_outage || started.elapsed() > SPLIT_LIMIT {
            unwritten.extend(part.into_iter().chain(parts.drain(..).flatten()));
        } else if part.len() == 1 {
            unwritten.extend(part);
        } else {
            let size = part.len().div_ceil(PARTS);
            while !part.is_empty() {
                parts.push_back(part.split_off(part.len().saturating_sub(size)));
            }
        }
    }
    Settlement { written, deleted, unwritten }
}

/// Tries a few more times to write what [`settle`] has left, with longer and longer pauses. Returns whether it has.
pub(super) async fn retry(relay: &Relay, destination: &str, mut unwritten: Vec<Outcome>) -> bool {
    for retry in 0..RETRIES {
        sleep(pause() * (1 << retry)).await;
        unwritten = settle(relay, destination, unwritten).await.unwritten;
        if unwritten.is_empty() {
            return true;
        }
    }
    let calls = unwritten.len();
    tracing::warn!(
        destination,
        calls,
        "the results of some attempts were never written, so their calls will be sent again"
    );
    false
}

/// How long to leave a failing database alone.
pub(super) fn pause() -> Duration {
    Duration::from_millis(fastrand::u64(100..=1000))
}
