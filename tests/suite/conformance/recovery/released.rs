//! Recovery beside a replica of the last release, which serves the same methods and knows nothing of it.

use super::*;

run_on!([sqlite_released postgres mariadb mysql]
    its_sweep_spares_a_call_that_recovery_has,
    a_call_whose_record_it_sweeps_is_orphaned_and_never_run,
    a_call_that_it_completes_is_cleaned_up,
    an_orphan_that_it_completes_after_all_is_never_compensated,
    a_parked_call_is_looked_at_before_an_outcome_of_its_could_expire,
    a_call_that_it_ends_with_an_error_is_shown_and_can_be_compensated,
);

/// A replica with a short TTL, which sweeps all the time.
async fn sweeping(fx: &Fixture) -> Child {
    fx.probe().ttl(Duration::from_millis(200)).sweep_every(Duration::from_millis(50)).spawn_released().await
}

/// A call with one step, whose first attempt has failed on a replica with recovery.
async fn abandoned(node: &Node) -> Call {
    let call = call(STEPS_STRICT, [undoable("a"), fails_at_first()]);
    not_final(node.send(&call).await);
    call
}

async fn its_sweep_spares_a_call_that_recovery_has(fx: Fixture) {
    let (released, node) =
        (sweeping(&fx).await, fx.probe().recovery().ttl(BRIEF).retention(BRIEF).start().await);
    let call = abandoned(&node).await;
    node.send(&Call::to(TRANSACT).key("later")).await.executed();
    eventually("it sweeps", async || fx.db().count("onceward_records").await == 1).await;
    assert_eq!(reaches(&node, &call, CallState::Parked).await.steps, ["a"]);
    released.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
}

async fn a_call_whose_record_it_sweeps_is_orphaned_and_never_run(fx: Fixture) {
    let (released, node) = (sweeping(&fx).await, recovering(&fx).await);
    let call = abandoned(&node).await;
    // Its takeover gives the record an expiry.
    released.send(&call.doing([fail_with(Code::Unavailable)])).await.failed(Code::Unavailable);
    eventually("it sweeps", async || fx.db().count("onceward_records").await == 0).await;
    let orphan = show(&node, &call).await;
    assert_eq!(
        (orphan.summary.state, orphan.decode_request()),
        (CallState::Orphaned, Some(Ok(call.command.clone())))
    );

    // The key is used again. That is another call, and neither has anything of the other's.
    not_final(node.send(&call.doing([fails_at_first()])).await);
    make_due(&fx).await;
    reaches(&node, &call, CallState::Completed).await;
    eventually("a worker sees it", async || {
        fx.db().count("onceward_recovery WHERE state = 'orphaned'").await == 1
    })
    .await;
    let (admin, orphan) = (node.admin(), orphan.summary.id);
    assert_eq!(
        (listed(&node, CallState::Orphaned).await, fx.db().effects().await),
        (vec![orphan], vec!["a".into()])
    );
    assert!(matches!(admin.resume_past_ttl(orphan).await, Err(AdminError::Refused(_))));
    assert!(matches!(admin.compensate(orphan, None).await, Err(AdminError::NeedsForce(_))));
    assert!(matches!(admin.forget(orphan).await, Err(AdminError::NeedsForce(_))));

    admin.force_compensate(orphan).await.unwrap();
    assert_eq!(Subscriber::to(&node, "undo").next().await.payload(), b"a");
    node.send(&call).await.replayed();
}

async fn a_call_that_it_completes_is_cleaned_up(fx: Fixture) {
    let (released, node) = (fx.probe().spawn_released().await, recovering(&fx).await);
    let parked = call(STEPS, [undoable("a"), fail_with(Code::NotFound)]);
    node.send(&parked).await.refused(Reason::Parked);
    for call in [abandoned(&node).await, parked] {
        let reply = released.send(&call.doing([step("a", [write("a")])])).await.executed();
        assert_eq!(node.send(&call).await.replayed(), reply);
        assert!(matches!(node.admin().force_compensate(id(&call)).await, Err(AdminError::Refused(_))));
    }
    make_due(&fx).await;
    eventually("their rows are deleted", async || fx.db().count("onceward_recovery").await == 0).await;
    assert_eq!(
        (fx.db().count("onceward_outbox").await, fx.db().effects().await.len(), fx.points.runs()),
        (0, 2, 4)
    );
}

async fn a_call_that_it_ends_with_an_error_is_shown_and_can_be_compensated(fx: Fixture) {
    let (released, node) = (fx.probe().spawn_released().await, recovering(&fx).await);
    let (call, mut undo) = (abandoned(&node).await, Subscriber::to(&node, "undo"));
    released.send(&call.doing([fail_with(Code::NotFound)])).await.failed(Code::NotFound);
    make_due(&fx).await;
    assert_eq!(reaches(&node, &call, CallState::Orphaned).await.request, None);
    assert_eq!(undo.texts(), [""; 0]);

    node.admin().compensate(id(&call), None).await.unwrap();
    assert_eq!(undo.next().await.payload(), b"a");
    released.send(&call).await.replayed_error(Code::NotFound);
}

async fn an_orphan_that_it_completes_after_all_is_never_compensated(fx: Fixture) {
    let (released, node) = (fx.probe().spawn_released().await, recovering(&fx).await);
    let call = abandoned(&node).await;
    let late = released.send(&call.doing([gate("stalled")]));
    fx.points.reached("stalled").await;
    fx.db().execute("UPDATE onceward_records SET expires_at = 1").await;
    make_due(&fx).await;
    eventually("it is orphaned", async || {
        fx.db().count("onceward_recovery WHERE state = 'orphaned'").await == 1
    })
    .await;
    fx.points.open("stalled");
    late.await.executed();

    assert!(matches!(node.admin().force_compensate(id(&call)).await, Err(AdminError::Refused(_))));
    assert_eq!([fx.db().count("onceward_recovery").await, fx.db().count("onceward_outbox").await], [0, 0]);
}

async fn a_parked_call_is_looked_at_before_an_outcome_of_its_could_expire(fx: Fixture) {
    let ttl = Duration::from_secs(600);
    let node = fx.probe().recovery().ttl(ttl).start().await;
    node.send(&call(STEPS, [undoable("a"), fail_with(Code::NotFound)])).await.refused(Reason::Parked);
    fx.db().execute("UPDATE onceward_recovery SET changed_at = 1, due_at = 1").await;
    let wait = async || fx.db().number("SELECT due_at - created_at AS v FROM onceward_recovery").await;
    eventually("it is looked at", async || wait().await > 60_000).await;
    assert!(u128::from(wait().await.unsigned_abs()) < ttl.as_millis());
}
