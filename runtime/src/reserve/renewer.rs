//! The task that renews a lease and then ends its reservation.
//!
//! It is a task of its own, so that neither a busy handler nor a dropped call can leave a key blocked.

use std::{sync::Arc, time::Duration};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::Code;

use super::Steps;
use super::lease::Terms;
use super::machine::{Call, End, Ending, Written};
use crate::base::telemetry::{self, Event};
use crate::crash_points::crash_point;
use crate::exec::{Permit, SafeDrop, within};
use crate::format::outcome::not_stored;
use crate::format::{Outcome, RecordState};
use crate::store::{StoreError, StoreErrorKind};

/// No store is taken to have a limit below this many bytes, unless it says so.
const LARGE_OUTCOME: usize = 32 << 10;

/// How long a large outcome is offered to a store that takes renewals, and neither takes it nor says that it is too large.
const LARGE_OUTCOME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// The longest that one of those tries may take. It may have the one spare connection that other calls renew over.
const LARGE_WRITE_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct EndRequest {
    pub ending: Ending,
    pub first_try: Option<oneshot::Sender<Written>>,
}

pub(super) struct Renewer {
    pub terms: Terms,
    /// As the attempt has reserved it.
    pub call: Call,
    /// Absent if the handler never began.
    pub steps: Option<Arc<Steps>>,
    /// A shutdown waits for this task too.
    pub _permit: Arc<Permit>,
}

impl Renewer {
    /// Renews the lease each time a third of it has passed, until it is asked to end it. If nobody is left
    /// to ask, it releases it.
    pub async fn run(self, valid_until: watch::Sender<Instant>, mut ended: oneshot::Receiver<EndRequest>) {
        let lease = self.terms.rules.lease;
        let mut next = *valid_until.borrow() - lease + lease / 3;
        let request = loop {
            if let Ok(request) = timeout_at(next, &mut ended).await {
                break request;
            }
            let asked = Instant::now();
            next = match self.write(None).await {
                Written::Stored(_) | Written::Deleted => {
                    valid_until.send_replace(asked + lease);
                    asked + lease / 3
                }
                Written::NotOwner => {
                    valid_until.send_replace(asked);
                    break ended.await;
                }
                Written::Unconfirmed => Instant::now() + self.pause(),
            };
        };
        let stopped = || Ending::Failure { error: "the attempt was stopped".to_owned() };
        let EndRequest { mut ending, first_try } =
            request.unwrap_or(EndRequest { ending: stopped(), first_try: None });
        let mut tried = self.try_write(Some(ending.clone()), self.write_limit()).await;
        if tried.as_ref().is_err_and(|error| error.kind() == StoreErrorKind::TooLarge)
            && self.shrink(&mut ending)
        {
            tried = self.try_write(Some(ending.clone()), self.write_limit()).await;
        }
        let written = tried.unwrap_or(Written::Unconfirmed);
        first_try.map(|sender| sender.send(written));
        if written != Written::Unconfirmed {
            return;
        }
        let size = ending.outcome().map(|outcome| outcome.len());
        if size.is_some() {
            telemetry::count(Event::CompletionFailed, self.terms.claim.key().method());
        }
        let valid_until = *valid_until.borrow();
        let is_written = if size > Some(LARGE_OUTCOME) {
            self.retry_large(ending, valid_until).await
        } else {
            self.retry(ending, valid_until).await
        };
        if !is_written && size.is_some() {
            tracing::error!(
                "the call's outcome was never stored, so its handler will run again if it is retried or resumed"
            );
        }
    }

    /// Goes on trying to end the reservation for as long as the lease lasts. Returns whether it did.
    async fn retry(&self, ending: Ending, valid_until: Instant) -> bool {
        while Instant::now() < valid_until {
            sleep(self.pause()).await;
            match self.write(Some(ending.clone())).await {
                Written::Stored(_) | Written::Deleted => return true,
                Written::NotOwner => break,
                Written::Unconfirmed => {}
            }
        }
        false
    }

