//! The fixture that a test starts from: a dedup mode, an empty store, and the sync points that the
//! handlers of its servers report to. Also the waits and retries that many tests share.

use std::{pin::Pin, time::Duration};

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use onceward::{
    Method, Reason, Refusal, Runtime, RuntimeBuilder,
    store::{MemoryStore, Record},
};
use onceward_tests::{script::*, *};

/// A timeout that tests wait out, long enough for a handler to begin on a busy machine.
pub const BRIEF: Duration = Duration::from_secs(1);

/// The lease of `RESERVE_BRIEF` and `STEPS_BRIEF`.
pub const LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Transactional,
    Reserve,
    BestEffort,
}

/// Where records live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sql(Engine, PoolKind),
    Redis,
    Memory,
}

impl Backend {
    /// This database through the driver that `ONCEWARD_DRIVER` names, `blocking` or `sqlx`, if that has its engine. With
    /// `ONCEWARD_PGBOUNCER` set, PostgreSQL is behind the pooler.
    pub fn chosen(self) -> Self {
        let Self::Sql(engine, pool) = self else { return self };
        let (engine, pool) = match (engine, std::env::var("ONCEWARD_DRIVER").as_deref()) {
            (Engine::Sqlite | Engine::Postgres, Ok("blocking")) => (engine, PoolKind::R2d2),
            (Engine::Postgres, Ok("sqlx")) => (engine, PoolKind::Sqlx),
            (_, Ok("blocking" | "sqlx") | Err(_)) => (engine, pool),
            (_, Ok(other)) => panic!("ONCEWARD_DRIVER is `blocking` or `sqlx`, not `{other}`"),
        };
        if engine != Engine::Postgres || std::env::var_os("ONCEWARD_PGBOUNCER").is_none() {
            return Self::Sql(engine, pool);
        }
        Self::Sql(Engine::PgBouncer, if pool == PoolKind::Bb8 { PoolKind::Deadpool } else { pool })
    }
}

#[derive(Clone, Copy)]
pub enum Threads {
    /// What `#[tokio::test]` gives a user.
    One,
    Many,
}

/// Runs `test` on a tokio runtime and a fixture of its own. The macros of the conformance tests call it.
pub fn run(
    mode: Mode,
    backend: Backend,
    threads: Threads,
    test: fn(Fixture) -> Pin<Box<dyn Future<Output = ()>>>,
) {
    let mut builder = match threads {
        Threads::One => tokio::runtime::Builder::new_current_thread(),
        Threads::Many => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async {
        let test = test(Fixture::new(mode, backend).await);
        let is_long = ["OUTBOX_CALLS", "ABANDONED_CALLS", "WAITING_CALLS", "RECORDS"]
            .iter()
            .any(|size| std::env::var_os(format!("ONCEWARD_{size}")).is_some());
        tokio::time::timeout(Duration::from_secs(if is_long { 1800 } else { 180 }), test)
            .await
            .expect("the test hangs");
    });
    // A synchronous driver's thread may still be waiting for a server that the test has stopped.
    runtime.shutdown_timeout(BRIEF);
}

/// One store, on which a test starts as many servers as it needs. They are replicas of each other.
pub struct Fixture {
    pub mode: Mode,
    pub backend: Backend,
    pub points: SyncPoints,
    database: Option<Database>,
    redis: Option<Server>,
    /// Shared by this fixture's servers, so that they are replicas on this store too.
    memory: MemoryStore,
}

impl Fixture {
    pub async fn new(mode: Mode, backend: Backend) -> Self {
        let (points, memory) = (SyncPoints::default(), MemoryStore::default());
        let mut fixture = Self { mode, backend, points, database: None, redis: None, memory };
        match backend {
            Backend::Sql(engine, _) => fixture.database = Some(Database::new(engine).await),
            Backend::Redis => fixture.redis = Some(Server::redis(Fsync::Off).await),
            Backend::Memory => {}
        }
        fixture
    }

    /// Transactional mode on SQLite, for a test that runs on one store only.
    pub async fn sqlite() -> Self {
        Self::new(Mode::Transactional, Backend::Sql(Engine::Sqlite, PoolKind::Deadpool)).await
    }

    /// Moves to a server that no other test uses.
    pub async fn on_private_server(mut self) -> Self {
        if let Backend::Sql(engine, _) = self.backend {
            self.database = Some(Database::private(engine, Fsync::Off).await);
        }
        self
    }

    /// Moves to `server`, which runs this fixture's engine.
    pub async fn on(mut self, server: Server) -> Self {
        self.database = Some(Database::on(self.engine(), server).await);
        self
    }

