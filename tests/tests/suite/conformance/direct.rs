//! Calling handlers directly, as a user's unit test does.

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use onceward::{Reservation, Runtime, testing::TestReservation};

use super::prelude::*;

async fn checkout(
    reservation: &Reservation<SqliteConnection>,
    provider_is_up: bool,
) -> onceward::Result<u64> {
    let hold = reservation.step("hold", async |tx| {
        tx.execute("INSERT INTO effects VALUES ('hold')").await?;
        Ok(7)
    });
    let hold = hold.await?;
    if provider_is_up { Ok(hold) } else { Err(Status::unavailable("down").into()) }
}

#[tokio::test]
async fn a_test_reservation_commits_each_step_once_and_none_in_a_dry_run() {
    let database = Database::new(Engine::Sqlite).await;
    let pool =
        Pool::builder(AsyncDieselConnectionManager::<SqliteConnection>::new(database.url())).build().unwrap();
    let runtime = Runtime::builder().database(pool).migrate().single_tenant().build().await.unwrap();

    let dry = TestReservation::new().key("key").validate_only().build_on(&runtime);
    assert_eq!(checkout(&dry, true).await.unwrap(), 7);
    assert_eq!(database.count("effects").await, 0);

    let reservation = TestReservation::new().key("key").build_on(&runtime);
    assert_eq!(checkout(&reservation, false).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(checkout(&reservation, true).await.unwrap(), 7);
    assert_eq!(database.effects().await, ["hold"]);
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
