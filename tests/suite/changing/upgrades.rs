//! A crash test that restarts as another release.

use std::cell::Cell;

use onceward::testing::{CrashFailure, CrashReport, CrashTest};

use super::{Change, Fixture, Part, Release, Service, first};

fn upgrade(from: &Release, to: &Release) -> Result<CrashReport, CrashFailure> {
    let (changes, restarts) = (Cell::new(0), Cell::new(0));
    let restart = async |fixture: &Fixture| {
        restarts.set(restarts.get() + 1);
        assert_eq!(changes.get(), restarts.get(), "`between_attempts` comes before the restart");
        fixture.start(to).await
    };
    let report = CrashTest::new(Fixture::new, async |fixture| fixture.start(from).await)
        .between_attempts(async |_| changes.set(changes.get() + 1))
        .restart_as(restart)
        .try_run(
            async |hotel: &Service| hotel.book(true, "key").await,
            async |fixture, answer| {
                answer.unwrap();
                assert_eq!(fixture.effects("key").await, Part::effects(&first()));
            },
        )?;
    assert_eq!(restarts.get(), report.runs().len() - 1, "every run with a fault starts the other release");
    Ok(report)
}

#[test]
fn a_rename_with_a_version_passes() {
    upgrade(&Release::of(first()), &Change::Renamed.with_version()).unwrap();
}

#[test]
fn a_rename_without_one_fails_and_names_both_steps() {
    let failure = upgrade(&Release::of(first()), &Release::of(Change::Renamed.parts())).unwrap_err();
    assert_eq!(failure.run(), "a crash after the commit of the step \"hold\", then a retry");
    assert!(
        failure.problem().contains("\"hold room\"") && failure.problem().contains("\"hold\""),
        "{failure}"
    );
}

#[test]
fn a_rollback_fails_for_the_calls_that_it_strands() {
    let failure = upgrade(&Change::Renamed.with_version(), &Release::of(first())).unwrap_err();
    assert!(failure.problem().contains("has version 2 of its handler"), "{failure}");
}
