//! What every call goes through before its method's own work: tenant, rate limit, authorize.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::Status;

use super::call::Call;
use crate::{
    base::{Reason, Refusal, header, refusal::strip_downstream_refusal},
    exec::{Deadline, SafeDrop, timed_out, until},
    grpc::plan::Plan,
};

/// Takes the call and gives it back, so that its future borrows nothing.
pub(crate) type Authorize = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Call, Status>> + Send + Sync>;

pub(crate) type NameTenant = Box<dyn Fn(&Call) -> Option<Arc<str>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    /// `None` for a single tenant.
    pub(crate) tenant: Option<NameTenant>,
    pub(crate) authorize: Option<Authorize>,
}

impl Hooks {
    /// Names the tenant and applies the rate limit.
    pub(crate) async fn admit(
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
            call.tenant =
                name_tenant(call).filter(|name| (1..=255).contains(&name.len()) && !name.contains('\0'));
        }
        if let Some(bucket) = &plan.bucket {
            if bucket.per_tenant() {
                self.require_tenant(call)?;
            }
            if bucket.may_wait() {
                let admit = Box::pin(bucket.admit(call.tenant(), started, deadline.earliest()));
                until(deadline.earliest(), admit).await.ok_or_else(timed_out)??;
            } else {
                bucket.admit_now(call.tenant(), started)?;
            }
        }
        Ok(deadline)
    }

    /// Whether time can pass between a call's arrival and its handler. If not, the clock need not be read.
    pub(crate) fn may_wait(&self, plan: &Plan) -> bool {
        self.authorize.is_some() || plan.bucket.as_ref().is_some_and(|bucket| bucket.may_wait())
    }

    pub(crate) fn require_tenant(&self, call: &Call) -> Result<(), Refusal> {
        if self.tenant.is_some() && call.tenant.is_none() {
            return Err(Refusal::new(Reason::TenantRequired, "the call does not name a tenant"));
        }
        Ok(())
    }
}

/// The inner error is the hook's own.
pub(crate) async fn authorize<T: Send + Sync + 'static>(
    hook: &Authorize,
    mut call: Call,
    message: T,
    deadline: &Deadline,
) -> Result<Result<(Call, T), Status>, Refusal> {
    call.message = Some(Box::new(message));
    let verdict = until(deadline.earliest(), SafeDrop::from(hook(call))).await.ok_or_else(timed_out)?;
    Ok(verdict.map_err(strip_downstream_refusal).map(|mut call| {
        let message = call.message.take().and_then(|message| message.downcast().ok());
        (call, *message.expect("the hook could only read the message"))
    }))
}
