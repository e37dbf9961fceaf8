//! A Redis that may evict records, or keeps no log of them, takes none unless the store allows that.

use onceward::{BuildErrorKind, store::RedisStore};

use super::ask;
use crate::support::{capture::Log, prelude::*};

/// A setting that can lose records, its safe value, and the opt-in that the refusal names.
const FLAWS: [(&str, &str, &str, &str); 2] = [
    ("maxmemory-policy", "volatile-lru", "noeviction", ".allow_eviction()"),
    ("appendonly", "no", "yes", ".allow_no_aof()"),
];

fn on(store: RedisStore) -> Probe {
    Probe::without_database().tune(|builder| builder.store(store.timeout(MAX_WAIT).unwrap()))
}

async fn build_error(store: RedisStore) -> String {
    let error = on(store).try_start().await.err().expect("the build should fail");
    assert_eq!(error.kind(), BuildErrorKind::Other, "{error}");
    error.to_string()
}

async fn refuses_each_flaw(redis: Server) {
    // As on a managed service, the store's user has no `CONFIG`.
    ask::<()>(&redis, &["ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-config"]).await;
    let store = RedisStore::new(&format!("redis://app:secret@{}", redis.address())).unwrap();
    let (log, _guard) = Log::capture();
    let node = on(store.clone()).start().await;
    let old = Call::to(RESERVE).key("old");
    node.send(&old).await.executed();

    for (setting, flawed, safe, opt_in) in FLAWS {
        let new = Call::to(RESERVE).key(setting);
        ask::<()>(&redis, &["CONFIG", "SET", setting, flawed]).await;
        assert_eq!(node.send(&new).await.refused(Reason::StoreUnavailable).effect(), Effect::None);
        assert_eq!(log.lines_with(opt_in).len(), 1);
        node.send(&old).await.replayed();
        let error = build_error(store.clone()).await;
        assert!(error.contains(&format!("{setting} {safe}")) && error.contains(opt_in), "{error}");

        let (evicting, unlogged) = (store.clone().allow_eviction(), store.clone().allow_no_aof());
        let (fitting, other) =
            if setting == "appendonly" { (unlogged, evicting) } else { (evicting, unlogged) };
        assert_eq!(build_error(other).await, error);
        on(fitting).start().await.send(&new.clone().tenant("other")).await.executed();

        ask::<()>(&redis, &["CONFIG", "SET", setting, safe]).await;
        node.send(&new).await.executed();
    }

    ask::<()>(&redis, &["ACL", "SETUSER", "app", "-info"]).await;
    let error = build_error(store.clone()).await;
    assert!(error.contains("+info"), "{error}");
    let trusting = on(store.allow_eviction().allow_no_aof()).start().await;
    trusting.send(&Call::to(RESERVE).key("unchecked")).await.executed();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_can_lose_records_is_refused() {
    refuses_each_flaw(Server::redis(Fsync::Off).await).await;
}

#[tokio::test]
#[ignore = "needs Redis 6.2, in ONCEWARD_REDIS_6"]
async fn a_redis_6_that_can_lose_records_is_refused() {
    refuses_each_flaw(Server::redis_6().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_was_down_at_start_up_is_checked_when_it_answers() {
    let redis = Server::redis_with("--appendonly no").await;
    redis.crash();
    let node = on(RedisStore::new(redis.url()).unwrap()).start().await;
    redis.restart().await;
    let (log, _guard) = Log::capture();
    eventually("the log names the fix", async || {
        node.send(&Call::to(RESERVE).key("key")).await.refused(Reason::StoreUnavailable);
        !log.lines_with(".allow_no_aof()").is_empty()
    })
    .await;
}
