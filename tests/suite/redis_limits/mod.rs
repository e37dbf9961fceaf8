//! Rate limits that replicas share through a real Redis, and what happens when it fails.

mod durability;
mod failover;
mod store;

use std::time::Duration;

use futures_util::future::join_all;
use onceward::limit::{Algorithm, Fallback, Limiter, RateLimit, RedisLimiter};
use onceward::{Method, Reason, Refusal};
use onceward_tests::{
    Act, Call, Child, Direction, Fsync, MAX_WAIT, Probe, Proxy, Server, eventually,
    probe::shared_limits::{METHODS, REQUESTS},
    soon,
};
use redis::{AsyncConnectionConfig, FromRedisValue};
use tokio::time::Instant;

use crate::support::{
    capture::{Log, Metrics},
    clock::{HOUR, advance_clock, is_nearly},
};

async fn ask<T: FromRedisValue>(redis: &Server, command: &[&str]) -> T {
    let client = redis::Client::open(redis.url()).unwrap();
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    redis::cmd(command[0]).arg(&command[1..]).query_async(&mut connection).await.unwrap()
}

fn patient(url: &str) -> RedisLimiter {
    RedisLimiter::new(url).unwrap().timeout(MAX_WAIT).unwrap()
}

fn hourly(requests: u32, limiter: RedisLimiter) -> Limiter {
    Limiter::shared(RateLimit::new(requests, HOUR).bucket("b").per_tenant(true), limiter).unwrap()
}

async fn admitted(limiter: &Limiter, tenant: &str, calls: usize) -> usize {
    join_all((0..calls).map(|_| limiter.admit(Some(tenant), None))).await.iter().flatten().count()
}

/// Sends every server more than the limit, all at once, and counts the calls that are served.
async fn served(servers: &[Child], method: Method, tenant: &str) -> usize {
    let call = Call::to(method).tenant(tenant);
    let answers = join_all((0..REQUESTS + 5).flat_map(|_| servers).map(|server| server.send(&call))).await;
    for status in answers.iter().filter_map(|answer| answer.as_ref().err()) {
        assert_eq!(Refusal::from_status(status).map(|refusal| refusal.reason()), Some(Reason::RateLimited));
    }
    answers.iter().flatten().count()
}

