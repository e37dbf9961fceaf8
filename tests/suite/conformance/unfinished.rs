//! A reserve call that may have done part of its work is kept past its TTL, and never dropped in silence.

use super::postgres::secure_rows;
use crate::support::{
    capture::{Log, Metrics},
    prelude::*,
};

with_steps!(
    a_late_retry_repeats_no_step_after_a_failure,
    a_late_retry_repeats_no_step_after_a_crash,
    a_late_retry_sends_no_key_again_even_with_no_step,
    a_call_that_has_ended_or_has_done_nothing_lasts_one_ttl,
    the_longer_of_the_ttl_and_the_retention_period_counts,
    the_sweep_logs_and_counts_each_unfinished_call,
);
run_on!([sqlite_reserve postgres_one_thread mariadb_one_thread] a_retry_that_comes_before_the_sweep_logs_the_unfinished_call);
run_on!([any_postgres_reserve] the_sweep_tells_unfinished_calls_under_row_security);

const TTL: Duration = Duration::from_millis(50);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn refund() -> Action {
    step("refund", [write("refund")])
}

fn outage() -> Action {
    fail(Status::unavailable("the provider is down"))
}

/// Waits until a TTL has passed by the database's clock.
async fn one_ttl_later(node: &Node) {
    let witness = Call::to(TRANSACT).key("witness");
    node.send(&witness).await.executed();
    expired(node, &witness).await;
}

async fn a_late_retry_repeats_no_step_after_a_failure(fx: Fixture) {
    let (node, impatient) =
        (fx.probe().ttl(TTL).start().await, fx.probe().ttl(TTL).timeout(BRIEF).start().await);
    let calls = ["error", "panic", "timeout", "resumed"].map(|key| Call::to(STEPS).key(key));
    node.send(&calls[0].doing([refund(), outage()])).await.failed(Code::Unavailable);
    node.send(&calls[1].doing([refund(), panic("oops")])).await.refused(Reason::HandlerFailed);
    impatient.send(&calls[2].doing([refund(), gate("never")])).await.refused(Reason::Timeout);
    in_flight(&impatient, 0).await;
    // The second attempt fails before it comes to the step that the first one committed.
    for script in [vec![refund(), outage()], vec![outage()]] {
        node.send(&calls[3].doing(script)).await.failed(Code::Unavailable);
    }

    one_ttl_later(&node).await;
    assert_eq!(node.runtime().sweep().await.unwrap(), 1);
    for call in &calls {
        let left = record(&node, call).await.unwrap().expires_in;
        assert!(left <= 30 * DAY && left > 29 * DAY, "{left:?}");
        node.send(&call.doing([refund()])).await.executed();
    }
    assert_eq!(fx.db().count("effects").await, 4);
}

/// Kills a server under two calls: `stepped` has committed a step, and `stepless` has not.
async fn crash(fx: &Fixture, probe: Probe) -> Call {
    let server = probe.spawn().await;
    let (stepped, stepless) = (Call::to(STEPS_BRIEF).key("stepped"), Call::to(STEPS_BRIEF).key("stepless"));
    let _dying =
        [server.send(&stepped.doing([refund(), gate("g")])), server.send(&stepless.doing([gate("g")]))];
    fx.points.reached_by("g", 2).await;
    server.kill();
    stepped
}

async fn sweep_until(node: &Node, count: u64) {
    let mut swept = 0;
    eventually("the records are swept", async || {
        swept += node.runtime().sweep().await.unwrap();
        swept >= count
    })
    .await;
    assert_eq!(swept, count);
}

async fn a_late_retry_repeats_no_step_after_a_crash(fx: Fixture) {
    let stepped = crash(&fx, fx.probe().ttl(TTL)).await;
    let node = fx.probe().ttl(LEASE + TTL).start().await;
    one_ttl_later(&node).await;
    sweep_until(&node, 1).await;
    // Either may have sent a key before it died.
    for call in [&stepped, &stepped.clone().key("stepless")] {
        retry(&node, call).await.refused(Reason::Parked);
    }

    node.admin().resume_past_ttl(onceward::admin::CallId::new(TENANT, STEPS_BRIEF, "stepped")).await.unwrap();
    node.send(&stepped.doing([refund()])).await.executed();
    assert_eq!(fx.db().effects().await, ["refund"]);
}

async fn a_late_retry_sends_no_key_again_even_with_no_step(fx: Fixture) {
    let (node, call) = (fx.probe().ttl(TTL).start().await, Call::to(RESERVE).key("key"));
    node.send(&call.doing([remote("pay"), outage()])).await.failed(Code::Unavailable);
    one_ttl_later(&node).await;
    assert_eq!(node.runtime().sweep().await.unwrap(), 1);
    node.send(&call).await.refused(Reason::Parked);
}

