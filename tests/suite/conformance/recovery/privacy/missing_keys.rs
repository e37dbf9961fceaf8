//! A replica or an operator that lacks a key.

use onceward::admin::CallOutcome;

use super::*;

reserving!(a_replica_without_the_key_refuses_and_another_replays);
on_every_engine!(
    work_is_left_to_a_replica_that_has_the_key,
    an_operator_without_the_keyring_does_all_but_read_payloads
);

async fn a_replica_without_the_key_refuses_and_another_replays(fx: Fixture) {
    let node = fx.probe().encrypt("ab", "b").start().await;
    let (done, failed) = (fx.call().doing([fx.effect()]), fx.call().key("failed"));
    let reply = node.send(&done).await.executed();
    node.send(&failed.doing([fail_with(Code::Unavailable)])).await.unwrap_err();

    let impostor = keyring("c", "clear").replace("c = ", "b = ").parse().unwrap();
    for probe in [
        fx.probe().encrypt("a", "a"),
        fx.probe().without_keyring(),
        fx.probe().without_keyring().tune(|it| it.encrypt(impostor)),
    ] {
        let lacking = probe.start().await;
        for call in [&done, &failed] {
            assert_eq!(
                lacking.send(call).await.refused(Reason::EncryptionKeyMissing).effect(),
                Effect::Earlier
            );
        }
    }
    assert_eq!(node.send(&done).await.replayed(), reply);
    assert_eq!(record(&node, &done).await.unwrap().reply::<Reply>().unwrap().unwrap(), reply);
    node.send(&failed).await.executed();
    assert_eq!(fx.effects().await, 1);
}

async fn work_is_left_to_a_replica_that_has_the_key(fx: Fixture) {
    // Each call begins under the old key, and goes on under the new one.
    let (old, new) = (
        fx.probe().operations().encrypt("a", "a").start().await,
        fx.probe().operations().encrypt("ab", "b").start().await,
    );
    let stepped = call(
        STEPS_STRICT,
        [fails_at_first(), step("a", [write("a")]), on_attempt(2, [fail_with(Code::Unavailable)])],
    );
    let (signalled, job) = (
        call(STEPS_STRICT, [wait_for("event", DAY, [])]).key("signalled"),
        Call::to(START_PATIENTLY).key("job"),
    );
    not_final(old.send(&stepped).await);
    not_final(new.send(&stepped).await);
    new.send(&call(TRANSACT, [signal("event", CARD), publish("news", CARD)])).await.executed();
    let name = new.exchange::<_, Operation>(&job, job.command.clone()).await.executed().name;
    let saved = call(STEPS_STRICT, [fails_at_first(), step("b", [write("b")])]).key("saved");
    not_final(new.send(&saved).await);
    new.runtime().shutdown(BRIEF).await;

    for call in [&stepped, &signalled] {
        assert_eq!(not_final(old.send(call).await), Reason::EncryptionKeyMissing);
    }
    let get = old.exchange::<_, Operation>(&Call::to(GET_OPERATION), GetOperationRequest { name }).await;
    get.refused(Reason::EncryptionKeyMissing);
    let mut undelivered = Subscriber::to(&old, "news");
    eventually("the relay has failed", async || {
        fx.db().count("onceward_outbox WHERE error_code = 'ENCRYPTION_KEY_MISSING'").await == 1
    })
    .await;
    let its_row = "onceward_recovery WHERE id = (SELECT recovery_id FROM onceward_records WHERE idempotency_key = 'saved')";
    fx.db().execute(&format!("UPDATE {}", its_row.replacen(" WHERE ", " SET due_at = 1 WHERE ", 1))).await;
    eventually("a worker has put it back", async || {
        fx.db().count(&format!("{its_row} AND due_at > 1")).await == 1
    })
    .await;
    assert_eq!(show(&old, &saved).await.summary.attempts, Some(1));
    old.runtime().shutdown(BRIEF).await;
    assert_eq!((undelivered.texts(), fx.db().effects().await), (vec![], vec!["a".to_owned()]));

    let node = fx.probe().operations().encrypt("ab", "b").start().await;
    make_due(&fx).await;
    for call in [&stepped, &signalled, &saved] {
        reaches(&node, call, CallState::Completed).await;
    }
    assert_eq!(node.send(&signalled).await.replayed().notes, [CARD]);
    assert_eq!(Subscriber::to(&node, "news").next().await.payload(), CARD.as_bytes());
    assert_eq!(fx.db().effects().await, ["a", "b"]);
}

async fn an_operator_without_the_keyring_does_all_but_read_payloads(fx: Fixture) {
    let node = fx.probe().operations().encrypt("a", "a").start().await;
    ALICE.make_ended_calls(&node).await;
    ALICE.make_pending_work(&node).await;
    let letter = ALICE.dead_letter(&node, 3).await;
    node.runtime().shutdown(BRIEF).await;
    let admin = fx.probe().without_keyring().start().await.admin().clone();

    let parked = id(&ALICE.call(STEPS, "parked", []));
    let shown = admin.call(parked).await.unwrap();
    assert!(
        shown.is_request_unreadable && shown.request.is_none() && shown.outbox[0].is_unreadable(),
        "{shown:?}"
    );
    assert_eq!(
        (shown.summary.last_error.as_deref(), shown.summary.error_code.as_deref()),
        (Some("(encrypted)"), Some("NOT_FOUND"))
    );
    assert_eq!(
        (shown.steps, shown.summary.labels),
        (vec!["a".to_owned()], vec![("booking".to_owned(), "(encrypted)".to_owned())])
    );
    let error = admin.call(id(&ALICE.call(TRANSACT_STRICT, "error", []))).await.unwrap().outcome;
    assert!(matches!(error, Some(CallOutcome::Encrypted(Code::NotFound))), "{error:?}");
    assert_eq!(admin.outbox_call(letter).await.unwrap().payload(), b"");
    let counts = admin.payloads_by_key().await.unwrap();
    assert!(
        matches!(&counts[..], [clear, a] if clear.payloads == 0 && a.payloads > 0 && !a.is_readable),
        "{counts:?}"
    );

    // None of these may pass for having found nothing, or store a value in clear.
    let by_label = CallFilter::new().label("booking", CARD);
    for result in [
        admin.calls(&by_label).await.map(drop),
        admin.outbox_calls(&OutboxFilter::new().any_label(CARD)).await.map(drop),
        admin.bulk(&by_label, onceward::admin::CallAction::Cancel).preview().await.map(drop),
        admin.erase(&Erasure::of_label("booking", CARD)).await.map(drop),
        admin.signal(TENANT, "event", "key", CARD.to_owned()).await.map(drop),
        admin.rekey().await.map(drop),
    ] {
        assert!(matches!(result, Err(AdminError::NeedsKeyring(_))), "{result:?}");
    }

    admin.resume(parked).await.unwrap();
    assert_eq!(
        node.admin().call(parked).await.unwrap().summary.last_error.unwrap(),
        format!("NOT_FOUND: {CARD}")
    );
    assert_eq!(admin.erase(&Erasure::of_tenant(TENANT)).await.unwrap().calls, 10);
    let node = fx.probe().operations().encrypt("a", "a").start().await;
    node.send(&ALICE.call(TRANSACT_STRICT, "error", [])).await.replayed_error(Code::NotFound);
    reaches(&node, &ALICE.call(STEPS, "parked", []), CallState::Completed).await;
}
