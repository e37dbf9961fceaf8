//! Following a script inside `once`, whatever the connection type.

use std::time::Duration;

use onceward::{Connection, Done, Isolation, OnceError, Runtime};

use super::interpreter::Interpreter;
use crate::{Call, Reply, Sql};

/// What [`Node::once`](super::Node::once) sets beside the key, the tenant and the payload.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct OnceOptions {
    pub scope: &'static str,
    pub ttl: Option<Duration>,
    pub timeout: Option<Duration>,
    pub isolation: Option<Isolation>,
}

#[onceward::async_trait]
pub(super) trait AnyOnce: Send + Sync {
    async fn once(
        &self,
        interpreter: &Interpreter,
        call: &Call,
        options: OnceOptions,
    ) -> Result<Done<Reply>, OnceError>;
}

#[onceward::async_trait]
impl<C: Connection + Sql> AnyOnce for Runtime<C> {
    async fn once(
        &self,
        interpreter: &Interpreter,
        call: &Call,
        options: OnceOptions,
    ) -> Result<Done<Reply>, OnceError> {
        let mut once =
            self.once(options.scope, &call.command.request_id).payload(call.command.amount.to_be_bytes());
        if let Some(tenant) = call.metadata.get("x-tenant") {
            once = once.tenant(tenant.to_str().expect("a tenant is ASCII"));
        }
        if let Some(caller) = call.metadata.get("x-caller") {
            once = once.caller(caller.to_str().expect("a caller is ASCII"));
        }
        if let Some(ttl) = options.ttl {
            once = once.ttl(ttl);
        }
        if let Some(timeout) = options.timeout {
            once = once.timeout(timeout);
        }
        if let Some(level) = options.isolation {
            once = once.isolation(level);
        }
        once.run(async |tx| Ok(interpreter.run(call.request(), Some(tx), None).await?.into_inner())).await
    }
}
