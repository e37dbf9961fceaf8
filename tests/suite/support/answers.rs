//! Assertions on an answer. Each refusal is held to the contract's table, as it is on the wire.

use std::{fmt::Debug, time::Duration};

use onceward::{Reason, Refusal};
use tonic::{Code, Response, Status, metadata::MetadataMap};
use tonic_types::StatusExt;

pub const REPLAYED: &str = "idempotent-replayed";
pub const PUSHBACK: &str = "grpc-retry-pushback-ms";

pub trait Expect<T> {
    /// The handler ran for this call, and succeeded.
    fn executed(self) -> T;
    /// An earlier call's reply.
    fn replayed(self) -> T;
    /// An error of the handler's or a hook's own, made for this call.
    fn failed(self, code: Code) -> Status;
    /// An earlier call's error.
    fn replayed_error(self, code: Code) -> Status;
    fn refused(self, reason: Reason) -> Refusal;
    /// The caller's own deadline passed. tonic starts timing it before we can, so after a stall in
    /// between, its CANCELLED comes first.
    fn missed_its_deadline(self);
}

impl<T: Debug> Expect<T> for Result<Response<T>, Status> {
    #[track_caller]
    fn executed(self) -> T {
        let response = self.expect("the handler should run and succeed");
        assert!(!is_replay(response.metadata()), "the handler should run, but this is a replay");
        response.into_inner()
    }

    #[track_caller]
    fn replayed(self) -> T {
        let response = self.expect("the reply should replay");
        assert!(is_replay(response.metadata()), "the reply should replay, but the handler ran");
        response.into_inner()
    }

    #[track_caller]
    fn failed(self, code: Code) -> Status {
        let status = self.expect_err("the call should fail");
        let seen = (status.code(), is_replay(status.metadata()), Refusal::from_status(&status));
        assert_eq!(seen, (code, false, None), "{status:?}");
        status
    }

    #[track_caller]
    fn replayed_error(self, code: Code) -> Status {
        let status = self.expect_err("the error should replay");
        assert_eq!((status.code(), is_replay(status.metadata())), (code, true), "{status:?}");
        status
    }

    #[track_caller]
    fn refused(self, reason: Reason) -> Refusal {
        match self {
            Ok(response) => panic!("the call should be refused with {reason}: {response:?}"),
            Err(status) => refusal(&status, reason),
        }
    }

    #[track_caller]
    fn missed_its_deadline(self) {
        if !matches!(&self, Err(status) if (status.code(), status.message()) == (Code::Cancelled, "Timeout expired"))
        {
            self.refused(Reason::Timeout);
        }
    }
}

/// How long a refusal for `reason` tells its caller to wait.
#[track_caller]
pub fn wait_of<T: Debug>(answer: Result<Response<T>, Status>, reason: Reason) -> Duration {
    answer.refused(reason).retry_after().expect("this reason comes with a wait")
}

pub fn is_replay(metadata: &MetadataMap) -> bool {
    metadata.get(REPLAYED).inspect(|value| assert_eq!(*value, "true")).is_some()
}

enum Wait {
    No,
    Yes,
    NeverRetry,
}

#[track_caller]
pub fn refusal(status: &Status, reason: Reason) -> Refusal {
    use Code::*;
    let (name, codes, wait): (_, &[Code], _) = match reason {
        Reason::KeyInvalid => ("KEY_INVALID", &[InvalidArgument], Wait::No),
        Reason::KeyRequired => ("KEY_REQUIRED", &[InvalidArgument], Wait::No),
        Reason::KeyReused => ("KEY_REUSED", &[InvalidArgument], Wait::No),
        Reason::KeyUnverifiable => ("KEY_UNVERIFIABLE", &[FailedPrecondition], Wait::No),
        Reason::TenantRequired => ("TENANT_REQUIRED", &[Unauthenticated], Wait::No),
        Reason::CallerRequired => ("CALLER_REQUIRED", &[Unauthenticated], Wait::No),
        Reason::HandlerChanged => ("HANDLER_CHANGED", &[Unavailable], Wait::No),
        Reason::EncryptionKeyMissing => ("ENCRYPTION_KEY_MISSING", &[Unavailable], Wait::No),
        Reason::InFlight => ("IN_FLIGHT", &[Aborted, AlreadyExists], Wait::Yes),
        Reason::ResponseNotStored => ("RESPONSE_NOT_STORED", &[ResourceExhausted], Wait::NeverRetry),
        Reason::OutcomeLost => ("OUTCOME_LOST", &[DataLoss], Wait::NeverRetry),
        Reason::RateLimited => ("RATE_LIMITED", &[ResourceExhausted], Wait::Yes),
        Reason::Overloaded => ("OVERLOADED", &[Unavailable], Wait::Yes),
        Reason::CircuitOpen => ("CIRCUIT_OPEN", &[Unavailable], Wait::Yes),
        Reason::StoreUnavailable => ("STORE_UNAVAILABLE", &[Unavailable], Wait::No),
        Reason::TransactionConflict => ("TRANSACTION_CONFLICT", &[Aborted], Wait::Yes),
        Reason::CommitUnknown => ("COMMIT_UNKNOWN", &[Unavailable], Wait::No),
        Reason::LeaseLost => ("LEASE_LOST", &[Unavailable], Wait::No),
        Reason::Timeout => ("TIMEOUT", &[DeadlineExceeded], Wait::No),
        Reason::HandlerFailed => ("HANDLER_FAILED", &[Internal], Wait::No),
        Reason::Waiting => ("WAITING", &[Aborted], Wait::Yes),
        Reason::Parked => ("PARKED", &[Unavailable], Wait::No),
        _ => panic!("{reason} is not in the contract"),
    };
    let Some(info) = status.get_details_error_info() else { panic!("{name} was expected: {status:?}") };
    assert_eq!((&*info.domain, &*info.reason), ("onceward", name), "{}", status.message());
    assert!(codes.contains(&status.code()), "{status:?}");
    assert!(!is_replay(status.metadata()), "our own refusals are never stored");

    let delay = status.get_details_retry_info().and_then(|info| info.retry_delay);
    let pushback = status.metadata().get(PUSHBACK).map(|value| value.to_str().unwrap());
    match wait {
        Wait::No => assert_eq!((delay, pushback), (None, None)),
        Wait::NeverRetry => assert_eq!((delay, pushback), (None, Some("-1"))),
        Wait::Yes => assert_eq!(delay, Some(Duration::from_millis(pushback.unwrap().parse().unwrap()))),
    }
    Refusal::from_status(status).unwrap()
}

/// Asserts that one of `answers` ran the handler and all others replay it, and gives that reply.
#[track_caller]
pub fn one_run<T: Debug + PartialEq>(answers: Vec<Result<Response<T>, Status>>) -> T {
    let responses = answers.into_iter().map(|answer| answer.expect("every duplicate should succeed"));
    let (replays, mut runs): (Vec<_>, Vec<_>) =
        responses.partition(|response| is_replay(response.metadata()));
    assert_eq!(runs.len(), 1, "the handler should run once");
    let reply = runs.remove(0).into_inner();
    assert!(replays.iter().all(|replay| *replay.get_ref() == reply), "every reply should be the same");
    reply
}
