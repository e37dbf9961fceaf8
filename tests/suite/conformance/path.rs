//! The order of what a call passes: tenant, rate limit, authorize, dedup, breaker, handler. And the
//! bound on calls in flight.

use std::sync::{Arc, Mutex};

use onceward::breaker::CircuitBreaker;
use onceward::limit::RateLimit;

use crate::support::prelude::*;

in_every_mode!(
    authorize_sees_the_call_and_guards_replays_too,
    a_hook_that_panics_fails_only_its_call,
    the_tenant_comes_before_the_limit_and_the_limit_before_authorize,
    calls_over_the_bound_are_refused_at_once,
    shutdown_reports_the_calls_that_outlast_its_grace,
    shutdown_drains_calls_whose_callers_have_left,
);
everywhere!(an_open_breaker_serves_replays_and_leaves_new_keys_free);
run_on!([sqlite] a_call_must_pass_every_added_hook_in_order);

const HOUR: Duration = Duration::from_secs(3600);

async fn authorize_sees_the_call_and_guards_replays_too(fx: Fixture) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let hook = async move |call: &onceward::Call| {
        let amount = call.message::<Command>().unwrap().amount;
        let over_tcp = call.extensions().get::<tonic::transport::server::TcpConnectInfo>().is_some();
        log.lock().unwrap().push((call.method(), call.tenant().map(str::to_owned), amount, over_tcp));
        call.metadata().get("x-role").map(drop).ok_or_else(|| Status::permission_denied("who?"))
    };
    let node = fx.probe().tune(|builder| builder.authorize(hook)).start().await;
    let stranger = fx.strict_call().amount(5);
    let teller = stranger.clone().header("x-role", "teller");

    node.send(&stranger).await.failed(Code::PermissionDenied);
    let first = node.send(&teller).await.executed();
    node.send(&stranger).await.failed(Code::PermissionDenied);
    assert_eq!(node.send(&teller).await.replayed(), first);
    assert_eq!(*seen.lock().unwrap(), vec![(teller.method, Some(TENANT.to_owned()), 5, true); 4]);
}

fn needs(call: &onceward::Call, header: &str) -> Result<(), Status> {
    assert!(call.message::<Command>().is_some());
    call.metadata().get(header).map(drop).ok_or_else(|| Status::permission_denied(header))
}

async fn a_call_must_pass_every_added_hook_in_order(fx: Fixture) {
    let probe = fx.probe().tune(|builder| {
        builder.authorize(async |call| needs(call, "a")).authorize(async |call| needs(call, "b"))
    });
    let (node, call) = (probe.start().await, fx.call());
    node.send(&call.clone().header("a", "").header("b", "")).await.executed();
    for (call, missing) in
        [(call.clone(), "a"), (call.clone().header("b", ""), "a"), (call.header("a", ""), "b")]
    {
        assert_eq!(node.send(&call).await.failed(Code::PermissionDenied).message(), missing);
    }
}

async fn a_hook_that_panics_fails_only_its_call(fx: Fixture) {
    let hook = async |call: &onceward::Call| {
        assert!(!call.metadata().contains_key("x-panic"));
        Ok(())
    };
    let node = fx.probe().tune(move |builder| builder.authorize(hook)).start().await;
    node.send(&fx.call().header("x-panic", "1")).await.refused(Reason::HandlerFailed);
    node.send(&fx.call()).await.executed();
}

async fn the_tenant_comes_before_the_limit_and_the_limit_before_authorize(fx: Fixture) {
    let (method, limit) = (fx.call().method, RateLimit::new(1, HOUR).per_tenant(true));
    let probe = fx.probe().tune(move |builder| {
        builder.rate_limit(method, limit).authorize(async |_| Err(Status::permission_denied("no")))
    });
    let node = probe.start().await;
    node.send(&fx.call().tenant("")).await.refused(Reason::TenantRequired);
    node.send(&fx.call()).await.failed(Code::PermissionDenied);
    assert_eq!(node.send(&fx.call()).await.refused(Reason::RateLimited).effect(), Effect::None);
}

async fn an_open_breaker_serves_replays_and_leaves_new_keys_free(fx: Fixture) {
    let (method, breaker) = (fx.call().method, CircuitBreaker::new().consecutive_failures(1).open_for(HOUR));
    let node = fx.probe().tune(move |builder| builder.circuit_breaker(method, breaker)).start().await;
    let first = node.send(&fx.call()).await.executed();
    node.send(&fx.call().key("trip").doing([fail(Status::unavailable(""))])).await.failed(Code::Unavailable);

    assert_eq!(node.send(&fx.call()).await.replayed(), first);
    assert_eq!(node.send(&fx.call().key("new")).await.refused(Reason::CircuitOpen).effect(), Effect::None);
    fx.start().await.send(&fx.call().key("new").amount(1)).await.executed();
}

async fn calls_over_the_bound_are_refused_at_once(fx: Fixture) {
    let node = fx.probe().tune(|builder| builder.max_in_flight(2)).start().await;
    let call = fx.waiting_call().doing([gate("g")]);
    let running = node.send(&call);
    fx.points.reached("g").await;
    drop(running);
    let waiting = node.send(&call);
    in_flight(&node, 2).await;
    for excess in [call.clone(), fx.call().key("other"), fx.call().key("")] {
        assert_eq!(node.send(&excess).await.refused(Reason::Overloaded).effect(), Effect::None);
    }

    fx.points.open("g");
    waiting.await.replayed();
    in_flight(&node, 0).await;
    node.send(&fx.call().key("other")).await.executed();
}

async fn shutdown_drains_calls_whose_callers_have_left(fx: Fixture) {
    let node = fx.start().await;
    let call = fx.call().doing([gate("g"), fx.effect()]);
    let pending = node.send(&call);
    fx.points.reached("g").await;
    drop(pending);

    let (left, ()) = tokio::join!(biased; node.runtime().shutdown(MAX_WAIT), async {
        node.send(&fx.call().key("late")).await.refused(Reason::Overloaded);
        fx.points.open("g");
    });
    assert_eq!((left, fx.effects().await), (0, 1));
    fx.start().await.send(&call).await.replayed();
}

async fn shutdown_reports_the_calls_that_outlast_its_grace(fx: Fixture) {
    let node = fx.start().await;
    let _pending = node.send(&fx.call().doing([gate("g")]));
    fx.points.reached("g").await;
    assert_eq!(soon("the grace ends", node.runtime().shutdown(Duration::from_millis(50))).await, 1);
}
