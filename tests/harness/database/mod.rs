//! An empty database for one test, on any engine.

mod citus;

use std::{
    env,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use diesel::{Connection, ConnectionResult, PgConnection, connection::SimpleConnection};
use tokio::sync::OnceCell;

use crate::{Act, Direction, Fsync, Proxy, Server, Sql, Trap, process::Folder, sql};

/// What the probe's scripts write to. Tests that need locks use the two counters.
const TABLES: &str = "CREATE TABLE effects (label VARCHAR(255) NOT NULL); \
                      CREATE TABLE counters (id INTEGER PRIMARY KEY, n BIGINT NOT NULL); \
                      INSERT INTO counters VALUES (1, 0), (2, 0)";

/// A database engine, as deployed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
#[allow(missing_docs)]
pub enum Engine {
    Sqlite,
    Postgres,
    /// PostgreSQL behind a pooler in transaction mode.
    PgBouncer,
    Mariadb,
    Mysql,
}

impl Engine {
    /// Whether it is PostgreSQL, pooled or not.
    pub fn is_postgres(self) -> bool {
        matches!(self, Self::Postgres | Self::PgBouncer)
    }

    /// Whether it speaks `MySQL`'s dialect.
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::Mariadb | Self::Mysql)
    }
}

/// A database with the tables `effects (label)` and `counters (id, n)`, and none of onceward's.
///
/// With `ONCEWARD_PARTITIONED` set, one on PostgreSQL does have them, [partitioned](Self::partition). With
/// `ONCEWARD_CITUS` set, it is on a Citus cluster, and has them distributed.
pub struct Database {
    engine: Engine,
    name: String,
    location: Location,
    /// Whether its server outlives it.
    is_shared: bool,
}

enum Location {
    File(Folder),
    Server { pooler: Option<Arc<Server>>, server: Arc<Server> },
}

impl Database {
    /// On a server that this process's tests share.
    pub async fn new(engine: Engine) -> Self {
        static SERVERS: [OnceCell<Arc<Server>>; 5] = [const { OnceCell::const_new() }; 5];
        let behind = if engine == Engine::PgBouncer { Engine::Postgres } else { engine };
        if engine == Engine::Sqlite {
            return Self::private(engine, Fsync::Off).await;
        }
        let server = SERVERS[behind as usize].get_or_init(|| start(behind, Fsync::Off)).await.clone();
        let mut pooler = None;
        if engine == Engine::PgBouncer {
            let start = async || Arc::new(Server::pgbouncer(&server).await);
            pooler = Some(SERVERS[engine as usize].get_or_init(start).await.clone());
        }
        let mut database = Self::create(engine, Location::Server { pooler, server }).await;
        database.is_shared = true;
        database
    }

    /// On a [server](Self::server) of its own, to crash or to measure. SQLite syncs as its
    /// connections say.
    pub async fn private(engine: Engine, fsync: Fsync) -> Self {
        if engine == Engine::Sqlite {
            return Self::create(engine, Location::File(Folder::new())).await;
        }
        let server = start(engine, fsync).await;
        let pooler =
            if engine == Engine::PgBouncer { Some(Server::pgbouncer(&server).await.into()) } else { None };
        Self::create(engine, Location::Server { pooler, server }).await
    }

    /// On `server`, which runs `engine`.
    pub async fn on(engine: Engine, server: Server) -> Self {
        Self::create(engine, Location::Server { pooler: None, server: server.into() }).await
    }

    /// Another empty database on the same server, or in another file.
    pub async fn sibling(&self) -> Self {
        let location = match &self.location {
            Location::File(_) => Location::File(Folder::new()),
            Location::Server { pooler, server } => {
                Location::Server { pooler: pooler.clone(), server: server.clone() }
            }
        };
        Self::create(self.engine, location).await
    }

    /// Its copy on `standby`, which replicates its server.
    pub fn replica_on(&self, standby: Arc<Server>) -> Self {
        let location = Location::Server { pooler: None, server: standby };
        Self { engine: self.engine, name: self.name.clone(), location, is_shared: false }
    }

