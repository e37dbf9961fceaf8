//! Which errors are stored, and what a caller hears of them.

use tonic::metadata::MetadataMap;
use tonic_types::StatusExt;

use crate::support::prelude::*;

everywhere!(no_error_is_stored_by_default, record_errors_stores_the_client_faults_and_no_others);
in_every_mode!(
    a_panic_is_internal_and_the_server_goes_on,
    a_downstream_refusal_is_never_recorded,
    an_error_with_the_code_ok_is_a_failure,
    a_client_fault_that_quotes_prost_is_not_taken_for_tonics,
    a_downstream_refusal_is_passed_on_as_the_handlers_own_error,
);
on_every_driver!(the_databases_words_never_reach_the_caller, a_recorded_error_and_its_duplicates_agree);

const CLIENT_FAULTS: [Code; 7] = [
    Code::InvalidArgument,
    Code::NotFound,
    Code::AlreadyExists,
    Code::PermissionDenied,
    Code::Unauthenticated,
    Code::FailedPrecondition,
    Code::OutOfRange,
];

fn every_error() -> impl Iterator<Item = Status> {
    (1..=16).map(|code| {
        let mut metadata = MetadataMap::new();
        metadata.insert("x-why", "because".parse().unwrap());
        Status::with_details_and_metadata(code.into(), "100% désolé", vec![0, 1, 255].into(), metadata)
    })
}

#[track_caller]
fn assert_intact(status: &Status) {
    assert_eq!((status.message(), status.details()), ("100% désolé", &[0, 1, 255][..]));
    assert_eq!(status.metadata().get("x-why").unwrap(), "because");
}

async fn no_error_is_stored_by_default(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call();
    for error in every_error() {
        assert_intact(&node.send(&call.doing([fail(error.clone())])).await.failed(error.code()));
    }
    let first = node.send(&call).await.executed();
    assert_eq!(node.send(&call).await.replayed(), first);
}

async fn record_errors_stores_the_client_faults_and_no_others(fx: Fixture) {
    let node = fx.start().await;
    for error in every_error() {
        let (code, call) = (error.code(), fx.strict_call().key(format!("{:?}", error.code())));
        assert_intact(&node.send(&call.doing([fx.effect(), fail(error)])).await.failed(code));
        if CLIENT_FAULTS.contains(&code) {
            assert_intact(&node.send(&call).await.replayed_error(code));
            node.send(&call.amount(1)).await.refused(Reason::KeyReused);
        } else {
            node.send(&call).await.executed();
        }
    }
    assert_eq!(fx.points.runs(), 16 + 9);
    if fx.mode == Mode::Transactional {
        assert_eq!(fx.effects().await, 0, "the writes are undone, whether or not the error is stored");
    }
}

async fn a_panic_is_internal_and_the_server_goes_on(fx: Fixture) {
    let node = fx.start().await;
    for call in [fx.strict_call(), fx.call().key("")] {
        let refusal = node.send(&call.doing([panic("a secret")])).await.refused(Reason::HandlerFailed);
        assert!(!refusal.to_string().contains("secret"));
        assert_eq!(refusal.effect(), Effect::Unknown);
        node.send(&call).await.executed();
    }
}

async fn a_downstream_refusal_is_passed_on_as_the_handlers_own_error(fx: Fixture) {
    let downstream = Probe::without_database().sync_points(&fx.points).start().await;
    let busy = Call::to(RESERVE).key("busy").doing([gate("busy")]);
    let _running = downstream.send(&busy);
    fx.points.reached("busy").await;
    let mut theirs = downstream.send(&busy).await.unwrap_err();
    refusal(&theirs, Reason::InFlight);
    theirs.metadata_mut().insert(REPLAYED, "true".parse().unwrap());

    let ours = fx.start().await.send(&fx.call().doing([fail(theirs)])).await.failed(Code::Aborted);
    assert!(ours.get_details_retry_info().is_none() && ours.metadata().get(PUSHBACK).is_none());
}

async fn the_databases_words_never_reach_the_caller(fx: Fixture) {
    let node = fx.start().await;
    for call in [fx.strict_call(), Call::to(READ)] {
        let status = node.send(&call.doing([sql("SELECT 1 FROM secret_table")])).await.unwrap_err();
        refusal(&status, Reason::HandlerFailed);
        assert!(!format!("{status:?}").contains("secret_table"));
        node.send(&call).await.executed();
    }
}

/// Were the error recorded in a second transaction, a waiting duplicate could commit the effect first.
async fn a_recorded_error_and_its_duplicates_agree(fx: Fixture) {
    let (node, replica) = (fx.start().await, fx.start().await);
    let call = fx.strict_call().doing([write("rival")]);
    let failing =
        [write("first"), gate("g"), swallow([sql("SELECT 1 FROM nowhere")]), fail(Status::not_found(""))];
    let first = node.send(&call.doing(failing));
    fx.points.reached("g").await;
    let duplicates = [replica.send(&call), node.send(&call)];
    in_flight(&replica, 1).await;
    fx.blocked(1).await;

    fx.points.open("g");
    first.await.failed(Code::NotFound);
    for duplicate in duplicates {
        duplicate.await.replayed_error(Code::NotFound);
    }
    assert_eq!((fx.points.runs(), fx.effects().await), (1, 0));
}

async fn a_downstream_refusal_is_never_recorded(fx: Fixture) {
    let details = tonic_types::ErrorDetails::with_error_info("IN_FLIGHT", "onceward", []);
    let in_flight = Status::with_error_details(Code::AlreadyExists, "still running", details);
    let (node, call) = (fx.start().await, fx.strict_call());
    let answer = node.send(&call.doing([fail(in_flight)])).await;
    if fx.mode == Mode::Transactional {
        answer.failed(Code::AlreadyExists);
    } else {
        // The handler may have acted, so its caller must not take the error for a final one.
        assert_eq!(answer.unwrap_err().code(), Code::Unavailable);
        node.send(&call.clone().amount(1)).await.refused(Reason::KeyReused);
    }
    node.send(&call).await.executed();
}

async fn an_error_with_the_code_ok_is_a_failure(fx: Fixture) {
    let node = fx.start().await;
    node.send(&fx.call().doing([fail(Status::ok("fine"))])).await.refused(Reason::HandlerFailed);
}

async fn a_client_fault_that_quotes_prost_is_not_taken_for_tonics(fx: Fixture) {
    let undecodable = <Command as prost::Message>::decode(&[0xff][..]).unwrap_err();
    let (node, call) = (fx.start().await, fx.strict_call());
    let error = fail(Status::invalid_argument(undecodable.to_string()));
    node.send(&call.doing([error])).await.failed(Code::InvalidArgument);
    node.send(&call).await.replayed_error(Code::InvalidArgument);
}
