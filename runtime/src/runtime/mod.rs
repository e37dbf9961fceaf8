//! The runtime that users build and hold, which puts the other layers together.

mod build_error;
mod builder;
#[cfg(feature = "citus")]
mod citus;
#[cfg(feature = "encryption")]
mod encryption;
#[cfg(feature = "longrunning")]
mod operations;
#[cfg(feature = "outbox")]
mod outbox;
#[cfg(feature = "recovery")]
pub(crate) mod recovery;
#[cfg(feature = "resilience")]
mod resilience;
#[cfg(feature = "schedule")]
mod schedule;
#[cfg(feature = "recovery")]
mod signals;

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use tokio::time::timeout;

pub use self::build_error::{BuildError, BuildErrorKind};
pub use self::builder::RuntimeBuilder;

use crate::base::NO_TENANTS;
use crate::db::{Connection, NoDatabase};
use crate::grpc::server::Wrapped;
use crate::once::Once;
use crate::pipeline::{Pipeline, spec::Method};
use crate::store::{MemoryStore, Record, RecordKey, StoreError};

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
/// struct User { id: String, organization: String }
///
/// let runtime = onceward::Runtime::builder()
///     .tenant(|call| call.extensions().get::<User>().map(|user| user.organization.clone()))
///     .caller(|call| call.extensions().get::<User>().map(|user| user.id.clone()))
///     .build()
///     .await?;
/// // Serve `SomeServiceServer::new(runtime.wrap(handlers))`, and at the end:
/// let unfinished = runtime.shutdown(std::time::Duration::from_secs(10)).await;
/// # assert_eq!(unfinished, 0);
/// # Ok(()) }
/// ```
pub struct Runtime<C = NoDatabase> {
    pub(crate) pipeline: Arc<Pipeline>,
    connection: PhantomData<fn() -> C>,
}

impl Runtime {
    /// Starts a runtime with no database.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::new()
    }

    /// A runtime for tests, with one tenant and no database. Its callers share their keys, and its records last as long as the process.
    ///
    /// It cannot serve a transactional handler or one with steps, which need a database: such a server does not compile.
    pub fn in_memory() -> Self {
        // The memory store drops expired records as it takes new ones.
        let builder = RuntimeBuilder::new().store(MemoryStore::default());
        Self::new(Pipeline::start(builder.single_tenant().no_sweep().config))
    }
}

impl<C> Runtime<C> {
    fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, connection: PhantomData }
    }

    /// Makes `handlers` into what a generated `…Server::new` takes.
    pub fn wrap<T>(&self, handlers: T) -> Wrapped<T, C> {
        self.wrap_arc(Arc::new(handlers))
    }

    /// Like [`wrap`](Self::wrap), for a value that serves several services or is used elsewhere too.
    pub fn wrap_arc<T>(&self, handlers: Arc<T>) -> Wrapped<T, C> {
        Wrapped { handlers, pipeline: self.pipeline.clone(), connection: PhantomData }
    }

    /// How many idempotent calls are running, waiting or outliving their callers.
    pub fn in_flight(&self) -> usize {
        self.pipeline.in_flight.count()
    }

    /// Stops the sweep, recovery and the outbox's relay, refuses new idempotent calls, and waits up to `grace` for the
    /// calls and deliveries that have begun to end. Then it closes its spare connection. Returns how many have not ended.
    ///
    /// Call it once tonic's server has returned: tonic does not wait for a call whose caller has left.
    pub async fn shutdown(&self, grace: Duration) -> usize {
        drop(self.pipeline.tasks.stop());
        let calls = async {
            timeout(grace, self.pipeline.in_flight.drain()).await.map_or_else(|_| self.in_flight(), |()| 0)
        };
        #[cfg(feature = "outbox")]
        let calls = self.and_stop_relay(calls, grace);
        let left = calls.await;
        #[cfg(feature = "_sql")]
        self.pipeline.stores.database.iter().for_each(|records| records.database.close_spares());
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
        self.pipeline.stores.lookup(mode, key).await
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
        self.pipeline.stores.forget(mode, key).await
    }

    /// Deletes expired records now, in batches, and returns how many. Where recovery runs, it deletes expired events too.
    ///
    /// It deletes a thousand to a transaction, with pauses that leave four fifths of the time to calls. A sweep may take an hour, and the next goes on
    /// with what is left. Replicas can sweep at once. Before it deletes an unfinished call it logs a warning with its method, tenant and key: what
    /// that call did was never completed or undone.
    ///
    /// # Errors
    ///
    /// If the database or the store fails, or row-level security hides records from the sweep.
    pub async fn sweep(&self) -> Result<u64, StoreError> {
        #[cfg(feature = "recovery")]
        if let Some(recovery) = self.pipeline.recovery.get() {
            crate::reserve::recovery::sql::events::sweep(&recovery.records.database).await?;
        }
        self.pipeline.stores.sweep().await
    }

    fn record_key(&self, tenant: &str, method: Method, key: &[u8]) -> Result<RecordKey, StoreError> {
        if self.pipeline.hooks.tenant.is_none() && !tenant.is_empty() {
            return Err(StoreError::new(NO_TENANTS));
        }
        Ok(RecordKey::new(tenant, method.name(), key))
    }
}

impl<C: Connection> Runtime<C> {
    /// Runs a closure in a transaction that commits once for `key`, and gives its result to every retry.
    ///
    /// `scope` keeps the keys of one kind of work apart from those of others, and from those of any rpc.
    ///
    /// ```
    /// # async fn credit<C>(_: &mut C, _: &[u8]) -> onceward::Result<i64> { Ok(7) }
    /// # async fn consume<C: onceward::Connection>(runtime: onceward::Runtime<C>, message_id: &str, body: &[u8])
    /// # -> Result<(), onceward::OnceError> {
    /// let done = runtime.once("payments.credit", message_id).payload(body).run(async |tx| credit(tx, body).await).await?;
    /// let balance: i64 = done.into_inner();
    /// # Ok(()) }
    /// ```
    pub fn once(&self, scope: &'static str, key: impl AsRef<[u8]>) -> Once<'_, C> {
        Once::new(&self.pipeline, scope, key.as_ref())
    }

    /// What an operator can see and do in this runtime's database. It needs neither the outbox's tables nor recovery's.
    #[cfg(feature = "admin")]
    pub fn admin(&self) -> crate::admin::Admin {
        #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
        let mut admin = crate::admin::Admin::new(self.records().clone());
        #[cfg(feature = "redis")]
        admin.redis.clone_from(&self.pipeline.stores.redis);
        admin
    }

    #[cfg(feature = "outbox")]
    fn records(&self) -> &Arc<crate::dedup::Records> {
        self.pipeline
            .stores
            .database
            .as_ref()
            .expect("a runtime whose type names a connection has a database")
    }
}

impl<C> Clone for Runtime<C> {
    fn clone(&self) -> Self {
        Self::new(self.pipeline.clone())
    }
}

impl<C> fmt::Debug for Runtime<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}
