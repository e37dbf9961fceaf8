//! The memory store's bound, and what best effort does not promise.

use onceward::store::{Bytes, Claim, MemoryStore, RecordKey, Store};

use crate::support::prelude::*;

const BOUND: usize = 1 << 20;

async fn serve_on(store: &MemoryStore, points: &SyncPoints) -> Node {
    let store = store.clone();
    Probe::without_database()
        .sync_points(points)
        .timeout(Duration::from_secs(600))
        .tune(|builder| builder.store(store.clone()).best_effort_store(store))
        .start()
        .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "takes up to two minutes"]
async fn a_million_keys_stay_within_the_bound_and_evict_no_call_in_flight() {
    let (store, points) = (MemoryStore::new(BOUND), SyncPoints::default());
    let node = serve_on(&store, &points).await;
    let (old, running) = (Call::to(RESERVE).key("old"), Call::to(RESERVE).key("running").doing([gate("g")]));
    node.send(&old).await.executed();
    let first = node.send(&running);
    points.reached("g").await;

    let hour = Duration::from_secs(3600);
    for key in 0..1_000_000_u32 {
        let claim = Claim::new(RecordKey::new("", "", &key.to_be_bytes()), Bytes::new(), hour, hour);
        assert_eq!(store.reserve(&claim, None).await.unwrap(), None);
        assert!(store.complete(&claim, Bytes::from_static(&[0; 100])).await.unwrap());
        assert!(store.bytes() <= BOUND);
    }
    assert!(store.bytes() > BOUND / 2);

    node.send(&running).await.refused(Reason::InFlight);
    points.open("g");
    assert_eq!(first.await.executed(), node.send(&running).await.replayed());
    node.send(&old).await.executed();
}

#[tokio::test]
async fn the_bound_is_in_bytes_and_a_full_store_keeps_the_newest_keys() {
    let (store, points) = (MemoryStore::new(BOUND), SyncPoints::default());
    let node = serve_on(&store, &points).await;
    let call = |key: u8| Call::to(BEST_EFFORT).key([key]).doing([pad(100_000)]);
    for key in 0..30 {
        node.send(&call(key)).await.executed();
        node.send(&call(key)).await.replayed();
        assert!(store.bytes() <= BOUND);
    }
    node.send(&call(0)).await.executed();
}

#[tokio::test]
async fn a_reply_too_large_for_the_store_is_never_made_again() {
    let (store, points) = (MemoryStore::new(BOUND), SyncPoints::default());
    let node = serve_on(&store, &points).await;
    let call = Call::to(BEST_EFFORT).key("key").doing([pad(2 << 20)]);
    node.send(&call).await.executed();
    node.send(&call).await.refused(Reason::ResponseNotStored);
    assert!(store.bytes() <= BOUND);
}

#[tokio::test]
async fn an_error_too_large_for_the_store_is_recorded_by_its_code() {
    let node = serve_on(&MemoryStore::new(4000), &SyncPoints::default()).await;
    let error = Status::with_details(Code::NotFound, "no such card", vec![7; 2000].into());
    let call = Call::to(BEST_EFFORT_STRICT).key("key").doing([fail(error)]);
    assert_eq!(node.send(&call).await.failed(Code::NotFound).details().len(), 2000);
    assert!(node.send(&call).await.replayed_error(Code::NotFound).details().is_empty());
}

#[tokio::test]
async fn best_effort_records_stay_in_their_process() {
    let database = Database::new(Engine::Sqlite).await;
    let call = Call::to(BEST_EFFORT).key("key");
    for _ in 0..2 {
        let node = Probe::on(&database).start().await;
        assert_eq!(node.send(&call).await.executed(), node.send(&call).await.replayed());
    }
    assert_eq!(database.count("onceward_records").await, 0);
}
