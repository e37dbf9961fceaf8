//! What a caller hears is final, or says that it is not.

use super::*;

on_every_engine!(an_empty_request_and_reply_are_stored);
on_database_servers!(
    a_client_fault_is_not_recorded_while_a_step_may_yet_commit,
    an_outcome_that_is_not_confirmed_is_not_heard,
    a_reservation_that_is_not_confirmed_has_an_unknown_effect,
);
run_on!([sqlite]
    a_key_is_required_and_a_dry_run_leaves_nothing,
    another_error_keeps_its_code_and_message_unless_they_sound_final,
    a_duplicate_hears_that_the_effect_is_unknown,
    an_oversized_context_writes_nothing,
    a_step_that_cannot_be_read_is_no_final_answer,
);
run_on!([any_sqlite any_postgres]
    a_client_fault_is_final_only_if_nothing_has_happened,
    a_client_fault_is_recorded_only_if_there_is_no_compensation,
);

async fn a_client_fault_is_final_only_if_nothing_has_happened(fx: Fixture) {
    let (node, decline) = (recovering(&fx).await, fail_with(Code::NotFound));
    let at_once = call(
        STEPS,
        [swallow([step("undone", [undo_with(publish("undo", "")), decline.clone()])]), decline.clone()],
    );
    node.send(&at_once).await.failed(Code::NotFound);
    assert_eq!([fx.db().count("onceward_records").await, fx.db().count("onceward_recovery").await], [0, 0]);

    let after_a_step = call(STEPS, [step("a", []), decline.clone()]);
    node.send(&after_a_step).await.refused(Reason::Parked);
    let later = call(STEPS, [fails_at_first(), decline]).key("later");
    not_final(node.send(&later).await);
    for (call, attempts) in [(after_a_step, 1), (later, 2)] {
        let parked = reaches(&node, &call, CallState::Parked).await.summary;
        assert_eq!(
            (parked.attempts, parked.last_error.as_deref()),
            (Some(attempts), Some("NOT_FOUND: on purpose"))
        );
    }
}

async fn a_client_fault_is_recorded_only_if_there_is_no_compensation(fx: Fixture) {
    let (node, decline) = (recovering(&fx).await, fail_with(Code::NotFound));
    let rolled_back = step("b", [undo_with(publish("undo", "")), decline.clone()]);
    for (key, script) in [("no step", vec![decline.clone()]), ("a step", vec![step("a", []), rolled_back])] {
        let call = call(STEPS_STRICT, script).key(key);
        node.send(&call).await.failed(Code::NotFound);
        node.send(&call).await.replayed_error(Code::NotFound);
    }
    assert_eq!(fx.db().count("onceward_recovery").await, 0);
    node.send(&call(STEPS_STRICT, [undoable("a"), decline])).await.refused(Reason::Parked);
}

/// To the server, a COMMIT that is lost looks the same as one that is still on its way.
async fn a_client_fault_is_not_recorded_while_a_step_may_yet_commit(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.recovery().start().await;
    let lost = proxy.on(Direction::ToServer, b"onceward_matched_no_row", Act::Cut);
    let call = call(STEPS_STRICT, [swallow([undoable("a")]), fail_with(Code::NotFound)]);
    node.send(&call).await.refused(Reason::Parked);
    lost.sprung().await;
}

async fn an_empty_request_and_reply_are_stored(fx: Fixture) {
    let node = recovering(&fx).await;
    let failing = call(STEPS_STRICT, [fail_with(Code::Unavailable)]);
    not_final(node.send(&failing).await);
    fx.db().execute("UPDATE onceward_recovery SET request = context").await;
    assert_eq!(show(&node, &failing).await.decode_request(), Some(Ok(Command::default())));
    make_due(&fx).await;
    reaches(&node, &failing, CallState::Completed).await;

    let empty = call(STEPS, [empty_reply()]);
    assert_eq!(node.send(&empty).await.executed(), node.send(&empty).await.replayed());
}

async fn an_outcome_that_is_not_confirmed_is_not_heard(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, other) = (probe.recovery().start().await, fx.probe().start().await);
    for (name, end, state) in [
        ("reply", note(""), CallState::Completed),
        ("compensate", compensate(Code::NotFound), CallState::Compensated),
    ] {
        let call = call(STEPS, [gate(name), end]).key(name);
        let answer = node.send(&call);
        fx.points.reached(name).await;
        proxy.go_down();
        fx.points.open(name);
        assert_eq!(not_final(answer.await), Reason::CommitUnknown);
        proxy.resume();
        reaches(&other, &call, state).await;
        assert_eq!(fx.points.visits(name), 1, "the outcome is offered again");
        recovers(&node, &Call::to(TRANSACT)).await;
    }
}

