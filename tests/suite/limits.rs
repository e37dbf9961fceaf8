//! Rate limits as a caller meets them, and their place among the policies.

use std::sync::{Arc, Mutex};

use futures_util::{TryStreamExt, future::select_all};
use onceward::limit::{Admission, Algorithm, LimitRequest, RateLimit, RateLimiter};
use onceward::{Method, Runtime};
use onceward_test_protos::probe::{
    bank_service_methods::{APPEND, BALANCE, TRANSFER},
    limited_service_methods::{EXEMPT, FIXED, LEAKY, PER_TENANT, SLIDING, TOKENS, UNSET},
    stream_service_client::StreamServiceClient,
};

use crate::support::prelude::*;

/// How many of ten calls in a row get through, and the wait that the next is given.
async fn exhaust(node: &Node, call: &Call) -> (usize, Option<Duration>) {
    for admitted in 0..10 {
        let answer = node.send(call).await;
        if answer.is_err() {
            return (admitted, Some(wait_of(answer, Reason::RateLimited)));
        }
    }
    (10, None)
}

async fn admitted(node: &Node, method: Method) -> usize {
    exhaust(node, &Call::to(method)).await.0
}

#[tokio::test]
async fn a_refused_caller_gets_in_when_it_was_told_to_come_back() {
    for (method, at_once, wait, after_it) in
        [(TOKENS, 3, HOUR / 2, 1), (FIXED, 2, HOUR, 2), (SLIDING, 2, HOUR, 2)]
    {
        let fx = Fixture::sqlite().await;
        let node = fx.start().await;
        let (count, told) = exhaust(&node, &Call::to(method)).await;
        assert!(count == at_once && is_nearly(told.unwrap(), wait), "{method}: {count}, {told:?}");
        advance_clock(told.unwrap() * 9 / 10).await;
        assert_eq!(admitted(&node, method).await, 0, "{method}");
        advance_clock(told.unwrap() / 10).await;
        assert_eq!(admitted(&node, method).await, after_it, "{method}");
        assert_eq!(fx.points.runs(), at_once + after_it);
    }
}

#[tokio::test]
async fn only_a_fixed_window_admits_a_second_burst_across_its_boundary() {
    for (method, expected) in [(FIXED, 2), (SLIDING, 1)] {
        let fx = Fixture::sqlite().await;
        let node = fx.start().await;
        for minutes in [55, 6] {
            node.send(&Call::to(method)).await.unwrap();
            advance_clock(HOUR * minutes / 60).await;
        }
        assert_eq!(admitted(&node, method).await, expected, "{method}");
    }
}

