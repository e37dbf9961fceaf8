//! What counts against a server's circuit breaker, and what callers meet once it opens.

use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use onceward::breaker::Verdict::{self, Failure, Neutral, Success};
use onceward::breaker::{Circuit, CircuitBreaker};
use onceward::{Method, Refusal, Runtime, RuntimeBuilder, limit::RateLimit};
use onceward_test_protos::probe::{
    bank_service_methods::{APPEND, BALANCE},
    guarded_service_methods::{BY_RATE, PLAIN, RESERVING, TRANSACTIONAL},
    stream_service_client::StreamServiceClient,
    stream_service_methods::{CHAT, UPLOAD, WATCH},
};

use crate::support::{
    capture::{Log, Metrics},
    prelude::*,
};

const MODES: [Method; 3] = [PLAIN, TRANSACTIONAL, RESERVING];
/// Under the default lease, so that advancing the clock to the timeout does not lose that first.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A circuit that lets everything through, and remembers how it ended.
#[derive(Default)]
struct RecordingCircuit(Mutex<Vec<Option<Verdict>>>);

impl Circuit for RecordingCircuit {
    fn admit(&self, _: &'static str) -> Result<u64, Duration> {
        let mut calls = self.0.lock().unwrap();
        calls.push(None);
        Ok(calls.len() as u64 - 1)
    }

    fn settle(&self, _: &'static str, token: u64, verdict: Verdict) {
        let earlier = self.0.lock().unwrap()[usize::try_from(token).unwrap()].replace(verdict);
        assert_eq!(earlier, None, "settled twice");
    }
}

impl RecordingCircuit {
    /// A server on which every method of [`MODES`] has [`TIMEOUT`], and this circuit.
    fn probe(self: &Arc<Self>, fx: &Fixture) -> Probe {
        MODES.into_iter().fold(fx.probe(), |probe, method| {
            let circuit = self.clone();
            probe.tune(move |builder| builder.circuit(method, circuit).timeout(method, TIMEOUT))
        })
    }

    /// The verdicts since the last look, once every call that was let through has one.
    async fn verdicts(&self) -> Vec<Verdict> {
        eventually("every call is settled", async || !self.0.lock().unwrap().contains(&None)).await;
        self.0.lock().unwrap().drain(..).flatten().collect()
    }
}

#[tokio::test]
async fn only_a_servers_fault_counts_against_it() {
    let faults = [Code::Unknown, Code::Internal, Code::Unavailable, Code::DataLoss, Code::DeadlineExceeded];
    let codes = (1..=16).map(Code::from_i32);
    let mut cases = vec![(note("fine"), Success), (panic("on purpose"), Failure), (find_nothing(), Neutral)];
    cases.extend(codes.map(|code| (fail_with(code), if faults.contains(&code) { Failure } else { Neutral })));

    let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
    let node = circuit.probe(&fx).start().await;
    for method in MODES {
        for (index, (action, verdict)) in cases.iter().enumerate() {
            for key in [String::new(), index.to_string()] {
                let call = Call::to(method).key(key).doing([action.clone()]);
                assert_eq!(node.send(&call).await.is_ok(), *verdict == Success);
                assert_eq!(circuit.verdicts().await, [*verdict], "{call:?}");
            }
        }
    }
    let (breaks_a_constraint, bad_sql) =
        ("INSERT INTO counters VALUES (1, 0)", "INSERT INTO nowhere VALUES (1)");
    for (statement, verdict) in [(breaks_a_constraint, Neutral), (bad_sql, Failure)] {
        let status = node.send(&Call::to(TRANSACTIONAL).doing([sql(statement)])).await.unwrap_err();
        assert_eq!(status.code(), Code::Internal);
        assert_eq!(circuit.verdicts().await, [verdict], "{statement}");
    }
}

#[tokio::test]
async fn the_methods_timeout_counts_once_the_handler_has_begun() {
    for method in MODES {
        for key in ["", "k"] {
            let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
            let node = circuit.probe(&fx).start().await;
            let held = node.send(&Call::to(method).key(key).doing([gate("g")]));
            fx.points.reached("g").await;
            advance_clock(TIMEOUT).await;
            assert_eq!(held.await.unwrap_err().code(), Code::DeadlineExceeded);
            assert_eq!(circuit.verdicts().await, [Failure], "{method} with key {key:?}");
        }
    }
}

