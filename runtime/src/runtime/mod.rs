//! The runtime that users build and hold, which puts the other layers together.

mod build_error;
mod builder;
mod once;
mod once_error;
#[cfg(feature = "outbox")]
mod outbox;
#[cfg(feature = "recovery")]
pub(crate) mod recovery;

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::timeout;

pub use self::build_error::{BuildError, BuildErrorKind};
pub use self::builder::RuntimeBuilder;
pub use self::once::{Done, Once};
pub use self::once_error::OnceError;
use crate::base::NO_TENANTS;
use crate::grpc::server::{Server, Wrapped};
use crate::grpc::spec::Method;
use crate::sql::{Connection, DatabaseOf, NoDatabase, SqlStore};
use crate::store::{Record, RecordKey, StoreError};

/// Applies the protos' policies. One serves any number of services, and clones share everything.
///
/// `C` is the type of the database's connections, which transactional handlers and steps take.
///
/// Its background work goes on until [`shutdown`](Self::shutdown), or until it is dropped with all its clones and all the
/// servers that it has wrapped.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), onceward::BuildError> {
/// #[derive(Clone)]
/// struct User { organization: String }
///
/// let runtime = onceward::Runtime::builder()
///     .tenant(|call| call.extensions().get::<User>().map(|user| user.organization.clone()))
///     .build()
///     .await?;
/// // Serve `SomeServiceServer::new(runtime.wrap(handlers))`, and at the end:
/// let unfinished = runtime.shutdown(std::time::Duration::from_secs(10)).await;
/// # assert_eq!(unfinished, 0);
/// # Ok(()) }
/// ```
pub struct Runtime<C = NoDatabase> {
    server: Arc<Server>,
    pub(crate) database: DatabaseOf<C>,
}

impl Runtime {
    /// Starts a runtime with no database.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::new()
    }

    /// A runtime with one tenant and no database. Its records last as long as the process.
    ///
    /// It cannot serve a transactional handler or one with steps, which need a database: such a server does not compile.
    pub fn in_memory() -> Self {
        // The memory store drops expired records as it takes new ones.
        RuntimeBuilder::new().single_tenant().no_sweep().parts.assemble(None)
    }
}

impl<C> Runtime<C> {
    /// Makes `handlers` into what a generated `…Server::new` takes.
    pub fn wrap<T>(&self, handlers: T) -> Wrapped<T, C> {
        self.wrap_arc(Arc::new(handlers))
    }

    /// Like [`wrap`](Self::wrap), for a value that serves several services or is used elsewhere too.
    pub fn wrap_arc<T>(&self, handlers: Arc<T>) -> Wrapped<T, C> {
        Wrapped { handlers, server: self.server.clone(), database: self.database.clone() }
    }

    /// How many idempotent calls are running, waiting or outliving their callers.
    pub fn in_flight(&self) -> usize {
        self.server.dedup.in_flight.count()
    }

    /// Stops the sweep, recovery and the outbox's relay, refuses new idempotent calls, and waits up to `grace` for the
    /// calls and deliveries that have begun to end. Then it closes its spare connection. Returns how many have not ended.
    ///
    /// Call it once tonic's server has returned: tonic does not wait for a call whose caller has left.
    pub async fn shutdown(&self, grace: Duration) -> usize {
        #[cfg(feature = "recovery")]
        self.server.recovery.get().inspect(|recovery| recovery.stop());
        let calls = async {
            timeout(grace, self.server.dedup.drain()).await.map_or_else(|_| self.in_flight(), |()| 0)
        };
        #[cfg(feature = "outbox")]
        let calls = self.and_stop_relay(calls, grace);
        let left = calls.await;
        self.server.dedup.stores.database.iter().for_each(|database| database.close_spares());
        left
    }

    /// The record of a key, unless it has none or that has expired. A transactional call has none
    /// until it commits. In a single-tenant runtime, `tenant` is empty.
    ///
    /// # Errors
    ///
    /// If no store has the record, and one of them fails or takes more than 30 s. Or if a single-tenant runtime is given a tenant.
    pub async fn lookup(
        &self,
        tenant: &str,
        method: Method,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Record>, StoreError> {
        let key = self.record_key(tenant, method, key.as_ref())?;
        let Some(mode) = method.mode() else { return Ok(None) };
        self.server.dedup.stores.lookup(mode, key).await
    }

    /// Deletes the record of a key, and its steps, so that **the next call with it runs again**.
    /// Returns whether there was one.
    ///
    /// # Errors
    ///
    /// If the database or the store fails, or takes more than 30 s. The other forgets the key all the same.
    ///
    /// And, with nothing deleted, if a single-tenant runtime is given a `tenant` that is not empty, or if recovery has the
    /// call's request or has compensations to deliver. An operator's `force_forget` deletes such a call.
    pub async fn forget(
        &self,
        tenant: &str,
        method: Method,
        key: impl AsRef<[u8]>,
    ) -> Result<bool, StoreError> {
        let key = self.record_key(tenant, method, key.as_ref())?;
        let Some(mode) = method.mode() else { return Ok(false) };
        #[cfg(feature = "recovery")]
        if method.spec().dedup.as_ref().is_some_and(|dedup| dedup.options.recovery)
            && let Some(was_there) = self.forget_recovering(&key).await?
        {
            return Ok(was_there);
        }
        self.server.dedup.stores.forget(mode, key).await
    }

    /// Deletes expired records now, in batches, and returns how many.
    ///
    /// # Errors
    ///
    /// If the database or the store fails, or row-level security hides records from the sweep.
    pub async fn sweep(&self) -> Result<u64, StoreError> {
        self.server.dedup.stores.sweep().await
    }

    fn record_key(&self, tenant: &str, method: Method, key: &[u8]) -> Result<RecordKey, StoreError> {
        if self.server.hooks.tenant.is_none() && !tenant.is_empty() {
            return Err(StoreError::new(NO_TENANTS));
        }
        Ok(RecordKey::new(tenant, method.name(), key))
    }
}

impl<C: Connection> Runtime<C> {
    fn sql_store(&self) -> &Arc<SqlStore<C>> {
        self.database.0.as_ref().expect("a runtime whose type names a connection has a database")
    }
}

impl<C> Clone for Runtime<C> {
    fn clone(&self) -> Self {
        Self { server: self.server.clone(), database: self.database.clone() }
    }
}

impl<C> fmt::Debug for Runtime<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}
