//! The tenant, trace context and record of the call that code is running in, which what it sends inherits.

use std::sync::Arc;

pub(crate) use super::trace::Trace;

tokio::task_local! {
    static CURRENT: Origin;
}

#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub tenant: Option<Arc<str>>,
    pub trace: Option<Trace>,
    /// Present in the handler of a keyed call.
    pub record_id: Option<[u8; 32]>,
}

impl Origin {
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The current trace context, with another tenant.
    pub fn of_tenant(tenant: Arc<str>) -> Self {
        Self { tenant: Some(tenant), ..Self::current() }
    }

    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    #[cfg(any(feature = "_blocking", feature = "schedule"))]
    pub fn sync_scope<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}
