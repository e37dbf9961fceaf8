//! A call that one release has begun reaches a replica of another, as in a rolling deploy and in a rollback.

use std::time::Duration;

use onceward::admin::{CallId, CallState};
use onceward::{Effect, Reason, Refusal};
use onceward_test_protos::hotel::hotel_methods::BOOK_WITH_RECOVERY;
use onceward_tests::eventually;
use tonic::Status;

use super::{Change, Fixture, Part, Release, Service, first};

fn reason(answer: Result<u32, Status>) -> Option<Reason> {
    answer.err().map(|status| Refusal::from_status(&status).unwrap_or_else(|| panic!("{status:?}")).reason())
}

/// With and without recovery, for each number of `parts` that the first attempt gets through. Each has a key of its own.
fn cases(label: &str, parts: &[Part]) -> Vec<(bool, usize, String)> {
    let of = |has_recovery| {
        (0..=parts.len()).map(move |done| (has_recovery, done, format!("{label} {has_recovery} {done}")))
    };
    [false, true].into_iter().flat_map(of).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_a_version_every_call_finishes_as_the_release_that_began_it_would() {
    for change in Change::ALL {
        let fixture = Fixture::new().await;
        let (old, new) =
            (fixture.start(&Release::of(first())).await, fixture.start(&change.with_version()).await);
        for (has_recovery, done, key) in cases("deploy", &first()) {
            old.fail_after(has_recovery, &key, done).await;
            assert_eq!(new.book(has_recovery, &key).await.unwrap(), 1);
            assert_eq!(fixture.effects(&key).await, Part::effects(&first()), "{change:?}, {key}");
        }
        for (has_recovery, done, key) in cases("rollback", &change.parts()) {
            new.fail_after(has_recovery, &key, done).await;
            let refusal = Refusal::from_status(&old.book(has_recovery, &key).await.unwrap_err()).unwrap();
            assert_eq!(
                (refusal.reason(), refusal.code()),
                (Reason::HandlerChanged, tonic::Code::Unavailable)
            );
            assert_ne!(refusal.effect(), Effect::None);
            assert_eq!(new.book(has_recovery, &key).await.unwrap(), 2);
            assert_eq!(old.book(has_recovery, &key).await.unwrap(), 2, "any replica replays");
            assert_eq!(fixture.effects(&key).await, Part::effects(&change.parts()), "{change:?}, {key}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_a_version_no_call_has_an_effect_twice() {
    for change in Change::ALL {
        let (fixture, mut stopped) = (Fixture::new().await, 0);
        let releases = [first(), change.parts()];
        let replicas =
            [fixture.start(&Release::of(first())).await, fixture.start(&Release::of(change.parts())).await];
        for (from, to) in [(0, 1), (1, 0)] {
            for (has_recovery, done, key) in cases(&from.to_string(), &releases[from]) {
                replicas[from].fail_after(has_recovery, &key, done).await;
                let stop = if has_recovery { Reason::Parked } else { Reason::HandlerChanged };
                let answer = reason(replicas[to].book(has_recovery, &key).await);
                assert!(answer.is_none_or(|reason| reason == stop), "{answer:?}");
                stopped += usize::from(answer.is_some());
                // The release that began the call can still finish it, unless it is parked.
                let answer = reason(replicas[from].book(has_recovery, &key).await);
                assert!(answer.is_none_or(|reason| reason == Reason::Parked), "{answer:?}");
                let effects = fixture.effects(&key).await;
                assert!(effects.windows(2).all(|pair| pair[0] != pair[1]), "{change:?}, {key}: {effects:?}");
            }
        }
        assert!(stopped > 0, "{change:?}");
    }
}

/// A step that the first release had begun is not new beside its own steps. Beside the second's it is.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rollback_does_not_run_a_step_that_has_since_committed_under_another_name() {
    let fixture = Fixture::new().await;
    let release = |book| Release::of(vec![Part::Joined(vec![vec![book], vec![Part::step("hold")]])]);
    let failing = fixture.start(&release(Part::Tolerated("book".into()))).await;
    failing.fail_after(false, "key", 1).await;
    let renamed =
        fixture.start(&release(Part::Step { name: "book room".into(), effect: "book".into() })).await;
    renamed.fail_after(false, "key", 1).await;

    let rolled_back = fixture.start(&release(Part::step("book"))).await;
    assert_eq!(reason(rolled_back.book(false, "key").await), Some(Reason::HandlerChanged));
    assert_eq!(fixture.effects("key").await, ["book", "hold"]);
}

/// A buffer keeps a waker, so nothing shows that no branch will ask. The attempt is given its time, and is not parked.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rename_in_a_handler_that_may_be_waiting_for_more_ends_as_a_timeout() {
    let fixture = Fixture::new().await;
    let release = |name| Release::of(vec![Part::Buffered(vec![vec![Part::step(name)]])]);
    let old = fixture.start(&release("old")).await;
    old.fail_after(true, "key", 1).await;
    let renamed = fixture.start_with_timeout(&release("new"), Duration::from_secs(3)).await;
    let status = renamed.book(true, "key").await.unwrap_err();
    assert!(status.message().contains("\"new\"") && status.message().contains("\"old\""), "{status:?}");
    assert_eq!(reason(Err(status)), Some(Reason::Timeout));
    old.book(true, "key").await.unwrap();
    assert_eq!(fixture.effects("key").await, ["old"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rename_within_in_any_order_is_found_at_its_end() {
    let fixture = Fixture::new().await;
    let release = |name| Release::of(vec![Part::Rotated(vec![Part::step(name)]), Part::step("after")]);
    fixture.start(&release("old")).await.fail_after(false, "key", 1).await;
    let status = fixture.start(&release("new")).await.book(false, "key").await.unwrap_err();
    assert!(status.message().contains("\"new\"") && status.message().contains("\"old\""), "{status:?}");
    assert_eq!(fixture.effects("key").await, ["new", "old"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_of_a_version_that_no_replica_runs_is_overdue_and_holds_up_no_other() {
    let fixture = Fixture::new().await;
    let (old, new) =
        (fixture.start(&Release::of(first())).await, fixture.start(&Change::Renamed.with_version()).await);
    new.fail_after(true, "new", 1).await;
    new.runtime.shutdown(Duration::from_secs(30)).await;
    old.fail_after(true, "old", 1).await;
    fixture.database.execute("UPDATE onceward_recovery SET due_at = 3 - handler_version").await;

    let shown = async |service: &Service, key| {
        let call = service.admin.call(CallId::new("", BOOK_WITH_RECOVERY, key)).await.unwrap().summary;
        (call.state, call.version)
    };
    eventually("the old call is resumed", async || shown(&old, "old").await == (CallState::Completed, 1))
        .await;
    assert_eq!(shown(&old, "new").await, (CallState::Overdue, 2));

    let new = fixture.start(&Change::Renamed.with_version()).await;
    eventually("the new one is too", async || shown(&new, "new").await == (CallState::Completed, 2)).await;
    assert_eq!(fixture.effects("new").await, Part::effects(&first()));
}
