//! The serving side, which applies the policies in this order:
//!
//! tenant → rate limit → authorize → dedup → circuit breaker → handler
//!
//! Generated code enters at [`plain`] or [`idempotent`]. [`hooks`] does the first three for both. Dedup is
//! given the breaker as a gate, so that replays skip it.

mod call;
mod decoding;
mod hooks;
pub(crate) mod idempotent;
mod observe;
mod outbox;
pub(crate) mod plain;
#[cfg(feature = "recovery")]
pub(crate) mod recovering;
mod stream;

use std::{fmt, sync::Arc};

pub use self::call::{Call, RequestExt, Tenant};
use self::decoding::Decoding;
pub(crate) use self::{call::Context, hooks::Hooks};
use super::plan::{Plans, Settings};
use crate::crash_points;
use crate::dedup::Deduplicator;
use crate::sql::{DatabaseOf, NoDatabase};

/// What all of a runtime's services share.
pub(crate) struct Server {
    pub dedup: Arc<Deduplicator>,
    pub hooks: Hooks,
    pub plans: Plans,
    decoding: Decoding,
    /// Whether every transaction tells the database its tenant.
    sets_tenant: bool,
    /// These start when a service first asks for them.
    #[cfg(feature = "outbox")]
    pub relay: tokio::sync::OnceCell<Arc<crate::outbox::RelayHandle>>,
    #[cfg(feature = "recovery")]
    pub recovery: tokio::sync::OnceCell<Arc<crate::recovery::Recovery>>,
}

impl Server {
    pub fn new(dedup: Deduplicator, hooks: Hooks, settings: Settings, sets_tenant: bool) -> Self {
        let dedup = Arc::new(dedup);
        crash_points::hand_over(&dedup);
        Self {
            dedup,
            hooks,
            plans: Plans::new(settings),
            decoding: Decoding::default(),
            sets_tenant,
            #[cfg(feature = "outbox")]
            relay: tokio::sync::OnceCell::new(),
            #[cfg(feature = "recovery")]
            recovery: tokio::sync::OnceCell::new(),
        }
    }
}

/// Recovery's tasks hold one another, so nothing else would end them. The sweep and the relay have guards of their own.
#[cfg(feature = "recovery")]
impl Drop for Server {
    fn drop(&mut self) {
        self.recovery.get().inspect(|recovery| recovery.stop());
    }
}

/// Handlers inside their runtime, from [`Runtime::wrap`](crate::Runtime::wrap). Only this can be served.
pub struct Wrapped<T, C = NoDatabase> {
    pub(crate) handlers: Arc<T>,
    pub(crate) server: Arc<Server>,
    pub(crate) database: DatabaseOf<C>,
}

impl<T, C> Clone for Wrapped<T, C> {
    fn clone(&self) -> Self {
        Self { handlers: self.handlers.clone(), server: self.server.clone(), database: self.database.clone() }
    }
}

impl<T: fmt::Debug, C> fmt::Debug for Wrapped<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wrapped").field("handlers", &self.handlers).finish_non_exhaustive()
    }
}