#[tokio::test]
async fn a_callers_short_deadline_or_its_leaving_does_not_count() {
    for method in MODES {
        let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
        let node = circuit.probe(&fx).tune(move |builder| builder.timeout(method, HOUR)).start().await;
        let hurried = || Call::to(method).deadline(HOUR / 2);

        let held = node.send(&hurried().doing([gate("g")]));
        fx.points.reached("g").await;
        advance_clock(HOUR / 2).await;
        held.await.unwrap_err();
        assert_eq!(circuit.verdicts().await, [Neutral], "{method}: its deadline");

        let held = node.send(&Call::to(method).doing([gate("g")]));
        fx.points.reached_by("g", 2).await;
        drop(held);
        assert_eq!(circuit.verdicts().await, [Neutral], "{method}: it left");

        node.send(&hurried().doing([fail_with(Code::DeadlineExceeded)])).await.unwrap_err();
        assert_eq!(circuit.verdicts().await, [Neutral], "{method}: its deadline, passed on downstream");
    }
}

#[tokio::test]
async fn replays_and_refusals_before_the_handler_do_not_count() {
    for method in [TRANSACTIONAL, RESERVING] {
        let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
        let node = circuit
            .probe(&fx)
            .tune(move |builder| {
                builder.rate_limit(method, RateLimit::new(7, HOUR)).authorize(
                    async |call: &onceward::Call| {
                        if call.tenant() == Some("unlucky") {
                            Err(Status::unavailable("no answer"))
                        } else {
                            Ok(())
                        }
                    },
                )
            })
            .start()
            .await;
        let (unkeyed, keyed) = (Call::to(method), Call::to(method).key("k"));
        node.send(&keyed).await.executed();
        node.send(&keyed).await.replayed();
        node.send(&keyed.clone().amount(1)).await.refused(Reason::KeyReused);
        node.send(&keyed.clone().key("k".repeat(256))).await.refused(Reason::KeyInvalid);
        node.send(&keyed.clone().tenant("")).await.refused(Reason::TenantRequired);
        node.send(&unkeyed.clone().tenant("unlucky")).await.failed(Code::Unavailable);
        node.pool().close();
        node.send(&keyed.key("new")).await.refused(Reason::StoreUnavailable);
        node.send(&unkeyed).await.refused(Reason::RateLimited);
        assert_eq!(circuit.verdicts().await, [Success], "{method}");
    }
}

#[tokio::test]
async fn a_timeout_spent_mostly_behind_a_duplicate_does_not_count() {
    let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
    let node = circuit.probe(&fx).start().await;
    let held = Call::to(TRANSACTIONAL).key("k").doing([gate("g")]);
    let first = node.send(&held);
    fx.points.reached("g").await;
    advance_clock(TIMEOUT / 4).await;
    let duplicate = node.send(&held);
    in_flight(&node, 2).await;
    advance_clock(TIMEOUT * 3 / 4).await;
    fx.points.reached_by("g", 2).await;
    advance_clock(TIMEOUT / 4).await;
    for call in [first, duplicate] {
        assert_eq!(call.await.unwrap_err().code(), Code::DeadlineExceeded);
    }
    assert_eq!(circuit.verdicts().await, [Failure, Neutral]);
}

#[tokio::test]
async fn a_refusal_after_a_failed_attempt_says_that_the_key_has_run() {
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(|builder| builder.circuit_breaker(RESERVING, CircuitBreaker::new().consecutive_failures(1)))
        .start()
        .await;
    let effect = async |key| {
        let status =
            node.send(&Call::to(RESERVING).key(key).doing([fail_with(Code::Unavailable)])).await.unwrap_err();
        Refusal::from_status(&status).map(|refusal| refusal.effect())
    };
    assert_eq!(effect("tried").await, None);
    assert_eq!(effect("tried").await, Some(Effect::Earlier));
    assert_eq!(effect("new").await, Some(Effect::None));
}

