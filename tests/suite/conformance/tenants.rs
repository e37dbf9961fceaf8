//! Saying whose keys are whose. A tenant is never ignored, for one customer could then get another's result.

use onceward::{BuildErrorKind, Outgoing, Runtime, RuntimeBuilder, Tenant};
use onceward_test_protos::probe::{local_calls, local_client::LocalClient};

use crate::support::prelude::*;

const HOOK: OnceOptions = OnceOptions { scope: "hook", ttl: None, timeout: None, isolation: None };

#[tokio::test]
async fn naming_tenants_twice_fails_the_build() {
    let hook = |builder: RuntimeBuilder| builder.tenant(|_| Some("acme"));
    for builder in [
        hook(hook(Runtime::builder())),
        hook(Runtime::builder()).single_tenant(),
        hook(Runtime::builder().single_tenant()),
    ] {
        let error = builder.build().await.unwrap_err();
        assert_eq!(error.kind(), BuildErrorKind::InvalidSetting);
        assert!(error.to_string().contains("twice"), "{error}");
    }
}

#[tokio::test]
async fn a_runtime_with_tenants_needs_no_hook() {
    let fx = Fixture::sqlite().await;
    let runtime = sqlite_runtime(&fx, RuntimeBuilder::multi_tenant).await;
    for tenant in ["acme", "other"] {
        let done = runtime.once("hook", "key").tenant(tenant).run(async |_| Ok(tenant.to_owned())).await;
        assert_eq!(done.unwrap().into_inner(), tenant);
    }
    let nobodys = runtime.once("hook", "key").run(async |_| Ok(())).await;
    assert_eq!(nobodys.unwrap_err().reason(), Some(Reason::TenantRequired));
}

#[tokio::test]
async fn a_single_tenant_runtime_refuses_a_tenant_for_once() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().single_tenant().start().await;
    let error = node.once(&fx.call().doing([fx.effect()]), HOOK).await.unwrap_err();
    assert_eq!((error.reason(), error.effect()), (Some(Reason::HandlerFailed), Effect::None));
    assert!(error.to_string().contains(".multi_tenant()"), "{error}");
    assert_eq!(fx.effects().await, 0);
    node.once(&fx.call().tenant(""), HOOK).await.expect("the empty name is no tenant");
}

#[tokio::test]
async fn a_single_tenant_runtime_refuses_a_tenant_for_a_call_from_its_own_process() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().single_tenant().start().await;
    let mut request = fx.call().doing([fx.effect()]).request();
    request.extensions_mut().insert(Tenant::new("acme"));
    let refusal = LocalClient::new(node.routes()).transact(request).await.refused(Reason::HandlerFailed);
    assert_eq!((refusal.effect(), fx.effects().await), (Effect::None, 0));
}

#[tokio::test]
async fn a_single_tenant_runtime_refuses_a_tenant_for_what_it_sends() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().single_tenant().outbox().start().await;
    for call in [Outgoing::message("news", ""), local_calls::transact(unkeyed([]))] {
        let error = node.enqueue([call.tenant("acme")]).await.unwrap_err();
        assert!(error.to_string().contains(".multi_tenant()"), "{error}");
    }
    assert_eq!(fx.db().count("onceward_outbox").await, 0);
}

#[tokio::test]
async fn a_single_tenant_runtime_neither_shows_nor_forgets_a_key_for_a_tenant() {
    let fx = Fixture::sqlite().await;
    let node = fx.probe().single_tenant().start().await;
    node.send(&fx.call()).await.executed();
    node.runtime().lookup("acme", TRANSACT, b"key").await.unwrap_err();
    node.runtime().forget("acme", TRANSACT, b"key").await.unwrap_err();
    assert!(node.runtime().lookup("", TRANSACT, b"key").await.unwrap().is_some());
}
