//! The user's tenant, caller and authorize hooks.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use tonic::Status;

use super::Call;
use crate::base::refusal::strip_downstream_refusal;
use crate::base::{Effect, Failure, NO_TENANTS, Reason, Refusal};
#[cfg(feature = "citus")]
use crate::db::citus::TenantType;
use crate::exec::SafeDrop;
use crate::format::is_name;

/// Takes the call and gives it back, so that its future borrows nothing.
pub(crate) type Authorize = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Call, Status>> + Send + Sync>;

pub(crate) type NameHook = Box<dyn Fn(&Call) -> Option<Arc<str>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    /// `None` for a single tenant.
    pub tenant: Option<NameHook>,
    /// `None` if callers share their keys.
    pub caller: Option<NameHook>,
    pub authorize: Option<Authorize>,
    /// Whether every transaction tells the database its tenant.
    pub sets_tenant: bool,
    #[cfg(feature = "citus")]
    pub tenant_type: TenantType,
    /// These two carry what a resumed handler needs of its caller. The builder demands both or neither.
    #[cfg(feature = "recovery")]
    pub save_context: Option<SaveContext>,
    #[cfg(feature = "recovery")]
    pub restore_context: Option<RestoreContext>,
}

#[cfg(feature = "recovery")]
type SaveContext = Box<dyn Fn(&Call) -> bytes::Bytes + Send + Sync>;

#[cfg(feature = "recovery")]
pub(crate) type RestoreContext =
    Arc<dyn Fn(&[u8], &mut tonic::Request<()>) -> Result<(), crate::base::BoxError> + Send + Sync>;

impl Hooks {
    /// The tenant that the program has `given`, or else the one that the hook finds in `call`.
    pub(super) fn name_tenant(
        &self,
        given: Option<Arc<str>>,
        call: Option<&Call>,
    ) -> Result<Option<Arc<str>>, Refusal> {
        match &self.tenant {
            #[cfg(feature = "citus")]
            Some(hook) if self.tenant_type != TenantType::Text => {
                Ok(given.or_else(|| hook(call?)).filter(|name| self.tenant_type.admits(name)))
            }
            // What cannot be stored as text names no tenant. It is never cut down to another's name.
            Some(hook) => Ok(given.or_else(|| hook(call?)).filter(|name| is_name(name))),
            None if given.is_none_or(|name| name.is_empty()) => Ok(None),
            None => {
                tracing::error!("{NO_TENANTS}");
                Err(Refusal::new(Reason::HandlerFailed, NO_TENANTS).with_effect(Effect::None))
            }
        }
    }

    /// Who makes a keyed call, unless callers share their keys.
    pub(crate) fn name_caller(&self, call: &Call) -> Result<Option<Arc<str>>, Refusal> {
        let Some(hook) = &self.caller else { return Ok(None) };
        #[cfg(feature = "outbox")]
        if call.extensions.get::<crate::outbox::Delivery>().is_some() {
            // All local jobs have this caller. No hook can name it, since an empty name is nobody's.
            return Ok(Some("".into()));
        }
        hook(call).filter(|name| !name.is_empty()).map(Some).ok_or_else(caller_required)
    }

    pub(crate) fn require_tenant(&self, tenant: Option<&str>) -> Result<(), Refusal> {
        if self.tenant.is_some() && tenant.is_none() {
            #[cfg(feature = "citus")]
            if self.tenant_type != TenantType::Text {
                let why = format!(
                    "the call does not name a tenant, as a {} in its standard form",
                    self.tenant_type.name()
                );
                return Err(Refusal::new(Reason::TenantRequired, why));
            }
            let why = "the call does not name a tenant, in 1 to 255 bytes with no NUL";
            return Err(Refusal::new(Reason::TenantRequired, why));
        }
        Ok(())
    }
}

pub(super) fn caller_required() -> Refusal {
    Refusal::new(Reason::CallerRequired, "the call has an idempotency key, and names no caller")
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
