//! `once`: transactional mode around a closure.

use http::StatusCode;
use onceward::{Isolation, Json, OnceError};

use crate::support::{
    capture::{Log, Metrics},
    prelude::*,
};

on_every_driver!(a_dropped_run_stops_its_statement_and_rolls_back);
on_every_engine!(
    duplicates_on_two_replicas_run_once,
    a_run_that_times_out_behind_its_duplicate_is_in_flight,
    keys_are_apart_by_scope_and_tenant_and_bound_to_their_payload,
);
run_on!([sqlite_bb8_one_thread postgres_one_thread] a_run_can_be_dropped_at_any_await);
run_on!([all_postgres] the_ttl_and_the_isolation_level_apply, a_lost_commit_is_redelivered_and_replayed);
run_on!([sqlite_bb8_one_thread] it_is_bounded_reported_and_stopped_as_a_call_is);
run_on!([any_sqlite any_postgres]
    an_error_or_a_panic_rolls_back_and_leaves_the_key_free,
    bad_input_is_refused_and_writes_nothing,
    a_key_is_remembered_for_thirty_days,
);

const HOOK: OnceOptions = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };

fn verdict(error: &OnceError) -> (Option<Reason>, u16, bool) {
    (error.reason(), error.http_status().as_u16(), error.should_redeliver())
}

async fn duplicates_on_two_replicas_run_once(fx: Fixture) {
    let (nodes, call) = ([fx.start().await, fx.start().await], fx.call().doing([write("effect")]));
    let runs = join_all(nodes.iter().cycle().take(12).map(|node| node.once(&call, HOOK))).await;
    let runs: Vec<_> = runs.into_iter().map(Result::unwrap).collect();
    assert_eq!(runs.iter().filter(|done| !done.is_replay()).count(), 1);
    assert!(runs.iter().all(|done| done.get_ref() == runs[0].get_ref()));
    assert_eq!(fx.effects().await, 1);
}

async fn an_error_or_a_panic_rolls_back_and_leaves_the_key_free(fx: Fixture) {
    let node = fx.start().await;
    for (ending, expected) in [
        (fail_with(Code::InvalidArgument), (None, 400, false)),
        (fail_with(Code::NotFound), (None, 404, true)),
        (fail_with(Code::FailedPrecondition), (None, 400, true)),
        (fail_with(Code::AlreadyExists), (None, 409, false)),
        (fail_with(Code::PermissionDenied), (None, 403, true)),
        (fail_with(Code::Unavailable), (None, 503, true)),
        (sql("SELECT * FROM nowhere"), (Some(Reason::HandlerFailed), 500, true)),
        (panic("on purpose"), (Some(Reason::HandlerFailed), 500, true)),
    ] {
        let error = node.once(&fx.call().doing([write("undone"), ending]), HOOK).await.unwrap_err();
        assert_eq!(verdict(&error), expected);
        assert!(!error.to_string().contains("nowhere"));
    }
    assert!(!node.once(&fx.call().doing([write("kept")]), HOOK).await.unwrap().is_replay());
    assert_eq!(fx.db().effects().await, ["kept"]);
}

async fn a_key_is_remembered_for_thirty_days(fx: Fixture) {
    fx.start().await.once(&fx.call(), HOOK).await.unwrap();
    let kept_for = fx.db().number("SELECT keep_until - created_at AS v FROM onceward_records").await;
    assert_eq!(kept_for / 3_600_000, 30 * 24);
}

async fn a_dropped_run_stops_its_statement_and_rolls_back(fx: Fixture) {
    let node = fx.start().await;
    let slow = fx.call().doing([write("undone"), mark("begun"), fx.slow_statement()]);
    let started = Instant::now();
    tokio::select! {
        ended = node.once(&slow, HOOK) => panic!("{ended:?}"),
        // A call of its own, so that the statement has time to be sent.
        _ = async { fx.points.reached("begun").await; node.send(&Call::to(READ)).await } => {}
    }
    let timed_out = node.once(&slow.clone().key("other"), OnceOptions { timeout: Some(BRIEF), ..HOOK }).await;
    assert_eq!(verdict(&timed_out.unwrap_err()), (Some(Reason::Timeout), 504, true));
    if !fx.is_on(Engine::PgBouncer) {
        assert!(!node.once(&fx.call().doing([write("kept")]), HOOK).await.unwrap().is_replay());
        assert_eq!(fx.db().effects().await, ["kept"]);
    }
    assert!(started.elapsed() < MAX_WAIT, "the statement ran on");
}