async fn a_call_that_has_ended_or_has_done_nothing_lasts_one_ttl(fx: Fixture) {
    let (log, _capturing) = Log::capture();
    let node = fx.probe().ttl(TTL).start().await;
    let call = |key, script: &[Action]| Call::to(STEPS).key(key).doing(script);
    let calls = [
        call("completed", &[refund()]),
        call("declined", &[remote("pay"), fail(Status::failed_precondition("declined"))]),
        call("no step", &[outage()]),
        call("rolled back", &[step("refund", [write("refund"), outage()])]),
    ];
    for call in &calls {
        _ = node.send(call).await;
        expired(&node, call).await;
    }
    assert_eq!(node.runtime().sweep().await.unwrap(), 4);
    assert_eq!(log.lines_with("unfinished"), [""; 0]);
}

async fn the_longer_of_the_ttl_and_the_retention_period_counts(fx: Fixture) {
    for (key, ttl, retention) in [("retention", DAY, 3 * DAY), ("ttl", 3 * DAY, DAY)] {
        let (node, call) = (fx.probe().ttl(ttl).retention(retention).start().await, Call::to(STEPS).key(key));
        node.send(&call.doing([refund(), outage()])).await.failed(Code::Unavailable);
        let left = record(&node, &call).await.unwrap().expires_in;
        assert!(left <= 3 * DAY && left + MAX_WAIT > 3 * DAY, "{key}: {left:?}");
    }
}

async fn reports_each_unfinished_call(fx: &Fixture, probe: impl Fn() -> Probe) {
    let (log, _capturing) = Log::capture();
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let probe = || probe().ttl(TTL).retention(TTL * 2);
    let node = probe().start().await;
    let failed = Call::to(STEPS).tenant("other").key("failed").doing([refund(), step("more", []), outage()]);
    node.send(&failed).await.failed(Code::Unavailable);
    crash(fx, probe()).await;
    sweep_until(&node, 3).await;

    let warnings = log.lines_with("unfinished");
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for fields in [
        r#"method="probe.v1.Local.Steps" tenant="other" key="failed" steps=2"#,
        r#"method="probe.v1.Local.StepsBrief" tenant="acme" key="stepped" steps=1"#,
        r#"method="probe.v1.Local.StepsBrief" tenant="acme" key="stepless" steps=0"#,
    ] {
        assert!(warnings.iter().any(|line| line.contains("WARN") && line.contains(fields)), "{warnings:?}");
    }
    for line in [
        "onceward_records_swept_total = 3",
        "onceward_unfinished_swept_total probe.v1.Local.Steps = 1",
        "onceward_unfinished_swept_total probe.v1.Local.StepsBrief = 2",
    ] {
        assert!(metrics.lines().contains(&line.to_owned()), "{line} in {:#?}", metrics.lines());
    }
}

async fn the_sweep_logs_and_counts_each_unfinished_call(fx: Fixture) {
    reports_each_unfinished_call(&fx, || fx.probe()).await;
    assert_eq!((fx.db().count("onceward_records").await, fx.db().count("onceward_steps").await), (0, 0));
}

async fn a_retry_that_comes_before_the_sweep_logs_the_unfinished_call(fx: Fixture) {
    let (log, _capturing) = Log::capture();
    let node = fx.probe().ttl(TTL).retention(TTL).start().await;
    for (key, script) in [("unfinished", vec![refund(), outage()]), ("no step", vec![outage()])] {
        let call = Call::to(STEPS).key(key);
        node.send(&call.doing(script)).await.failed(Code::Unavailable);
        expired(&node, &call).await;
        node.send(&call).await.executed();
    }
    let warnings = log.lines_with("an unfinished call");
    assert!(matches!(&*warnings, [line] if line.contains(r#"key="unfinished" steps=1"#)), "{warnings:?}");
}

/// The sweep's policy lets it see every record, and no step.
async fn the_sweep_tells_unfinished_calls_under_row_security(fx: Fixture) {
    secure_rows(&fx).await;
    let policy = "USING (current_setting('onceward.sweep', true) = 'on')";
    fx.db().execute(&format!("CREATE POLICY onceward_sweep ON onceward_records {policy}")).await;
    reports_each_unfinished_call(&fx, || fx.probe().tenant_setting("app.tenant")).await;

    // A runtime that cannot name a tenant sees no steps, and must not take that for none.
    let secured = fx.probe().tenant_setting("app.tenant").ttl(LEASE + TTL).start().await;
    let server = fx.probe().tenant_setting("app.tenant").ttl(TTL).spawn().await;
    let call = Call::to(STEPS_BRIEF).key("hidden");
    let _dying = server.send(&call.doing([refund(), gate("h")]));
    fx.points.reached("h").await;
    server.kill();
    one_ttl_later(&secured).await;
    assert_eq!(fx.start().await.runtime().sweep().await.unwrap(), 1);
    assert!(record(&secured, &call).await.is_some());
}
