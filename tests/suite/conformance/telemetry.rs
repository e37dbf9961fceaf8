//! Spans, logs and metrics. These tests run on one thread, so each sees only its own.

use crate::support::{
    capture::{Log, Metrics},
    prelude::*,
};

/// Calls that end in each of the ways, with "secret" in all that they send and get.
async fn traffic(fx: &Fixture, node: &Node) {
    let mut call = fx.call().key("secret key").tenant("secret tenant");
    call.command.labels.insert("card".into(), "secret label".into());
    call = call.doing([query("SELECT 'secret reply' AS v")]);
    node.send(&call).await.executed();
    node.send(&call).await.replayed();
    node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
    call = call.key("");
    node.send(&call).await.executed();
    node.send(&call.doing([fail(Status::not_found("secret error"))])).await.failed(Code::NotFound);
    node.send(&call.doing([panic("secret panic")])).await.refused(Reason::HandlerFailed);
    node.send(&call.doing([sql("SELECT 1 FROM nowhere")])).await.refused(Reason::HandlerFailed);
}

#[tokio::test]
async fn each_call_has_a_span_with_its_outcome_and_no_payload_is_logged() {
    let (log, _capturing) = Log::capture();
    let fx = Fixture::sqlite().await;
    traffic(&fx, &fx.start().await).await;

    eventually("the spans close", async || log.lines_with(": close").len() >= 7).await;
    assert_eq!(log.lines_with(": close").len(), 7);
    for (outcome, code, count) in [
        ("executed", "OK", 1),
        ("replayed", "OK", 1),
        ("KEY_REUSED", "INVALID_ARGUMENT", 1),
        ("unkeyed", "OK", 1),
        ("unkeyed", "NOT_FOUND", 1),
        ("HANDLER_FAILED", "INTERNAL", 2),
    ] {
        let spans = log.lines_with(&format!(r#" outcome="{outcome}" code="{code}"}}"#));
        assert_eq!(spans.len(), count, "{outcome} {code} in {:#?}", log.lines_with(""));
        for span in spans {
            assert!(span.contains(r#"onceward.call{method="probe.v1.Local.Transact" "#), "{span}");
            assert_eq!(
                span.contains(" record_id="),
                !["unkeyed", "HANDLER_FAILED"].contains(&outcome),
                "{span}"
            );
        }
    }
    assert_eq!(log.lines_with("no such table: nowhere").len(), 1, "the database's words go to the log");
    assert_eq!(log.lines_with("secret"), [""; 0]);
}

#[tokio::test]
async fn calls_are_counted_by_method_and_outcome_alone() {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let fx = Fixture::sqlite().await;
    traffic(&fx, &fx.start().await).await;
    assert_eq!(
        metrics.lines(),
        [
            "onceward_call_duration_seconds probe.v1.Local.Transact = 7",
            "onceward_calls_total probe.v1.Local.Transact HANDLER_FAILED INTERNAL = 2",
            "onceward_calls_total probe.v1.Local.Transact KEY_REUSED INVALID_ARGUMENT = 1",
            "onceward_calls_total probe.v1.Local.Transact executed OK = 1",
            "onceward_calls_total probe.v1.Local.Transact replayed OK = 1",
            "onceward_calls_total probe.v1.Local.Transact unkeyed NOT_FOUND = 1",
            "onceward_calls_total probe.v1.Local.Transact unkeyed OK = 1",
        ]
    );
}

#[tokio::test]
async fn what_an_operator_must_know_of_is_counted() {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    node.send(&fx.strict_call().doing([pad(2000)])).await.executed();
    fx.db().execute("UPDATE onceward_records SET keep_until = 0, sweep_at = 0").await;
    node.runtime().sweep().await.unwrap();

    let call = |key| Call::to(RESERVE).key(key).doing([gate(key)]);
    let (stale, cut_off) = (node.send(&call("stale")), node.send(&call("cut off")));
    eventually("both have begun", async || fx.points.runs() == 3).await;
    forget(&node, &call("stale")).await;
    fx.points.open("stale");
    stale.await.refused(Reason::LeaseLost);
    fx.db().execute("ALTER TABLE onceward_records RENAME TO gone").await;
    fx.points.open("cut off");
    cut_off.await.refused(Reason::CommitUnknown);
    node.send(&fx.call()).await.refused(Reason::StoreUnavailable);

    for line in [
        "onceward_responses_not_stored_total probe.v1.Local.TransactStrict = 1",
        "onceward_records_swept_total = 1",
        "onceward_leases_lost_total probe.v1.Remote.Reserve = 1",
        "onceward_completions_failed_total probe.v1.Remote.Reserve = 1",
        "onceward_store_errors_total probe.v1.Local.Transact = 1",
    ] {
        assert!(metrics.lines().contains(&line.to_owned()), "{line} in {:#?}", metrics.lines());
    }
}
