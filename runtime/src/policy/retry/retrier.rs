//! Retries on their own, for work that is not a call through a generated client.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{Advice, Budget, FailedAttempt, Retry, Rule, Schedule, for_all_attempts};
use crate::base::{Effect, InvalidSetting};

/// Retries any future, with backoff and a budget that its clones share.
///
/// It cannot tell whether the work is safe to repeat: that is for you to see to, for instance with
/// a key that is the same on every attempt. It has no deadline; to give it one, drop its future.
///
/// ```
/// # use std::io::{Error, ErrorKind};
/// # use onceward::retry::{Retrier, Retry};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # async fn fetch_rate() -> Result<f64, Error> { Ok(1.25) }
/// let retrier = Retrier::new(Retry::new().max_attempts(3))?;
/// let rate = retrier.run(fetch_rate, |error| error.kind() == ErrorKind::ConnectionReset).await?;
/// # assert_eq!(rate, 1.25);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Retrier {
    rule: Rule,
    budget: Arc<Budget>,
}

/// How the last attempt of [`Retrier::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RetryError<E> {
    /// It failed with this error.
    #[error(transparent)]
    Failed(E),
    /// It was dropped at its `attempt_timeout`.
    #[error("the last attempt timed out")]
    TimedOut,
}

impl Retrier {
    /// A retrier with a full budget.
    ///
    /// # Errors
    /// If the settings make no sense, such as a backoff above its maximum.
    pub fn new(retry: Retry) -> Result<Self, InvalidSetting> {
        retry.check()?;
        Ok(Self { rule: retry.rule(), budget: Arc::default() })
    }

    /// Runs the futures that `attempt` makes until one succeeds, or fails with an error that is not
    /// `transient`.
    ///
    /// # Errors
    /// That of the last attempt, which says nothing of what the earlier ones did.
    pub async fn run<T, E, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        attempt: impl FnMut() -> F,
        mut transient: impl FnMut(&E) -> bool,
    ) -> Result<T, RetryError<E>> {
        let judge = |error: &RetryError<E>| match error {
            RetryError::Failed(error) if !transient(error) => Advice::GiveUp,
            RetryError::Failed(_) | RetryError::TimedOut => Advice::BackOff,
        };
        self.repeat(attempt, judge).await
    }

    /// [`run`](Self::run) for a gRPC call. It retries on [`Retry::codes`], broken connections and
    /// refusals that give a wait, and obeys pushback.
    ///
    /// # Errors
    /// That of the last attempt, or `DEADLINE_EXCEEDED` if it timed out. If it is a refusal, its
    /// [effect](crate::Refusal::effect) is that of all the attempts.
    pub async fn call<T, F: IntoFuture<Output = Result<T, Status>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, Status> {
        let failure = |error: &RetryError<Status>| match error {
            RetryError::Failed(status) => FailedAttempt::of(status.clone()),
            RetryError::TimedOut => FailedAttempt::timed_out(),
        };
        let (mut attempts, mut effect) = (0, Effect::None);
        let result = self.repeat(attempt, |error| {
            let failure = failure(error);
            (attempts, effect) = (attempts + 1, effect.and(failure.effect()));
            failure.advice(self.rule.codes)
        });
        result.await.map_err(|error| for_all_attempts(failure(&error).status, attempts, effect))
    }

    async fn repeat<T, E, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        mut attempt: impl FnMut() -> F,
        mut judge: impl FnMut(&RetryError<E>) -> Advice,
    ) -> Result<T, RetryError<E>> {
        let mut schedule = Schedule::begin(self.rule, &self.budget);
        loop {
            let wait = {
                let error = match timeout(self.rule.attempt_timeout.unwrap_or(Duration::MAX), attempt()).await
                {
                    Ok(Ok(value)) => {
                        schedule.succeeded();
                        return Ok(value);
                    }
                    Ok(Err(error)) => RetryError::Failed(error),
                    Err(_) => RetryError::TimedOut,
                };
                schedule.next(judge(&error), Duration::MAX).ok_or(error)?
            };
            sleep(wait).await;
        }
    }
}
