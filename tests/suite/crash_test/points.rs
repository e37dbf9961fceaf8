//! The mended handlers pass on every engine and driver, and the test comes to every point of theirs.

use std::sync::atomic::Ordering::Relaxed;

use onceward::testing::CrashTest;
use onceward_tests::{Engine, PoolKind};

use super::{Fixture, MENDED, Service, Variant};

/// The three faults of each place, each followed by a retry.
fn retried_at(places: &[&str]) -> Vec<String> {
    let kinds = ["a crash before", "a crash after", "a lost acknowledgement of"];
    places.iter().flat_map(|place| kinds.map(|kind| format!("{kind} {place}, then a retry"))).collect()
}

fn a_transaction_and_its_outbox(variant: Variant) {
    let report = variant.give().unwrap();
    assert_eq!(report.runs()[..2], ["no fault", "a dry run before the call"]);
    assert_eq!(report.runs()[2..], retried_at(&["the commit of Give", "the delivery to topic:receipts"]));
}

#[test]
fn a_transaction_and_its_outbox_on_sqlite() {
    a_transaction_and_its_outbox(MENDED);
}

#[test]
fn remote_calls_that_are_not_grpc() {
    let mut expected = retried_at(&[
        "the reservation of PayOut",
        "the call of payout",
        "the call of fee",
        "the outcome of PayOut",
    ]);
    expected.insert(3, "a crash before key_for(\"payout\"), then a retry".to_owned());
    expected.insert(7, "a crash before key_for(\"fee\"), then a retry".to_owned());
    assert_eq!(MENDED.pay_out().unwrap().runs()[2..], expected);
}

#[test]
fn steps_and_calls_under_recovery() {
    let report = MENDED.sell().unwrap();
    let faults_then = |follow_up| -> Vec<_> {
        report.runs().iter().filter_map(|run| run.strip_suffix(follow_up)).collect()
    };
    let retried = faults_then(", then a retry");
    assert_eq!(retried.len(), 7 * 3 + 1, "{retried:#?}");

    // Recovery has the call from the reservation until the outcome, unless this attempt ends it after all.
    let mut recovered = retried.clone();
    recovered.retain(|fault| {
        ![
            "before the reservation",
            "of the reservation",
            "of the call",
            "after the outcome",
            "of the outcome",
        ]
        .iter()
        .any(|part| fault.contains(part))
    });
    assert_eq!(faults_then(", then recovery"), recovered);
    assert_eq!(faults_then(", then an operator's compensate"), recovered);
}

/// It passes through a reservation, steps, a remote call, compensations, a relay and a local job.
fn a_declined_card(Variant { engine, pool, .. }: Variant) {
    let set_up = async || {
        let fixture = Fixture::new(engine).await;
        fixture.payments.declines.store(true, Relaxed);
        fixture
    };
    let check = async |fixture: &Fixture, answer| {
        assert_eq!(answer, Err("declined".to_owned()));
        fixture.check_not_sold().await;
    };
    let report = CrashTest::new(set_up, async |it| it.start(pool, None).await).run(Service::sell, check);
    let last = retried_at(&["the delivery of Refund", "the delivery of Restock", "the commit of Restock"]);
    assert!(last.iter().all(|run| report.runs().contains(run)), "{report:#?}");
}

#[test]
fn a_declined_card_on_sqlite() {
    a_declined_card(MENDED);
}

macro_rules! on_other_drivers {
    ($($name:ident: $engine:ident, $pool:ident $(, $needs:literal)?;)*) => {$(
        #[test]
        $(#[ignore = $needs])?
        fn $name() {
            let variant = Variant { engine: Engine::$engine, pool: PoolKind::$pool, mistake: None };
            a_transaction_and_its_outbox(variant);
            a_declined_card(variant);
        }
    )*};
}

on_other_drivers! {
    on_blocking_sqlite: Sqlite, R2d2;
    on_postgres: Postgres, Deadpool, "needs PostgreSQL";
    on_blocking_postgres: Postgres, R2d2, "needs PostgreSQL";
    on_sqlx: Postgres, Sqlx, "needs PostgreSQL";
    on_mariadb: Mariadb, Deadpool, "needs MariaDB";
    on_mysql: Mysql, Deadpool, "needs MySQL, in ONCEWARD_MYSQLD";
}
