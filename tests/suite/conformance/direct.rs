//! Calling handlers directly, as a user's unit test does.

use std::future::pending;

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use onceward::{
    Reservation, Runtime,
    testing::{self, TestReservation},
};
use onceward_test_protos::fingerprint::{Decision, reviews_server::Reviews};
use tonic::{Request, Response};

use crate::support::prelude::*;

type Steps = Reservation<SqliteConnection>;

async fn runtime() -> (Database, Runtime<SqliteConnection>) {
    let database = Database::new(Engine::Sqlite).await;
    let pool = Pool::builder(AsyncDieselConnectionManager::new(database.url())).build().unwrap();
    (
        database,
        Runtime::builder()
            .database(pool)
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await
            .unwrap(),
    )
}

async fn hold(reservation: &Steps) -> onceward::Result<u64> {
    let hold = reservation.step("hold", async |tx| {
        tx.execute("INSERT INTO effects VALUES ('hold')").await?;
        Ok(7)
    });
    hold.await
}

/// Holds as many times as its request says, each time under the same name.
struct Holder;

#[onceward::service]
impl Reviews for Holder {
    async fn decide(
        &self,
        request: Request<Decision>,
        reservation: &Steps,
    ) -> onceward::Result<Response<()>> {
        for _ in 0..request.get_ref().times {
            assert_eq!(hold(reservation).await?, 7);
        }
        Ok(Response::new(()))
    }
}

fn times(times: u32) -> Request<Decision> {
    Request::new(Decision { times, ..Decision::default() })
}

#[tokio::test]
async fn a_test_reservation_commits_each_step_once_and_none_in_a_dry_run() {
    let (database, runtime) = runtime().await;
    let dry = TestReservation::new().key("key").validate_only().build_on(&runtime);
    Holder.decide(times(1), &dry).await.unwrap();
    assert_eq!(database.count("effects").await, 0);

    // Each call of a handler is an attempt, and so is what follows `next_attempt`.
    let reservation = TestReservation::new().key("key").build_on(&runtime);
    for _ in 0..2 {
        Holder.decide(times(1), &reservation).await.unwrap();
    }
    testing::next_attempt(&reservation);
    assert_eq!(hold(&reservation).await.unwrap(), 7);
    assert_eq!(database.effects().await, ["hold"]);
}

#[tokio::test]
async fn a_name_that_is_used_twice_is_an_error_that_says_how_to_name_steps() {
    let (_database, runtime) = runtime().await;
    for reservation in [TestReservation::new(), TestReservation::new().key("key")] {
        let in_a_handler =
            Holder.decide(times(2), &reservation.clone().build_on(&runtime)).await.unwrap_err();
        let reservation = reservation.build_on(&runtime);
        hold(&reservation).await.unwrap();
        for error in [in_a_handler, hold(&reservation).await.unwrap_err()] {
            assert!(error.to_string().contains(r#"format!("hold {id}")"#), "{error}");
        }
    }
}

#[tokio::test]
async fn a_name_is_taken_while_its_step_runs_and_free_once_that_is_dropped() {
    let (database, runtime) = runtime().await;
    let reservation = TestReservation::new().key("key").build_on(&runtime);
    let begun = tokio::sync::Notify::new();
    let stuck = reservation.step("hold", async |_| {
        begun.notify_one();
        pending::<onceward::Result<u64>>().await
    });
    let second = async {
        begun.notified().await;
        hold(&reservation).await
    };
    tokio::select! {
        _ = stuck => unreachable!(),
        second = soon("the second use fails", second) => assert!(second.is_err()),
    }
    hold(&reservation).await.unwrap();
    assert_eq!(database.effects().await, ["hold"]);
}

#[tokio::test]
async fn a_result_reads_back_as_its_own_kind_and_as_no_other() {
    let (_database, runtime) = runtime().await;
    let reservation = TestReservation::new().key("key").build_on(&runtime);
    macro_rules! check {
        ($($kind:ty),*) => {
            let kinds = [$(stringify!($kind)),*];
            $(reservation.step(stringify!($kind), async |_| Ok(<$kind>::default())).await.unwrap();)*
            for name in kinds {
                let reads = [$(reservation.step_result::<$kind>(name).await.is_ok()),*];
                // Asking for `()` is how a handler learns whether a step ran, whatever it gave.
                assert_eq!(reads, kinds.map(|kind| kind == name || kind == "()"), "{name}");
            }
        };
    }
    check!((), bool, i32, i64, u32, u64, f32, f64, String, Vec<u8>, Reply);

    // These store the same bytes and mean the same, and a message's type may be renamed.
    assert_eq!(reservation.step_result("Vec<u8>").await.unwrap(), Some(onceward::store::Bytes::new()));
    assert_eq!(reservation.step_result("i64").await.unwrap(), Some(Box::new(0_i64)));
    assert_eq!(reservation.step_result("Reply").await.unwrap(), Some(Decision::default()));
}

#[test]
fn a_test_reservation_gives_remote_keys_as_a_real_one_does() {
    let remote_key = |reservation: &TestReservation| reservation.clone().build().key_for("pay");
    let keyed = TestReservation::new().key("key");
    assert_eq!(remote_key(&keyed), remote_key(&keyed));
    assert_ne!(remote_key(&keyed), remote_key(&keyed.clone().tenant("other")));
    for random in [TestReservation::new(), keyed.validate_only()] {
        assert_ne!(remote_key(&random), remote_key(&random));
    }
}
