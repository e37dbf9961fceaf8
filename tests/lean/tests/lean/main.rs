//! What the suite cannot test: onceward with no feature but `postgres` and `deadpool`.
//!
//! The suite's build has SQLite, with which every unfinished future is dropped on a blocking thread. This one drops them in
//! place. So each test here stops a call halfway, in one of the ways that there are.

mod server;

use std::{future::poll_fn, task::Poll, time::Duration};

use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
use futures_util::future::join_all;
use onceward::{Reason, Refusal, ResponseExt};
use tonic::{Response, Status};

use self::server::{PANIC, Receipt, Server, Work};

/// Makes two `#[test]`s of each test, one for each of tokio's schedulers.
macro_rules! on_both_schedulers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn one_thread() {
                Box::pin(super::$test()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn many_threads() {
                Box::pin(super::$test()).await;
            }
        }
    )+};
}

on_both_schedulers!(
    duplicates_have_one_effect,
    a_timeout_stops_the_statement_and_frees_the_key,
    a_caller_that_leaves_stops_an_unkeyed_call,
    a_keyed_call_outlives_its_caller,
    a_step_that_is_stopped_runs_again_and_the_one_before_does_not,
    a_panic_rolls_back,
    once_can_be_dropped_at_any_await,
);

const WRITE: &str = "INSERT INTO effects DEFAULT VALUES";

/// A statement that waits for as long as the connection from [`hold`] is open.
const WAIT: &str = "SELECT pg_advisory_xact_lock(1)";

/// A timeout that tests wait out, and one that they never reach.
const BRIEF: Duration = Duration::from_secs(2);
const LONG: Duration = Duration::from_secs(50);

fn work(key: &str, statements: &[&str]) -> Work {
    Work { request_id: key.to_owned(), statements: statements.iter().map(ToString::to_string).collect() }
}

async fn hold(server: &Server) -> AsyncPgConnection {
    let mut holder = server.connect().await;
    holder.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    holder
}

fn reason(answer: Result<Response<Receipt>, Status>) -> Option<Reason> {
    Refusal::from_status(&answer.unwrap_err()).map(|refusal| refusal.reason())
}

/// Sends `work`, and hangs up once its handler is waiting for a lock.
async fn leave_in_mid_statement(server: &Server, work: Work) {
    let mut client = server.client();
    tokio::select! {
        answer = client.transact(work) => panic!("it should wait: {answer:?}"),
        () = server.until_blocked(1) => {}
    }
}

async fn duplicates_have_one_effect() {
    let server = Server::start(LONG).await;
    let answers =
        join_all((0..20).map(async |_| server.client().transact(work("key", &[WRITE])).await.unwrap())).await;
    assert_eq!(answers.iter().filter(|answer| !answer.is_replay()).count(), 1);
    assert!(answers.iter().all(|answer| answer.get_ref() == answers[0].get_ref()));
    assert_eq!(server.count("effects").await, 1);
}

async fn a_timeout_stops_the_statement_and_frees_the_key() {
    let server = Server::start(BRIEF).await;
    let _holder = hold(&server).await;
    assert_eq!(reason(server.client().transact(work("key", &[WRITE, WAIT])).await), Some(Reason::Timeout));
    server.until_blocked(0).await;
    assert!(!server.client().transact(work("key", &[WRITE])).await.unwrap().is_replay());
    assert_eq!(server.count("effects").await, 1);
}

async fn a_caller_that_leaves_stops_an_unkeyed_call() {
    let server = Server::start(LONG).await;
    let _holder = hold(&server).await;
    leave_in_mid_statement(&server, work("", &[WRITE, WAIT])).await;
    server.until_blocked(0).await;
    server.client().transact(work("", &[])).await.unwrap();
    assert_eq!(server.count("effects").await, 0);
}

async fn a_keyed_call_outlives_its_caller() {
    let server = Server::start(LONG).await;
    let holder = hold(&server).await;
    leave_in_mid_statement(&server, work("key", &[WRITE, WAIT])).await;
    drop(holder);
    assert!(server.client().transact(work("key", &[WRITE])).await.unwrap().is_replay());
    assert_eq!((server.runtime.shutdown(LONG).await, server.count("effects").await), (0, 1));
}

async fn a_step_that_is_stopped_runs_again_and_the_one_before_does_not() {
    let server = Server::start(BRIEF).await;
    let holder = hold(&server).await;
    let steps = work("key", &[WRITE, &format!("{WRITE}; {WAIT}")]);
    assert_eq!(reason(server.client().steps(steps.clone()).await), Some(Reason::Timeout));
    server.until_blocked(0).await;
    assert_eq!(server.count("effects").await, 1);

    drop(holder);
    // The reservation is released just after its caller is answered.
    while let answer @ Err(_) = server.client().steps(steps.clone()).await {
        assert_eq!(reason(answer), Some(Reason::InFlight));
    }
    assert_eq!(server.count("effects").await, 2);
}

async fn a_panic_rolls_back() {
    let server = Server::start(LONG).await;
    assert_eq!(
        reason(server.client().transact(work("key", &[WRITE, PANIC])).await),
        Some(Reason::HandlerFailed)
    );
    assert!(!server.client().transact(work("key", &[WRITE])).await.unwrap().is_replay());
    assert_eq!(server.count("effects").await, 1);
}

async fn once_can_be_dropped_at_any_await() {
    let server = Server::start(LONG).await;
    for last_poll in 1..=20 {
        let once = || {
            server
                .runtime
                .once("test", last_poll.to_string())
                .run(async |tx| Ok(tx.batch_execute(WRITE).await?))
        };
        let (mut dropped, mut polls) = (Box::pin(once()), 0);
        poll_fn(|cx| {
            polls += 1;
            if dropped.as_mut().poll(cx).is_ready() || polls == last_poll {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        drop(dropped);
        once().await.unwrap();
        assert_eq!(server.count("effects").await, last_poll);
    }
}
