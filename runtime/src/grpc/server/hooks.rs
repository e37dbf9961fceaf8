//! The user's tenant and authorize hooks, and the rate limit that every call meets between them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::Status;

use super::{Call, Tenant};
use crate::base::refusal::strip_downstream_refusal;
use crate::base::{Effect, Failure, NO_TENANTS, Reason, Refusal, timed_out};
use crate::exec::{Deadline, SafeDrop};
use crate::grpc::header;
use crate::grpc::plan::Plan;
use crate::store::is_name;

/// Takes the call and gives it back, so that its future borrows nothing.
pub(crate) type Authorize = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Call, Status>> + Send + Sync>;

pub(crate) type NameTenant = Box<dyn Fn(&Call) -> Option<Arc<str>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    /// `None` for a single tenant.
    pub tenant: Option<NameTenant>,
    pub authorize: Option<Authorize>,
    #[cfg(feature = "recovery")]
    pub context: super::recovering::ContextHooks,
}

impl Hooks {
    /// Names the tenant and applies the rate limit.
    pub(super) async fn admit(
        &self,
        plan: &Plan,
        call: &mut Call,
        started: Instant,
    ) -> Result<Deadline, Refusal> {
        let deadline = Deadline::new(started, plan.timeout, header::timeout(&call.metadata));
        if deadline.caller.is_some_and(|caller| caller <= started) {
            return Err(timed_out());
        }
        if let Some(name_tenant) = &self.tenant {
            // What cannot be stored as text names no tenant. It is never cut down to another's name.
            let given = call.extensions.get::<Tenant>().map(|tenant| tenant.0.clone());
            call.tenant = given.or_else(|| name_tenant(call)).filter(|name| is_name(name));
        } else if call.extensions.get::<Tenant>().is_some_and(|tenant| !tenant.0.is_empty()) {
            tracing::error!("{NO_TENANTS}");
            return Err(Refusal::new(Reason::HandlerFailed, NO_TENANTS).with_effect(Effect::None));
        }
        if let Some(bucket) = &plan.bucket {
            if bucket.per_tenant() {
                self.require_tenant(call)?;
            }
            if bucket.may_wait() {
                deadline.limit(Box::pin(bucket.admit(call.tenant(), started, deadline.earliest()))).await?;
            } else {
                bucket.admit_now(call.tenant(), started)?;
            }
        }
        Ok(deadline)
    }

    /// Whether time can pass between a call's arrival and its handler. If not, the clock need not be read.
    pub(super) fn may_wait(&self, plan: &Plan) -> bool {
        self.authorize.is_some() || plan.bucket.as_ref().is_some_and(|bucket| bucket.may_wait())
    }

    pub(super) fn require_tenant(&self, call: &Call) -> Result<(), Refusal> {
        if self.tenant.is_some() && call.tenant.is_none() {
            return Err(Refusal::new(Reason::TenantRequired, "the call does not name a tenant"));
        }
        Ok(())
    }
}

/// Shows the call and its request to the hook, and gives both back if it allows them.
pub(super) async fn authorize<T: Send + Sync + 'static>(
    hook: &Authorize,
    mut call: Call,
    message: T,
) -> Result<(Call, T), Failure> {
    call.message = Some(Box::new(message));
    let allowed = SafeDrop::from(hook(call)).await;
    let mut call = allowed.map_err(|status| Failure::Status(strip_downstream_refusal(status)))?;
    let message = call.message.take().and_then(|message| message.downcast().ok());
    Ok((call, *message.expect("the hook could only read the message")))
}
