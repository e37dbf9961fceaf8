//! A probe server in this process.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use onceward::{
    BuildError, Done, Method, OnceError, Outgoing, OutgoingId, QueuedCall, RelayOptions, Runtime, Schedule,
    admin::{Admin, OutboxFilter},
    store::{MemoryStore, Record, RedisStore, StoreError},
};
use onceward_test_protos::{
    next,
    probe::{Settings, jobs_server, local_server::LocalServer, remote_server::RemoteServer},
    recovering,
};
use tokio::task::JoinSet;
use tonic::{
    codec::CompressionEncoding::Gzip,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use super::{
    AnyOutbox, Builder, OnceOptions, Probe,
    handlers::{Local, Remote},
    interpreter::Interpreter,
    once::AnyOnce,
    pool::{AnyPool, PoolKind, Poolable},
    waits::AnySignals,
};
use crate::{Call, Client, Reply, SyncPoints, sql::Work, sync_points::SyncLink, with_driver};

const IDEMPOTENT: [Method; 14] = [
    crate::TRANSACT,
    crate::TRANSACT_STRICT,
    crate::TRANSACT_LOOSE,
    crate::REPEATABLE_READ,
    crate::SERIALIZABLE,
    crate::STEPS,
    crate::STEPS_BRIEF,
    crate::STEPS_STRICT,
    crate::RESERVE,
    crate::RESERVE_BRIEF,
    crate::RESERVE_WAITING,
    crate::RESERVE_STRICT,
    crate::BEST_EFFORT,
    crate::BEST_EFFORT_STRICT,
];

/// A running probe server, and a [`Client`] of it.
pub struct Node {
    client: Client,
    routes: Routes,
    runtime: Box<dyn AnyRuntime>,
    database: Option<OnDatabase>,
    _server: JoinSet<()>,
}

/// What only a server with a database has.
struct OnDatabase {
    pool: Arc<dyn AnyPool>,
    admin: Admin,
    once: Box<dyn AnyOnce>,
    _signals: Arc<dyn AnySignals>,
    interpreter: Interpreter,
}

impl Node {
    fn serve(
        settings: &Settings,
        routes: Routes,
        runtime: Box<dyn AnyRuntime>,
        database: Option<OnDatabase>,
    ) -> Self {
        let (address, server) = listen(settings.port.try_into().expect("a port"), routes.clone());
        Self { client: Client::new(address), routes, runtime, database, _server: server }
    }

    /// Its connection pool.
    pub fn pool(&self) -> &dyn AnyPool {
        &*self.database().pool
    }

    /// Its outbox.
    pub fn outbox(&self) -> &dyn AnyOutbox {
        self.database().interpreter.outbox.as_deref().expect("this server has opened its outbox")
    }

    /// An operator's view of its database.
    pub fn admin(&self) -> &Admin {
        &self.database().admin
    }

    /// It reads them in pages of two, so that every test of dead letters also tests paging.
    pub async fn dead_letters(&self) -> Vec<QueuedCall> {
        let (mut all, mut filter) = (Vec::new(), OutboxFilter::new().dead().limit(2));
        loop {
            let page = self.admin().outbox_calls(&filter).await.expect("the database works");
            all.extend(page.calls);
            let Some(next) = page.next else { return all };
            filter = filter.after(next);
        }
    }

    /// Its services, for a client in this process.
    pub fn routes(&self) -> Routes {
        self.routes.clone()
    }

    /// Has its outbox run the calls of `Local` as local jobs.
    pub fn relay_to_itself(&self) {
        self.outbox().relay_locally(self.routes.clone());
    }

    /// Sends `calls` through its outbox, in one transaction of the application's own.
    pub async fn enqueue(
        &self,
        calls: impl IntoIterator<Item = Outgoing>,
    ) -> onceward::Result<Vec<OutgoingId>> {
        let (mut connection, mut ids) = (self.pool().checkout().await?, Vec::new());
        let (calls, outbox, sent): (Vec<_>, _, _) = (calls.into_iter().collect(), self.outbox(), &mut ids);
        let send_all: Work<'_> = Box::new(move |tx, ()| {
            Box::pin(async move {
                for call in calls {
                    sent.push(outbox.send(tx, call).await?);
                }
                Ok(())
            })
        });
        (*connection).sql().nest(send_all).await?;
        Ok(ids)
    }

    /// Runs `call`'s script through `once`, with its key and tenant, and its amount as the payload.
    pub async fn once(&self, call: &Call, options: OnceOptions) -> Result<Done<Reply>, OnceError> {
        self.database().once.once(&self.database().interpreter, call, options).await
    }

    fn database(&self) -> &OnDatabase {
        self.database.as_ref().expect("this server has a database")
    }

    /// Its runtime.
    pub fn runtime(&self) -> &dyn AnyRuntime {
        &*self.runtime
    }
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// The methods of a [`Runtime`], whatever its connection type.
#[onceward::async_trait]
#[allow(missing_docs)]
pub trait AnyRuntime: Send + Sync {
    fn in_flight(&self) -> usize;
    async fn shutdown(&self, grace: Duration) -> usize;
    async fn lookup(&self, tenant: &str, method: Method, key: &[u8]) -> Result<Option<Record>, StoreError>;
    async fn forget(&self, tenant: &str, method: Method, key: &[u8]) -> Result<bool, StoreError>;
    async fn sweep(&self) -> Result<u64, StoreError>;
}

