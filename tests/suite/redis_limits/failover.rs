//! The store and the limiter through a failover: behind one address, under Sentinel, and in a Cluster.

use std::collections::HashMap;

use futures_util::future::join_all;
use onceward::limit::{Fallback, RateLimit, RedisLimiter};
use onceward::{Reason, Refusal, ResponseExt, store::RedisStore};
use onceward_tests::{Call, Node, Probe, Proxy, RESERVE, RESERVE_WAITING, Server, eventually};
use redis::{
    cluster::ClusterClient,
    sentinel::{SentinelClient, SentinelServerType},
};

use super::{HOUR, ask};

/// Enough keys that each shard of a cluster gets some.
const KEYS: std::ops::Range<u8> = 0..16;

/// Keeps records in `store`. Each tenant may call `RESERVE_WAITING` twice, as `limiter` counts.
async fn serve(store: RedisStore, limiter: RedisLimiter) -> Node {
    let (limiter, limit) = (limiter.fallback(Fallback::Refuse), RateLimit::new(2, HOUR).per_tenant(true));
    let limiter = limiter.timeout(std::time::Duration::from_secs(1)).unwrap();
    let tune = move |builder: onceward::RuntimeBuilder| {
        builder.store(store).rate_limiter(limiter).rate_limit(RESERVE_WAITING, limit)
    };
    Probe::without_database().tune(tune).start().await
}

fn limited(tenant: impl std::fmt::Display) -> Call {
    Call::to(RESERVE_WAITING).tenant(&tenant.to_string())
}

/// Waits until the store and the limiter both take writes, on every shard.
async fn until_served(node: &Node) {
    eventually("every call is served", async || {
        let calls = KEYS.map(|_| limited(fastrand::u64(..)).key("key"));
        join_all(calls.map(|call| node.send(&call))).await.iter().all(Result::is_ok)
    })
    .await;
}

/// Leaves a record for each key, and spends the whole limit of as many tenants.
async fn leave_state(node: &Node) {
    until_served(node).await;
    for key in KEYS {
        assert!(!node.send(&Call::to(RESERVE).key([key])).await.unwrap().is_replay());
        for _ in 0..2 {
            node.send(&limited(key)).await.unwrap();
        }
    }
}

async fn assert_state_is_kept(node: &Node) {
    until_served(node).await;
    for key in KEYS {
        assert!(node.send(&Call::to(RESERVE).key([key])).await.unwrap().is_replay());
        let refusal = Refusal::from_status(&node.send(&limited(key)).await.unwrap_err()).unwrap();
        // The fallback would say to wait a second.
        assert!(refusal.reason() == Reason::RateLimited && refusal.retry_after().unwrap() > HOUR / 4);
        assert!(node.runtime().forget("acme", RESERVE, &[key]).await.unwrap());
    }
}