#[tokio::test]
async fn a_leaky_bucket_queues_what_it_can_serve_in_time_and_refuses_the_rest_at_once() {
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    node.send(&Call::to(LEAKY)).await.unwrap();
    let hurried = node.send(&Call::to(LEAKY).deadline(HOUR / 4)).await;
    assert!(is_nearly(wait_of(hurried, Reason::RateLimited), HOUR / 2));

    // The queue holds one, so whichever is answered now was refused, and the other waits.
    let (refused, _, mut queued) = select_all([(); 2].map(|()| node.send(&Call::to(LEAKY)))).await;
    wait_of(refused, Reason::RateLimited);
    assert_eq!(fx.points.runs(), 1);
    advance_clock(HOUR / 2).await;
    queued.remove(0).await.executed();
    assert_eq!(fx.points.runs(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn concurrent_callers_are_admitted_exactly_the_limit() {
    let limit = RateLimit::new(40, 240 * HOUR);
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(move |builder| {
            builder.rate_limit(TOKENS, limit.burst(40)).rate_limit(FIXED, limit).rate_limit(SLIDING, limit)
        })
        .start()
        .await;
    for method in [TOKENS, FIXED, SLIDING] {
        let answers = join_all((0..100).map(|_| node.send(&Call::to(method)))).await;
        assert_eq!(answers.iter().flatten().count(), 40, "{method}");
    }
    assert_eq!(fx.points.runs(), 120);
}

#[tokio::test]
async fn tenants_share_a_limit_unless_it_is_per_tenant() {
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    for (method, expected) in [(PER_TENANT, [2, 2, 0]), (FIXED, [2, 0, 0])] {
        for (tenant, expected) in ["a", "b", "a"].into_iter().zip(expected) {
            assert_eq!(
                exhaust(&node, &Call::to(method).tenant(tenant)).await.0,
                expected,
                "{method} {tenant}"
            );
        }
    }
    let nameless = |method| node.send(&Call::to(method).tenant(""));
    nameless(PER_TENANT).await.refused(Reason::TenantRequired);
    nameless(TOKENS).await.unwrap();
}

#[tokio::test]
async fn the_default_covers_methods_with_no_limit_apart_or_together() {
    let limit = RateLimit::new(4, HOUR);
    for (default, second) in [(limit, 4), (limit.bucket("all"), 0)] {
        let fx = Fixture::sqlite().await;
        let node = fx.probe().tune(move |builder| builder.default_rate_limit(default)).start().await;
        for (method, expected) in [(UNSET, 4), (BALANCE, second), (FIXED, 2), (EXEMPT, 10)] {
            assert_eq!(admitted(&node, method).await, expected, "{method} under {default:?}");
        }
    }
}

#[tokio::test]
async fn an_override_wins_field_by_field_or_switches_the_limit_off() {
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(|builder| {
            let limit = RateLimit::new(5, HOUR);
            builder.rate_limit(PER_TENANT, limit).rate_limit(EXEMPT, limit).rate_limit(TOKENS, None)
        })
        .start()
        .await;
    for (method, expected) in [(PER_TENANT, 5), (EXEMPT, 5), (TOKENS, 10)] {
        assert_eq!(admitted(&node, method).await, expected, "{method}");
    }
    assert_eq!(exhaust(&node, &Call::to(PER_TENANT).tenant("other")).await.0, 5);
}

#[tokio::test]
async fn an_override_inherits_no_burst_and_not_the_defaults_bucket() {
    let limiter = Arc::new(BucketNames::default());
    let theirs = limiter.clone();
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(|builder| {
            builder
                .rate_limiter(theirs)
                .default_rate_limit(RateLimit::new(5000, HOUR).burst(500).bucket("server").per_tenant(true))
                .rate_limit(UNSET, RateLimit::new(5, HOUR))
                .rate_limit(BALANCE, RateLimit::new(5, HOUR))
                .rate_limit(TOKENS, RateLimit::new(1, HOUR))
        })
        .start()
        .await;
    // The proto gives `Tokens` a burst of 3.
    for (method, expected) in [(UNSET, 5), (BALANCE, 5), (TOKENS, 1)] {
        assert_eq!(admitted(&node, method).await, expected, "{method}");
        assert_eq!(*limiter.0.lock().unwrap(), method.name());
    }
    assert_eq!(exhaust(&node, &Call::to(UNSET).tenant("other")).await.0, 5, "it is still per tenant");
}

/// Remembers the last bucket that it was asked about.
#[derive(Default)]
struct BucketNames(Mutex<String>);

#[onceward::async_trait]
impl RateLimiter for BucketNames {
    async fn admit(&self, request: LimitRequest<'_>) -> Admission {
        request.bucket.clone_into(&mut self.0.lock().unwrap());
        Admission::DecideLocally
    }
}

#[tokio::test]
async fn nonsense_fails_the_build_and_names_the_method() {
    let builder = || Runtime::builder().single_tenant().callers_share_keys();
    for (builder, expected) in [
        (builder().default_rate_limit(RateLimit::new(0, HOUR)), "`rate_limit.requests` must be at least 1"),
        (
            builder().rate_limit(FIXED, RateLimit::new(1, HOUR).burst(2)),
            "LimitedService.Fixed: `rate_limit.burst`",
        ),
    ] {
        let message = builder.build().await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_stream_counts_once_when_it_opens() {
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    let mut client = StreamServiceClient::new(node.channel());
    let commands = || tokio_stream::iter(vec![unkeyed([]); 10]);
    let watched: Vec<_> = client.watch(unkeyed([])).await.unwrap().into_inner().try_collect().await.unwrap();
    client.upload(commands()).await.executed();
    let chatted: Vec<_> = client.chat(commands()).await.unwrap().into_inner().try_collect().await.unwrap();
    assert_eq!((watched.len(), chatted.len(), fx.points.runs()), (10, 10, 1 + 10 + 10));

    wait_of(client.watch(unkeyed([])).await, Reason::RateLimited);
    wait_of(client.upload(commands()).await, Reason::RateLimited);
    wait_of(client.chat(commands()).await, Reason::RateLimited);
    assert_eq!(fx.points.runs(), 1 + 10 + 10);
}

#[tokio::test]
async fn the_limit_comes_before_authorization() {
    let asked = Arc::new(Mutex::new(0));
    let count = asked.clone();
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(|builder| {
            builder.default_rate_limit(RateLimit::new(1, HOUR)).authorize(async move |_: &onceward::Call| {
                *count.lock().unwrap() += 1;
                Err(Status::permission_denied("no"))
            })
        })
        .start()
        .await;
    for method in [APPEND, TRANSFER] {
        assert_eq!(node.send(&Call::to(method)).await.unwrap_err().code(), Code::PermissionDenied);
        wait_of(node.send(&Call::to(method)).await, Reason::RateLimited);
    }
    assert_eq!(*asked.lock().unwrap(), 2);
}

#[tokio::test]
async fn the_limit_comes_before_the_database_and_counts_replays() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().tune(|builder| builder.rate_limit(TRANSFER, RateLimit::new(2, HOUR))).start().await;
    let transfer = |key| node.send(&Call::to(TRANSFER).key(key));
    transfer("a").await.executed();
    transfer("a").await.replayed();

    node.pool().close();
    for key in ["a", "b"] {
        assert_eq!(transfer(key).await.refused(Reason::RateLimited).effect(), Effect::None);
    }
    advance_clock(HOUR).await;
    transfer("b").await.refused(Reason::StoreUnavailable);
}

/// Decides by the tenant's name.
#[derive(Default)]
struct LimiterByTenant(Mutex<Vec<(String, Algorithm, u32, Duration)>>);

#[onceward::async_trait]
impl RateLimiter for LimiterByTenant {
    async fn admit(&self, request: LimitRequest<'_>) -> Admission {
        let LimitRequest { bucket, algorithm, requests, per, .. } = request;
        self.0.lock().unwrap().push((bucket.to_owned(), algorithm, requests, per));
        match request.tenant {
            Some("staff") => Admission::Admit,
            Some("unpaid") => Admission::Refuse(5 * HOUR),
            Some("slow") => Admission::AdmitAfter(HOUR),
            Some("stuck") => std::future::pending().await,
            _ => Admission::DecideLocally,
        }
    }
}

#[tokio::test]
async fn a_limiter_of_your_own_decides_within_the_calls_deadline() {
    let limiter = Arc::new(LimiterByTenant::default());
    let theirs = limiter.clone();
    let fx = Fixture::sqlite().await;
    let node = fx.probe().tune(|builder| builder.rate_limiter(theirs)).start().await;
    let from = |tenant| Call::to(PER_TENANT).tenant(tenant);
    assert_eq!(exhaust(&node, &from("staff")).await, (10, None));
    assert_eq!(exhaust(&node, &from("unpaid")).await, (0, Some(5 * HOUR)));
    assert_eq!(exhaust(&node, &from("slow")).await, (0, Some(HOUR)));
    assert_eq!(exhaust(&node, &from("anyone")).await.0, 2);
    assert_eq!(admitted(&node, UNSET).await, 10);
    let asked = (PER_TENANT.name().to_owned(), Algorithm::TokenBucket, 2, HOUR);
    assert_eq!(*limiter.0.lock().unwrap(), vec![asked; 15]);

    // On a busy machine tonic's own timer can answer first, since it is only milliseconds behind ours.
    let stuck = from("stuck").deadline(Duration::from_millis(50));
    eventually("the answer is ours", async || {
        let answer = node.send(&stuck).await;
        let is_ours = answer.as_ref().is_err_and(|status| status.code() == Code::DeadlineExceeded);
        answer.missed_its_deadline();
        is_ours
    })
    .await;
}
