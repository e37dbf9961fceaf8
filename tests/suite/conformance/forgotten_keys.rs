//! No attempt begins once a remote system may have forgotten a key that an earlier one sent it, until an operator allows that.

use onceward::admin::{AdminError, CallFilter, CallId, CallState};

use crate::support::prelude::*;

with_steps!(a_late_retry_is_parked_until_an_operator_allows_it);
run_on!([sqlite_reserve] only_a_call_that_may_send_a_key_again_has_a_deadline, an_attempt_that_died_may_have_sent_a_key);

fn call(key: &str, script: impl Into<Vec<Action>>) -> Call {
    Call::to(STEPS_STRICT).key(key).doing(script)
}

fn fails() -> Action {
    fail_with(Code::Unavailable)
}

/// As if a TTL had passed, for the calls that have a deadline.
async fn pass_a_ttl(fx: &Fixture) {
    fx.db().execute("UPDATE onceward_records SET retry_until = 1 WHERE retry_until IS NOT NULL").await;
}

async fn a_late_retry_is_parked_until_an_operator_allows_it(fx: Fixture) {
    let node = fx.start().await;
    let (admin, id) = (node.admin(), CallId::new(TENANT, STEPS_STRICT, "key"));
    node.send(&call("key", [call_remote("pay", [fails()])])).await.failed(Code::Unavailable);
    // A day, less a margin of a tenth.
    assert_eq!(
        fx.db().number("SELECT retry_until - created_at AS v FROM onceward_records").await / 60_000,
        1296
    );
    pass_a_ttl(&fx).await;

    let retry = call("key", [call_remote("pay", [])]);
    for _ in 0..2 {
        assert_eq!(node.send(&retry).await.refused(Reason::Parked).effect(), Effect::Unknown);
    }
    assert_eq!(admin.calls(&CallFilter::new().state(CallState::Parked)).await.unwrap().calls[0].id, id);
    assert!(matches!(admin.resume(id).await, Err(AdminError::PastTtl)));
    assert_eq!(fx.points.runs(), 1);

    admin.resume_past_ttl(id).await.unwrap();
    node.send(&retry).await.executed();
}

async fn only_a_call_that_may_send_a_key_again_has_a_deadline(fx: Fixture) {
    let (held, paid, unanswered) =
        (|| step("hold", []), || call_remote("pay", []), || call_remote("pay", [fails()]));
    let cases = [
        ("a step", false, vec![vec![held(), fails()]]),
        ("answered", false, vec![vec![remote("pay"), paid(), fails()]]),
        ("answered later", false, vec![vec![unanswered()], vec![paid(), fails()]]),
        ("unanswered", true, vec![vec![unanswered()], vec![fails()]]),
        ("key_for", true, vec![vec![held(), remote("pay"), fails()], vec![fails()]]),
    ];
    for (label, probe) in [("plain", fx.probe()), ("recovery", fx.probe().recovery())] {
        let node = probe.start().await;
        for (name, has_deadline, attempts) in cases.clone() {
            let key = format!("{label}: {name}");
            for script in attempts {
                assert_eq!(node.send(&call(&key, script)).await.unwrap_err().message(), "on purpose");
            }
            pass_a_ttl(&fx).await;
            let answer = node.send(&call(&key, [])).await;
            assert_eq!(answer.is_err(), has_deadline, "{key}");
            has_deadline.then(|| answer.refused(Reason::Parked));
        }
    }
}

async fn an_attempt_that_died_may_have_sent_a_key(fx: Fixture) {
    let child = fx.probe().spawn().await;
    child.send(&call("key", [step("hold", []), abort()])).await.unwrap_err();
    fx.db().execute("UPDATE onceward_records SET lease_until = 1").await;
    let node = fx.start().await;
    node.send(&call("key", [fails()])).await.failed(Code::Unavailable);
    pass_a_ttl(&fx).await;
    node.send(&call("key", [])).await.refused(Reason::Parked);
}
