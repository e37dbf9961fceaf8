//! The runtime's builder.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use tonic::Status;

use super::{BuildError, Runtime};
use crate::base::{InvalidSetting, SendFnOnce, opaque_debug, send_fn};
use crate::db::{Connection, DatabaseOptions, NoDatabase, Permission, Pool, PostgresConnection};
use crate::pipeline::plan::MethodSettings;
use crate::pipeline::spec::Method;
use crate::pipeline::{Call, Config, Pipeline};
use crate::store::{MemoryStore, Store};

/// Builds a [`Runtime`]. It must be told about tenants, once, through [`tenant`](Self::tenant),
/// [`multi_tenant`](Self::multi_tenant) or [`single_tenant`](Self::single_tenant), and about callers, through
/// [`caller`](Self::caller) or [`callers_share_keys`](Self::callers_share_keys). All else has a default.
///
/// A setting for one method wins over the proto. A `default_` one yields to it.
#[must_use]
pub struct RuntimeBuilder<C: 'static = NoDatabase> {
    #[cfg(feature = "_sql")]
    pool: Option<Arc<dyn crate::db::PoolAdapter>>,
    pub(super) database: DatabaseOptions,
    pub(super) config: Config,
    /// How often it has been told about tenants, and about callers.
    tenancies: usize,
    callers: usize,
    connection: PhantomData<fn() -> C>,
}

impl RuntimeBuilder {
    pub(super) fn new() -> Self {
        Self {
            #[cfg(feature = "_sql")]
            pool: None,
            database: DatabaseOptions::default(),
            config: Config::default(),
            tenancies: 0,
            callers: 0,
            connection: PhantomData,
        }
    }

    /// Keeps records in the application's database, and takes handlers' transactions from its pool.
    ///
    /// When the pool is busy, reserve methods open one more connection beside it, to renew leases.
    ///
    /// # Connections that fail
    ///
    /// The runtime mends the pool within a few seconds of a fault passing, and logs what it found. It returns each connection clean, or closes it.
    ///
    /// | What happens | What onceward does |
    /// |---|---|
    /// | A connection is cut, or has turned read-only after a failover | The call is refused. That connection is closed, and so are the pool's idle ones, at most once a second |
    /// | One of onceward's statements fails for any other cause but a conflict or the call's values | The call is refused, and that connection is closed |
    /// | A handler fails with such an error, or with `INTERNAL` or `UNKNOWN` | Its connection is closed, up to ten a second. SQLite's are kept |
    /// | A handler's prepared statement is stale, as after `ALTER COLUMN .. TYPE` on PostgreSQL | The call gets `STORE_UNAVAILABLE`. That connection is closed, and so are the idle ones |
    /// | A handler on PostgreSQL hides a failed statement in any other status | Its connection is closed, up to one a second |
    /// | A ping has no answer in 2 s, on deadpool or sqlx | That connection and the idle ones are closed, and the call goes on with a new one |
    /// | BEGIN has no answer in 5 s, as can happen in a pool that does not ping | The same, but the call is refused. Behind PgBouncer, where BEGIN can queue, only the call's deadline applies |
    /// | A connection goes silent later in a call | It is closed when the call's time is up |
    /// | Connecting is slow, on deadpool or sqlx | It goes on even if its caller leaves. One connect at a time may take 10 s; the others start over after 2 s. deadpool's own `create` timeout replaces the 10 s |
    /// | A COMMIT waits for a synchronous standby | Its connection keeps its place in the pool until the wait ends |
    ///
    /// # Timeouts on PostgreSQL
    ///
    /// A frozen or cut-off process cannot keep its locks. Each transaction sets `statement_timeout` and `idle_in_transaction_session_timeout`
    /// just above the time that its call has left, unless yours are shorter. It sets `tcp_user_timeout` too, for when the server is blocked
    /// writing to that process. That needs a server on Linux, and has no effect on a Unix socket.
    ///
    /// At a timeout the connection is closed, which PostgreSQL 14 or later on Linux notices within 250 ms. On other servers the statement runs
    /// until its `statement_timeout`, unless the driver can stop it:
    ///
    /// - diesel-async sends a cancel request, except under `sslmode=require` or with its statement cache off;
    /// - synchronous diesel calls `pg_terminate_backend` on the spare connection, whose role must be allowed to signal the one that logged in.
    pub fn database<P: Pool>(self, pool: P) -> RuntimeBuilder<P::Connection> {
        RuntimeBuilder {
            #[cfg(feature = "_sql")]
            pool: Some(pool.into_adapter()),
            database: self.database,
            config: self.config,
            tenancies: self.tenancies,
            callers: self.callers,
            connection: PhantomData,
        }
    }
}

