//! A call as an operator sees it.

use std::{fmt, str::FromStr, time::Duration};

use bytes::Bytes;
use prost::{DecodeError, Message};
use tonic::{Code, Status};

use super::sql::details::{Shown, WaitRow};
use super::sql::{InstalledTables, calls::Listed};
use super::{CallId, Cursor, ParseError};
use crate::base::DbResult;
use crate::format::cipher::{ENCRYPTED, layout::code_of_outcome};
use crate::format::{Outcome, Storable, Time, storable};
use crate::outbox::QueuedCall;

macro_rules! states {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// How far a call has come.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum CallState {
            $($(#[$doc])* $variant,)*
        }

        impl CallState {
            /// Every state.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in lower case, which `parse` reads in any case.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

states! {
    /// An attempt holds its key. A transactional call is not seen until it commits.
    Running = "running",
    /// It has an outcome, which retries get.
    Completed = "completed",
    /// No attempt holds it, and it may have done part of its work. Recovery or a retry will run it again, unless it has an
    /// outcome: a client fault that came after a step, which nothing has undone.
    Unfinished = "unfinished",
    /// Without `recovery`: its last attempt failed before any step or `key_for`. A retry will run it again.
    Failed = "failed",
    /// It had its effect and left no outcome, so retries get `OUTCOME_LOST`.
    Spent = "spent",
    /// It sleeps, or waits for an event, and recovery will run it again when that is over.
    Waiting = "waiting",
    /// Recovery should have resumed or parked it over a minute ago: no replica serves its method and version, or they are behind.
    Overdue = "overdue",
    /// It waits for an operator to resume or compensate it.
    Parked = "parked",
    /// It has ended with an error, and has compensations that are yet to be delivered.
    Compensating = "compensating",
    /// It has ended with an error, and every compensation was delivered or discarded, or it was undone by hand.
    Compensated = "compensated",
}

impl fmt::Display for CallState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for CallState {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        Self::ALL
            .iter()
            .copied()
            .find(|state| state.as_str().eq_ignore_ascii_case(name))
            .ok_or(ParseError("no call has such a state"))
    }
}

/// Part of a list of calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The calls on this page.
    pub calls: Vec<CallSummary>,
    /// What to give [`CallFilter::after`](super::CallFilter::after), if there may be more.
    pub next: Option<Cursor>,
}

/// What a list shows of a call. Callers chose some of its text, so escape that for wherever it is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallSummary {
    /// What names it to an [`Admin`](super::Admin).
    pub id: CallId,
    /// How far it has come.
    pub state: CallState,
    /// The method's full name, or `once:` and a scope.
    pub method: String,
    /// `None` in a single-tenant runtime.
    pub tenant: Option<String>,
    /// Its idempotency key, as [`escape_ascii`](slice::escape_ascii) prints it.
    pub key: String,
    /// The time since its first attempt.
    pub age: Duration,
    /// How many attempts have begun. They are shown only under `recovery`, and until the call has a reply.
    pub attempts: Option<u32>,
    /// The `version` of the handler that began it. Only a replica that has this version runs it.
    pub version: u32,
    /// Why its last attempt failed, in at most 1,000 characters. It first names any compensation that was discarded.
    pub last_error: Option<String>,
    /// The gRPC code or the refusal's reason in that error, such as `UNAVAILABLE` or `TIMEOUT`. It is `UNKNOWN` if there is neither.
    pub error_code: Option<String>,
    /// Up to 32 of its labels, as names and values. A value is cut at 255 bytes.
    pub labels: Vec<(String, String)>,
}

impl CallSummary {
    pub(super) async fn of_all(tables: &InstalledTables, calls: &[Listed]) -> DbResult<Vec<Self>> {
        let labels = tables.labels(&calls.iter().map(|call| call.id).collect::<Vec<_>>()).await?;
        let summary = |call: &Listed| {
            let own = labels
                .iter()
                .filter(|label| label.record_id == call.id && label.labelled_at >= call.created_at);
            Self::of(call, tables.names_and_values(own))
        };
        Ok(calls.iter().map(summary).collect())
    }

    fn of(call: &Listed, labels: Vec<(String, String)>) -> Self {
        let non_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let state = call.call_state.parse().unwrap_or(CallState::Spent);
        Self {
            id: CallId::of_record(call.id),
            state,
            method: call.method.clone(),
            tenant: non_empty(&call.tenant),
            key: call.idempotency_key.clone(),
            age: call.read_at.since(call.created_at),
            attempts: (call.recovery_id.is_some() || state == CallState::Compensated)
                .then_some(call.attempts),
            version: call.handler_version,
            last_error: non_empty(&call.last_error),
            error_code: non_empty(&call.error_code),
            labels,
        }
    }
}

/// All that is stored of a call. Its parts are read one after another, so a running call may be between two states.
#[derive(Clone)]
#[non_exhaustive]
pub struct CallDetails {
    /// What a list shows.
    pub summary: CallSummary,
    /// The names of the steps that have committed, in that order.
    pub steps: Vec<String>,
    /// The names of the `remote`s that have no result. The other system may have acted on each.
    pub unresolved: Vec<String>,
    /// How it ended, if it has.
    pub outcome: Option<CallOutcome>,
    /// The encoded request, while recovery keeps it.
    pub request: Option<Bytes>,
    /// Whether that is left out because it cannot be decrypted: the keyring lacks its key, or it is damaged.
    pub is_request_unreadable: bool,
    /// The W3C trace context that is kept with that request.
    pub traceparent: Option<String>,
    /// What its steps wrote to the outbox and is still there: the compensations, newest first, and then the rest.
    pub outbox: Vec<QueuedCall>,
    /// How long until its key is forgotten. `None` while recovery keeps it.
    pub expires_in: Option<Duration>,
    /// How long until recovery resumes it, if it is to.
    pub resumes_in: Option<Duration>,
    /// How long it can still be resumed without an override. Zero if it is past its TTL, and `None` if it has no such limit.
    pub resumable_for: Option<Duration>,
    /// The wait that it has reached, until a handler has gone past that.
    pub wait: Option<CallWait>,
    /// Whether it may still be cancelled.
    pub is_cancellable: bool,
    /// How long until it is to be cancelled, by its method's `cancel_after`. Zero if that has passed, or someone has asked for it.
    pub cancels_in: Option<Duration>,
}

