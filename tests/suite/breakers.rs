//! What counts against a server's circuit breaker, and what callers meet once it opens.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{TryStreamExt, future::try_join_all};
use onceward::{
    Circuit, CircuitBreaker, Method, RateLimit, Reason, Refusal, ResponseExt, Runtime,
    Verdict::{self, Failure, Neutral, Success},
};
use onceward_test_protos::resilience::{
    Act, Job,
    bank_service_methods::{APPEND, BALANCE},
    guarded_service_methods::{BY_RATE, PLAIN, RESERVE, TRANSACT},
    stream_service_client::StreamServiceClient,
    stream_service_methods::{CHAT, UPLOAD, WATCH},
};
use onceward_tests::{Call, eventually};
use tonic::{Code, Status};

use crate::{
    desk::{Builder, Desk, HOUR, failing, is_nearly, job, keyed, skip, wait_of},
    support::capture::{Log, Metrics},
};

const MODES: [Method; 3] = [PLAIN, TRANSACT, RESERVE];
/// Under the default lease, so that a skip to the timeout does not lose that first.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A circuit that lets everything through, and remembers how it ended.
#[derive(Default)]
struct Witness(Mutex<Vec<Option<Verdict>>>);

impl Circuit for Witness {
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

impl Witness {
    async fn watching(tune: impl FnOnce(Builder) -> Builder) -> (Desk, Arc<Self>) {
        let witness = Arc::new(Self::default());
        let watch =
            |builder: Builder, method| builder.circuit(method, witness.clone()).timeout(method, TIMEOUT);
        (Desk::with(|builder| tune(MODES.into_iter().fold(builder, watch))).await, witness)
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
    let mut cases =
        vec![(Job::default(), Success), (job(Act::Panic), Failure), (job(Act::FindNothing), Neutral)];
    cases.extend(codes.map(|code| (failing(code), if faults.contains(&code) { Failure } else { Neutral })));

    let (desk, witness) = Witness::watching(|builder| builder).await;
    for method in MODES {
        for (index, (job, verdict)) in cases.iter().enumerate() {
            for job in [job.clone(), keyed(&index.to_string(), job.clone())] {
                assert_eq!(desk.send(method, job.clone()).await.is_ok(), *verdict == Success);
                assert_eq!(witness.verdicts().await, [*verdict], "{method} {job:?}");
            }
        }
    }
    for (act, verdict) in [(Act::BreakConstraint, Neutral), (Act::BadSql, Failure)] {
        assert_eq!(desk.send(TRANSACT, job(act)).await.unwrap_err().code(), Code::Internal);
        assert_eq!(witness.verdicts().await, [verdict], "{act:?}");
    }
}

#[tokio::test]
async fn the_methods_timeout_counts_once_the_handler_has_begun() {
    for method in MODES {
        for key in ["", "k"] {
            let (desk, witness) = Witness::watching(|builder| builder).await;
            let held = desk.send(method, keyed(key, job(Act::Hold)));
            desk.until_runs(1).await;
            skip(TIMEOUT).await;
            assert_eq!(held.await.unwrap_err().code(), Code::DeadlineExceeded);
            assert_eq!(witness.verdicts().await, [Failure], "{method} with key {key:?}");
        }
    }
}

#[tokio::test]
async fn a_callers_short_deadline_or_its_leaving_does_not_count() {
    for method in MODES {
        let (desk, witness) = Witness::watching(|builder| builder.timeout(method, HOUR)).await;
        let hurried = || Call::to(method).deadline(HOUR / 2);

        let held = desk.send_as(hurried(), job(Act::Hold));
        desk.until_runs(1).await;
        skip(HOUR / 2).await;
        held.await.unwrap_err();
        assert_eq!(witness.verdicts().await, [Neutral], "{method}: its deadline");

        let held = desk.send(method, job(Act::Hold));
        desk.until_runs(2).await;
        drop(held);
        assert_eq!(witness.verdicts().await, [Neutral], "{method}: it left");

        desk.send_as(hurried(), failing(Code::DeadlineExceeded)).await.unwrap_err();
        assert_eq!(witness.verdicts().await, [Neutral], "{method}: its deadline, passed on downstream");
    }
}

#[tokio::test]
async fn replays_and_refusals_before_the_handler_do_not_count() {
    for method in [TRANSACT, RESERVE] {
        let (desk, witness) = Witness::watching(|builder| {
            builder.rate_limit(method, RateLimit::new(7, HOUR)).authorize(async |call: &onceward::Call| {
                if call.tenant() == Some("unlucky") { Err(Status::unavailable("no answer")) } else { Ok(()) }
            })
        })
        .await;
        desk.send(method, keyed("k", Job::default())).await.unwrap();
        assert!(desk.send(method, keyed("k", Job::default())).await.unwrap().is_replay());
        let refused = async |tenant, job| {
            let status = desk.send_as(Call::to(method).tenant(tenant), job).await.unwrap_err();
            Refusal::from_status(&status).map(|refusal| refusal.reason())
        };
        assert_eq!(refused("acme", keyed("k", job(Act::Panic))).await, Some(Reason::KeyReused));
        assert_eq!(refused("acme", keyed(&"k".repeat(256), Job::default())).await, Some(Reason::KeyInvalid));
        assert_eq!(refused("", keyed("k", Job::default())).await, Some(Reason::TenantRequired));
        assert_eq!(refused("unlucky", Job::default()).await, None);
        desk.pool.close();
        assert_eq!(refused("acme", keyed("new", Job::default())).await, Some(Reason::StoreUnavailable));
        assert_eq!(refused("acme", Job::default()).await, Some(Reason::RateLimited));
        assert_eq!(witness.verdicts().await, [Success], "{method}");
    }
}

#[tokio::test]
async fn a_timeout_spent_mostly_behind_a_duplicate_does_not_count() {
    let (desk, witness) = Witness::watching(|builder| builder).await;
    let held = keyed("k", job(Act::Hold));
    let first = desk.send(TRANSACT, held.clone());
    desk.until_runs(1).await;
    skip(TIMEOUT / 4).await;
    let duplicate = desk.send(TRANSACT, held);
    eventually("the duplicate waits", async || desk.runtime.in_flight() == 2).await;
    skip(TIMEOUT * 3 / 4).await;
    desk.until_runs(2).await;
    skip(TIMEOUT / 4).await;
    for call in [first, duplicate] {
        assert_eq!(call.await.unwrap_err().code(), Code::DeadlineExceeded);
    }
    assert_eq!(witness.verdicts().await, [Failure, Neutral]);
}

#[tokio::test]
async fn a_refusal_after_a_failed_attempt_says_that_the_key_has_run() {
    let desk =
        Desk::with(|builder| builder.circuit_breaker(RESERVE, CircuitBreaker::new().consecutive_failures(1)))
            .await;
    let effect = async |key| {
        let status = desk.send(RESERVE, keyed(key, failing(Code::Unavailable))).await.unwrap_err();
        Refusal::from_status(&status).map(|refusal| refusal.effect())
    };
    assert_eq!(effect("tried").await, None);
    assert_eq!(effect("tried").await, Some(onceward::Effect::Earlier));
    assert_eq!(effect("new").await, Some(onceward::Effect::None));
}

#[tokio::test]
async fn a_timeout_spent_waiting_for_the_pool_does_not_count() {
    let (desk, witness) =
        Witness::watching(|builder| builder.timeout(TRANSACT, Duration::from_millis(50))).await;
    let _every_connection =
        try_join_all((0..desk.pool.status().max_size).map(|_| desk.pool.get())).await.unwrap();
    for key in ["", "k"] {
        let status = desk.send(TRANSACT, keyed(key, Job::default())).await.unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded);
    }
    assert!(desk.runs().is_empty() && !witness.verdicts().await.contains(&Failure));
}

async fn trip(desk: &Desk, method: Method) {
    for _ in 0..2 {
        assert_eq!(desk.send(method, failing(Code::Internal)).await.unwrap_err().code(), Code::Internal);
    }
}

#[tokio::test]
async fn an_open_breaker_serves_replays_and_spends_no_key() {
    for method in [TRANSACT, RESERVE] {
        let desk = Desk::open().await;
        let first = desk.send(method, keyed("old", Job::default())).await.unwrap();
        trip(&desk, method).await;

        let refused = desk.send(method, keyed("new", job(Act::Panic))).await;
        assert_eq!(refused.as_ref().unwrap_err().code(), Code::Unavailable);
        assert!(is_nearly(wait_of(refused, Reason::CircuitOpen), HOUR));
        assert_eq!(desk.send(method, keyed("old", Job::default())).await.unwrap().get_ref(), first.get_ref());
        assert_eq!(desk.runs().len(), 3);
        desk.send(PLAIN, Job::default()).await.expect("each method has its own");

        skip(HOUR).await;
        assert!(!desk.send(method, keyed("new", Job::default())).await.unwrap().is_replay());
    }
}

#[tokio::test]
async fn a_success_ends_a_streak_and_a_bad_request_does_not() {
    for (between, opens) in [(Job::default(), false), (failing(Code::InvalidArgument), true)] {
        let desk = Desk::open().await;
        for job in [failing(Code::Internal), between, failing(Code::Internal)] {
            _ = desk.send(PLAIN, job).await;
        }
        assert_eq!(desk.send(PLAIN, Job::default()).await.is_err(), opens);
    }
}

#[tokio::test]
async fn one_probe_goes_through_and_gives_its_place_back_however_it_ends() {
    let desk = Desk::open().await;
    trip(&desk, PLAIN).await;
    skip(HOUR).await;
    let probe = desk.send(PLAIN, job(Act::Hold));
    desk.until_runs(3).await;
    assert_eq!(wait_of(desk.send(PLAIN, Job::default()).await, Reason::CircuitOpen), Duration::from_secs(1));

    drop(probe);
    let bad_request = async || desk.send(PLAIN, failing(Code::NotFound)).await.unwrap_err().code();
    eventually("another probe goes through", async || bad_request().await == Code::NotFound).await;
    assert_eq!(desk.send(PLAIN, job(Act::Panic)).await.unwrap_err().code(), Code::Internal);
    assert!(is_nearly(wait_of(desk.send(PLAIN, Job::default()).await, Reason::CircuitOpen), HOUR));

    skip(HOUR).await;
    desk.send(PLAIN, Job::default()).await.unwrap();
    trip(&desk, PLAIN).await;
}

#[tokio::test]
async fn each_change_of_state_is_logged_and_counted() {
    let ((log, _capturing), metrics) = (Log::capture(), Metrics::default());
    let _recording = metrics::set_default_local_recorder(&metrics);
    let desk = Desk::open().await;
    trip(&desk, PLAIN).await;
    for probe in [failing(Code::Internal), Job::default()] {
        skip(HOUR).await;
        _ = desk.send(PLAIN, probe).await;
    }
    for (state, count) in [("open", 2), ("half_open", 2), ("closed", 1)] {
        assert_eq!(log.lines_with(&format!("\"{state}\"")).len(), count, "{state}");
        let line = format!("onceward_circuit_changes_total {PLAIN} {state} = {count}");
        assert!(metrics.lines().contains(&line), "{line} in {:#?}", metrics.lines());
    }
}

#[tokio::test]
async fn a_success_from_before_the_outage_does_not_close_it() {
    let desk = Desk::with(|builder| builder.timeout(PLAIN, None)).await;
    let early = desk.send(PLAIN, job(Act::Hold));
    desk.until_runs(1).await;
    trip(&desk, PLAIN).await;
    skip(HOUR).await;
    let _probe = desk.send(PLAIN, job(Act::Hold));
    desk.until_runs(4).await;

    desk.let_go();
    early.await.unwrap();
    wait_of(desk.send(PLAIN, Job::default()).await, Reason::CircuitOpen);
}

#[tokio::test]
async fn a_failure_rate_counts_the_listed_codes_in_its_window() {
    let desk = Desk::open().await;
    let ends = async |codes: &[Code]| {
        for &code in codes {
            let answer =
                desk.send(BY_RATE, if code == Code::Ok { Job::default() } else { failing(code) }).await;
            assert_eq!(answer.map_or_else(|status| status.code(), |_| Code::Ok), code);
        }
    };
    ends(&[Code::Aborted; 3]).await;
    skip(HOUR).await;
    ends(&[Code::Internal, Code::Ok, Code::Aborted, Code::Ok, Code::Aborted]).await;
    wait_of(desk.send(BY_RATE, Job::default()).await, Reason::CircuitOpen);

    skip(HOUR).await;
    ends(&[Code::Ok, Code::Aborted]).await;
    wait_of(desk.send(BY_RATE, Job::default()).await, Reason::CircuitOpen);
    skip(HOUR).await;
    ends(&[Code::Ok, Code::Ok, Code::Aborted, Code::Ok]).await;
}

#[tokio::test]
async fn a_streams_breaker_sees_its_handler_and_not_its_replies() {
    let unlimited = |builder: Builder, method| builder.rate_limit(method, None);
    let desk = Desk::with(|builder| [WATCH, UPLOAD, CHAT].into_iter().fold(builder, unlimited)).await;
    let mut client = StreamServiceClient::new(desk.channel());
    let jobs = || tokio_stream::iter([failing(Code::Internal)]);

    assert_eq!(client.watch(failing(Code::Internal)).await.unwrap_err().code(), Code::Internal);
    wait_of(client.watch(Job::default()).await, Reason::CircuitOpen);
    // As tonic reports a message that does not decode, which any caller can send.
    assert_eq!(client.upload(jobs()).await.unwrap_err().code(), Code::Internal);
    let outage = tokio_stream::iter([failing(Code::Unavailable)]);
    assert_eq!(client.upload(outage).await.unwrap_err().message(), "on purpose");
    wait_of(client.upload(jobs()).await, Reason::CircuitOpen);
    for _ in 0..2 {
        let replies = client.chat(jobs()).await.unwrap().into_inner();
        assert_eq!(replies.try_collect::<Vec<_>>().await.unwrap_err().code(), Code::Internal);
    }
}

#[tokio::test]
async fn the_runtime_gives_a_default_and_overrides_the_proto() {
    let desk = Desk::with(|builder| {
        let after = |failures| CircuitBreaker::new().consecutive_failures(failures).open_for(HOUR);
        builder
            .default_circuit_breaker(after(1))
            .circuit_breaker(APPEND, None)
            .circuit_breaker(RESERVE, after(3))
    });
    let desk = desk.await;
    for (method, expected) in [(BALANCE, 1), (PLAIN, 2), (RESERVE, 3), (APPEND, 5)] {
        let before = desk.runs().len();
        for _ in 0..5 {
            desk.send(method, failing(Code::Internal)).await.unwrap_err();
        }
        assert_eq!(desk.runs().len() - before, expected, "{method}");
    }

    let builder =
        Runtime::builder().single_tenant().circuit_breaker(PLAIN, CircuitBreaker::new().failure_rate(1.5));
    let message = builder.build().await.unwrap_err().to_string();
    assert!(message.contains("GuardedService.Plain: `circuit_breaker.failure_rate`"), "{message}");
}
