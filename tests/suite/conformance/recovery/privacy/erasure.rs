//! Erasing a label's calls or a tenant's.

use onceward::store::Erased;

use super::*;

on_every_driver!(a_label_is_erased_and_its_keys_stay_spent);
on_every_engine!(
    a_tenant_is_erased_with_what_has_expired_or_lost_its_record,
    what_has_not_ended_is_left_whole_until_it_has,
    an_encrypted_label_is_erased_too,
    a_call_that_failed_is_ended_and_one_that_may_have_acted_is_not,
    the_calls_that_have_had_one_key_in_turn_are_erased_apart,
);
run_on!([postgres] it_works_under_row_level_security);

const BOB: Person = Person { tenant: TENANT, name: "bob", secret: "card-5500000000000004" };

/// How many calls it has erased, and how much it has left unfinished, undelivered and unread.
fn counts(erased: Result<Erased, AdminError>) -> [u64; 4] {
    let Erased { calls, unfinished, undelivered, unread, .. } = erased.unwrap();
    [calls, unfinished, undelivered, unread]
}

fn of(person: &Person) -> Erasure {
    Erasure::of_label("booking", person.secret)
}

/// Retries each of the calls that [`Person::make_ended_calls`] has made, as it was and as another request.
async fn late_retries_do_nothing(fx: &Fixture, node: &Node, person: &Person) {
    for amount in [0, 1] {
        let retry = |method, key| person.call(method, key, [mark("again")]).amount(amount);
        for (method, key) in [(TRANSACT, "reply"), (TRANSACT, "signal"), (STEPS, "resumed"), (STEPS, "woken")]
        {
            node.send(&retry(method, key)).await.refused(Reason::ResponseNotStored);
        }
        for (method, key, code) in
            [(TRANSACT_STRICT, "error", Code::NotFound), (STEPS, "undone", Code::Aborted)]
        {
            assert_eq!(
                node.send(&retry(method, key)).await.replayed_error(code).message(),
                "the first call's error has been erased"
            );
        }
        assert_eq!(
            node.once(&retry(TRANSACT, "once"), ONCE).await.unwrap_err().reason(),
            Some(Reason::ResponseNotStored)
        );
        let job = retry(START_PATIENTLY, "job");
        let operation: Operation = node.exchange(&job, job.command.clone()).await.replayed();
        assert!(operation.done && operation.metadata.is_none(), "{operation:?}");
    }
    assert_eq!(fx.points.visits("again"), 0);
}

async fn a_label_is_erased_and_its_keys_stay_spent(fx: Fixture) {
    let node = fx.probe().operations().without_keyring().start().await;
    ALICE.make_ended_calls(&node).await;
    ALICE.make_pending_work(&node).await;
    BOB.make_ended_calls(&node).await;
    let (admin, holding) =
        (node.admin().clone().by("dpo").because("ticket 7"), fx.db().columns_with(&[BOB.secret]).await);

    assert_eq!(counts(admin.check_erase(&of(&BOB)).await), [8, 0, 0, 0]);
    assert_eq!((holding.len(), fx.db().columns_with(&[BOB.secret]).await), (7, holding));
    assert_eq!(counts(admin.erase(&of(&BOB)).await), [8, 0, 0, 0]);
    late_retries_do_nothing(&fx, &node, &BOB).await;
    assert_eq!(fx.db().columns_with(&[BOB.secret]).await, [""; 0]);
    assert_eq!(fx.db().count("onceward_records WHERE length(fingerprint) = 1").await, 8);
    assert_eq!(counts(admin.erase(&of(&BOB)).await), [0; 4]);
    let noted = admin.activity(None).await.unwrap().actions.remove(1);
    assert_eq!(
        (&*noted.title, noted.entry.reason.as_deref()),
        ("a value of the label booking", Some("ticket 7"))
    );
    alice_is_whole(&node).await;
}