async fn a_reservation_that_is_not_confirmed_has_an_unknown_effect(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let node = probe.recovery().start().await;
    let trap = proxy.on(Direction::ToServer, b"the marked request", Act::CutReply);
    let call = call(STEPS_BRIEF, [note("the marked request"), step("a", [write("a")])]);
    assert_eq!(not_final(node.send(&call).await), Reason::StoreUnavailable);
    trap.sprung().await;
    retry(&node, &call).await.unwrap();
    assert_eq!(fx.db().effects().await, ["a"]);
}

async fn a_key_is_required_and_a_dry_run_leaves_nothing(fx: Fixture) {
    let node = recovering(&fx).await;
    node.send(&Call::to(STEPS)).await.refused(Reason::KeyRequired);
    node.send(&Call::to(STEPS).validate_only().doing([undoable("a")])).await.executed();
    let declined = call(STEPS, [undoable("a"), compensate(Code::NotFound)]).validate_only();
    node.send(&declined).await.failed(Code::NotFound);
    for table in ["effects", "onceward_records", "onceward_recovery", "onceward_outbox"] {
        assert_eq!(fx.db().count(table).await, 0, "{table}");
    }
}

async fn another_error_keeps_its_code_and_message_unless_they_sound_final(fx: Fixture) {
    let node = recovering(&fx).await;
    let busy = node.send(&call(STEPS_STRICT, [fail(Status::resource_exhausted("busy"))])).await;
    assert_eq!(
        busy.as_ref().map_err(|it| (it.code(), it.message())).err(),
        Some((Code::ResourceExhausted, "busy"))
    );
    not_final(busy);

    // Another service's refusal, passed on, is no verdict on this call.
    let downstream = node.send(&Call::to(STEPS)).await.unwrap_err();
    assert_eq!(downstream.code(), Code::InvalidArgument);
    let passed_on = node.send(&call(STEPS_STRICT, [fail(downstream)]).key("passed on")).await;
    assert_eq!(passed_on.as_ref().unwrap_err().code(), Code::Unavailable);
    not_final(passed_on);

    // An operator is told the cause that the caller is not.
    let broken = call(STEPS_STRICT, [step("a", [sql("SELECT * FROM nowhere")])]).key("broken");
    assert!(!node.send(&broken).await.unwrap_err().message().contains("nowhere"));
    assert!(show(&node, &broken).await.summary.last_error.unwrap().contains("nowhere"));
}

async fn a_duplicate_hears_that_the_effect_is_unknown(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS, [gate("g")]));
    let _first = node.send(&call);
    fx.points.reached("g").await;
    assert_eq!(not_final(node.send(&call).await), Reason::InFlight);
    assert_eq!(node.send(&call.amount(1)).await.refused(Reason::KeyReused).effect(), Effect::None);
}

async fn an_oversized_context_writes_nothing(fx: Fixture) {
    let sized =
        |call: &onceward::Call| vec![b'x'; (64 << 10) + call.metadata().get_all("x-more").iter().count()];
    let node = fx.probe().recovery().tune(move |it| it.save_context(sized)).start().await;
    let refusal = node.send(&call(STEPS, []).header("x-more", "1")).await.refused(Reason::HandlerFailed);
    assert_eq!((refusal.effect(), fx.db().count("onceward_records").await), (Effect::None, 0));
    node.send(&call(STEPS, [])).await.executed();
}

/// After a rollback, the stored request's handler reads it again, and finishes the call.
async fn a_step_that_cannot_be_read_is_no_final_answer(fx: Fixture) {
    let (node, call) = (recovering(&fx).await, call(STEPS_STRICT, [step("a", []), fails_at_first()]));
    not_final(node.send(&call).await);
    let changed = node.send(&call.doing([unit_step("a", [])])).await;
    let status = changed.as_ref().unwrap_err();
    assert_eq!((status.code(), status.metadata().get(PUSHBACK)), (Code::Unavailable, None));
    assert_eq!(not_final(changed), Reason::HandlerFailed);
    node.send(&call).await.executed();
}