#[tokio::test]
async fn a_timeout_spent_waiting_for_the_pool_does_not_count() {
    let (fx, circuit) = (Fixture::sqlite().await, Arc::<RecordingCircuit>::default());
    let node = circuit
        .probe(&fx)
        .pool_size(1)
        .tune(|builder| builder.timeout(TRANSACTIONAL, Duration::from_millis(50)))
        .start()
        .await;
    let _only_connection = node.pool().checkout().await.unwrap();
    for key in ["", "k"] {
        let status = node.send(&Call::to(TRANSACTIONAL).key(key)).await.unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded);
    }
    assert!(fx.points.runs() == 0 && !circuit.verdicts().await.contains(&Failure));
}

/// Opens the breaker that the proto gives `method`.
async fn trip(node: &Node, method: Method) {
    for _ in 0..2 {
        assert_eq!(
            node.send(&Call::to(method).doing([fail_with(Code::Internal)])).await.unwrap_err().code(),
            Code::Internal
        );
    }
}

#[tokio::test]
async fn an_open_breaker_serves_replays_and_spends_no_key() {
    for method in [TRANSACTIONAL, RESERVING] {
        let fx = Fixture::sqlite().await;
        let node = fx.start().await;
        let first = node.send(&Call::to(method).key("old")).await.unwrap();
        trip(&node, method).await;

        let refused = node.send(&Call::to(method).key("new").doing([panic("on purpose")])).await;
        assert_eq!(refused.as_ref().unwrap_err().code(), Code::Unavailable);
        assert!(is_nearly(wait_of(refused, Reason::CircuitOpen), HOUR));
        assert_eq!(node.send(&Call::to(method).key("old")).await.unwrap().get_ref(), first.get_ref());
        assert_eq!(fx.points.runs(), 3);
        node.send(&Call::to(PLAIN)).await.expect("each method has its own");

        advance_clock(HOUR).await;
        node.send(&Call::to(method).key("new")).await.executed();
    }
}

#[tokio::test]
async fn a_success_ends_a_streak_and_a_bad_request_does_not() {
    for (between, opens) in [(note("fine"), false), (fail_with(Code::InvalidArgument), true)] {
        let fx = Fixture::sqlite().await;
        let node = fx.start().await;
        for action in [fail_with(Code::Internal), between, fail_with(Code::Internal)] {
            _ = node.send(&Call::to(PLAIN).doing([action])).await;
        }
        assert_eq!(node.send(&Call::to(PLAIN)).await.is_err(), opens);
    }
}

#[tokio::test]
async fn one_probe_goes_through_and_gives_its_place_back_however_it_ends() {
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    trip(&node, PLAIN).await;
    advance_clock(HOUR).await;
    let trial = node.send(&Call::to(PLAIN).doing([gate("g")]));
    fx.points.reached("g").await;
    assert_eq!(wait_of(node.send(&Call::to(PLAIN)).await, Reason::CircuitOpen), Duration::from_secs(1));

    drop(trial);
    let bad_request =
        async || node.send(&Call::to(PLAIN).doing([fail_with(Code::NotFound)])).await.unwrap_err().code();
    eventually("another trial call goes through", async || bad_request().await == Code::NotFound).await;
    assert_eq!(
        node.send(&Call::to(PLAIN).doing([panic("on purpose")])).await.unwrap_err().code(),
        Code::Internal
    );
    assert!(is_nearly(wait_of(node.send(&Call::to(PLAIN)).await, Reason::CircuitOpen), HOUR));

    advance_clock(HOUR).await;
    node.send(&Call::to(PLAIN)).await.unwrap();
    trip(&node, PLAIN).await;
}

#[tokio::test]
async fn each_change_of_state_is_logged_and_counted() {
    let ((log, _capturing), metrics) = (Log::capture(), Metrics::default());
    let _recording = metrics::set_default_local_recorder(&metrics);
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    trip(&node, PLAIN).await;
    for trial in [fail_with(Code::Internal), note("fine")] {
        advance_clock(HOUR).await;
        _ = node.send(&Call::to(PLAIN).doing([trial])).await;
    }
    for (state, count) in [("open", 2), ("half_open", 2), ("closed", 1)] {
        assert_eq!(log.lines_with(&format!("\"{state}\"")).len(), count, "{state}");
        let line = format!("onceward_circuit_changes_total {PLAIN} {state} = {count}");
        assert!(metrics.lines().contains(&line), "{line} in {:#?}", metrics.lines());
    }
}