impl<C: Connection> RuntimeBuilder<C> {
    /// Creates onceward's tables during [`build`](Self::build), or brings them up to date. Replicas may do so at once.
    ///
    /// It does not touch tables of release 0.1, which need [`upgrade_tables`](Self::upgrade_tables).
    pub fn migrate(mut self) -> Self {
        self.database.permission = self.database.permission.max(Permission::Migrate);
        self
    }

    /// The same as [`migrate`](Self::migrate), and it also upgrades the tables of release 0.1, as `onceward migrate` does.
    ///
    /// **That cannot be undone.** From then on a replica of 0.1 refuses calls as it does when the database is down, and does
    /// not start again. All that it has stored is kept.
    ///
    /// It permits only the upgrade from 0.1, so it is safe to leave in. A later one that stops older replicas will have its own switch.
    pub fn upgrade_tables(mut self) -> Self {
        self.database.permission = Permission::Upgrade;
        self
    }

    /// Accepts a SQLite whose version has the [WAL-reset bug](https://sqlite.org/wal.html#walresetbug), as a system's may. Unless
    /// its distribution has mended it, **it can lose a commit** when two connections write and checkpoint at once.
    #[cfg(feature = "_diesel-sqlite")]
    pub fn allow_sqlite_wal_reset_bug(mut self) -> Self {
        self.database.allows_wal_reset_bug = true;
        self
    }
}

impl<C: PostgresConnection> RuntimeBuilder<C> {
    /// Keeps onceward's tables in this schema, whatever the `search_path`. The name is taken as it
    /// is, with its case.
    ///
    /// Without this they are found through the `search_path` that a connection has at start-up, and [`build`](Self::build) fails if that finds
    /// them in more than one schema.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.database.schema = Some(name.into());
        self
    }

    /// Puts the tenant in this setting, such as `app.tenant`, for the length of every transaction:
    /// ours, handlers' and steps'. Row-level security policies read it with `current_setting`.
    ///
    /// A transactional or reserve call then needs a tenant even when it has no key.
    ///
    /// The sweep has no tenant, so it needs a policy that lets it through. To do without that, call [`no_sweep`](Self::no_sweep), and sweep from a
    /// runtime whose role has `BYPASSRLS`. A sweeping runtime that is subject to the policies needs this setting too.
    ///
    /// A handler or a step may `SET LOCAL ROLE` to a role with no rights to onceward's tables. onceward takes the pool's role for its own writes,
    /// and then gives the handler's back. If start-up saw no such role, the first call to need that gets `STORE_UNAVAILABLE`, and its retry commits.
    pub fn tenant_setting(mut self, name: impl Into<String>) -> Self {
        self.database.tenant_setting = Some(name.into());
        self
    }

    /// Has every replay commit a transaction that writes, and so wait as a commit does. By default a replay does that only
    /// while the database names a synchronous standby.
    ///
    /// Your own queries can still read a commit before it is replicated. And if someone cancels the wait, or clears `synchronous_standby_names`,
    /// PostgreSQL reports success for a first call and a replay alike.
    pub fn synchronous_replays(mut self) -> Self {
        self.database.synchronous_replays = Some(true);
        self
    }

    /// Has replays never wait for a synchronous standby, which saves each one a transaction that writes.
    ///
    /// A commit that was waiting for a standby when the primary restarted is then replayed as done, and **a failover can
    /// still lose it**.
    pub fn asynchronous_replays(mut self) -> Self {
        self.database.synchronous_replays = Some(false);
        self
    }
}

