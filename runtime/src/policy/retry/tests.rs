use std::{future, iter, time::Duration};

use futures_util::FutureExt;
use tokio::time::Instant;
use tonic::{Code, ConnectError, Status};

use super::{Advice, Budget, Retrier, Retry, RetryError, Schedule};
use crate::base::{Effect, MAX_DURATION, Reason, Refusal, refusal::PUSHBACK};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn waits(retry: Retry, advice: impl IntoIterator<Item = Advice>) -> Vec<Duration> {
    let budget = Budget::default();
    let mut schedule = Schedule::begin(retry.rule(), &budget);
    advice.into_iter().map_while(|advice| schedule.next(advice, Duration::MAX)).collect()
}

#[test]
fn waits_grow_to_their_maximum_or_stay_fixed() {
    let (exact, failures) = (Retry::new().jitter(0.0), iter::repeat(Advice::BackOff));
    assert_eq!(waits(exact, failures.clone()), [100, 200, 400, 800].map(ms));
    let long = exact.max_attempts(9);
    assert_eq!(waits(long, failures.clone()), [100, 200, 400, 800, 1600, 3200, 5000, 5000].map(ms));
    assert_eq!(waits(exact.multiplier(1.0), failures.clone()), [ms(100); 4]);
    let steep = exact.multiplier(f64::MAX).max_backoff(MAX_DURATION).max_attempts(3);
    assert_eq!(waits(steep, failures), [ms(100), MAX_DURATION]);
}

#[test]
fn pushback_replaces_the_backoff_and_restarts_it() {
    let advice = [Advice::BackOff, Advice::BackOff, Advice::Wait(ms(7000)), Advice::BackOff];
    assert_eq!(waits(Retry::new().jitter(0.0), advice), [100, 200, 7000, 100].map(ms));
}

#[test]
fn jitter_goes_both_ways_but_never_shortens_a_pushback() {
    fastrand::seed(1);
    let range = |advice| {
        let millis: Vec<_> = (0..2000).map(|_| waits(Retry::new(), [advice])[0].as_millis()).collect();
        (*millis.iter().min().unwrap(), *millis.iter().max().unwrap())
    };
    assert_eq!(range(Advice::BackOff), (80, 119));
    assert_eq!(range(Advice::Wait(ms(100))), (100, 119));
}

#[test]
fn a_wait_must_end_before_the_deadline() {
    let budget = Budget::default();
    let next =
        |wait| Schedule::begin(Retry::new().jitter(1.0).rule(), &budget).next(Advice::Wait(wait), ms(100));
    assert!(next(ms(99)).is_some());
    assert_eq!((next(ms(100)), next(Duration::MAX)), (None, None));
}

#[tokio::test(start_paused = true)]
async fn the_budget_runs_dry_and_successes_refill_it() {
    let retrier = Retrier::new(Retry::new()).unwrap();
    let attempts = async |calls, result: Result<(), ()>| {
        let mut attempts = 0;
        for _ in 0..calls {
            let attempt = || {
                attempts += 1;
                future::ready(result)
            };
            assert_eq!(retrier.run(attempt, |()| true).await.is_ok(), result.is_ok());
        }
        attempts
    };
    assert_eq!(attempts(25, Err(())).await, 125);
    assert_eq!(attempts(5, Err(())).await, 7);
    assert_eq!(attempts(1000, Err(())).await, 1100);
    attempts(4, Ok(())).await;
    assert_eq!(attempts(1, Err(())).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_retrier_stops_at_a_lasting_error_and_drops_a_slow_attempt() {
    let retrier = Retrier::new(Retry::new().jitter(0.0).max_attempts(3).attempt_timeout(ms(50))).unwrap();
    let mut errors = ["brief", "lasting", "unseen"].into_iter();
    let result = retrier.run(|| future::ready(errors.next().map_or(Ok(()), Err)), |error| *error == "brief");
    assert_eq!(result.await, Err(RetryError::Failed("lasting")));

    let start = Instant::now();
    assert_eq!(retrier.run(future::pending::<Result<(), ()>>, |()| false).await, Err(RetryError::TimedOut));
    assert_eq!(start.elapsed(), ms(50 + 100 + 50 + 200 + 50));
}

#[tokio::test(start_paused = true)]
async fn any_servers_pushback_is_obeyed_on_a_listed_code() {
    let retrier = Retrier::new(Retry::new().jitter(0.0).max_attempts(2).codes(&[Code::Aborted])).unwrap();
    for (code, pushback, waited) in [
        (Code::Aborted, Some("250"), 250),
        (Code::Aborted, None, 100),
        (Code::Aborted, Some("-1"), 0),
        (Code::Aborted, Some("soon"), 0),
        (Code::Unavailable, Some("250"), 0),
    ] {
        let (mut status, start) = (Status::new(code, ""), Instant::now());
        if let Some(pushback) = pushback {
            status.metadata_mut().insert(PUSHBACK, pushback.parse().unwrap());
        }
        let error = retrier.call(|| future::ready(Err::<(), _>(status.clone()))).await.unwrap_err();
        assert_eq!((error.code(), start.elapsed()), (code, ms(waited)), "{pushback:?}");
    }
}

#[test]
fn nonsense_is_named() {
    let new = Retry::new();
    for (retry, option) in [
        (new.max_attempts(0), "max_attempts"),
        (new.initial_backoff(Duration::ZERO), "initial_backoff"),
        (new.initial_backoff(ms(5001)), "initial_backoff"),
        (new.max_backoff(Duration::MAX), "max_backoff"),
        (new.multiplier(0.5), "multiplier"),
        (new.multiplier(f64::INFINITY), "multiplier"),
        (new.jitter(1.5), "jitter"),
        (new.jitter(f64::NAN), "jitter"),
        (new.attempt_timeout(Duration::ZERO), "attempt_timeout"),
        (new.codes(&[Code::Ok]), "codes"),
    ] {
        let message = Retrier::new(retry).unwrap_err().to_string();
        assert!(message.starts_with(&format!("`retry.{option}` must")), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retriers_error_speaks_for_timeouts_and_for_a_retrier_within_it() {
    let retrier = Retrier::new(Retry::new().max_attempts(2).attempt_timeout(ms(50))).unwrap();
    let open = || Status::from(Refusal::new(Reason::CircuitOpen, "open"));
    let unreachable = || Status::from_error(ConnectError("refused".into()).into());
    let twice = async |errors: [Option<Status>; 2]| {
        let mut errors = errors.into_iter();
        let attempt = || {
            errors
                .next()
                .flatten()
                .map_or(future::pending().boxed(), |status| future::ready(Err::<(), _>(status)).boxed())
        };
        retrier.call(attempt).await.unwrap_err()
    };
    let effect = |status: Status| Refusal::from_status(&status).unwrap().effect();
    assert_eq!(effect(twice([None, Some(open())]).await), Effect::Unknown);

    for (first, expected) in [(unreachable(), Effect::None), (Status::unavailable("it ran"), Effect::Unknown)]
    {
        let inner = twice([Some(first), Some(unreachable())]).await;
        assert_eq!(effect(twice([Some(inner), Some(open())]).await), expected);
    }
}
