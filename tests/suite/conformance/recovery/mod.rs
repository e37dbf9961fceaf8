//! Recovery, compensations and operators.
//!
//! On a probe with `.recovery()`, a call has three attempts. `STEPS` and `STEPS_BRIEF` are resumed after 100 ms.
//! `STEPS_STRICT` is resumed after an hour, so only callers and operators move it, and it records errors.
//! `STEPS_BRIEF` can be cancelled, and `STEPS_STRICT` also cancels itself after 30 days.

mod answers;
mod backlog;
mod citus;
mod compensating;
mod crashes;
mod listing;
mod on_call;
mod operations;
mod operators;
mod partial;
mod privacy;
mod resuming;
mod startup;
mod stranded;
mod waiting;

use onceward::admin::{AdminError, CallDetails, CallFilter, CallId, CallState};
use onceward::{Method, Refusal};

use crate::support::{prelude::*, subscriber::Subscriber};

async fn recovering(fx: &Fixture) -> Node {
    fx.probe().recovery().start().await
}

fn call(method: Method, script: impl Into<Vec<Action>>) -> Call {
    Call::to(method).key("key").doing(script)
}

fn id(call: &Call) -> CallId {
    let tenant = call.metadata.get("x-tenant").map_or("", |tenant| tenant.to_str().unwrap());
    CallId::new(tenant, call.method, &call.command.request_id)
}

/// A step that writes `name`, and whose compensation is that name on the topic `undo`.
fn undoable(name: &str) -> Action {
    step(name, [write(name), undo_with(publish("undo", name))])
}

fn fails_at_first() -> Action {
    on_attempt(1, [fail_with(Code::Unavailable)])
}

async fn show(node: &Node, call: &Call) -> CallDetails {
    node.admin().call(id(call)).await.unwrap()
}

async fn reaches(node: &Node, call: &Call, state: CallState) -> CallDetails {
    eventually(&format!("the call is {state}"), async || show(node, call).await.summary.state == state).await;
    show(node, call).await
}

async fn listed(node: &Node, state: CallState) -> Vec<CallId> {
    let page = node.admin().calls(&CallFilter::new().state(state)).await.unwrap();
    page.calls.iter().map(|call| call.id).collect()
}

/// Asserts that `answer` says that its call may yet be finished, and gives the reason.
#[track_caller]
fn not_final(answer: Answer) -> Reason {
    let status = answer.expect_err("the attempt should fail");
    let refusal = Refusal::from_status(&status).unwrap_or_else(|| panic!("it sounds final: {status:?}"));
    assert_eq!(refusal.effect(), Effect::Unknown, "{status:?}");
    refusal.reason()
}

/// Makes every call that recovery has look as if its last attempt ended long ago.
async fn make_due(fx: &Fixture) {
    fx.db()
        .execute("UPDATE onceward_records SET lease_until = 1 WHERE state IN ('failed', 'unfinished')")
        .await;
    fx.db().execute("UPDATE onceward_recovery SET due_at = 1").await;
}

/// A number of calls or records, which the variable `name` can raise for a full-size run.
fn size(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |size| size.parse().expect("a number"))
}