impl<C: 'static> RuntimeBuilder<C> {
    /// Names each call's tenant, from what authentication has established. Keys, and limits marked
    /// `per_tenant`, are scoped to it.
    ///
    /// A name is 1 to 255 bytes with no NUL. Without one, a call that needs a tenant is refused.
    ///
    /// A call needs a tenant if it has a key, meets a `per_tenant` limit, or runs under a `tenant_setting`.
    pub fn tenant<N: Into<Arc<str>>>(
        mut self,
        name: impl Fn(&Call) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        self.config.hooks.tenant = Some(Box::new(move |call| name(call).map(Into::into)));
        self.tenancies += 1;
        self
    }

    /// Says that there are tenants, and that your code names each one: to [`once`](Runtime::once), to what it sends, or in a
    /// request's [`Tenant`](crate::Tenant). It is for a runtime that serves no callers over the network.
    pub fn multi_tenant(self) -> Self {
        self.tenant(|_| None::<&str>)
    }

    /// Says that there are no tenants. Whatever is then given one refuses it.
    pub fn single_tenant(mut self) -> Self {
        self.tenancies += 1;
        self
    }

    /// Names who makes each keyed call, from what authentication has established. A replay skips the handler's own checks,
    /// so only the caller who first used a key gets its outcome. Any other gets `KEY_REUSED`.
    ///
    /// Give a name that is the same on every retry, such as a user's or a service's id, and **not a token**. Only its hash is
    /// stored. A keyed call with no name, or an empty one, gets `CALLER_REQUIRED`. The outbox's local jobs skip the hook.
    ///
    /// ```
    /// #[derive(Clone)]
    /// struct User { id: String }
    ///
    /// let builder = onceward::Runtime::builder().caller(|call| Some(call.extensions().get::<User>()?.id.clone()));
    /// ```
    pub fn caller<N: Into<Arc<str>>>(
        mut self,
        name: impl Fn(&Call) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        self.config.hooks.caller = Some(Box::new(move |call| name(call).map(Into::into)));
        self.callers += 1;
        self
    }

    /// Says that **any caller in a tenant may have another's reply**, if it sends the same key and request. That suits a service
    /// whose callers all have the same rights, and a runtime that serves no gRPC.
    pub fn callers_share_keys(mut self) -> Self {
        self.callers += 1;
        self
    }

    /// Checks every call before its handler runs, and before a replay, which skips the handler's
    /// own checks. The hook's error is the caller's answer, and is never stored.
    ///
    /// ```
    /// let builder = onceward::Runtime::builder().authorize(async |call| {
    ///     match call.metadata().get("x-role") {
    ///         Some(role) if role == "teller" => Ok(()),
    ///         _ => Err(tonic::Status::permission_denied("tellers only")),
    ///     }
    /// });
    /// ```
    ///
    /// Each call of this adds a hook. A call must pass them all, in that order, and the first error is its answer.
    pub fn authorize<F>(mut self, hook: F) -> Self
    where
        F: for<'a> AsyncFnOnce(&'a Call) -> Result<(), Status>
            + for<'a> SendFnOnce<&'a Call, Result<(), Status>>,
        F: Clone + Send + Sync + 'static,
    {
        let earlier = self.config.hooks.authorize.take();
        self.config.hooks.authorize = Some(Arc::new(move |mut call| {
            let (earlier, hook) = (earlier.clone(), hook.clone());
            Box::pin(async move {
                if let Some(earlier) = earlier {
                    call = earlier(call).await?;
                }
                send_fn::call(hook, &call).await.map(|()| call)
            })
        }));
        self
    }

    /// Keeps the records of reserve methods without steps in `store`, and not in the database. A runtime with neither
    /// refuses their calls.
    pub fn store(mut self, store: impl Store) -> Self {
        #[cfg(feature = "redis")]
        {
            self.config.stores.redis = crate::store::RedisStore::behind(&store);
        }
        self.config.stores.chosen = Some(Arc::new(store));
        self
    }

    /// Keeps the records of best-effort methods in `store`. The default holds 64 MiB.
    pub fn best_effort_store(mut self, store: MemoryStore) -> Self {
        self.config.stores.memory = Arc::new(store);
        self
    }

    /// Refuses idempotent calls while this many are running, waiting or outliving their callers.
    /// The default is 10,000.
    ///
    /// Some are refused sooner, to keep room for others: past half of the bound, a duplicate that would
    /// have to wait; and in the last eighth, a call of a tenant that holds more than is left.
    ///
    /// A call that has queued too long for a connection is refused too, so that whoever gets one has time to finish. For refusals that
    /// come sooner, set this near what the pool can serve in a second.
    pub fn max_in_flight(mut self, calls: usize) -> Self {
        self.config.max_in_flight.calls = calls;
        self
    }

    /// Bounds the encoded requests of the calls in flight, as [`max_in_flight`](Self::max_in_flight) bounds
    /// their number. The default is 256 MiB. A larger request is served only when it is alone.
    ///
    /// A call that waits holds only the bytes of its request. A running handler holds it decoded, and a request made of empty messages can
    /// decode to fifty times its size. So if many handlers can run at once, as in reserve mode, lower this or tonic's limit on a message.
    pub fn max_in_flight_bytes(mut self, bytes: usize) -> Self {
        self.config.max_in_flight.bytes = bytes;
        self
    }

    /// How long the record of an unfinished call is kept, if that is longer than its TTL. The default
    /// is 30 days.
    ///
    /// A reserve call is unfinished when it may have done part of its work, and has neither succeeded nor been undone. While its
    /// record is kept, a retry does not repeat that work.
    pub fn retention(mut self, period: Duration) -> Self {
        self.config.settings.retention = Some(period);
        self
    }

    /// How often expired records are deleted. The default is every 15 minutes.
    pub fn sweep_every(mut self, interval: Duration) -> Self {
        self.config.sweep_every = Some(interval);
        self
    }

    /// Leaves expired records to [`Runtime::sweep`]. They read as absent all the same.
    pub fn no_sweep(mut self) -> Self {
        self.config.sweep_every = None;
        self
    }

    /// The timeout of unary methods whose proto sets none. The default is 30 s, which idempotent
    /// methods keep under `None`.
    ///
    /// A caller is answered at the earlier of the method's timeout and its own `grpc-timeout`.
    ///
    /// - onceward answers `TIMEOUT` just before the caller's deadline, or tonic would answer `CANCELLED` first. That is 5% early, and at most 21 ms.
    /// - tonic still does that if the deadline passes before the request has been read.
    /// - A call that is committing gets up to 100 ms beyond the method's timeout.
    /// - A stream's deadline is noticed when the caller next takes a message.
    /// - A timeout cannot stop a handler that blocks its thread, but that handler's transaction will not commit.
    pub fn default_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.config.settings.defaults.timeout = timeout.into().into();
        self
    }

    /// Overrides a method's timeout. `None` switches it off, unless the method is idempotent.
    pub fn timeout(self, method: Method, timeout: impl Into<Option<Duration>>) -> Self {
        self.override_with(method, |own| own.timeout = timeout.into().into())
    }

    /// Overrides how long an idempotent method's outcomes replay.
    pub fn ttl(self, method: Method, ttl: Duration) -> Self {
        self.override_with(method, |own| own.ttl = Some(ttl))
    }

    /// Overrides how long a dead owner blocks a key of a reserve method. It is at least 100 ms.
    ///
    /// A generated client allows for the proto's lease. For a longer one, give its calls a deadline.
    pub fn lease(self, method: Method, lease: Duration) -> Self {
        self.override_with(method, |own| own.lease = Some(lease))
    }

    pub(super) fn override_with(mut self, method: Method, change: impl FnOnce(&mut MethodSettings)) -> Self {
        change(self.config.settings.overrides.entry(method).or_default());
        self
    }

    /// Checks the settings and the database, and starts the sweep.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, the database cannot be used, its tables are missing or newer
    /// than this release, or the sweep could not do its work. Its [kind](BuildError::kind) says which, and its
    /// message gives the fix.
    pub async fn build(mut self) -> Result<Runtime<C>, BuildError> {
        self.check()?;
        #[cfg(feature = "encryption")]
        self.start_encrypting()?;
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.config.stores.redis {
            redis.check().await.map_err(BuildError::of_store)?;
        }
        self.config.hooks.sets_tenant = self.database.tenant_setting.is_some();
        #[cfg(feature = "_sql")]
        if let Some(pool) = self.pool {
            #[cfg(feature = "outbox")]
            {
                self.database.has_tenants = self.config.hooks.tenant.is_some();
                self.database.local_ttls = self.config.settings.overridden_ttls().collect();
            }
            #[cfg(feature = "admin")]
            {
                self.database.retention = self.config.settings.retention();
            }
            let sweeps = self.config.sweep_every.is_some();
            let open = crate::exec::SafeDrop::new(async move {
                let records = crate::dedup::Records::open(pool, self.database).await?;
                if sweeps { records.check_sweep().map(|()| records) } else { Ok(records) }
            });
            self.config.stores.database = Some(BuildError::of_set_up(open).await?.into());
        }
        #[cfg(feature = "citus")]
        if let Some(citus) =
            self.config.stores.database.as_ref().and_then(|it| it.database.sql.citus.as_ref())
        {
            self.config.hooks.tenant_type = citus.tenant_type;
        }
        Ok(Runtime::new(Pipeline::start(self.config)))
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let Config { hooks, max_in_flight, sweep_every, settings, .. } = &self.config;
        if self.tenancies == 0 {
            let fix = "say whose keys are whose: call `.tenant(..)` on the builder, `.multi_tenant()` or `.single_tenant()`";
            return Err(InvalidSetting(fix.to_owned()));
        } else if self.tenancies > 1 && hooks.tenant.is_some() {
            let fix = "tenants are named twice: call only one of `.tenant(..)`, `.multi_tenant()` and `.single_tenant()`, once";
            return Err(InvalidSetting(fix.to_owned()));
        }
        if self.callers == 0 || self.callers > 1 && hooks.caller.is_some() {
            let fix = "say once who may have a stored reply: call `.caller(..)` on the builder to name each call's user, \
                       or `.callers_share_keys()` if any caller may have any other's";
            return Err(InvalidSetting(fix.to_owned()));
        }
        let has_tenants = self.database.tenant_setting.is_none() || hooks.tenant.is_some();
        InvalidSetting::unless(has_tenants, "tenant_setting", "go with `.tenant(..)` or `.multi_tenant()`")?;
        InvalidSetting::unless(max_in_flight.calls > 0, "max_in_flight", "be at least 1")?;
        InvalidSetting::unless(max_in_flight.bytes > 0, "max_in_flight_bytes", "be at least 1")?;
        InvalidSetting::check_duration("sweep_every", *sweep_every)?;
        #[cfg(feature = "recovery")]
        self.check_recovery()?;
        self.database.check()?;
        settings.check()
    }
}

opaque_debug!(RuntimeBuilder<C>);
