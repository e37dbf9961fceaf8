//! What a crash does to the service, and the message for each way of misusing the test.

use std::{future::pending, sync::Arc};

use onceward::{Outgoing, Runtime, testing::CrashTest};
use onceward_tests::{Engine, PoolKind, SqliteConnection};

use super::{Fixture, MENDED, Mistake, Service, assert_fails};

async fn fixture() -> Fixture {
    Fixture::new(Engine::Sqlite).await
}

#[test]
fn a_crash_ends_every_task_of_the_service_before_it_starts_again() {
    let running = Arc::new(());
    let start = async |fixture: &Fixture| {
        assert_eq!(Arc::strong_count(&running), 1, "a task of the last service is left");
        let running = running.clone();
        tokio::spawn(async move { (pending::<()>().await, running) });
        fixture.start(PoolKind::Deadpool, None).await
    };
    let check = async |fixture: &Fixture, answer| {
        assert_eq!(Arc::strong_count(&fixture.database), 1, "the handlers were never dropped");
        fixture.check_given(answer).await;
    };
    CrashTest::new(fixture, start).run(Service::give, check);
}

#[test]
fn a_call_with_no_key() {
    let verdict = MENDED.test().try_run(async |shop| shop.give_with_key("").await, Fixture::check_given);
    assert_fails(verdict, "no fault", "the call of Give has no idempotency key");
}

#[test]
fn a_call_that_reaches_no_handler() {
    let key = "k".repeat(256);
    let failure =
        MENDED.test().try_run(async |shop| shop.give_with_key(&key).await, async |_, _| {}).unwrap_err();
    assert!(failure.problem().starts_with("the call ran no idempotent handler"), "{failure}");
    assert!(failure.to_string().contains("longer than 255 bytes"), "{failure}");
}

#[test]
fn a_runtime_that_is_built_in_the_fixture() {
    let test = CrashTest::new(async || Runtime::in_memory(), async |runtime| runtime.clone());
    assert_fails(test.try_run(async |_| {}, async |_, ()| {}), "no fault", "Build it in `start`");
}

#[test]
fn a_check_of_compensations_that_could_never_run() {
    let test = MENDED.test().check_compensated(Fixture::check_not_sold);
    assert_fails(
        test.try_run(Service::give, Fixture::check_given),
        "no fault",
        "`check_compensated` never ran",
    );
}

#[test]
fn a_delivery_that_always_fails() {
    let start = async |fixture: &Fixture| {
        use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
        let manager = AsyncDieselConnectionManager::<SqliteConnection>::new(fixture.database.url());
        let builder = Runtime::builder().database(Pool::builder(manager).build().unwrap());
        let runtime = builder.migrate().single_tenant().callers_share_keys().build().await.unwrap();
        runtime.outbox().await.unwrap().relay_topic("news", async |_| Err("the broker is down".into()));
        runtime
    };
    let call = async |runtime: &Runtime<SqliteConnection>| {
        let outbox = runtime.outbox().await.unwrap();
        let send = runtime
            .once("news", "key")
            .run(async |tx| outbox.send(tx, Outgoing::message("news", "")).await.map(drop));
        send.await.is_ok()
    };
    let failure = CrashTest::new(fixture, start).try_run(call, async |_, _| {}).unwrap_err().to_string();
    assert!(failure.contains("still had work to do") && failure.contains("the broker is down"), "{failure}");
    assert!(failure.lines().count() < 50, "{failure}");
}

#[test]
fn a_delayed_call_is_reported_unless_the_test_delivers_it() {
    let report = MENDED.give().unwrap();
    assert_eq!(report.undelivered(), ["reminders"]);
    assert!(report.to_string().contains("left delayed calls to reminders undelivered"), "{report}");

    let check = async |fixture: &Fixture, _| assert_eq!(fixture.gateway.posts(), ["receipt 0", "reminder 0"]);
    let report = MENDED.test().deliver_delayed().run(Service::give, check);
    assert!(report.undelivered().is_empty(), "{report}");
    assert!(report.runs().iter().any(|run| run.contains("the delivery to topic:reminders")), "{report:?}");
}

#[test]
fn a_call_that_production_would_park() {
    let verdict = MENDED.with(Mistake::BareClientFault).test().try_run(Service::sell, async |_, _| {});
    assert_fails(
        verdict,
        "no fault",
        "the call of Sell is parked for an operator: FAILED_PRECONDITION: no paper",
    );
}

#[tokio::test]
#[should_panic = "use `#[test]`, and not `#[tokio::test]`"]
async fn within_async_code() {
    _ = MENDED.give();
}