#[tokio::test]
async fn a_success_from_before_the_outage_does_not_close_it() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().tune(|builder| builder.timeout(PLAIN, None)).start().await;
    let early = node.send(&Call::to(PLAIN).doing([gate("g")]));
    fx.points.reached("g").await;
    trip(&node, PLAIN).await;
    advance_clock(HOUR).await;
    let _trial = node.send(&Call::to(PLAIN).doing([gate("trial")]));
    fx.points.reached("trial").await;

    fx.points.open("g");
    early.await.unwrap();
    wait_of(node.send(&Call::to(PLAIN)).await, Reason::CircuitOpen);
}

#[tokio::test]
async fn a_failure_rate_counts_the_listed_codes_in_its_window() {
    let fx = Fixture::sqlite().await;
    let node = fx.start().await;
    let ends = async |codes: &[Code]| {
        for &code in codes {
            let action = if code == Code::Ok { note("fine") } else { fail_with(code) };
            let answer = node.send(&Call::to(BY_RATE).doing([action])).await;
            assert_eq!(answer.map_or_else(|status| status.code(), |_| Code::Ok), code);
        }
    };
    ends(&[Code::Aborted; 3]).await;
    advance_clock(HOUR).await;
    ends(&[Code::Internal, Code::Ok, Code::Aborted, Code::Ok, Code::Aborted]).await;
    wait_of(node.send(&Call::to(BY_RATE)).await, Reason::CircuitOpen);

    advance_clock(HOUR).await;
    ends(&[Code::Ok, Code::Aborted]).await;
    wait_of(node.send(&Call::to(BY_RATE)).await, Reason::CircuitOpen);
    advance_clock(HOUR).await;
    ends(&[Code::Ok, Code::Ok, Code::Aborted, Code::Ok]).await;
}

#[tokio::test]
async fn a_streams_breaker_sees_its_handler_and_not_its_replies() {
    let unlimited = |builder: RuntimeBuilder, method| builder.rate_limit(method, None);
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(move |builder| [WATCH, UPLOAD, CHAT].into_iter().fold(builder, unlimited))
        .start()
        .await;
    let mut client = StreamServiceClient::new(node.channel());
    let failing = |code| unkeyed([fail_with(code)]);
    let commands = || tokio_stream::iter([failing(Code::Internal)]);

    assert_eq!(client.watch(failing(Code::Internal)).await.unwrap_err().code(), Code::Internal);
    wait_of(client.watch(unkeyed([])).await, Reason::CircuitOpen);
    // As tonic reports a message that does not decode, which any caller can send.
    assert_eq!(client.upload(commands()).await.unwrap_err().code(), Code::Internal);
    let outage = tokio_stream::iter([failing(Code::Unavailable)]);
    assert_eq!(client.upload(outage).await.unwrap_err().message(), "on purpose");
    wait_of(client.upload(commands()).await, Reason::CircuitOpen);
    for _ in 0..2 {
        let replies = client.chat(commands()).await.unwrap().into_inner();
        assert_eq!(replies.try_collect::<Vec<_>>().await.unwrap_err().code(), Code::Internal);
    }
}

#[tokio::test]
async fn the_runtime_gives_a_default_and_overrides_the_proto() {
    let fx = Fixture::sqlite().await;
    let node = fx
        .probe()
        .tune(|builder| {
            let after = |failures| CircuitBreaker::new().consecutive_failures(failures).open_for(HOUR);
            builder
                .default_circuit_breaker(after(1))
                .circuit_breaker(APPEND, None)
                .circuit_breaker(RESERVING, after(3))
        })
        .start()
        .await;
    for (method, expected) in [(BALANCE, 1), (PLAIN, 2), (RESERVING, 3), (APPEND, 5)] {
        let before = fx.points.runs();
        for _ in 0..5 {
            node.send(&Call::to(method).doing([fail_with(Code::Internal)])).await.unwrap_err();
        }
        assert_eq!(fx.points.runs() - before, expected, "{method}");
    }

    let builder = Runtime::builder()
        .single_tenant()
        .callers_share_keys()
        .circuit_breaker(PLAIN, CircuitBreaker::new().failure_rate(1.5));
    let message = builder.build().await.unwrap_err().to_string();
    assert!(message.contains("GuardedService.Plain: `circuit_breaker.failure_rate`"), "{message}");
}