    pub fn db(&self) -> &Database {
        self.database.as_ref().expect("this test runs on databases")
    }

    pub fn engine(&self) -> Engine {
        self.db().engine()
    }

    pub fn is_on(&self, engine: Engine) -> bool {
        matches!(self.backend, Backend::Sql(ours, _) if ours == engine)
    }

    pub fn is_through(&self, pool: PoolKind) -> bool {
        matches!(self.backend, Backend::Sql(_, ours) if ours == pool)
    }

    pub fn store_server(&self) -> &Server {
        self.redis.as_ref().unwrap_or_else(|| self.db().server())
    }

    /// One more replica, yet to start.
    pub fn probe(&self) -> Probe {
        let memory = self.memory.clone();
        let probe = match (self.backend, self.mode) {
            (Backend::Sql(_, pool), _) => Probe::on(self.db()).pool(pool),
            (Backend::Redis, _) => Probe::without_database().redis(self.store_server().url()),
            (Backend::Memory, Mode::BestEffort) => {
                Probe::without_database().tune(|it| it.best_effort_store(memory))
            }
            (Backend::Memory, _) => Probe::without_database().tune(|it| it.store(memory)),
        };
        probe.sync_points(&self.points)
    }

    pub async fn start(&self) -> Node {
        self.probe().start().await
    }

    /// A replica that reaches the store through a proxy.
    pub async fn proxied(&self) -> (Probe, Proxy) {
        if let Some(redis) = &self.redis {
            let proxy = Proxy::start(redis.address()).await;
            return (self.probe().redis(&format!("redis://{}", proxy.address())), proxy);
        }
        let proxy = self.db().proxy().await;
        (self.probe().url(self.db().url_through(&proxy)).checkout_timeout(BRIEF * 2), proxy)
    }

    /// A keyed call to this mode's method with the default policy.
    pub fn call(&self) -> Call {
        self.keyed([TRANSACT, RESERVE, BEST_EFFORT])
    }

    /// The same, to a method whose duplicates wait.
    pub fn waiting_call(&self) -> Call {
        self.keyed([TRANSACT, RESERVE_WAITING, BEST_EFFORT])
    }

    /// The same, to a method that requires a key, records errors and caps replies at 1,000 bytes.
    pub fn strict_call(&self) -> Call {
        self.keyed([TRANSACT_STRICT, RESERVE_STRICT, BEST_EFFORT_STRICT])
    }

    fn keyed(&self, by_mode: [Method; 3]) -> Call {
        Call::to(by_mode[self.mode as usize]).key("key")
    }

    /// What a handler of this mode does that must happen once.
    pub fn effect(&self) -> Action {
        if self.mode == Mode::Transactional { write("effect") } else { mark("effect") }
    }

    /// How often [`effect`](Self::effect) has happened.
    pub async fn effects(&self) -> usize {
        match self.mode {
            Mode::Transactional => self.db().effects().await.len(),
            Mode::Reserve | Mode::BestEffort => self.points.visits("effect"),
        }
    }

    /// A statement that takes half a minute or more.
    pub fn slow_statement(&self) -> Action {
        sql(match self.engine() {
            Engine::Sqlite => {
                "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 500000000) \
                 SELECT count(*) FROM c"
            }
            Engine::Postgres | Engine::PgBouncer => "SELECT pg_sleep(30)",
            Engine::Mariadb | Engine::Mysql => "SELECT SLEEP(30)",
        })
    }

    /// Waits until `count` sessions are waiting for a lock. SQLite cannot tell.
    pub async fn blocked(&self, count: i64) {
        eventually("sessions wait for a lock", async || self.has_blocked(count).await).await;
    }

