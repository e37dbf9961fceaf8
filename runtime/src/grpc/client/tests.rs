//! The client's decisions, against scripted attempts on a paused clock.

use std::{future, io, time::Duration};

use tokio::time::Instant;
use tonic::{Code, ConnectError, Request, Response, Status, TimeoutExpired};

use super::{CallError, Client, call_idempotent, call_stream, with_key};
use crate::base::header;
use crate::base::refusal::REPLAYED;
use crate::base::{Effect, Reason, Refusal};
use crate::dedup::Mode;
use crate::pipeline::spec::{DedupSpec, Method, MethodSpec, ServiceSpec, method};
use crate::policy::{CircuitBreaker, Retry};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const EXACT: Retry = Retry::new().jitter(0.0);
const KEYS: DedupSpec = DedupSpec::new(Mode::Transactional, 0).key_field(&[1]);
static SERVICE: ServiceSpec = ServiceSpec::of(
    &[
        MethodSpec::unary("t.S.Keyed").dedup(KEYS).retry(EXACT),
        MethodSpec::unary("t.S.Plain").retry(EXACT),
        MethodSpec::unary("t.S.Read").safe_to_retry().timeout(ms(1000)).retry(EXACT.attempt_timeout(ms(300))),
        MethodSpec::unary("t.S.Once").safe_to_retry().no_retry(),
        MethodSpec::unary("t.S.Reserve").dedup(DedupSpec::new(Mode::Reserve, 0).key_field(&[1])).retry(EXACT),
    ],
    &[&[]],
    &[],
);
const KEYED: Method = method(&SERVICE, 0);
const PLAIN: Method = method(&SERVICE, 1);
const READ: Method = method(&SERVICE, 2);
const ONCE: Method = method(&SERVICE, 3);
const RESERVE: Method = method(&SERVICE, 4);

fn refused(reason: Reason) -> Status {
    Refusal::new(reason, "").with_wait(ms(10)).into()
}

fn unreachable() -> Status {
    Status::from_error(ConnectError("refused".into()).into())
}

fn broken() -> Status {
    Status::from_error(io::Error::from(io::ErrorKind::ConnectionReset).into())
}

/// Calls with a message whose first field is `key`. The attempts fail with `errors`, then succeed.
async fn attempt(
    client: &Client,
    method: Method,
    key: &str,
    errors: impl IntoIterator<Item = Status>,
) -> (Result<(), CallError>, Vec<Request<String>>) {
    let (mut errors, mut sent) = (errors.into_iter(), Vec::new());
    let scripted = |request| {
        sent.push(request);
        future::ready(errors.next().map_or(Ok(Response::new(())), Err))
    };
    (call_idempotent(client, method, Request::new(key.to_owned()), scripted).await.map(drop), sent)
}

