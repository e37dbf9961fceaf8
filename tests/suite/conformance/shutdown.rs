//! What a runtime leaves behind when it is shut down or dropped: no work, and no connection of its own.

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use onceward::{Outgoing, Runtime};

use crate::support::{prelude::*, subscriber::Subscriber};

run_on!([postgres sqlx] no_spare_connection_outlives_shutdown);
run_on!([postgres] dropping_a_runtime_stops_its_background_work);

/// The sessions in the fixture's database, but for the one that counts them.
const SESSIONS: &str =
    "pg_stat_activity WHERE datname = current_database() AND usename = 'app' AND pid <> pg_backend_pid()";

async fn no_spare_connection_outlives_shutdown(fx: Fixture) {
    let node = fx.probe().pool_size(1).start().await;
    let reserved = node.send(&Call::to(RESERVE).key("key").doing([gate("reserved")]));
    fx.points.reached("reserved").await;
    let hog = node.send(&Call::to(READ).doing([gate("hog")]));
    fx.points.reached("hog").await;
    fx.points.open("reserved");
    reserved.await.executed();
    assert_eq!(fx.db().count(SESSIONS).await, 2, "the reply was stored over the spare");
    fx.points.open("hog");
    hog.await.executed();

    assert_eq!(node.runtime().shutdown(MAX_WAIT).await, 0);
    eventually("only the pool's connection is left", async || fx.db().count(SESSIONS).await == 1).await;
}

/// Each task holds the pool, so its connections close only when the last task has ended.
async fn dropping_a_runtime_stops_its_background_work(fx: Fixture) {
    let node = fx.probe().recovery().sweep_every(BRIEF).start().await;
    let _news = Subscriber::to(&node, "news");
    assert!(fx.db().count(SESSIONS).await > 0);
    drop(node);
    eventually("its connections are closed", async || fx.db().count(SESSIONS).await == 0).await;
}

#[tokio::test]
async fn an_outbox_relays_for_as_long_as_it_is_held() {
    let fx = Fixture::sqlite().await;
    let sender = fx.probe().outbox().start().await;
    let pool =
        Pool::builder(AsyncDieselConnectionManager::<SqliteConnection>::new(fx.db().url())).build().unwrap();
    let runtime =
        Runtime::builder().database(pool).single_tenant().callers_share_keys().build().await.unwrap();
    let (outbox, (publish, mut published)) =
        (runtime.outbox().await.unwrap(), tokio::sync::mpsc::unbounded_channel());
    outbox.relay_topic("news", async move |_| Ok(publish.send(())?));
    drop(runtime);

    sender.enqueue([Outgoing::message("news", "").tenant(TENANT)]).await.unwrap();
    assert_eq!(soon("the message is published", published.recv()).await, Some(()));
    drop(outbox);
    assert_eq!(soon("the relay lets go of its closure", published.recv()).await, None);
}