async fn an_encrypted_label_is_erased_too(fx: Fixture) {
    let before = fx.probe().without_keyring().start().await;
    before.send(&BOB.call(TRANSACT, "in clear", [note(BOB.secret)])).await.executed();
    let node = fx.probe().operations().encrypt("a", "a").start().await;
    BOB.make_ended_calls(&node).await;
    assert_eq!(counts(node.admin().erase(&of(&BOB)).await), [9, 0, 0, 0]);
    late_retries_do_nothing(&fx, &node, &BOB).await;
    // All that is left is what an outcome has in place of its data: no value under any key.
    assert_eq!(fx.db().columns_with(&[BOB.secret, "\u{10}a   ", "\u{10}YSAg"]).await, [""; 0]);
}

async fn a_tenant_is_erased_with_what_has_expired_or_lost_its_record(fx: Fixture) {
    let node = fx.probe().operations().without_keyring().start().await;
    // On MySQL the two tenants compare as equal.
    let bob = Person { tenant: format!("{TENANT} ").leak(), ..BOB };
    ALICE.make_ended_calls(&node).await;
    ALICE.make_pending_work(&node).await;
    bob.make_ended_calls(&node).await;
    let [expired, forgotten] = ["expired", "forgotten"]
        .map(|key| bob.call(TRANSACT, key, [note(bob.secret), signal(key, bob.secret)]));
    for call in [&expired, &forgotten] {
        node.send(call).await.executed();
    }
    node.admin().clone().because(bob.secret).forget(id(&forgotten)).await.unwrap();
    fx.db().execute("UPDATE onceward_records SET keep_until = 1 WHERE idempotency_key = 'bob expired'").await;
    fx.db()
        .execute("UPDATE onceward_events SET keep_until = 1 WHERE event_key IN ('expired', 'forgotten')")
        .await;

    let erasure = Erasure::of_tenant(bob.tenant);
    for refused in [
        node.admin().clone().for_tenant(TENANT).erase(&erasure).await,
        node.admin().erase(&Erasure::of_tenant("")).await,
    ] {
        assert!(matches!(refused, Err(AdminError::Refused(_))), "{refused:?}");
    }
    assert_eq!(counts(node.admin().erase(&erasure).await), [9, 0, 0, 0]);
    assert_eq!(fx.db().columns_with(&[bob.secret]).await, [""; 0]);
    late_retries_do_nothing(&fx, &node, &bob).await;
    alice_is_whole(&node).await;
}

async fn what_has_not_ended_is_left_whole_until_it_has(fx: Fixture) {
    let node = fx.probe().operations().without_keyring().start().await;
    ALICE.make_pending_work(&node).await;
    let elsewhere = Person { tenant: "other", ..ALICE }.call(TRANSACT, "reply", []);
    node.send(&elsewhere).await.executed();
    let several = node.admin().erase(&of(&ALICE)).await;
    assert!(matches!(several, Err(AdminError::SeveralTenants(..))), "{several:?}");

    let admin = node.admin().clone().for_tenant(TENANT);
    assert_eq!(counts(admin.check_erase(&Erasure::of_tenant(TENANT)).await), [2, 1, 2, 1]);
    assert_eq!(counts(admin.erase(&of(&ALICE)).await), [2, 1, 2, 1]);
    assert_eq!(counts(admin.erase(&of(&ALICE)).await), [0, 1, 2, 1], "a later run still finds what is left");
    node.send(&elsewhere).await.replayed();

    let (parked, letter) = (ALICE.call(STEPS, "parked", []), ALICE.dead_letter(&node, 3).await);
    assert_eq!(admin.outbox_call(letter).await.unwrap().payload(), CARD.as_bytes());
    admin.clone().because(CARD).outbox_discard(letter).await.unwrap();
    admin.resume(id(&parked)).await.unwrap();
    reaches(&node, &parked, CallState::Completed).await;
    let reader = ALICE.call(STEPS, "reader", [wait_for("early alice", DAY, [])]);
    assert_eq!(node.send(&reader).await.executed().notes, [CARD]);
    assert_eq!(counts(node.admin().erase(&of(&ALICE).in_all_tenants()).await), [3, 0, 0, 0]);
    assert_eq!(fx.db().columns_with(&[CARD]).await, [""; 0]);
}