/// What a call waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallWait {
    /// The name of the sleep, or of the event.
    pub name: String,
    /// The event's key. A sleep has none.
    pub event_key: Option<String>,
    /// How long until the sleep ends, or the wait times out.
    pub ends_in: Duration,
}

/// How a call ended.
#[derive(Clone)]
#[non_exhaustive]
pub enum CallOutcome {
    /// With this encoded reply, or this stored result of `once`.
    Reply(Bytes),
    /// With this error.
    Error(Status),
    /// With a reply that was too large to store, or has been erased.
    NotStored,
    /// The outcome is encrypted with a key that the keyring lacks, if there is a keyring. It has this code, which is `Ok` for a reply.
    Encrypted(Code),
    /// The outcome is corrupt, or in a newer format.
    Unreadable,
}

impl CallDetails {
    pub(super) fn of(summary: CallSummary, call: &Listed, shown: Shown) -> Self {
        use CallState::{Failed, Overdue, Parked, Running, Unfinished};

        let until = |time: Time| time.since(call.read_at);
        let is_in = |states: &[CallState]| call.recovery_id.is_some() && states.contains(&summary.state);
        let is_open = [Running, Failed, Unfinished, Overdue, Parked].contains(&summary.state)
            && shown.outcome.is_none();
        let names = |progress: &'static [&str]| {
            shown
                .steps
                .iter()
                .filter(move |step| progress.contains(&&*step.progress))
                .map(|step| step.name.clone())
        };
        let WaitRow { event, event_key, ends_in, cancel, cancels_in } = shown.wait;
        let wait = ends_in.map(|ends_in| CallWait {
            name: event.or_else(|| names(&["waiting"]).next_back()).unwrap_or_default(),
            event_key,
            ends_in,
        });
        let is_cancellable = shown.outcome.is_none() && ["allowed", "requested"].contains(&&*cancel);

        Self {
            steps: names(&["done", "timed_out"]).collect(),
            unresolved: names(&["unresolved"]).collect(),
            wait,
            is_cancellable,
            cancels_in: if cancel == "requested" { Some(Duration::ZERO) } else { cancels_in }
                .filter(|_| is_cancellable),
            outcome: shown.outcome.map(|outcome| match Outcome::decode(&outcome) {
                Some(Outcome::Reply(reply)) => CallOutcome::Reply(reply.body),
                Some(Outcome::Error(status)) => CallOutcome::Error(status),
                Some(Outcome::NotStored) => CallOutcome::NotStored,
                None => match code_of_outcome(&outcome) {
                    Some(code) if outcome[0] == ENCRYPTED => CallOutcome::Encrypted(code),
                    _ => CallOutcome::Unreadable,
                },
            }),
            is_request_unreadable: matches!(shown.request, Some(Err(_))),
            request: shown.request.and_then(Result::ok),
            traceparent: Some(shown.traceparent).filter(|text| !text.is_empty()),
            outbox: shown.linked.into_iter().map(QueuedCall).collect(),
            expires_in: call.recovery_id.is_none().then_some(until(call.keep_until)),
            resumes_in: call.due_at.map(until).filter(|_| is_in(&[Unfinished, Overdue])),
            resumable_for: call.retry_until.map(until).filter(|_| is_open && !call.is_orphan),
            summary,
        }
    }

    /// An rpc's reply, if it is stored. It is an error if that is not a `T`.
    pub fn decode_reply<T: Message + Default>(&self) -> Option<Result<T, DecodeError>> {
        self.reply().cloned().map(T::decode)
    }

    /// The request, if it is stored. It is an error if that is not a `T`.
    pub fn decode_request<T: Message + Default>(&self) -> Option<Result<T, DecodeError>> {
        self.request.clone().map(T::decode)
    }

    /// The result of a run of [`once`](crate::Runtime::once), if it is stored and is a `T`.
    pub fn decode_result<T: Storable>(&self) -> Option<T> {
        storable::decode(self.reply()?).ok()
    }

    fn reply(&self) -> Option<&Bytes> {
        if let Some(CallOutcome::Reply(reply)) = &self.outcome { Some(reply) } else { None }
    }
}

/// These two leave requests and replies out, so that printing a call puts none in a log.
impl fmt::Debug for CallDetails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallDetails")
            .field("summary", &self.summary)
            .field("steps", &self.steps)
            .field("unresolved", &self.unresolved)
            .field("wait", &self.wait)
            .field("outcome", &self.outcome)
            .field("outbox", &self.outbox)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for CallOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reply(reply) => write!(f, "Reply({} bytes)", reply.len()),
            Self::Error(status) => f.debug_tuple("Error").field(&status.code()).finish(),
            Self::NotStored => f.write_str("NotStored"),
            Self::Encrypted(code) => f.debug_tuple("Encrypted").field(code).finish(),
            Self::Unreadable => f.write_str("Unreadable"),
        }
    }
}