fn header_keys(sent: &[Request<String>]) -> Vec<Option<&[u8]>> {
    sent.iter().map(|request| request.metadata().get(header::KEY).map(AsRef::as_ref)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_is_sent_again_only_if_that_is_safe_and_may_help() {
    let mut replayed = Status::unavailable("");
    replayed.metadata_mut().insert(REPLAYED, "true".parse().unwrap());
    for (error, if_repeatable, otherwise) in [
        (unreachable(), true, true),
        (refused(Reason::RateLimited), true, true),
        (refused(Reason::InFlight), true, true),
        (Refusal::new(Reason::StoreUnavailable, "").into(), true, true),
        (Refusal::new(Reason::StoreUnavailable, "").with_effect(Effect::Unknown).into(), true, false),
        (Refusal::new(Reason::CommitUnknown, "").into(), true, false),
        (broken(), true, false),
        (Status::unavailable("the handler's own"), true, false),
        (told_to_calm_down(), true, false),
        (Status::from_error(TimeoutExpired(()).into()), true, false),
        (Status::unknown("the handler's own"), false, false),
        (Status::cancelled("the handler's own"), false, false),
        (Refusal::new(Reason::KeyReused, "").into(), false, false),
        (Refusal::new(Reason::ResponseNotStored, "").into(), false, false),
        (replayed, false, false),
    ] {
        for (method, key, expected) in [
            (KEYED, "k", if_repeatable),
            (READ, "", if_repeatable),
            (KEYED, "", otherwise),
            (PLAIN, "k", otherwise),
            (ONCE, "", false),
        ] {
            let (_, sent) = attempt(&Client::default(), method, key, [error.clone()]).await;
            assert_eq!(sent.len(), 1 + usize::from(expected), "{method} with key {key:?} after {error:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn did_not_run_needs_every_attempt_to_say_so() {
    for (first, effect) in [
        (unreachable(), Effect::None),
        (refused(Reason::InFlight), Effect::Earlier),
        (broken(), Effect::Unknown),
    ] {
        let errors = [first, refused(Reason::RateLimited), Refusal::new(Reason::KeyReused, "").into()];
        let error = attempt(&Client::default(), KEYED, "k", errors).await.0.unwrap_err();
        assert_eq!((error.effect(), error.attempts(), error.reason()), (effect, 3, Some(Reason::KeyReused)));
        assert_eq!(error.did_not_run(), effect == Effect::None);
        assert_eq!(Refusal::from_status(&error.into()).unwrap().effect(), effect, "passed on as a status");
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_is_the_requests_then_the_scopes_then_minted() {
    let (plain, minting) = (Client::default(), Client::builder().mint_keys(true).build().unwrap());
    let sent = async |client, method, key| attempt(client, method, key, [unreachable()]).await.1;

    assert_eq!(header_keys(&sent(&plain, KEYED, "").await), [None, None]);
    assert_eq!(header_keys(&with_key("s", sent(&minting, KEYED, "own")).await), [None, None]);
    assert_eq!(header_keys(&with_key("s", sent(&minting, PLAIN, "")).await), [None, None]);
    assert_eq!(header_keys(&with_key("a b", sent(&minting, KEYED, "")).await), [Some(&b"a b"[..]); 2]);

    let (first, second) = (sent(&minting, KEYED, "").await, with_key("", sent(&minting, KEYED, "")).await);
    let (first, second) = (header_keys(&first), header_keys(&second));
    assert!(first[0].is_some() && first[0] == first[1] && second[0].is_some() && second[0] != first[0]);

    for key in ["line\n", " padded", "é"] {
        let (result, sent) = with_key(key, attempt(&plain, KEYED, "", [])).await;
        assert_eq!((result.unwrap_err().reason(), sent.len()), (Some(Reason::KeyInvalid), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_spans_the_attempts() {
    for (own, timeouts, took) in
        [(None, &[300, 300, 100][..], 1000), (Some(450), &[300, 50], 450), (Some(0), &[], 0)]
    {
        let (mut request, mut given, start) = (Request::new(()), Vec::new(), Instant::now());
        if let Some(millis) = own {
            request.set_timeout(ms(millis));
        }
        let hang = |request: Request<()>| {
            given.push(header::timeout(request.metadata()).unwrap().as_millis());
            future::pending::<Result<Response<()>, _>>()
        };
        let error = super::call(&Client::default(), READ, request, hang).await.unwrap_err();
        assert_eq!((&*given, start.elapsed()), (timeouts, ms(took)));
        assert_eq!((error.code(), error.reason()), (Code::DeadlineExceeded, Some(Reason::Timeout)));
        assert_eq!(error.did_not_run(), timeouts.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_is_not_sat_out() {
    let (start, later) = (Instant::now(), Refusal::new(Reason::RateLimited, "slow down").with_wait(ms(1000)));
    let error = attempt(&Client::default(), READ, "", [later.into()]).await.0.unwrap_err();
    assert_eq!((error.retry_after(), start.elapsed()), (Some(ms(1000)), Duration::ZERO));
    assert_eq!(error.to_string(), "RATE_LIMITED: slow down (did not run, 1 attempt)");
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_ends_the_retries_and_keeps_their_outcome() {
    let client =
        Client::builder().circuit_breaker(CircuitBreaker::new().consecutive_failures(2)).build().unwrap();
    let error = attempt(&client, KEYED, "k", [broken(), broken()]).await.0.unwrap_err();
    assert_eq!((error.attempts(), error.effect()), (2, Effect::Unknown));
    let error = attempt(&client, KEYED, "k", []).await.0.unwrap_err();
    assert_eq!((error.attempts(), error.reason(), error.did_not_run()), (0, Some(Reason::CircuitOpen), true));
    assert!(attempt(&client, PLAIN, "", []).await.0.is_ok(), "each method has its own");
}

#[tokio::test(start_paused = true)]
async fn settings_merge_field_by_field() {
    let builder = Client::builder().default_retry(Retry::new().max_attempts(3).jitter(1.0));
    let client = builder.retry(READ, Retry::new().max_attempts(2)).retry(ONCE, EXACT).build().unwrap();
    for (method, attempts, waited) in [(PLAIN, 3, 300), (READ, 2, 100), (ONCE, 3, 300)] {
        let start = Instant::now();
        let (_, sent) = attempt(&client, method, "", std::iter::repeat_with(unreachable)).await;
        assert_eq!((sent.len(), start.elapsed()), (attempts, ms(waited)), "{method}");
    }
    let error = Client::builder().retry(READ, Retry::new().max_backoff(ms(50))).build().unwrap_err();
    assert_eq!(
        error.to_string(),
        "t.S.Read: `retry.initial_backoff` must be at most `max_backoff`, which is 50ms"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_not_cut_short_by_the_attempt_timeout() {
    let slow = async |_| {
        tokio::time::sleep(ms(900)).await;
        Ok(Response::new(()))
    };
    assert!(call_stream(&Client::default(), READ, Request::new(()), slow).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_key_in_flight_is_waited_for_a_lease_and_a_timeout_unless_the_caller_says_otherwise() {
    let in_flight = || Status::from(Refusal::new(Reason::InFlight, "").with_wait(ms(1000)));
    let counting = Client::builder().retry(RESERVE, Retry::new().max_attempts(5)).build().unwrap();
    for (client, deadline, attempts) in
        [(Client::default(), None, 60), (Client::default(), Some(9500), 10), (counting, None, 5)]
    {
        let mut request = Request::new("k".to_owned());
        if let Some(millis) = deadline {
            request.set_timeout(ms(millis));
        }
        let refuse = |_| future::ready(Err::<Response<()>, _>(in_flight()));
        let error = call_idempotent(&client, RESERVE, request, refuse).await.unwrap_err();
        assert_eq!((error.reason(), error.attempts()), (Some(Reason::InFlight), attempts));
    }
}

/// Under `IN_FLIGHT_WAIT` the server does the waiting, and its own timeout ends that.
#[tokio::test(start_paused = true)]
async fn after_a_broken_connection_a_wait_on_the_server_is_tried_again() {
    let mut timeouts = Vec::new();
    let send = |request: Request<String>| {
        timeouts.push(header::timeout(request.metadata()).unwrap().as_millis());
        let attempt = timeouts.len();
        async move {
            match attempt {
                1 => Err(broken()),
                2 => future::pending().await,
                _ => Ok(Response::new(())),
            }
        }
    };
    call_idempotent(&Client::default(), RESERVE, Request::new("k".to_owned()), send).await.unwrap();
    assert_eq!(timeouts, [30_000, 30_000, 29_700]);
}

/// As tonic reports HTTP/2's `ENHANCE_YOUR_CALM`.
fn told_to_calm_down() -> Status {
    let mut status = Status::resource_exhausted("h2 protocol error");
    status.set_source(std::sync::Arc::new(io::Error::other("too_many_resets")));
    status
}
