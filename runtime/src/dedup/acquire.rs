//! Claiming a key again and again until it is ours, or there is an answer. Every protocol does it the same way.

use std::time::Duration;

use super::existing::{self, OnExisting};
use super::key_locks::KeyLock;
use super::{Answer, Attempt};
use crate::base::{DbResult, Refusal};
use crate::format::Fingerprint;
use crate::store::{Claim, Claimed, Owner};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) enum Acquired<T> {
    /// The key is ours while `guard` lasts. With `resumed`, an earlier attempt had it and may have acted.
    Key {
        guard: T,
        resumed: bool,
    },
    Replay(Answer),
}

/// `try_claim` claims the key, in place of the given owner if there is one.
pub(crate) async fn acquire<T, F: Future<Output = DbResult<Claimed<T>>>>(
    attempt: &Attempt,
    claim: &Claim,
    fingerprint: &Fingerprint,
    mut lock: Option<&mut KeyLock<'_>>,
    try_claim: impl Fn(Option<Owner>) -> F,
) -> Result<Acquired<T>, Refusal> {
    let (mut replacing, mut has_seen_record, mut pause) = (None, false, FIRST_PAUSE);
    loop {
        let record = match lock.as_ref().and_then(|lock| lock.shared_record()) {
            Some(record) => record,
            None => match try_claim(replacing).await {
                Ok(Claimed::Won(guard)) => return Ok(Acquired::Key { guard, resumed: replacing.is_some() }),
                Ok(Claimed::Lost(record)) => {
                    if let Some(lock) = &mut lock {
                        lock.share_if_completed(&record);
                    }
                    record
                }
                Err(error) => return Err(attempt.store_failed(error.after_earlier_run(has_seen_record))),
            },
        };
        has_seen_record = true;
        let comparison = fingerprint.compare(claim.key().id(), &record.fingerprint);
        replacing = match existing::decide(&record, &comparison, &attempt.operation.options)? {
            OnExisting::Replay(answer) => return Ok(Acquired::Replay(answer)),
            OnExisting::TakeOver(owner) => Some(owner),
            // Another process has the key, and nothing tells us when that ends.
            OnExisting::Wait => {
                attempt.permit.may_wait_as_duplicate()?;
                tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
                None
            }
        };
    }
}