#[onceward::async_trait]
impl<C: Send + 'static> AnyRuntime for Runtime<C> {
    fn in_flight(&self) -> usize {
        self.in_flight()
    }

    async fn shutdown(&self, grace: Duration) -> usize {
        self.shutdown(grace).await
    }

    async fn lookup(&self, tenant: &str, method: Method, key: &[u8]) -> Result<Option<Record>, StoreError> {
        self.lookup(tenant, method, key).await
    }

    async fn forget(&self, tenant: &str, method: Method, key: &[u8]) -> Result<bool, StoreError> {
        self.forget(tenant, method, key).await
    }

    async fn sweep(&self) -> Result<u64, StoreError> {
        self.sweep().await
    }
}

pub(super) async fn start(Probe { settings, points, tunings }: Probe) -> Result<Node, BuildError> {
    let points = points
        .as_ref()
        .map(SyncPoints::link)
        .or_else(|| settings.sync_points_url.as_deref().map(SyncLink::to));
    let interpreter = Interpreter { points, outbox: None, signals: None };
    let builder = tunings.into_iter().fold(builder(&settings), |builder, tuning| tuning(builder));
    if settings.database_url.is_empty() {
        let runtime = builder.build().await?;
        let routes = Routes::new(RemoteServer::new(runtime.wrap(Remote(interpreter))));
        Ok(Node::serve(&settings, routes, Box::new(runtime), None))
    } else {
        with_driver!(PoolKind::of(&settings), settings.database_url, C => Box::pin(on_database::<C>(builder, &settings, interpreter)).await)
    }
}

fn builder(settings: &Settings) -> Builder {
    let mut builder = Runtime::builder();
    builder = if settings.single_tenant {
        builder.single_tenant()
    } else {
        builder.tenant(|call| Some(call.metadata().get("x-tenant")?.to_str().ok()?.to_owned()))
    };
    builder = if settings.names_callers {
        builder.caller(|call| Some(call.metadata().get("x-caller")?.to_str().ok()?.to_owned()))
    } else {
        builder.callers_share_keys()
    };
    builder = match settings.sweep_millis {
        Some(period) => builder.sweep_every(Duration::from_millis(period)),
        None => builder.no_sweep(),
    };
    if let Some(text) = &settings.keyring {
        builder = builder.encrypt(text.parse().expect("the keyring is valid"));
    }
    if let Some(url) = &settings.limiter_url {
        builder = super::shared_limits::apply(builder, url);
    }
    if let Some(timeout) = settings.timeout_millis {
        builder = builder.default_timeout(Duration::from_millis(timeout));
    }
    if let Some(ttl) = settings.ttl_millis.map(Duration::from_millis) {
        builder = IDEMPOTENT.into_iter().fold(builder, |builder, method| builder.ttl(method, ttl));
    }
    if let Some(period) = settings.retention_millis {
        builder = builder.retention(Duration::from_millis(period));
    }
    if let Some(calls) = settings.max_in_flight {
        builder = builder.max_in_flight(calls.try_into().expect("it was a usize"));
    }
    if let Some(bytes) = settings.max_in_flight_bytes {
        builder = builder.max_in_flight_bytes(bytes.try_into().expect("it was a usize"));
    }
    if settings.recovery {
        builder = builder
            .save_context(|call| {
                call.metadata().get("x-user").map(|user| user.as_bytes().to_vec()).unwrap_or_default()
            })
            .restore_context(|user, request| {
                assert_ne!(user, b"panic", "on purpose");
                if user == b"unknown" {
                    return Err("no such user".into());
                }
                request.metadata_mut().insert("x-user", user.try_into()?);
                Ok(())
            });
    }
    if let Some(url) = &settings.redis_url {
        builder = builder.store(RedisStore::new(url.as_str()).expect("the URL is valid"));
    } else if settings.database_url.is_empty() {
        builder = builder.store(MemoryStore::default());
    }
    builder
}