    pub async fn has_blocked(&self, count: i64) -> bool {
        let sessions = match self.engine() {
            Engine::Sqlite => return true,
            _ if self.db().is_on_citus() => {
                "citus_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            }
            Engine::Postgres | Engine::PgBouncer => {
                "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            }
            // A duplicate waits for the lock that is named after its key, and any other session for a row.
            Engine::Mariadb => {
                "information_schema.processlist WHERE db = DATABASE() \
                 AND (state = 'User lock' OR info RLIKE '^(INSERT|UPDATE)')"
            }
            Engine::Mysql => {
                "(SELECT 1 FROM performance_schema.data_locks WHERE object_schema = DATABASE() AND lock_status = 'WAITING' \
                  UNION ALL SELECT 1 FROM performance_schema.threads \
                  WHERE processlist_db = DATABASE() AND processlist_state = 'User lock') AS waiters"
            }
        };
        self.db().count(sessions).await >= count
    }

    /// The sessions of this fixture's MySQL or MariaDB database whose statement begins with `start`.
    pub fn running(&self, start: &str) -> String {
        if self.is_on(Engine::Mysql) {
            format!(
                "performance_schema.threads WHERE processlist_db = DATABASE() AND processlist_info LIKE '{start}%'"
            )
        } else {
            format!("information_schema.processlist WHERE db = DATABASE() AND info LIKE '{start}%'")
        }
    }

    /// Has PostgreSQL hold the COMMIT of any [`write`] until the returned connection is dropped.
    pub async fn hold_commits(&self) -> Box<dyn Sql> {
        let mut holder = self.db().connect().await;
        let trigger = "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS \
                         'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'; \
                       CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON effects \
                         DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold(); \
                       SELECT pg_advisory_lock(1)";
        holder.execute(trigger).await.unwrap();
        holder
    }

    /// Freezes `child` at a moment when it is not SQLite's one writer, which would block all others.
    pub async fn freeze(&self, child: &Child) {
        let mut writer = None;
        if self.is_on(Engine::Sqlite) {
            writer.insert(self.db().connect().await).execute("BEGIN IMMEDIATE").await.unwrap();
        }
        child.freeze();
        drop(writer);
    }
}

/// A runtime on the fixture's SQLite file, for a test that needs the connection's type, as users' code has it.
pub async fn sqlite_runtime(
    fx: &Fixture,
    configure: impl FnOnce(RuntimeBuilder<SqliteConnection>) -> RuntimeBuilder<SqliteConnection>,
) -> Runtime<SqliteConnection> {
    let pool = deadpool::Pool::builder(AsyncDieselConnectionManager::new(fx.db().url())).build().unwrap();
    configure(Runtime::builder().database(pool).migrate().callers_share_keys()).build().await.unwrap()
}

/// Takes counter `id`'s row lock, and adds one to it.
pub fn bump(id: u8) -> Action {
    sql(format!("UPDATE counters SET n = n + 1 WHERE id = {id}"))
}

/// The record of `call`'s key.
pub async fn record(node: &Node, call: &Call) -> Option<Record> {
    let tenant = call.metadata.get("x-tenant").map_or("", |tenant| tenant.to_str().unwrap());
    node.runtime().lookup(tenant, call.method, &call.command.request_id).await.unwrap()
}

pub async fn forget(node: &Node, call: &Call) -> bool {
    node.runtime().forget(TENANT, call.method, &call.command.request_id).await.unwrap()
}

pub async fn expired(node: &Node, call: &Call) {
    eventually("the record expires", async || record(node, call).await.is_none()).await;
}

/// Waits until `node` has this many calls running, waiting or outliving their callers.
pub async fn in_flight(node: &Node, count: usize) {
    eventually(&format!("{count} calls are in flight"), async || node.runtime().in_flight() == count).await;
}

/// Sends `call` until it is refused for none of `reasons`.
pub async fn retry_past(reasons: &[Reason], client: &Client, call: &Call) -> Answer {
    soon(&format!("a retry gets past {reasons:?}"), async {
        loop {
            let answer = client.send(call).await;
            match answer.as_ref().err().and_then(Refusal::from_status) {
                Some(refusal) if reasons.contains(&refusal.reason()) => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                _ => return answer,
            }
        }
    })
    .await
}

/// Sends `call` until no earlier attempt is in its way.
pub async fn retry(client: &Client, call: &Call) -> Answer {
    retry_past(&[Reason::InFlight], client, call).await
}

/// Has `client`'s server open `count` connections, and leave them idle in its pool.
pub async fn fill_pool(fx: &Fixture, client: &Client, count: usize) {
    let name = format!("fill {}", fastrand::u64(..));
    let holders: Vec<_> = (0..count).map(|_| client.send(&Call::to(READ).doing([gate(&name)]))).collect();
    fx.points.reached_by(&name, count).await;
    fx.points.open(&name);
    for holder in holders {
        holder.await.expect("the pool has a connection");
    }
}

/// Waits until `node`'s pool has every connection back. sqlx's takes them back in the background.
pub async fn pool_is_idle(node: &Node) {
    eventually("every connection is back", async || node.pool().in_use() == 0).await;
}

/// How long a server may take to serve again once a fault has passed, on a busy machine.
pub const RECOVERY: Duration = Duration::from_secs(10);

/// Sends `call` under new keys until one succeeds, which must be within [`RECOVERY`].
pub async fn recovers(client: &Client, call: &Call) {
    let send = || client.send(&call.clone().key(fastrand::u64(..).to_string()));
    let served = eventually("a call succeeds", async || send().await.is_ok());
    tokio::time::timeout(RECOVERY, served).await.expect("the server should serve again");
}