    /// The same for a large outcome, which a slow store may fail to take while it still takes renewals. So the lease is
    /// kept, and each try gets most of it. The pauses grow, since such a write can hold up other calls' too.
    ///
    /// An outcome that the store cannot take is recorded as not stored, which keeps its handler from running again.
    async fn retry_large(&self, mut ending: Ending, mut valid_until: Instant) -> bool {
        let limit = self.write_limit().max(self.terms.rules.lease * 2 / 3).min(LARGE_WRITE_LIMIT);
        let (started, mut pause) = (Instant::now(), self.pause());
        loop {
            // A renewal also misses if the last try has been applied after all. The next try tells which.
            let is_held = self.hold_for(pause, &mut valid_until).await;
            let error = match self.try_write(Some(ending.clone()), limit).await {
                Ok(written) => return written != Written::NotOwner,
                Err(error) => error,
            };
            if !is_held {
                return false;
            } else if error.kind() == StoreErrorKind::TooLarge || started.elapsed() > LARGE_OUTCOME_LIMIT {
                break;
            }
            pause = (pause * 2).min(LARGE_OUTCOME_LIMIT / 10);
        }
        if self.hold_for(Duration::ZERO, &mut valid_until).await {
            self.shrink(&mut ending);
        }
        self.retry(ending, valid_until).await
    }

    /// Puts "not stored" in the place of a large outcome. Returns whether there was one.
    fn shrink(&self, ending: &mut Ending) -> bool {
        let Some(outcome) = ending.outcome().filter(|outcome| outcome.len() > LARGE_OUTCOME) else {
            return false;
        };
        let code = Outcome::decode(outcome).map_or(Code::Ok, |outcome| outcome.code());
        *outcome = not_stored(self.terms.claim.key().method(), code, outcome.len());
        true
    }

    /// Keeps the lease for `period`, and ends with it just renewed. Returns `false` once it has been lost.
    async fn hold_for(&self, period: Duration, valid_until: &mut Instant) -> bool {
        let (lease, end) = (self.terms.rules.lease, Instant::now() + period);
        loop {
            let asked = Instant::now();
            match self.write(None).await {
                Written::Stored(_) | Written::Deleted => {
                    *valid_until = asked + lease;
                    if asked >= end {
                        return true;
                    }
                    sleep_until(end.min(asked + lease / 3)).await;
                }
                Written::Unconfirmed if Instant::now() < *valid_until => sleep(self.pause()).await,
                Written::Unconfirmed | Written::NotOwner => return false,
            }
        }
    }

    /// Ends the reservation, or renews it if there is no ending.
    pub async fn write(&self, ending: Option<Ending>) -> Written {
        self.try_write(ending, self.write_limit()).await.unwrap_or(Written::Unconfirmed)
    }

    async fn try_write(&self, ending: Option<Ending>, limit: Duration) -> Result<Written, StoreError> {
        let Terms { store, claim, rules, is_resume, .. } = self.terms.clone();
        let call = self.call.clone();
        let effects = self.steps.as_deref().map(Steps::effects).unwrap_or_default();
        let write = SafeDrop::new(async move {
            let Some(ending) = ending else {
                let is_ours = store.renew(&claim, &rules).await?;
                return Ok(if is_ours { Written::Stored(RecordState::Reserved) } else { Written::NotOwner });
            };
            let end = End {
                owner: claim.owner(),
                ending,
                effects,
                is_counted: is_resume,
                has_compensations: false,
                rules,
            };
            crash_point!(EndReservation(&claim), store.end(&claim, call, end)).await
        });
        within(limit, write).await.inspect_err(|error: &StoreError| {
            telemetry::count(Event::StoreError, self.terms.claim.key().method());
            tracing::warn!(error = error.to_string(), "the store failed to update a reservation");
        })
    }

    /// Short enough that a stalled connection leaves time to try another.
    fn write_limit(&self) -> Duration {
        (self.terms.rules.lease / 3).clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    fn pause(&self) -> Duration {
        (self.terms.rules.lease / 20).min(Duration::from_secs(1))
    }
}