async fn on_database<C: Poolable>(
    builder: Builder,
    settings: &Settings,
    mut interpreter: Interpreter,
) -> Result<Node, BuildError> {
    let (mut builder, pool) = C::attach(builder, settings);
    if !settings.no_migration {
        builder = builder.migrate();
    }
    if settings.upgrade_tables {
        builder = builder.upgrade_tables();
    }
    let runtime = C::configure(builder, settings).build().await?;
    if settings.outbox {
        let outbox = runtime.outbox().await?;
        if let Some((url, timeout)) = settings.relay_url.as_ref().zip(settings.relay_timeout_millis) {
            outbox.relay_probe(url, RelayOptions::new().timeout(Duration::from_millis(timeout)));
        }
        if let Some(expression) = &settings.schedule {
            outbox.schedule(Schedule::cron("tick", expression, "UTC")?, super::outbox::tick).await?;
        }
        interpreter.outbox = Some(Arc::new(outbox));
    }
    let signals: Arc<dyn AnySignals> = Arc::new(runtime.clone());
    interpreter.signals = Some(Arc::downgrade(&signals));
    let database = OnDatabase {
        pool: pool.clone(),
        admin: runtime.admin(),
        once: Box::new(runtime.clone()),
        _signals: signals,
        interpreter: interpreter.clone(),
    };
    let local = runtime.wrap(Local::<C>::new(interpreter.clone(), pool));
    let routes = if settings.next_release {
        Routes::new(next::local_server::LocalServer::new(local))
    } else if settings.recovery {
        let mut routes = Routes::default();
        if settings.operations {
            let jobs = jobs_server::JobsServer::new(jobs_server::recover(local.clone()).await?);
            routes = routes.add_service(jobs).add_service(runtime.operations().await?);
        }
        let local = recovering::local_server::recover(local).await?;
        let remote = recovering::remote_server::recover(runtime.wrap(Remote(interpreter))).await?;
        routes
            .add_service(recovering::local_server::LocalServer::new(local))
            .add_service(recovering::remote_server::RemoteServer::new(remote))
    } else {
        let routes = Routes::new(LocalServer::new(local).accept_compressed(Gzip).send_compressed(Gzip));
        C::add_services(routes, &runtime, &interpreter)
            .add_service(RemoteServer::new(runtime.wrap(Remote(interpreter))))
    };
    Ok(Node::serve(settings, routes, Box::new(runtime), Some(database)))
}

/// Serves `routes` on loopback. Dropping the task stops it taking connections. Port 0 is any.
pub fn listen(port: u16, routes: Routes) -> (SocketAddr, JoinSet<()>) {
    let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, port).into()).expect("the port is free");
    let address = incoming.local_addr().expect("the listener is bound");
    let serving = Server::builder().add_routes(routes).serve_with_incoming(incoming.with_nodelay(Some(true)));
    let mut task = JoinSet::new();
    task.spawn(async { serving.await.expect("the server runs") });
    (address, task)
}
