//! Bidding for a key until it is ours or there is an answer. Both protocols do it the same way.

use std::time::Duration;

use super::{
    attempt::{Answer, Attempt},
    existing::{self, OnExisting},
    key_locks::Turn,
};
use crate::{
    base::Refusal,
    grpc::fingerprint::Fingerprint,
    store::{Owner, Record, State, StoreError},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) enum Contest<T> {
    /// With `resumed`, an earlier attempt had the key and may have acted.
    Won {
        prize: T,
        resumed: bool,
    },
    Replayed(Answer),
}

/// `bid` claims the key, in place of the given owner if there is one, or finds a record in the way.
pub(super) async fn acquire<T, F>(
    attempt: &Attempt,
    fingerprint: &Fingerprint,
    mut turn: Option<&mut Turn<'_>>,
    bid: impl Fn(Option<Owner>) -> F,
) -> Result<Contest<T>, Refusal>
where
    F: Future<Output = Result<Result<T, Record>, StoreError>>,
{
    let (mut replacing, mut seen, mut pause) = (None, false, FIRST_PAUSE);
    loop {
        let record = if let Some(record) = turn.as_ref().and_then(|turn| turn.inherited()) {
            record
        } else {
            match bid(replacing).await {
                Ok(Ok(prize)) => return Ok(Contest::Won { prize, resumed: replacing.is_some() }),
                Ok(Err(record)) => {
                    if let (Some(turn), State::Completed { .. }) = (&mut turn, &record.state) {
                        turn.share(&record);
                    }
                    record
                }
                Err(error) => {
                    return Err(attempt
                        .store_failed(&error)
                        .after_earlier_run(seen || error.follows_earlier_run()));
                }
            }
        };
        seen = true;
        replacing = match existing::decide(&record, fingerprint, attempt.spec)? {
            OnExisting::Replay(answer) => return Ok(Contest::Replayed(answer)),
            OnExisting::TakeOver(owner) => Some(owner),
            // Another process has it, and nothing tells us when that ends.
            OnExisting::Wait => {
                attempt.permit.may_wait_as_duplicate()?;
                tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
                None
            }
        };
    }
}
