mod model;

use std::{panic::AssertUnwindSafe, sync::Barrier, thread, time::Duration};

use futures_util::FutureExt;
use tokio::time::advance;
use tonic::{Code, Status};

use super::{Breaker, CircuitBreaker, Verdict};

const SECOND: Duration = Duration::from_secs(1);

fn touchy(config: CircuitBreaker) -> Breaker {
    Breaker::new("test", config.consecutive_failures(1).open_for(SECOND)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn threads_get_exactly_the_probes() {
    let breaker = touchy(CircuitBreaker::new().half_open_calls(3));
    let (runtime, start) = (tokio::runtime::Handle::current(), Barrier::new(8));
    breaker.admit().unwrap().settle(Verdict::Failure);
    for _ in 0..50 {
        advance(SECOND).await;
        let probes: Vec<_> = thread::scope(|scope| {
            let caller = || {
                let _paused_clock = runtime.enter();
                start.wait();
                (0..20).filter_map(|_| breaker.admit().ok()).collect::<Vec<_>>()
            };
            [(); 8]
                .map(|()| scope.spawn(caller))
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_eq!(probes.len(), 3);
        for probe in probes {
            probe.settle(Verdict::Failure);
        }
    }
}

#[test]
fn threads_lose_no_failure() {
    let breaker = Breaker::new("test", CircuitBreaker::new().consecutive_failures(8_001)).unwrap();
    let fail = || breaker.admit().unwrap().settle(Verdict::Failure);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..1_000).for_each(|_| fail()));
        }
    });
    fail();
    assert!(breaker.admit().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_and_a_dropped_probe_gives_its_place_back() {
    let breaker = touchy(CircuitBreaker::new());
    let panicking = breaker.run(async { panic!("on purpose") }, |(): &()| Verdict::Success);
    assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());
    assert_eq!(breaker.admit().err().unwrap().retry_after(), Some(SECOND));

    advance(SECOND).await;
    let mut probe = Box::pin(breaker.run(std::future::pending(), |(): &()| Verdict::Success));
    assert!((&mut probe).now_or_never().is_none());
    assert!(breaker.admit().is_err());
    drop(probe);
    assert!(breaker.admit().is_ok());
}

#[tokio::test]
async fn a_call_is_judged_by_the_listed_codes() {
    let breaker = touchy(CircuitBreaker::new().codes(&[Code::Aborted]));
    let fail =
        async |code| breaker.call(async { Err::<(), _>(Status::new(code, "")) }).await.unwrap_err().code();
    assert_eq!(fail(Code::Internal).await, Code::Internal);
    assert_eq!(fail(Code::Aborted).await, Code::Aborted);
    assert_eq!(fail(Code::Aborted).await, Code::Unavailable);
}

#[test]
fn a_rate_is_met_exactly() {
    let breaker = Breaker::new("test", CircuitBreaker::new().failure_rate(0.1).minimum_calls(30)).unwrap();
    for call in 0..30 {
        breaker.admit().unwrap().settle(if call < 27 { Verdict::Success } else { Verdict::Failure });
    }
    assert!(breaker.admit().is_err());
}

#[test]
fn the_nearest_trigger_decides() {
    let streak = CircuitBreaker::new().consecutive_failures(2);
    let rate = CircuitBreaker::new().failure_rate(0.5).window(SECOND);
    assert_eq!(streak.or(rate.open_for(SECOND)), streak.open_for(SECOND));
    assert_eq!(rate.or(streak), rate);
    assert_eq!(CircuitBreaker::new().minimum_calls(3).or(rate), rate.minimum_calls(3));
}

#[test]
fn nonsense_is_named() {
    let new = CircuitBreaker::new();
    for (config, option) in [
        (new.consecutive_failures(0), "consecutive_failures"),
        (new.failure_rate(0.0), "failure_rate"),
        (new.failure_rate(1.01), "failure_rate"),
        (new.failure_rate(f64::NAN), "failure_rate"),
        (new.failure_rate(0.5).consecutive_failures(3), "failure_rate"),
        (new.window(SECOND), "failure_rate"),
        (new.failure_rate(0.5).window(Duration::ZERO), "window"),
        (new.failure_rate(0.5).minimum_calls(0), "minimum_calls"),
        (new.open_for(Duration::MAX), "open_for"),
        (new.half_open_calls(0), "half_open_calls"),
        (new.codes(&[]), "codes"),
        (new.codes(&[Code::Ok]), "codes"),
    ] {
        let message = Breaker::new("test", config).unwrap_err().to_string();
        assert!(message.starts_with(&format!("`circuit_breaker.{option}` must")), "{message}");
    }
}
