//! The runtime, and a service wrapped in it.

pub(crate) mod builder;

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    dedup::{
        key_locks::KeyLocks,
        stores::{Stores, Sweeper},
    },
    exec::{InFlightLimit, Usage},
    grpc::{
        plan::{Plans, Settings},
        server::{admission::Hooks, decoding::Decoding},
        spec::Method,
    },
    runtime::builder::RuntimeBuilder,
    sql::{DatabaseOf, NoDatabase},
    store::{Record, RecordKey, StoreError},
};

pub(crate) const DEFAULT_MAX_IN_FLIGHT: Usage = Usage { calls: 10_000, bytes: 256 << 20 };
pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Applies the protos' policies. One serves any number of services, and clones share everything.
///
/// `C` is the type of the database's connections, which transactional handlers and steps take.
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
    pub(crate) shared: Arc<Shared>,
    pub(crate) database: DatabaseOf<C>,
}

pub(crate) struct Shared {
    pub(crate) plans: Plans,
    pub(crate) hooks: Hooks,
    /// Whether every transaction tells the database its tenant.
    pub(crate) sets_tenant: bool,
    /// How long the record of an unfinished call is kept.
    pub(crate) retention: Duration,
    pub(crate) load: Arc<InFlightLimit>,
    pub(crate) decoding: Decoding,
    pub(crate) turns: Arc<KeyLocks>,
    pub(crate) stores: Stores,
    pub(crate) sweeper: Option<Sweeper>,
}

impl Runtime {
    /// Starts a runtime with no database.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::new()
    }

    /// A runtime with one tenant and no database. Its records last as long as the process.
    pub fn in_memory() -> Self {
        let shared = Shared {
            plans: Plans::new(Settings::default()),
            hooks: Hooks::default(),
            sets_tenant: false,
            retention: DEFAULT_RETENTION,
            load: InFlightLimit::new(DEFAULT_MAX_IN_FLIGHT),
            decoding: Decoding::default(),
            turns: Arc::default(),
            stores: Stores::default(),
            // The memory store drops expired records as it takes new ones.
            sweeper: None,
        };
        Self { shared: Arc::new(shared), database: DatabaseOf(None) }
    }
}

impl<C> Runtime<C> {
    /// Makes `handlers` into what a generated `…Server::new` takes.
    pub fn wrap<T>(&self, handlers: T) -> Wrapped<T, C> {
        self.wrap_arc(Arc::new(handlers))
    }

    /// Like [`wrap`](Self::wrap), for a value that serves several services or is used elsewhere too.
    pub fn wrap_arc<T>(&self, handlers: Arc<T>) -> Wrapped<T, C> {
        Wrapped { handlers, runtime: self.clone() }
    }

    /// How many idempotent calls are running, waiting or outliving their callers.
    pub fn in_flight(&self) -> usize {
        self.shared.load.count()
    }

    /// Stops the sweep, refuses new idempotent calls, and waits up to `grace` for the others to end.
    /// Returns how many have not.
    ///
    /// Call it once tonic's server has returned: tonic does not wait for a call whose caller has left.
    pub async fn shutdown(&self, grace: Duration) -> usize {
        self.shared.sweeper.iter().for_each(Sweeper::stop);
        tokio::time::timeout(grace, self.shared.load.drain()).await.map_or_else(|_| self.in_flight(), |()| 0)
    }

    /// The record of a key, unless it has none or that has expired. A transactional call has none
    /// until it commits. A single-tenant runtime ignores `tenant`.
    ///
    /// # Errors
    ///
    /// If no store has the record, and one of them fails or takes more than 30 s.
    pub async fn lookup(
        &self,
        tenant: &str,
        method: Method,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Record>, StoreError> {
        self.shared.stores.lookup(method, self.record_key(tenant, method, key.as_ref())).await
    }

    /// Deletes the record of a key, and its steps, so that **the next call with it runs again**.
    /// Returns whether there was one.
    ///
    /// # Errors
    ///
    /// If the database or the store fails, or takes more than 30 s. The other forgets the key all the same.
    pub async fn forget(
        &self,
        tenant: &str,
        method: Method,
        key: impl AsRef<[u8]>,
    ) -> Result<bool, StoreError> {
        self.shared.stores.forget(method, self.record_key(tenant, method, key.as_ref())).await
    }

    /// Deletes expired records now, in batches, and returns how many.
    ///
    /// # Errors
    ///
    /// If the database or the store fails, or row-level security hides records from the sweep.
    pub async fn sweep(&self) -> Result<u64, StoreError> {
        self.shared.stores.sweep().await
    }

    fn record_key(&self, tenant: &str, method: Method, key: &[u8]) -> RecordKey {
        RecordKey::new(if self.shared.hooks.tenant.is_some() { tenant } else { "" }, method.name(), key)
    }
}

impl<C> Clone for Runtime<C> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), database: self.database.clone() }
    }
}

impl<C> fmt::Debug for Runtime<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}

/// Handlers inside their runtime, from [`Runtime::wrap`]. Only this can be served.
pub struct Wrapped<T, C = NoDatabase> {
    pub(crate) handlers: Arc<T>,
    pub(crate) runtime: Runtime<C>,
}

impl<T, C> Clone for Wrapped<T, C> {
    fn clone(&self) -> Self {
        self.runtime.wrap_arc(self.handlers.clone())
    }
}

impl<T: fmt::Debug, C> fmt::Debug for Wrapped<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wrapped").field("handlers", &self.handlers).field("runtime", &self.runtime).finish()
    }
}