async fn info(server: &Server) -> HashMap<String, String> {
    let text: String = ask(server, &["INFO", "replication"]).await;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

async fn until_replicated(primary: &Server, replica: &Server) {
    let offset = async |server| info(server).await["master_repl_offset"].parse::<u64>().unwrap();
    let written = offset(primary).await;
    eventually("the replica has caught up", async || {
        info(replica).await.get("master_link_status").is_some_and(|status| status == "up")
            && offset(replica).await >= written
    })
    .await;
}

async fn replicate(primary: &Server, replica: &Server) {
    ask::<()>(primary, &["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
    ask::<()>(replica, &["REPLICAOF", "127.0.0.1", &primary.address().port().to_string()]).await;
    until_replicated(primary, replica).await;
}

/// Redis 6.2 reports a write to a replica as an error of the script, and not as `READONLY`.
#[tokio::test]
#[ignore = "needs Redis 6.2, in ONCEWARD_REDIS_6"]
async fn an_address_that_moves_to_the_new_primary_is_followed_on_redis_6() {
    let (old, new) = tokio::join!(Server::redis_6(), Server::redis_6());
    replicate(&old, &new).await;
    let proxy = Proxy::start(old.address()).await;
    let url = format!("redis://{}", proxy.address());
    let node = serve(RedisStore::new(&url).unwrap(), RedisLimiter::new(&url).unwrap()).await;
    leave_state(&node).await;

    until_replicated(&old, &new).await;
    ask::<()>(&new, &["REPLICAOF", "NO", "ONE"]).await;
    replicate(&new, &old).await;
    proxy.retarget(new.address());
    assert_state_is_kept(&node).await;
}

async fn under_sentinel(fail: fn(&Server)) {
    let (primary, replica) = tokio::join!(Server::redis_with(""), Server::redis_with(""));
    replicate(&primary, &replica).await;
    let sentinel = Server::sentinel(&primary).await;
    eventually("the sentinel knows the replica", async || {
        let replicas: Vec<HashMap<String, String>> =
            ask(&sentinel, &["SENTINEL", "REPLICAS", "primary"]).await;
        replicas.iter().any(|replica| replica["master-link-status"] == "ok")
    })
    .await;
    let client =
        || SentinelClient::build(vec![sentinel.url()], "primary", None, SentinelServerType::Master).unwrap();
    let node = serve(client().into(), client().into()).await;
    leave_state(&node).await;

    until_replicated(&primary, &replica).await;
    fail(&primary);
    assert_state_is_kept(&node).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinel_replaces_a_primary_that_has_died() {
    under_sentinel(Server::crash).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinel_replaces_a_primary_that_has_gone_silent() {
    under_sentinel(Server::freeze).await;
}

/// Three primaries, and a replica of the first.
async fn cluster() -> Vec<Server> {
    let nodes = join_all((0..4).map(|_| Server::redis_cluster_node())).await;
    for (node, [from, to]) in nodes.iter().zip([["0", "7999"], ["8000", "11999"], ["12000", "16383"]]) {
        ask::<()>(node, &["CLUSTER", "ADDSLOTSRANGE", from, to]).await;
    }
    let (_, bus): (String, String) = ask(&nodes[0], &["CONFIG", "GET", "cluster-port"]).await;
    for node in &nodes[1..] {
        ask::<()>(node, &["CLUSTER", "MEET", "127.0.0.1", &nodes[0].address().port().to_string(), &bus])
            .await;
    }
    let until_all_say = async |command, text| {
        for node in &nodes {
            eventually(text, async || ask::<String>(node, &["CLUSTER", command]).await.contains(text)).await;
        }
    };
    until_all_say("INFO", "cluster_state:ok").await;
    ask::<()>(&nodes[3], &["CLUSTER", "REPLICATE", &ask::<String>(&nodes[0], &["CLUSTER", "MYID"]).await])
        .await;
    until_all_say("NODES", "slave").await;
    nodes
}

async fn in_a_cluster(fail: fn(&Server)) {
    let nodes = cluster().await;
    let client = ClusterClient::new(nodes.iter().map(Server::url)).unwrap();
    let node = serve(client.clone().into(), client.into()).await;
    leave_state(&node).await;
    for shard in &nodes[..3] {
        assert!(ask::<usize>(shard, &["DBSIZE"]).await > 0);
    }

    until_replicated(&nodes[0], &nodes[3]).await;
    fail(&nodes[0]);
    assert_state_is_kept(&node).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_replaces_a_primary_that_has_died() {
    in_a_cluster(Server::crash).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_replaces_a_primary_that_has_gone_silent() {
    in_a_cluster(Server::freeze).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_record_that_had_not_reached_the_new_primary_runs_again() {
    let (old, new) = tokio::join!(Server::redis_with(""), Server::redis_with(""));
    replicate(&old, &new).await;
    let proxy = Proxy::start(old.address()).await;
    let node = Probe::without_database().redis(&format!("redis://{}", proxy.address())).start().await;
    ask::<()>(&new, &["REPLICAOF", "NO", "ONE"]).await;
    let call = Call::to(RESERVE).key("key");
    let first = node.send(&call).await.unwrap().into_inner();

    old.crash();
    proxy.retarget(new.address());
    eventually("it runs again", async || node.send(&call).await.is_ok_and(|again| *again.get_ref() != first))
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_a_cluster_only_the_shard_that_may_evict_refuses_new_keys() {
    let nodes = cluster().await;
    let client = ClusterClient::new(nodes.iter().map(Server::url)).unwrap();
    let node = serve(client.clone().into(), client.into()).await;
    until_served(&node).await;
    ask::<()>(&nodes[1], &["FLUSHALL"]).await;
    ask::<()>(&nodes[1], &["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await;

    let answers = join_all((0..64).map(|key| node.send(&Call::to(RESERVE).key([key])))).await;
    assert!(answers.iter().any(Result::is_ok) && answers.iter().any(Result::is_err));
    assert_eq!(ask::<usize>(&nodes[1], &["DBSIZE"]).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_erasure_and_a_rekey_reach_every_shard_of_a_cluster() {
    let nodes = cluster().await;
    let client = ClusterClient::new(nodes.iter().map(Server::url)).unwrap();
    let store = RedisStore::from(client);
    let node = Probe::without_database()
        .encrypt("a", "a")
        .tune({
            let store = store.clone();
            |it| it.store(store)
        })
        .start()
        .await;
    let calls: Vec<_> = (0..64).map(|key| Call::to(RESERVE).key([key]).tenant("leaving")).collect();
    for call in &calls {
        node.send(call).await.unwrap();
    }
    assert_eq!(store.rekey(&onceward_tests::keyring("ab", "b").parse().unwrap()).await.unwrap().moved, 128);
    assert_eq!(store.erase_tenant("leaving").await.unwrap().calls, 64);
    for call in &calls {
        assert_eq!(node.send(call).await.unwrap_err().code(), tonic::Code::ResourceExhausted);
    }
}