    async fn create(engine: Engine, location: Location) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        if let Location::Server { pooler, server } = &location {
            if !server.workers().is_empty() && citus::is_chosen() {
                citus::copy_template(server, &name).await;
                return Self { engine, name, location, is_shared: false };
            }
            pooler.iter().chain([server]).for_each(|server| server.assert_alive());
            let owner = if engine.is_postgres() { "OWNER app" } else { "" };
            let create = format!("CREATE DATABASE {name} {owner}");
            for node in server.nodes() {
                node.connect().await.execute(&create).await.expect("the database is created");
            }
        }
        let database = Self { engine, name, location, is_shared: false };
        database.execute(TABLES).await;
        if engine.is_postgres() && env::var_os("ONCEWARD_PARTITIONED").is_some() {
            database.partition().await;
        }
        database
    }

    /// Makes onceward's tables if need be, and partitions the records with the manual's own script.
    pub async fn partition(&self) {
        if self.count("pg_class WHERE relname = 'onceward_records' AND relkind = 'p'").await == 0 {
            self.execute(&onceward::migrations::POSTGRES.concat()).await;
            self.execute(include_str!("../../../docs/partition.sql")).await;
        }
    }

    /// Makes a PostgreSQL database anew, in another encoding than UTF-8.
    pub async fn recreate_in(&self, encoding: &str) {
        let mut admin = self.server().connect().await;
        let name = &self.name;
        for statement in [
            format!("DROP DATABASE {name} WITH (FORCE)"),
            format!("CREATE DATABASE {name} OWNER app ENCODING {encoding} TEMPLATE template0"),
        ] {
            admin.execute(&statement).await.expect("the database is made anew");
        }
        self.execute(TABLES).await;
    }

    /// Runs statements in it as its server's administrator.
    pub async fn execute_as_admin(&self, sql: &str) {
        let url = self.direct_url().replacen("//app@", "//postgres@", 1);
        let mut admin = sql::connect(&url).await.expect("the database takes connections");
        admin.run(sql).await;
    }

    /// Its engine.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Its name on its server.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server that holds it. SQLite has none.
    pub fn server(&self) -> &Server {
        match &self.location {
            Location::Server { server, .. } => server,
            Location::File(_) => panic!("SQLite has no server"),
        }
    }

    /// What an application connects to. On PostgreSQL it owns the database, and is no superuser.
    pub fn url(&self) -> String {
        match &self.location {
            Location::File(folder) => format!("{}/sqlite.db", folder.path().display()),
            Location::Server { .. } => self.url_at(self.front()),
        }
    }

    /// The same as [`url`](Self::url), past any pooler.
    pub fn direct_url(&self) -> String {
        if self.engine == Engine::Sqlite { self.url() } else { self.url_at(self.server().address()) }
    }

    /// A proxy in front of it, for [`url_through`](Self::url_through).
    pub async fn proxy(&self) -> Proxy {
        Proxy::start(self.front()).await
    }

    /// What an application connects to, by way of `proxy`.
    pub fn url_through(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.address())
    }

    /// Cuts the next connection that commits, once the server has committed and before the client
    /// hears so.
    pub fn lose_next_commit_ack(&self, proxy: &Proxy) -> Trap {
        if self.engine.is_postgres() {
            // The client sends a prepared statement's name, but the server's tag is always there.
            proxy.on(Direction::ToClient, b"COMMIT\0", Act::Cut)
        } else {
            proxy.on(Direction::ToServer, b"COMMIT", Act::CutReply)
        }
    }

    /// A new connection, past any pooler.
    pub async fn connect(&self) -> Box<dyn Sql> {
        self.try_connect().await.expect("the database takes connections")
    }

    /// The same as [`connect`](Self::connect), for a database that may be down.
    pub async fn try_connect(&self) -> ConnectionResult<Box<dyn Sql>> {
        let mut connection = sql::connect(&self.direct_url()).await?;
        if self.engine == Engine::Sqlite {
            connection.execute("PRAGMA busy_timeout = 20000").await.expect("the pragma is valid");
        }
        Ok(connection)
    }

    /// Runs statements on a connection of their own.
    pub async fn execute(&self, sql: &str) {
        self.connect().await.run(sql).await;
    }

    /// The text column `v` of a query.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        self.connect().await.texts(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The `BIGINT` column `v` of a query's first row.
    pub async fn number(&self, sql: &str) -> i64 {
        self.connect().await.numbers(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))[0]
    }

    /// How many rows there are in `rows`, such as `"effects WHERE label = 'a'"`.
    pub async fn count(&self, rows: &str) -> i64 {
        self.number(&format!("SELECT COUNT(*) AS v FROM {rows}")).await
    }

    /// SQL for this many random bytes, up to 32.
    pub fn random_bytes(&self, count: u32) -> String {
        match self.engine() {
            Engine::Sqlite => format!("randomblob({count})"),
            Engine::Postgres | Engine::PgBouncer => {
                format!("substr(sha256(float8send(random()) || float8send(random())), 1, {count})")
            }
            Engine::Mariadb | Engine::Mysql => format!("RANDOM_BYTES({count})"),
        }
    }

    /// Doubles a table's one record until there are at least `wanted`, and returns how many there are. Each copy is older than its
    /// original and expires later, and sixteen share each millisecond. The first 64 get the tenant `rare`.
    pub async fn multiply_records(&self, wanted: usize) -> usize {
        let mut count = 1;
        while count < wanted {
            let tenant = if count == 64 { "UPDATE onceward_records SET tenant = 'rare';" } else { "" };
            let (shift, id) = (count / 16, self.random_bytes(32));
            self.execute(&format!(
                "{tenant} INSERT INTO onceward_records (id, tenant, method, idempotency_key, state, fingerprint, lease_owner, \
                 outcome, created_at, lease_until, keep_until, sweep_at) SELECT {id}, '{}', method, \
                 idempotency_key, state, fingerprint, lease_owner, outcome, created_at - {shift}, lease_until, keep_until + {shift}, \
                 sweep_at + {shift} FROM onceward_records",
                crate::TENANT
            ))
            .await;
            count *= 2;
        }
        self.analyze("onceward_records").await;
        count
    }

    /// Brings the planner's statistics of a table up to date.
    pub async fn analyze(&self, table: &str) {
        self.execute(&format!(
            "{} {table}",
            if self.engine().is_mysql() { "ANALYZE TABLE" } else { "ANALYZE" }
        ))
        .await;
    }

    /// The label of every committed [`write`](crate::script::write), sorted.
    pub async fn effects(&self) -> Vec<String> {
        let mut labels = self.texts("SELECT label AS v FROM effects").await;
        labels.sort();
        labels
    }

    fn front(&self) -> SocketAddr {
        match &self.location {
            Location::Server { pooler: Some(pooler), .. } => pooler.address(),
            _ => self.server().address(),
        }
    }

    fn url_at(&self, address: SocketAddr) -> String {
        let name = &self.name;
        match self.engine {
            // Left to itself, the client would move to the server's Unix socket, around any proxy.
            Engine::Mariadb => format!("mariadb://root@{address}/{name}?prefer_socket=false"),
            Engine::Mysql => format!("mysql://root@{address}/{name}?prefer_socket=false"),
            Engine::Postgres | Engine::PgBouncer => format!("postgres://app@{address}/{name}"),
            Engine::Sqlite => panic!("SQLite has no address"),
        }
    }
}

/// Each of PostgreSQL's databases takes 8 MB and a visit from autovacuum every minute, and the suite makes a thousand.
impl Drop for Database {
    fn drop(&mut self) {
        if self.is_shared && self.engine.is_postgres() {
            for node in self.server().nodes() {
                let (url, sql) = (node.url().to_owned(), format!("DROP DATABASE {} WITH (FORCE)", self.name));
                thread::spawn(move || {
                    PgConnection::establish(&url).map(|mut admin| admin.batch_execute(&sql))
                });
            }
        }
    }
}

async fn start(engine: Engine, fsync: Fsync) -> Arc<Server> {
    if engine.is_postgres() && citus::is_chosen() {
        return Box::pin(citus::start_with_template(fsync)).await;
    }
    Arc::new(match engine {
        Engine::Postgres | Engine::PgBouncer => Server::postgres(fsync).await,
        Engine::Mariadb => Server::mariadb(fsync).await,
        Engine::Mysql => Server::mysql(fsync).await,
        Engine::Sqlite => unreachable!("SQLite has no server"),
    })
}