async fn a_run_can_be_dropped_at_any_await(fx: Fixture) {
    let (log, _guard) = Log::capture();
    let (node, mut dropped) = (fx.start().await, 0);
    loop {
        let call = fx.call().key(dropped.to_string()).doing([write(&dropped.to_string())]);
        let (mut run, mut polls) = (Box::pin(node.once(&call, HOOK)), 0);
        let has_ended = std::future::poll_fn(|cx| {
            polls += 1;
            match run.as_mut().poll(cx) {
                std::task::Poll::Pending if polls > dropped => false.into(),
                polled => polled.map(|done| done.is_ok()),
            }
        });
        let has_ended = has_ended.await;
        drop(run);
        node.once(&call, HOOK).await.unwrap();
        dropped += 1;
        assert_eq!(fx.db().count("effects").await, dropped, "dropped at poll {polls}");
        if has_ended && dropped > 12 {
            break;
        }
    }
    assert_eq!(log.lines_with("ERROR"), [""; 0]);
    pool_is_idle(&node).await;
}

async fn a_run_that_times_out_behind_its_duplicate_is_in_flight(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let call = fx.call().doing([write("effect"), gate("g")]);
    let duplicates = async {
        fx.points.reached("g").await;
        // SQLite's one lock does not say which key its holder has.
        for node in [&node, &replica].into_iter().take(if fx.is_on(Engine::Sqlite) { 1 } else { 2 }) {
            let error = node.once(&call, OnceOptions { timeout: Some(BRIEF), ..HOOK }).await.unwrap_err();
            assert_eq!(
                (verdict(&error), error.effect()),
                ((Some(Reason::InFlight), 409, true), Effect::Earlier)
            );
        }
        fx.points.open("g");
    };
    assert!(!tokio::join!(node.once(&call, HOOK), duplicates).0.unwrap().is_replay());
    assert_eq!(fx.effects().await, 1);
}

async fn keys_are_apart_by_scope_and_tenant_and_bound_to_their_payload(fx: Fixture) {
    let (node, call) = (fx.start().await, fx.call().doing([write("effect")]));
    node.send(&call).await.executed();
    for scope in ["hook", "Hook", "hook ", TRANSACT.name(), "'; DROP TABLE effects; -- $id {schema} é"] {
        for call in [call.clone(), call.clone().tenant("other")] {
            let options = OnceOptions { scope, ..HOOK };
            assert!(!node.once(&call, options).await.unwrap().is_replay(), "{scope}");
            assert!(node.once(&call, options).await.unwrap().is_replay(), "{scope}");
        }
    }
    let reused = node.once(&call.amount(1), HOOK).await.unwrap_err();
    assert_eq!(verdict(&reused), (Some(Reason::KeyReused), 422, false));
    assert_eq!(fx.effects().await, 11);
}

