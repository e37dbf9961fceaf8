//! With its default settings, the client waits out the lease of an owner that has died.

use std::time::Duration;

use futures_util::future::join_all;
use onceward::{Method, ResponseExt, Runtime};
use onceward_test_protos::probe::remote_client::{RemoteClient, RemoteRetryingClient};
use onceward_tests::{script::*, *};

#[tokio::test]
#[ignore = "takes half a minute, as the default lease does"]
async fn a_call_outlasts_the_default_lease() {
    let (database, points) = (Database::new(Engine::Sqlite).await, SyncPoints::default());
    let (dying, survivor) =
        (Probe::on(&database).sync_points(&points).spawn().await, Probe::on(&database).start().await);
    // More retries than the client's budget allows.
    let calls: Vec<_> = (0..8).map(|key| Call::to(RESERVE).key(key.to_string())).collect();
    let _running: Vec<_> = calls.iter().map(|call| dying.send(&call.doing([gate("g")]))).collect();
    points.reached_by("g", calls.len()).await;
    dying.kill();

    let client = RemoteRetryingClient::new(RemoteClient::new(survivor.channel()));
    // The handler's time and the lease come to more than the method's timeout.
    let slow = calls.iter().map(|call| client.reserve(call.doing([sleep(Duration::from_secs(2))]).request()));
    for reply in join_all(slow).await {
        assert!(!reply.unwrap().is_replay());
    }
}

#[tokio::test]
async fn the_runtimes_builder_overrides_a_lease() {
    let (points, lease) = (SyncPoints::default(), Duration::from_secs(600));
    let node =
        Probe::without_database().sync_points(&points).tune(move |it| it.lease(RESERVE, lease)).start().await;
    let _running = node.send(&Call::to(RESERVE).key("key").doing([gate("g")]));
    points.reached("g").await;
    let record = node.runtime().lookup(TENANT, RESERVE, b"key").await.unwrap().unwrap();
    let onceward::store::State::Reserved { lease_left } = record.state else { panic!("{record:?}") };
    assert!(lease_left <= lease && lease_left + MAX_WAIT > lease, "{lease_left:?}");

    let error = async |method: Method, lease| {
        Runtime::builder()
            .single_tenant()
            .callers_share_keys()
            .lease(method, lease)
            .build()
            .await
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error(TRANSACT, lease).await,
        "probe.v1.Local.Transact: `lease` must be set on a reserve method"
    );
    let short = error(RESERVE, Duration::from_millis(99)).await;
    assert_eq!(short, "probe.v1.Remote.Reserve: `lease` must be between 100 ms and 10 years");
}