async fn a_call_that_failed_is_ended_and_one_that_may_have_acted_is_not(fx: Fixture) {
    let node = fx.start().await;
    let failed = ALICE.call(RESERVE, "failed", [ALICE.error(Code::Unavailable)]);
    let unfinished = ALICE.call(STEPS, "unfinished", [step("a", [write("a")]), fails_at_first()]);
    for call in [&failed, &unfinished] {
        node.send(call).await.unwrap_err();
    }
    let running = node.send(&ALICE.call(RESERVE, "running", [gate("gate")]));
    fx.points.reached("gate").await;
    assert_eq!(counts(node.admin().erase(&of(&ALICE)).await), [1, 2, 0, 0]);
    fx.points.open("gate");
    running.await.executed();
    node.send(&failed.doing([mark("again")])).await.replayed_error(Code::Unavailable);
    node.send(&unfinished).await.executed();
    assert_eq!((fx.points.visits("again"), fx.db().effects().await.len()), (0, 1));
}

async fn the_calls_that_have_had_one_key_in_turn_are_erased_apart(fx: Fixture) {
    let node = fx.probe().without_keyring().start().await;
    let booking = |person: &Person, key| person.call(TRANSACT, "", [note(person.secret)]).key(key);
    for (key, [first, second]) in [("one", [&ALICE, &BOB]), ("two", [&BOB, &ALICE])] {
        node.send(&booking(first, key)).await.executed();
        node.admin().clone().because(first.secret).forget(id(&booking(first, key))).await.unwrap();
        let forgotten = fx.db().number("SELECT max(happened_at) AS v FROM onceward_history").await;
        eventually("the clock has moved on", async || unix_millis() > forgotten).await;
        node.send(&booking(second, key)).await.executed();
    }
    assert_eq!(counts(node.admin().erase(&of(&ALICE)).await), [1, 0, 0, 0]);
    assert_eq!(fx.db().columns_with(&[CARD]).await, [""; 0]);
    assert_eq!(
        fx.db().columns_with(&[BOB.secret]).await,
        ["history.reason", "labels.value", "records.outcome"]
    );
    assert_eq!(fx.db().count("onceward_labels").await, 2);
    node.send(&booking(&BOB, "one")).await.replayed();
}

fn unix_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}

async fn it_works_under_row_level_security(fx: Fixture) {
    let node = fx.probe().operations().without_keyring().start().await;
    ALICE.make_ended_calls(&node).await;
    Person { tenant: "other", ..BOB }.make_ended_calls(&node).await;
    node.runtime().shutdown(BRIEF).await;
    let tables = ["records", "labels", "history", "steps", "operations"];
    for (index, table) in tables.iter().enumerate() {
        let sweep = if index < 3 { " OR current_setting('onceward.sweep', true) = 'on'" } else { "" };
        fx.db()
            .execute(&format!(
                "ALTER TABLE onceward_{table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
                 CREATE POLICY tenant ON onceward_{table} USING (tenant = current_setting('app.tenant', true){sweep})"
            ))
            .await;
    }
    let blind = fx.start().await.admin().erase(&of(&ALICE)).await;
    assert!(blind.as_ref().is_err_and(|error| error.to_string().contains("row-level security")), "{blind:?}");
    let admin = fx.probe().tenant_setting("app.tenant").start().await.admin().clone();
    for erasure in [of(&ALICE), Erasure::of_tenant("other")] {
        assert_eq!(counts(admin.erase(&erasure).await), [8, 0, 0, 0]);
    }
    for table in tables {
        fx.db().execute(&format!("ALTER TABLE onceward_{table} NO FORCE ROW LEVEL SECURITY")).await;
    }
    assert_eq!(fx.db().columns_with(&[CARD, DOTS, BOB.secret]).await, [""; 0]);
}
