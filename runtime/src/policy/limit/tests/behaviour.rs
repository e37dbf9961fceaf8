use std::{sync::Barrier, thread, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::ALGORITHMS;
use crate::base::{MAX_DURATION, Reason};
use crate::policy::limit::bucket::Buckets;
use crate::policy::limit::config::{Algorithm, RateLimit};
use crate::policy::limit::custom::{Admission, LimitRequest, RateLimiter};
use crate::policy::limit::limiter::Limiter;
use crate::policy::limit::tenants::Tenants;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn threads_are_admitted_exactly_the_limit() {
    for algorithm in ALGORITHMS {
        let limit = RateLimit::new(10_000, MAX_DURATION).algorithm(algorithm).per_tenant(true);
        let (bucket, start) = (Buckets::new(None).get("m", limit), Barrier::new(8));
        let admitted: usize = thread::scope(|scope| {
            let caller = || {
                start.wait();
                let tenants = ["a", "b"].into_iter().cycle().take(6_000);
                tenants.filter(|tenant| bucket.take(Some(tenant), Instant::now(), None).is_ok()).count()
            };
            [(); 8].map(|()| scope.spawn(caller)).into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        // A leaky bucket serves one call besides those in its queue.
        assert_eq!(
            admitted,
            2 * (10_000 + usize::from(algorithm == Algorithm::LeakyBucket)),
            "{algorithm:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_spaces_calls_and_refuses_at_once() {
    let limiter =
        Limiter::new(RateLimit::new(10, SECOND).algorithm(Algorithm::LeakyBucket).burst(3)).unwrap();
    let start = Instant::now();
    let call = async |max_wait: u64| {
        let refusal = limiter.admit(None, Some(Duration::from_millis(max_wait))).await.err();
        (start.elapsed().as_millis(), refusal.map(|refusal| refusal.retry_after().unwrap().as_millis()))
    };
    let ends = join_all([999, 999, 200, 999, 999, 999].map(call)).await;
    assert_eq!(ends, [(0, None), (100, None), (0, Some(200)), (200, None), (300, None), (0, Some(100))]);
}

#[test]
fn a_flood_of_names_resets_nobody_and_idle_tenants_make_room() {
    for algorithm in ALGORITHMS {
        let rule = RateLimit::new(1, SECOND).algorithm(algorithm).rule();
        let mut tenants = Tenants::new(&rule, 3);
        let mut admits = |tenant, millis: u128| {
            let now = millis * 1_000_000;
            tenants.counter(Some(tenant), &rule, now).take(&rule, now, || Duration::ZERO).is_ok()
        };
        assert!(admits(0, 0) && admits(1, 0) && admits(2, 400));
        assert_eq!((3..1000).filter(|tenant| admits(*tenant, 500)).count(), 1, "the rest share one limit");
        assert!(!admits(0, 999));
        assert!(!admits(3, 1100), "room of its own does not forget the call that it made");
        assert!(!admits(2, 1100), "a busy tenant outlasts a sweep");
        assert!(admits(3, 1500) && admits(4, 1500) && admits(5, 1500));
    }
}

#[tokio::test(start_paused = true)]
async fn work_with_no_tenant_costs_the_tenants_nothing() {
    let limiter = Limiter::new(RateLimit::new(1, SECOND).per_tenant(true)).unwrap();
    assert!(limiter.admit(None, None).await.is_ok() && limiter.admit(None, None).await.is_err());
    assert!(limiter.admit(Some("a"), None).await.is_ok());
}

#[test]
fn the_widest_settings_do_not_overflow() {
    for algorithm in ALGORITHMS {
        for (requests, per) in
            [(1, MAX_DURATION), (u32::MAX, MAX_DURATION), (u32::MAX, Duration::from_millis(1))]
        {
            let limit = RateLimit::new(requests, per).algorithm(algorithm).burst(u32::MAX);
            let (bucket, now) = (Buckets::new(None).get("m", limit), Instant::now());
            assert_eq!(bucket.take(None, now, None), Ok(Duration::ZERO));
            assert_eq!(bucket.take(None, now + 10 * MAX_DURATION, None), Ok(Duration::ZERO));
        }
    }
}

#[test]
fn a_bucket_is_shared_by_name_and_settings() {
    let (buckets, limit) = (Buckets::new(None), RateLimit::new(1, SECOND * 3600));
    let admits = |method, limit| buckets.get(method, limit).take(None, Instant::now(), None).is_ok();
    assert!(admits("a", limit) && admits("b", limit) && !admits("a", limit));
    assert!(admits("a", limit.bucket("x")));
    assert!(!admits("b", limit.bucket("x").burst(1)), "spelling out a default changes nothing");
    assert!(admits("c", limit.bucket("x").burst(2)));
}

#[test]
fn a_limit_inherits_all_but_the_rate_and_the_burst() {
    let (own, inherited) = (RateLimit::new(1, SECOND), RateLimit::new(9, SECOND).burst(5).per_tenant(true));
    assert_eq!(own.or(inherited), own.per_tenant(true));
    assert_eq!(own.burst(2).or(inherited.bucket("x")), own.burst(2).per_tenant(true).bucket("x"));
    let window = own.algorithm(Algorithm::FixedWindow).per_tenant(false);
    assert_eq!(window.or(inherited), window);
}

#[test]
fn nonsense_is_named() {
    let limit = RateLimit::new(1, SECOND);
    for (limit, option) in [
        (RateLimit::new(0, SECOND), "requests"),
        (RateLimit::new(1, Duration::ZERO), "per"),
        (RateLimit::new(1, Duration::MAX), "per"),
        (limit.burst(0), "burst"),
        (limit.burst(2).algorithm(Algorithm::SlidingWindow), "burst"),
        (limit.bucket(""), "bucket"),
    ] {
        let message = Limiter::new(limit).unwrap_err().to_string();
        assert!(message.starts_with(&format!("`rate_limit.{option}` must")), "{message}");
    }
    assert!(Limiter::shared(limit, Always(Admission::Admit)).is_err());
}

struct Always(Admission);

#[async_trait]
impl RateLimiter for Always {
    async fn admit(&self, _: LimitRequest<'_>) -> Admission {
        self.0
    }
}

#[tokio::test(start_paused = true)]
async fn a_limiter_of_your_own_is_obeyed_within_the_deadline() {
    let limiter = |answer| Limiter::shared(RateLimit::new(1, SECOND).bucket("b"), Always(answer)).unwrap();
    let (patient, start) = (limiter(Admission::AdmitAfter(SECOND)), Instant::now());
    assert_eq!(patient.admit(None, Some(SECOND)).await.unwrap_err().retry_after(), Some(SECOND));
    assert_eq!(patient.run(async { start.elapsed() }).await, Ok(SECOND));

    let local = limiter(Admission::DecideLocally);
    assert_eq!(local.run(async {}).await, Ok(()));
    assert_eq!(local.run(async { unreachable!() }).await.unwrap_err().reason(), Reason::RateLimited);
}