async fn bad_input_is_refused_and_writes_nothing(fx: Fixture) {
    let (node, call) = (fx.start().await, fx.call().doing([write("effect")]));
    let mut anonymous = call.clone();
    anonymous.metadata.clear();
    let misuse = (Some(Reason::HandlerFailed), 500, true);
    for (call, options, expected, words) in [
        (call.clone().key(""), HOOK, (Some(Reason::KeyRequired), 400, false), "missing or empty"),
        (call.clone().key([b'k'; 256]), HOOK, (Some(Reason::KeyInvalid), 400, false), "255 bytes"),
        (anonymous, HOOK, (Some(Reason::TenantRequired), 401, true), ".tenant(..)"),
        (call.clone().tenant(""), HOOK, (Some(Reason::TenantRequired), 401, true), ".tenant(..)"),
        (call.clone(), OnceOptions { scope: "", ..HOOK }, misuse, "`scope` must"),
        (call.clone(), OnceOptions { ttl: Some(Duration::ZERO), ..HOOK }, misuse, "`ttl` must"),
        (call.clone(), OnceOptions { timeout: Some(Duration::MAX), ..HOOK }, misuse, "`timeout` must"),
    ] {
        let error = node.once(&call, options).await.unwrap_err();
        assert_eq!((verdict(&error), error.effect()), (expected, Effect::None));
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!((fx.points.runs(), fx.db().count("onceward_records").await), (0, 0));
}

async fn the_ttl_and_the_isolation_level_apply(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().doing([query("SELECT current_setting('transaction_isolation') AS v")]);
    let options = OnceOptions { ttl: Some(BRIEF), isolation: Some(Isolation::Serializable), ..HOOK };
    assert_eq!(node.once(&call, options).await.unwrap().get_ref().notes, ["serializable"]);
    eventually("the key expires", async || !node.once(&call, options).await.unwrap().is_replay()).await;
}

async fn a_lost_commit_is_redelivered_and_replayed(fx: Fixture) {
    let (probe, proxy) = fx.proxied().await;
    let (node, call) = (probe.start().await, fx.call().doing([write("effect")]));
    let _trap = fx.db().lose_next_commit_ack(&proxy);
    let error = node.once(&call, HOOK).await.unwrap_err();
    assert_eq!(
        (verdict(&error), error.effect()),
        ((Some(Reason::CommitUnknown), 503, true), Effect::Unknown)
    );
    assert!(node.once(&call, HOOK).await.unwrap().is_replay());
    assert_eq!(fx.effects().await, 1);
}

async fn it_is_bounded_reported_and_stopped_as_a_call_is(fx: Fixture) {
    let metrics = Metrics::default();
    let _guard = metrics::set_default_local_recorder(&metrics);
    let (node, call) = (fx.probe().max_in_flight(1).start().await, fx.call().doing([gate("g")]));
    let one_too_many = async {
        fx.points.reached("g").await;
        let error = node.once(&fx.call().key("other"), HOOK).await.unwrap_err();
        assert_eq!(verdict(&error), (Some(Reason::Overloaded), 503, true));
        assert!(error.retry_after().is_some());
        fx.points.open("g");
    };
    tokio::join!(node.once(&call, HOOK), one_too_many).0.unwrap();
    node.once(&call, HOOK).await.unwrap();
    assert_eq!(node.runtime().shutdown(MAX_WAIT).await, 0);
    assert_eq!(node.once(&call, HOOK).await.unwrap_err().reason(), Some(Reason::Overloaded));
    let counts = ["OVERLOADED UNAVAILABLE = 2", "executed OK = 1", "replayed OK = 1"];
    assert_eq!(metrics.lines()[1..], counts.map(|count| format!("onceward_calls_total once:hook {count}")));
}

#[tokio::test]
async fn a_closure_borrows_and_gives_any_serde_type() {
    let fx = Fixture::sqlite().await;
    let (runtime, mut seen) =
        (sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await, Vec::new());
    for amount in [5, 6] {
        let run = runtime.once("hook", "key").run(async |_| {
            seen.push(amount);
            Ok(Json(("paid".to_owned(), Some(amount))))
        });
        assert_eq!(run.await.unwrap().into_inner(), Json(("paid".to_owned(), Some(5))));
    }
    assert_eq!(seen, [5]);

    let other_type = runtime.once("hook", "key").run(async |_| Ok(5_i64)).await.unwrap_err();
    assert_eq!(verdict(&other_type), (Some(Reason::OutcomeLost), 500, false));
    let unreadable = runtime.once("hook", "nan").run(async |tx| {
        tx.execute("INSERT INTO effects VALUES ('undone')").await?;
        Ok(Json(f64::NAN))
    });
    assert_eq!(unreadable.await.unwrap_err().http_status(), StatusCode::INTERNAL_SERVER_ERROR);
    assert_eq!(fx.effects().await, 0);
}

#[tokio::test]
async fn a_result_that_could_not_be_read_back_is_not_committed() {
    use prost_types::{Struct, Value, value::Kind};

    let fx = Fixture::sqlite().await;
    let runtime = sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await;
    let nest = |inner, _| Struct {
        fields: [(String::new(), Value { kind: Some(Kind::StructValue(inner)) })].into(),
    };
    let too_deep = async |tx: &mut SqliteConnection| {
        tx.execute("INSERT INTO effects VALUES ('undone')").await?;
        Ok((0..40).fold(Struct::default(), nest))
    };
    let error = runtime.once("hook", "key").run(too_deep).await.unwrap_err();
    assert_eq!(error.reason(), Some(Reason::HandlerFailed));
    let reservation = onceward::testing::TestReservation::new().build_on(&runtime);
    let error = reservation.step("step", too_deep).await.unwrap_err().to_string();
    assert!(error.contains("could not read") && error.contains("recursion limit"), "{error}");
    assert_eq!(fx.effects().await, 0);
}

#[tokio::test]
async fn it_is_refused_inside_a_transaction_or_a_step() {
    let fx = Fixture::sqlite().await;
    let runtime = sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await;
    let inner =
        async || Ok(runtime.once("inner", "key").run(async |_| Ok(())).await.unwrap_err().to_string());
    let in_once = runtime.once("outer", "key").run(async |_| inner().await).await.unwrap().into_inner();
    let reservation = onceward::testing::TestReservation::new().build_on(&runtime);
    let in_step = reservation.step("step", async |_| inner().await).await.unwrap();
    assert!(in_once.contains("could deadlock") && in_step == in_once, "{in_once} {in_step}");
    runtime.once("inner", "key").run(async |_| Ok(())).await.unwrap();
}

#[tokio::test]
async fn a_step_stores_json_and_can_be_dropped_in_a_statement() {
    let fx = Fixture::sqlite().await;
    let runtime = sqlite_runtime(&fx, onceward::RuntimeBuilder::single_tenant).await;
    let reservation = onceward::testing::TestReservation::new().build_on(&runtime);
    let endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c";
    let stuck = reservation.step("quote", async |tx| Ok(tx.execute(endless).await?));
    tokio::time::timeout(Duration::from_millis(200), stuck).await.unwrap_err();

    reservation.step("quote", async |_| Ok(Json([1, 2]))).await.unwrap();
    assert_eq!(reservation.step_result("quote").await.unwrap(), Some(Json([1, 2])));
}
