//! What the Redis store does beyond the conformance suite: the faults that are Redis's own.

use onceward::{
    Refusal, ResponseExt,
    store::{Bytes, Claim, RecordKey, RedisStore, Store},
};

use super::ask;
use crate::support::prelude::*;

fn store(url: &str) -> RedisStore {
    RedisStore::new(url).unwrap().timeout(MAX_WAIT).unwrap()
}

async fn serve(redis: &Server) -> (Node, SyncPoints) {
    let (store, points) = (store(redis.url()), SyncPoints::default());
    let probe = Probe::without_database().sync_points(&points).tune(|builder| builder.store(store));
    (probe.start().await, points)
}

/// Whether the call was replayed, or why it was refused.
async fn reserve(node: &Node, key: &str) -> Result<bool, Reason> {
    let answer = node.send(&Call::to(RESERVE).key(key)).await;
    answer.map(|reply| reply.is_replay()).map_err(|status| Refusal::from_status(&status).unwrap().reason())
}

async fn only_key(redis: &Server) -> String {
    let [key]: [String; 1] = ask::<Vec<_>>(redis, &["KEYS", "*"]).await.try_into().unwrap();
    key
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_are_refused_while_redis_is_dead_and_replayed_when_it_returns() {
    let redis = Server::redis(Fsync::On).await;
    let (node, points) = serve(&redis).await;
    assert_eq!(reserve(&node, "old").await, Ok(false));
    redis.crash();
    for key in ["old", "new"] {
        assert_eq!(reserve(&node, key).await, Err(Reason::StoreUnavailable));
    }
    redis.restart().await;
    eventually("the store connects again", async || reserve(&node, "old").await == Ok(true)).await;
    assert_eq!(points.runs(), 1);

    let key = only_key(&redis).await;
    let readable: [String; 4] =
        ask(&redis, &["HMGET", &key, "tenant", "method", "idempotency_key", "state"]).await;
    assert_eq!(readable, ["acme", RESERVE.name(), "old", "completed"]);
    assert!(is_nearly(Duration::from_millis(ask(&redis, &["PTTL", &key]).await), 24 * HOUR));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_refuses_new_keys_and_still_replays() {
    let redis = Server::redis(Fsync::Off).await;
    let (node, _) = serve(&redis).await;
    assert_eq!(reserve(&node, "old").await, Ok(false));
    ask::<()>(&redis, &["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(reserve(&node, "new").await, Err(Reason::StoreUnavailable));
    assert_eq!(reserve(&node, "old").await, Ok(true));
    only_key(&redis).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_damaged_or_newer_record_never_runs_again() {
    let redis = Server::redis(Fsync::Off).await;
    let (node, points) = serve(&redis).await;
    let damages: [(&str, &[&str]); 10] = [
        ("HSET", &["format", "2", "state", "released"]),
        ("HSET", &["state", "paused"]),
        ("HSET", &["state", "reserved", "lease_until", "soon"]),
        ("HSET", &["state", "reserved", "lease_until", "nan"]),
        ("HSET", &["state", "released", "owner", "short"]),
        ("HSET", &["outcome", "garbage"]),
        ("HDEL", &["outcome"]),
        ("HDEL", &["state"]),
        ("HDEL", &["fingerprint"]),
        ("SET", &["not a hash"]),
    ];
    for (command, arguments) in damages {
        ask::<()>(&redis, &["FLUSHALL"]).await;
        assert_eq!(reserve(&node, "k").await, Ok(false));
        ask::<()>(&redis, &[&[command, &only_key(&redis).await], arguments].concat()).await;
        assert_eq!(reserve(&node, "k").await, Err(Reason::OutcomeLost), "{command} {arguments:?}");
    }
    assert_eq!(points.runs(), damages.len());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_write_whose_answer_is_lost_is_sent_again_and_not_mistaken_for_a_rivals() {
    let redis = Server::redis(Fsync::Off).await;
    let proxy = Proxy::start(redis.address()).await;
    let store = store(&format!("redis://{}", proxy.address()));
    let claim = Claim::new(RecordKey::new("t", "m", b"k"), Bytes::from("print"), HOUR, HOUR);
    let lose_answer_to = async |operation: &str| {
        // Loads the script, and lets the connection grow old enough to be replaced at once.
        store.get(claim.key()).await.unwrap();
        advance_clock(Duration::from_secs(1)).await;
        proxy.on(Direction::ToServer, format!("\n{operation}\r").as_bytes(), Act::CutReply)
    };

    let trap = lose_answer_to("reserve").await;
    assert_eq!(store.reserve(&claim, None).await.unwrap(), None);
    trap.sprung().await;
    let trap = lose_answer_to("complete").await;
    assert!(store.complete(&claim, Bytes::from("reply")).await.unwrap());
    trap.sprung().await;
    let record = store.get(claim.key()).await.unwrap().unwrap();
    assert_eq!((record.state, record.owner), (State::Completed { outcome: "reply".into() }, claim.owner()));
}