async fn assert_limits(servers: &[Child], tenant: &str, limits: usize) {
    for (method, algorithm) in METHODS {
        // A leaky bucket's second turn is a day away, which is past any call's deadline.
        let limit = if algorithm == Algorithm::LeakyBucket { 1 } else { REQUESTS as usize };
        assert_eq!(served(servers, method, tenant).await, limits * limit, "{algorithm:?} for {tenant}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_processes_share_one_limit_and_outlive_redis() {
    let redis = Server::redis(Fsync::Off).await;
    let servers =
        join_all((0..3).map(|_| Probe::without_database().shared_limits(redis.url()).spawn())).await;
    assert_limits(&servers, "before", 1).await;

    redis.crash();
    assert_limits(&servers, "during", 3).await;

    redis.restart().await;
    for server in &servers {
        let before = ask::<usize>(&redis, &["DBSIZE"]).await;
        let fresh = Call::to(METHODS[0].0).tenant(&server.id().to_string());
        eventually("the server is back on Redis", async || {
            _ = server.send(&fresh).await;
            ask::<usize>(&redis, &["DBSIZE"]).await > before
        })
        .await;
    }
    // Only Redis knows that the first tenant has spent its limit.
    assert_limits(&servers, "before", 0).await;
    assert_limits(&servers, "after", 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fallback_decides_when_redis_is_frozen_or_dead() {
    for (fallback, expected) in [(Fallback::LocalLimit, 3), (Fallback::Allow, 10), (Fallback::Refuse, 0)] {
        let redis = Server::redis(Fsync::Off).await;
        let limiter = hourly(3, RedisLimiter::new(redis.url()).unwrap().fallback(fallback));
        let is_shared = async |round| {
            _ = limiter.admit(Some(&format!("probe {round}")), None).await;
            let found: Vec<String> = ask(&redis, &["KEYS", &format!("*probe {round}")]).await;
            !found.is_empty()
        };
        eventually("the limiter connects", async || is_shared(1).await).await;

        redis.freeze();
        for tenant in ["frozen", "still frozen"] {
            let count = soon("the calls give up on Redis", admitted(&limiter, tenant, 10)).await;
            assert_eq!(count, expected, "{fallback:?}");
        }
        redis.thaw();
        eventually("the limiter connects again", async || is_shared(2).await).await;

        redis.crash();
        assert_eq!(admitted(&limiter, "dead", 10).await, expected, "{fallback:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_costs_one_timeout_and_not_one_for_each_call() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let limiter = RedisLimiter::new(&format!("redis://{}", silent.local_addr().unwrap())).unwrap();
    let (limiter, start) = (hourly(1, limiter.fallback(Fallback::Refuse)), Instant::now());
    for _ in 0..50 {
        assert_eq!(limiter.admit(None, None).await.unwrap_err().retry_after(), Some(Duration::from_secs(1)));
    }
    assert_eq!(start.elapsed(), Duration::from_millis(100));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_is_one_round_trip_and_every_key_expires() {
    let redis = Server::redis(Fsync::Off).await;
    let proxy = Proxy::start(redis.address()).await;
    proxy.delay(Direction::ToClient, Duration::from_millis(2));
    let shared = patient(&format!("redis://{}", proxy.address())).prefix("app:");
    for (_, algorithm) in METHODS {
        let limit = RateLimit::new(1, HOUR).bucket("b").algorithm(algorithm);
        let limiter = Limiter::shared(limit, shared.clone()).unwrap();
        limiter.admit(None, None).await.unwrap();
        let before = proxy.round_trips();
        let refusal = limiter.admit(None, Some(HOUR / 2)).await.unwrap_err();
        assert!(is_nearly(refusal.retry_after().unwrap(), HOUR), "{algorithm:?}");
        assert_eq!(proxy.round_trips() - before, 1);
    }
    let keys: Vec<String> = ask(&redis, &["KEYS", "*"]).await;
    assert_eq!(keys.len(), 4);
    for key in keys {
        let ttl = Duration::from_millis(ask(&redis, &["PTTL", &key]).await);
        assert!(key.starts_with("app:") && is_nearly(ttl, HOUR + Duration::from_secs(1)), "{key}: {ttl:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_leaky_bucket_spaces_the_calls_of_two_replicas() {
    let redis = Server::redis(Fsync::Off).await;
    let limit = RateLimit::new(10, Duration::from_secs(1)).bucket("b").algorithm(Algorithm::LeakyBucket);
    let replicas = [(); 2].map(|()| Limiter::shared(limit, patient(redis.url())).unwrap());
    let start = Instant::now();
    let calls = replicas.iter().cycle().take(6).map(|limiter| limiter.run(async { start.elapsed() }));
    let mut turns: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    turns.sort();
    for (turn, ahead) in turns.iter().zip(0..) {
        assert!(*turn >= Duration::from_millis(100) * ahead, "{turns:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn names_are_data_and_never_run_together() {
    let redis = Server::redis(Fsync::Off).await;
    let shared = patient(redis.url()).fallback(Fallback::Refuse);
    let names =
        [("a", "b:c"), ("a:b", "c"), ("a", "b"), ("a", "*"), ("a", "{b}"), ("a", "'\"]]\r\n é\0"), ("a", "")];
    for expected in [1, 0] {
        for (bucket, tenant) in names {
            let limit = RateLimit::new(1, HOUR).bucket(bucket).per_tenant(true);
            let limiter = Limiter::shared(limit, shared.clone()).unwrap();
            assert_eq!(admitted(&limiter, tenant, 2).await, expected, "{bucket:?} {tenant:?}");
        }
    }
    assert_eq!(admitted(&hourly(1, shared.clone()), "t", 2).await, 1);
    assert_eq!(admitted(&hourly(1, shared.prefix("other:")), "t", 2).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_forgotten_script_or_a_closed_connection_is_no_outage() {
    let redis = Server::redis(Fsync::Off).await;
    let limiter = hourly(100, patient(redis.url()).fallback(Fallback::Refuse));
    limiter.admit(None, None).await.unwrap();
    ask::<()>(&redis, &["SCRIPT", "FLUSH"]).await;
    limiter.admit(None, None).await.unwrap();

    // A connection that breaks as soon as it is made is not made again at once.
    advance_clock(Duration::from_secs(1)).await;
    assert!(ask::<usize>(&redis, &["CLIENT", "KILL", "TYPE", "normal"]).await > 0);
    limiter.admit(None, None).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_connection_is_replaced_though_no_caller_waited_out_the_timeout() {
    let redis = Server::redis(Fsync::Off).await;
    let proxy = Proxy::start(redis.address()).await;
    let shared = RedisLimiter::new(&format!("redis://{}", proxy.address())).unwrap().timeout(HOUR).unwrap();
    let limiter = hourly(100, shared);
    let trap = proxy.on(Direction::ToServer, b"EVALSHA", Act::Stall);
    tokio::select! {
        answer = limiter.admit(None, None) => panic!("answered through a stall: {answer:?}"),
        () = trap.sprung() => {}
    }
    advance_clock(HOUR).await;
    soon("a new connection answers", limiter.admit(None, None)).await.unwrap();
    assert_eq!(ask::<usize>(&redis, &["DBSIZE"]).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_failure_is_counted_and_an_outage_is_logged_once() {
    let ((log, _capturing), metrics) = (Log::capture(), Metrics::default());
    let _recording = metrics::set_default_local_recorder(&metrics);
    let redis = Server::redis(Fsync::Off).await;
    let limiter = hourly(100, patient(redis.url()).fallback(Fallback::Refuse));
    redis.crash();
    assert_eq!(admitted(&limiter, "t", 10).await, 0);
    redis.restart().await;
    advance_clock(Duration::from_secs(1)).await;
    assert_eq!(admitted(&limiter, "t", 10).await, 10);
    assert_eq!(metrics.lines(), ["onceward_redis_errors_total limiter = 10"]);
    assert_eq!(["Redis is failing", "Redis is working again"].map(|text| log.lines_with(text).len()), [1, 1]);
}

#[test]
fn a_bad_url_is_an_error_that_hides_its_password() {
    let message = RedisLimiter::new("redis://:hunter2@127.0.0.1:port").unwrap_err().to_string();
    assert!(message.starts_with("the Redis URL must be") && !message.contains("hunter2"), "{message}");
    let limiter = RedisLimiter::new("redis://:hunter2@127.0.0.1").unwrap();
    assert!(!format!("{limiter:?}").contains("hunter2"));
    assert!(limiter.timeout(Duration::ZERO).is_err());
}
