//! PostgreSQL and Redis over TLS.

use onceward::limit::{RateLimit, RedisLimiter};
use onceward::store::RedisStore;

use crate::support::prelude::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn postgres_works_where_tls_is_required() {
    let server = Server::postgres_with_tls().await;
    let mut admin = server.connect().await;
    admin.execute("GRANT ALL ON SCHEMA public TO app").await.unwrap();
    let probe = |mode| {
        Probe::without_database().url(format!("postgres://app@{}/postgres?sslmode={mode}", server.address()))
    };
    assert!(probe("disable").try_start().await.is_err(), "the server should refuse a connection without TLS");

    let node = probe("require").tls(&server.certificate()).start().await;
    for call in [Call::to(TRANSACT).key("key"), Call::to(STEPS).key("key").doing([step("s", [])])] {
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
    }

    let pending = node.send(&Call::to(TRANSACT).doing([sql("SELECT pg_sleep(30)")]));
    let sleepers = "SELECT count(*) AS v FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the statement runs", async || admin.numbers(sleepers).await.unwrap() == [1]).await;
    drop(pending);
    eventually("the statement ends", async || admin.numbers(sleepers).await.unwrap() == [0]).await;
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn the_redis_store_and_limiter_work_over_tls() {
    let port = free_port();
    let redis = Server::redis_with_tls(port).await;
    let url = format!("rediss://127.0.0.1:{port}");
    let call = Call::to(RESERVE).key("key");
    Probe::without_database().redis(&url).start().await.send(&call).await.refused(Reason::StoreUnavailable);

    let root_cert = Some(std::fs::read(redis.certificate()).unwrap());
    let client =
        redis::Client::build_with_tls(url, redis::TlsCertificates { client_tls: None, root_cert }).unwrap();
    let replica = || {
        let store = RedisStore::from(client.clone()).timeout(MAX_WAIT).unwrap();
        let limiter = RedisLimiter::from(client.clone()).timeout(MAX_WAIT).unwrap();
        let limit = RateLimit::new(2, Duration::from_secs(3600));
        let probe = Probe::without_database();
        probe
            .tune(move |builder| builder.store(store).rate_limiter(limiter).rate_limit(RESERVE, limit))
            .start()
    };
    assert_eq!(replica().await.send(&call).await.executed(), replica().await.send(&call).await.replayed());
    replica().await.send(&call).await.refused(Reason::RateLimited);
}
